"""A recording's trace: a plot for people, and a table for programs."""

from __future__ import annotations

import io
import math
from typing import Any

import numpy as np

from ocupipe.model.catalogue import QuantityCatalogue
from ocupipe.model.recording import Trace

_LINE, _FIT, _MARK, _SHADE = "#5b93e0", "#111111", "#b35900", "#d5d8dc"
_MARK_LABEL: dict[str, Any] = {"color": _MARK, "fontsize": 8, "rotation": 90, "ha": "right", "va": "bottom"}


def trace_csv(trace: Trace) -> bytes:
    """A row for each frame. A value that was not seen is empty."""
    table = io.StringIO()
    table.write(",".join(["time_s", *trace.columns]) + "\n")
    for time_s, *values in zip(trace.times_s, *trace.columns.values(), strict=True):
        table.write(",".join([f"{time_s:.6f}", *("" if math.isnan(value) else f"{value:.3f}" for value in values)]))
        table.write("\n")
    return table.getvalue().encode()


def trace_plot(trace: Trace, quantity_catalogue: QuantityCatalogue) -> bytes:
    """A PNG. The line breaks wherever a value is missing."""
    from matplotlib.figure import Figure

    name, values = next(iter(trace.columns.items()))
    quantity, figure = quantity_catalogue.quantity(name), Figure((9, 3.5), 125, layout="constrained")
    axes = figure.subplots()
    axes.plot(trace.times_s, values, color=_LINE, linewidth=1.2)
    for label, spans in trace.spans.items():
        if spans:
            bars = [(start, stop - start) for start, stop in spans]
            axes.broken_barh(bars, (0, 1), transform=axes.get_xaxis_transform(), color=_SHADE, label=label)
    for index, (times_s, fitted) in enumerate(trace.fits):
        axes.plot(times_s, fitted, color=_FIT, linewidth=1, linestyle="--", label=None if index else "fitted response")
    for label, time_s in trace.moments.items():
        axes.axvline(time_s, color=_MARK, linewidth=0.8)
        axes.annotate(label, (time_s, 0.02), (-2, 0), ("data", "axes fraction"), "offset points", **_MARK_LABEL)
    # From zero, so that noise does not look like a response.
    axes.set_ylim(min(0, 1.1 * np.nanmin(values, initial=0)), 1.1 * np.nanmax(values, initial=0) or 1)
    axes.set_xlim(trace.times_s[0], max(trace.times_s[-1], trace.times_s[0] + 0.1))
    axes.set(xlabel="Time, s", ylabel=", ".join(filter(None, [quantity.label, quantity.unit])))
    axes.set_title(trace.title, loc="left", fontsize=11)
    axes.spines[["top", "right"]].set_visible(False)
    if axes.get_legend_handles_labels()[0]:
        figure.legend(loc="outside lower right", ncols=5, fontsize=9, frameon=False)
    image = io.BytesIO()
    figure.savefig(image, format="png", metadata={"Software": None})
    return image.getvalue()
