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

from ocupipe.engine.flagging import flags_across_images
from ocupipe.files import write_private
from ocupipe.model.catalogue import QuantityCatalogue
from ocupipe.model.findings import DISCLAIMER
from ocupipe.model.image import Array
from ocupipe.model.quantities import Quantity
from ocupipe.training.comparison import Accuracy, Comparison, Record

_MOST_PLOTS = 12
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


def agreements(pairs: Sequence[Sequence[Record]], quantity_catalogue: QuantityCatalogue) -> list[Agreement]:
    values = defaultdict(list)
    for first, second in pairs:
        for name, one in first["measurements"].items():
            if one is not None and (other := second["measurements"].get(name)) is not None:
                values[name].append((one, other))
    # Of a value that goes round, a difference says little.
    both = {each.name: values[each.name] for each in quantity_catalogue.ranked(values) if not each.period}
    return [Agreement(name, np.mean(read, axis=1), np.diff(read, axis=1)[:, 0]) for name, read in both.items()]


def write_page(comparison: Comparison, quantity_catalogue: QuantityCatalogue, file: Path) -> None:
    pairs, agreed = comparison.pairs, agreements(comparison.pairs, quantity_catalogue)
    sides = list(zip(*pairs, strict=True))
    flags = list(zip(*(flags_across_images(records, quantity_catalogue) for records in sides), strict=True))
    changed = [(pair, both) for pair, both in zip(pairs, flags, strict=True) if both[0] != both[1]]
    headlines = {
        each.name for each in quantity_catalogue.shown(dict.fromkeys(each.name for each in agreed), "headline")
    }
    plotted = [each for each in agreed if each.name in headlines][:_MOST_PLOTS]
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("ocupipe.training.comparison", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    templates.filters["embedded"] = lambda content, kind: (
        f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
    )
    page = templates.get_template("page.html").render(
        DISCLAIMER=DISCLAIMER,
        MOST_ROWS=_MOST_ROWS,
        comparison=comparison,
        quantity_catalogue=quantity_catalogue,
        names=[pipeline.name for pipeline in comparison.pipelines],
        statuses=[Counter(record["status"] for record in records) for records in sides],
        milliseconds=[_median_milliseconds(records) for records in sides],
        flagged=[sum(bool(both[side]) for both in flags) for side in (0, 1)],
        agreements=agreed,
        plots={each.name: _plot(each, quantity_catalogue.quantity(each.name)) for each in plotted},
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


def _plot(agreement: Agreement, quantity: Quantity) -> bytes:
    figure, stream = Figure((4.4, 3.3), dpi=150, layout="constrained"), io.BytesIO()
    axes = figure.add_subplot(xlabel="mean of A and B", ylabel="B less A")
    axes.set_title(f"{quantity.label}, {quantity.unit}".rstrip(", "), parse_math=False)
    axes.axhline(0, color="0.8", linewidth=1)
    axes.scatter(agreement.means, agreement.differences, s=12, alpha=0.6, color="#1d5fa8", linewidths=0)
    axes.axhline(agreement.bias, color="#b4432f", linewidth=1.2)
    for limit in agreement.limits or ():
        axes.axhline(limit, color="#b4432f", linewidth=1, linestyle="--")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(stream, format="png", metadata={"Software": None})
    return stream.getvalue()
