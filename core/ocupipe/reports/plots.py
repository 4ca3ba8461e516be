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
from matplotlib.ticker import MaxNLocator, PercentFormatter

from ocupipe.model.catalogue import QuantityCatalogue
from ocupipe.model.quantities import Quantity
from ocupipe.model.statistics import FIGURES, Totals, pooled
from ocupipe.reports.trends import Series

_COLOURS = {"OD": "#c2410c", "OS": "#1d63d8"}
_MARKERS = "osD^vP"
_ACROSS = 3
_MOST_GROUPS, _MOST_MONTH_LABELS = 10, 8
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


def plot_statistics(monthly: Sequence[Totals], name: str) -> bytes:
    """Return a PNG of one of `FIGURES` by month, with a line for each of the groups that have the most images."""
    months = _every_month([totals.month for totals in monthly if totals.month])
    groups = sorted(pooled(monthly), key=lambda totals: -totals.images)[:_MOST_GROUPS]
    values = {(totals.key, totals.month): totals.value(name) for totals in monthly}
    with _MATPLOTLIB:
        figure = Figure((6, 3.2), dpi=150, layout="constrained")
        axes = figure.add_subplot()
        legend = {}
        for place, group in enumerate(groups):
            line = [values.get((group.key, month)) for month in months]
            heights = [math.nan if value is None else value for value in line]
            (drawn,) = axes.plot(heights, marker=_MARKERS[place % len(_MARKERS)], markersize=4, clip_on=False)
            legend[textwrap.fill(group.name or "not known", 20, max_lines=3)] = drawn
        _statistics_axes(axes, months, name, [value for value in values.values() if value is not None])
        return _png(figure, legend if any(group.name for group in groups) else {})


def _every_month(months: Sequence[str]) -> list[str]:
    """A month without images keeps its place on the axis."""
    numbers = [12 * int(month[:4]) + int(month[5:]) - 1 for month in months]
    every = range(min(numbers, default=0), max(numbers, default=-1) + 1)
    return [f"{number // 12}-{number % 12 + 1:02}" for number in every]


def _statistics_axes(axes: Axes, months: Sequence[str], name: str, values: Sequence[float]) -> None:
    label, style, _ = FIGURES[name]
    step = math.ceil(len(months) / _MOST_MONTH_LABELS) or 1
    axes.set_title(label, loc="left", fontweight="bold")
    axes.set_xticks(range(0, len(months), step), months[::step], fontsize=8, rotation=30, ha="right")
    axes.set_xlim(-0.5, max(len(months), 1) - 0.5)
    axes.set_ylim(min([0, *values]), 1 if name == "kappa" else 1.1 * max([0, *values]) or 1)
    if style.endswith("%"):
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    elif style.endswith("d"):
        axes.yaxis.set_major_locator(MaxNLocator(6, integer=True))
    if not values:
        axes.text(0.5, 0.5, "No data in this period", ha="center", transform=axes.transAxes)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.25)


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
