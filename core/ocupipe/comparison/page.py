"""The page of `ocupipe compare`: one file, with its pictures inside it."""

from __future__ import annotations

import base64
import io
import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2
import numpy as np
from matplotlib.figure import Figure

from ocupipe.comparison import Accuracy, Comparison, Record
from ocupipe.config import Flags
from ocupipe.files import write_private
from ocupipe.values import DISCLAIMER, Array

_MOST_PLOTS = 3
_MOST_ROWS = 200
_UNSHOWN = ("side_given", "auc_shortfall_low", "auc_shortfall_high")


@dataclass(frozen=True)
class Agreement:
    """Bland and Altman's (1986) summary of one measurement. Differences are B less A."""

    name: str
    means: Array
    differences: Array

    @property
    def bias(self) -> float:
        return float(self.differences.mean())

    @property
    def limits(self) -> tuple[float, float] | None:
        if len(self.differences) < 2:
            return None
        spread = 1.96 * float(self.differences.std(ddof=1))
        return self.bias - spread, self.bias + spread

    @property
    def largest(self) -> float:
        return float(np.abs(self.differences).max())


def agreements(pairs: Sequence[Sequence[Record]]) -> list[Agreement]:
    values = defaultdict(list)
    for first, second in pairs:
        for name, one in first["measurements"].items():
            if one is not None and (other := second["measurements"].get(name)) is not None:
                values[name].append((one, other))
    # A clock hour goes round, so a difference of two says little.
    values.pop("narrowest_rim_hour", None)
    return [Agreement(name, np.mean(both, axis=1), np.diff(both, axis=1)[:, 0]) for name, both in values.items()]


def flags_of(records: Sequence[Record], thresholds: Flags) -> list[list[str]]:
    """Each record's flags, as the database would raise them if all came in one day or at their capture times."""
    flags: list[list[str]] = [[] for _ in records]
    chosen: dict[tuple[str, str, str], int] = {}
    for index, record in sorted(enumerate(records), key=lambda numbered: numbered[1]["confidence"] or 0):
        vcdr, rim = (record["measurements"].get(name) for name in ("vcdr", "narrowest_vertical_rim_ratio"))
        if vcdr is not None and vcdr >= thresholds.vcdr:
            flags[index].append("large cup")
        if rim is not None and thresholds.rim is not None and rim <= thresholds.rim:
            flags[index].append("thin rim")
        if vcdr is not None and record["patient"] and record["eye"]:
            chosen[record["patient"], (record["captured_at"] or "")[:10], record["eye"]] = index
    for (patient, day, eye), index in chosen.items():
        fellow = chosen.get((patient, day, "OS" if eye == "OD" else "OD"))
        if fellow is not None:
            excess = records[index]["measurements"]["vcdr"] - records[fellow]["measurements"]["vcdr"]
            if round(excess, 9) >= thresholds.asymmetry:
                flags[index].append("asymmetry")
    return flags


def write_page(comparison: Comparison, file: Path) -> None:
    pairs, agreed = comparison.pairs, agreements(comparison.pairs)
    sides = list(zip(*pairs, strict=True))
    flags = list(zip(*(flags_of(records, comparison.config.flags) for records in sides), strict=True))
    changed = [(pair, both) for pair, both in zip(pairs, flags, strict=True) if both[0] != both[1]]
    plotted = [each for each in agreed if each.name in comparison.largest]
    plotted += [each for each in agreed if each.name not in comparison.largest][: max(0, _MOST_PLOTS - len(plotted))]
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("ocupipe.comparison", ""), autoescape=True, undefined=jinja2.StrictUndefined
    )
    templates.filters["embedded"] = lambda content, kind: (
        f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
    )
    page = templates.get_template("page.html").render(
        DISCLAIMER=DISCLAIMER,
        MOST_ROWS=_MOST_ROWS,
        comparison=comparison,
        names=[pipeline.name for pipeline in comparison.pipelines],
        statuses=[Counter(record["status"] for record in records) for records in sides],
        milliseconds=[_median_milliseconds(records) for records in sides],
        flagged=[sum(bool(both[side]) for both in flags) for side in (0, 1)],
        agreements=agreed,
        plots={each.name: _plot(each) for each in plotted},
        changed_flags=sorted(changed, key=lambda change: all(change[1])),
        changed_statuses=[pair for pair in pairs if pair[0]["status"] != pair[1]["status"]],
        accuracy={part: _figures(accuracy) for part, accuracy in sorted(comparison.accuracy.items())},
    )
    write_private(file, page.encode())


def _median_milliseconds(records: Sequence[Record]) -> float | None:
    seconds = [record["seconds"] for record in records if record["status"] == "measured"]
    return 1000 * statistics.median(seconds) if seconds else None


def _figures(accuracy: Accuracy) -> tuple[int, dict[str, list[float | None]]]:
    both = [
        {"measured": measured / accuracy.images, **scorer.figures()}
        for measured, scorer in zip(accuracy.measured, accuracy.scorers, strict=True)
    ]
    names = [name for name in both[0] | both[1] if name not in _UNSHOWN]
    return accuracy.images, {name: [figures.get(name) for figures in both] for name in names}


def _plot(agreement: Agreement) -> bytes:
    figure, stream = Figure((4.4, 3.3), dpi=150, layout="constrained"), io.BytesIO()
    axes = figure.add_subplot(title=agreement.name, xlabel="mean of A and B", ylabel="B less A")
    axes.axhline(0, color="0.8", linewidth=1)
    axes.scatter(agreement.means, agreement.differences, s=12, alpha=0.6, color="#1d5fa8", linewidths=0)
    axes.axhline(agreement.bias, color="#b4432f", linewidth=1.2)
    for limit in agreement.limits or ():
        axes.axhline(limit, color="#b4432f", linewidth=1, linestyle="--")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(stream, format="png", metadata={"Software": None})
    return stream.getvalue()
