"""The plots of a patient's trends and of the clinic's statistics, as PNG files."""

from __future__ import annotations

import io
import math
import textwrap
import threading
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any

from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ocupipe.model.catalogue import QuantityCatalogue
from ocupipe.model.quantities import Quantity
from ocupipe.reports.trends import Series

_COLOURS = {"OD": "#c2410c", "OS": "#1d63d8"}
_MARKERS = "osD^vP"
_ACROSS = 3
_LEAST_VISIBLE_SHARE = 0.05
_ROW_HEIGHT_OVER_WIDTH = 2.5 / 9
_MATPLOTLIB = threading.Lock()  # it is not safe in threads, and pages and outputs have several


def plot_trends(trends: Mapping[Quantity, Sequence[Series]], catalogue: QuantityCatalogue) -> bytes:
    """Return a PNG with a panel for each quantity. A line joins only values that may be compared."""
    across, down = min(len(trends), _ACROSS), math.ceil(len(trends) / _ACROSS)
    setups = list(dict.fromkeys((line.camera, line.fingerprint) for lines in trends.values() for line in lines))
    with _MATPLOTLIB:
        figure = Figure((9, 9 * _ROW_HEIGHT_OVER_WIDTH * down), dpi=180, layout="constrained")
        legend: dict[str, Any] = {}
        for place, (quantity, lines) in enumerate(trends.items(), 1):
            axes = figure.add_subplot(down, across, place)
            _trend_panel(axes, quantity, lines, setups, 7 // across)
            for rule in catalogue.thresholds(quantity.name):
                axes.axhline(rule.threshold or 0, color="#8a8f98", linestyle=":", label="flag threshold")
            legend |= {label: handle for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)}
        return _png(figure, legend)


def _png(figure: Figure, legend: Mapping[str, Any]) -> bytes:
    if legend:
        key = figure.legend(list(legend.values()), list(legend), loc="outside right upper", frameon=False, fontsize=9)
        for label in key.get_texts():
            label.set_parse_math(False)  # a dollar sign in a name is text
    stream = io.BytesIO()
    figure.savefig(stream, format="png")
    return stream.getvalue()


def _trend_panel(
    axes: Axes, quantity: Quantity, lines: Sequence[Series], setups: Sequence[tuple[str, str]], most_dates: int
) -> None:
    axes.set_ylabel(textwrap.fill(f"{quantity.label}, {quantity.unit}".rstrip(", "), 26), parse_math=False)
    for line in lines:
        days, values = zip(*line.points, strict=True)
        setup = f", {line.camera[:20]}, {line.fingerprint[:6]}" if len(setups) > 1 else ""
        marker = _MARKERS[setups.index((line.camera, line.fingerprint)) % len(_MARKERS)]
        # The left eye is larger, hollow and dashed, so that equal values hide neither.
        style: dict[str, Any] = {"linestyle": "--", "fillstyle": "none", "markersize": 10} if line.eye == "OS" else {}
        axes.plot(
            dates.date2num(days), values, marker=marker, color=_COLOURS[line.eye], label=line.eye + setup, **style
        )
    every_day, readings = zip(*sorted(point for line in lines for point in line.points), strict=True)
    if min(readings) >= 0:
        # A ratio gets its whole range, unless its noise would be lost in that.
        whole = not quantity.unit and max(readings) <= 1 and (quantity.noise or 1) >= _LEAST_VISIBLE_SHARE
        axes.set_ylim(0, 1 if whole else 1.2 * max(readings) or 1)
    margin = max((every_day[-1] - every_day[0]) / 10, timedelta(days=5))
    axes.set_xlim(*dates.date2num([every_day[0] - margin, every_day[-1] + margin]))
    ticks = [every_day[0]]
    for day in every_day:
        if day - ticks[-1] >= (every_day[-1] - every_day[0] + 2 * margin) / most_dates:
            ticks.append(day)
    axes.set_xticks(dates.date2num(ticks), [day.isoformat() for day in ticks], fontsize=8)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.25)
