"""The plot of a patient's ratio over time."""

from __future__ import annotations

import io
from datetime import timedelta
from pathlib import PurePath

from matplotlib import dates
from matplotlib.figure import Figure

from ocupipe.records.patient import Series

_COLOURS = {"OD": "#c2410c", "OS": "#1d63d8"}
_MARKERS = "osD^vP"
_AXIS = {"fundus": "Vertical cup/disc", "ir": "Pupil/iris"}


def plot_trend(series: list[Series], subject: str, threshold: float | None) -> bytes:
    """A PNG. A line joins only readings that may be compared."""
    figure = Figure((9, 2.5), dpi=180, layout="constrained")
    axes = figure.add_subplot(ylim=(0, 1), ylabel=_AXIS[subject])
    setups = list(dict.fromkeys((line.camera, line.fingerprint) for line in series))
    for line in series:
        days, values = zip(*line.points, strict=True)
        setup = f", {PurePath(line.camera).name[:20]}, {line.fingerprint[:6]}" if len(setups) > 1 else ""
        marker = _MARKERS[setups.index((line.camera, line.fingerprint)) % len(_MARKERS)]
        axes.plot(dates.date2num(days), values, marker=marker, color=_COLOURS[line.eye], label=line.eye + setup)
    if threshold is not None:
        axes.axhline(threshold, color="#8a8f98", linestyle=":", label=f"flagged from {threshold:g}")
    every_day = [day for line in series for day, _ in line.points]
    margin = max((max(every_day) - min(every_day)) / 20, timedelta(days=5))
    axes.set_xlim(*dates.date2num([min(every_day) - margin, max(every_day) + margin]))
    axes.xaxis.set_major_locator(dates.AutoDateLocator(minticks=3, maxticks=7))
    axes.xaxis.set_major_formatter(dates.DateFormatter("%Y-%m-%d"))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.25)
    for label in figure.legend(loc="outside right upper", frameon=False, fontsize=9).get_texts():
        label.set_parse_math(False)
    figure.savefig(stream := io.BytesIO(), format="png")
    return stream.getvalue()
