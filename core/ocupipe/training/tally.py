"""Helpers for scorers."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from scipy.stats import spearmanr

from ocupipe.model.image import Array

_FEWEST_FOR_THIRDS = 9


class Tally:
    """Averages a scorer's figures over images, and measures how well confidence predicts the error."""

    def __init__(self) -> None:
        self._values: dict[str, list[float]] = defaultdict(list)
        self._confidence_and_error: list[tuple[float, float]] = []

    def add(self, figures: Mapping[str, float], confidence: float | None, error: float) -> None:
        """Add one image's scores by name, its finding's confidence, and the error that confidence should predict."""
        for name, value in figures.items():
            self._values[name].append(value)
        if confidence is not None:
            self._confidence_and_error.append((confidence, error))

    def figures(self) -> dict[str, float]:
        """Return each score's mean. With nine or more confidences, add their rank correlation with the error."""
        figures = {name: float(np.mean(values)) for name, values in self._values.items()}
        if len({confidence for confidence, _ in self._confidence_and_error}) >= _FEWEST_FOR_THIRDS:
            confidence, error = np.array(sorted(self._confidence_and_error)).T
            least, _, most = np.array_split(error, 3)
            figures["confidence_error_correlation"] = float(spearmanr(confidence, error).statistic)
            figures |= {"error_least_confident_third": least.mean(), "error_most_confident_third": most.mean()}
        return figures


def plot_curves(file: Path, curves: Mapping[str, tuple[Array, Array]], x_label: str, y_label: str) -> Path:
    """Plot curves in the unit square, such as ROC curves.

    Parameters
    ----------
    file : Path
        The image file to write. Its stem is the plot's title.
    curves : mapping of str to (ndarray, ndarray)
        For each legend entry, the (n,) x and y values, from 0 to 1.
    x_label, y_label : str

    Returns
    -------
    Path
        `file`.
    """
    from matplotlib.figure import Figure

    figure = Figure((5.5, 5.5), dpi=130, layout="constrained")
    axes = figure.add_subplot(xlim=(-0.01, 1.01), ylim=(-0.01, 1.01), xlabel=x_label, ylabel=y_label, aspect="equal")
    axes.set_title(file.stem, parse_math=False)
    for label, (x, y) in curves.items():
        axes.plot(x, y, label=label)
    axes.grid(alpha=0.3)
    axes.legend(loc="lower center")
    file.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(file)
    return file
