"""The output of `ocupipe compare`: JSON lines, and a page that holds its own images."""

from __future__ import annotations

import base64
import io
import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from matplotlib.figure import Figure

from ocupipe.engine.flagging import flags_across_images
from ocupipe.engine.lines import Line, categories_of, numbers_of
from ocupipe.files import write_private
from ocupipe.model.catalogue import QuantityCatalogue
from ocupipe.model.findings import DISCLAIMER
from ocupipe.model.quantities import Quantity
from ocupipe.training.comparison import Comparison, Pair, Reference, differences
from ocupipe.training.comparison.differences import Difference

_MOST_PLOTS = 12
_MOST_ROWS = 200


def write_report(comparison: Comparison, file: Path) -> list[dict[str, Any]]:
    """Write the page to `file`, and return a JSON line for each measurement, outcome and score."""
    pairs, catalogue = comparison.pairs, comparison.quantity_catalogue
    sides = [[pair.lines[side] for pair in pairs] for side in (0, 1)]
    flags = list(zip(*(flags_across_images(lines, catalogue) for lines in sides), strict=True))
    measurements = differences.measurement_differences(pairs, catalogue)
    categories = differences.category_differences(pairs)
    outcomes = differences.outcome_differences(pairs, flags)
    by_reference = _by_reference(pairs)
    scores = {each: differences.score_differences(group, each, catalogue) for each, group in by_reference.items()}
    changed_flags = [(pair.lines, both) for pair, both in zip(pairs, flags, strict=True) if both[0] != both[1]]
    page = _template(catalogue).render(
        DISCLAIMER=DISCLAIMER,
        MOST_ROWS=_MOST_ROWS,
        comparison=comparison,
        quantity_catalogue=catalogue,
        summaries=[_summary(sides[side], [both[side] for both in flags], comparison.seconds[side]) for side in (0, 1)],
        outcomes=outcomes,
        measurements=measurements,
        plots=_plots(measurements, catalogue),
        categories=categories,
        scores=scores,
        reference_sizes={reference: len(group) for reference, group in by_reference.items()},
        changed_flags=sorted(changed_flags, key=lambda change: all(change[1])),
        changed_labels=[pair.lines for pair in pairs if _has_changed_label(*pair.lines)],
        changed_statuses=[pair.lines for pair in pairs if pair.lines[0]["status"] != pair.lines[1]["status"]],
    )
    write_private(file, page.encode())
    every_score = [score for of_reference in scores.values() for score in of_reference]
    return [each.as_json() for each in (*measurements, *categories, *outcomes, *every_score)]


def _summary(lines: Sequence[Line], flags: Sequence[Sequence[str]], seconds: Sequence[float]) -> dict[str, Any]:
    """One pipeline's column at the top of the page."""
    return {
        "name": lines[0]["pipeline"],
        "fingerprints": list(dict.fromkeys(line["fingerprint"] for line in lines)),
        "statuses": Counter(line["status"] for line in lines),
        "flagged": sum(map(bool, flags)),
        "milliseconds": 1000 * statistics.median(seconds) if seconds else None,
    }


def _by_reference(pairs: Sequence[Pair]) -> dict[Reference, list[Pair]]:
    groups = defaultdict(list)
    for pair in pairs:
        for reference in pair.references:
            groups[reference].append(pair)
    return {
        reference: groups[reference] for reference in sorted(groups, key=lambda each: (each.name, each.split == "test"))
    }


def _has_changed_label(first: Line, second: Line) -> bool:
    others = categories_of(second)
    return any(others.get(name, label) != label for name, label in categories_of(first).items())


def _template(catalogue: QuantityCatalogue) -> jinja2.Template:
    def main_figures(line: Line) -> list[tuple[str, str]]:
        labels = [(catalogue.quantity(name).label, label) for name, label in categories_of(line).items()]
        return labels or catalogue.figures(numbers_of(line), "lead")

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("ocupipe.training.comparison", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters.update(embedded=_embedded, main_figures=main_figures)
    return environment.get_template("page.html")


def _embedded(image: bytes | Path | None, kind: str) -> str | None:
    if isinstance(image, Path):
        image = image.read_bytes() if image.is_file() else None
    return f"data:image/{kind};base64,{base64.b64encode(image).decode()}" if image else None


def _plots(measurements: Sequence[Difference], catalogue: QuantityCatalogue) -> dict[str, bytes]:
    by_name = {each.name: each for each in measurements}
    plotted = catalogue.shown(dict.fromkeys(by_name), "headline")[:_MOST_PLOTS]
    return {quantity.name: _bland_altman_plot(by_name[quantity.name], quantity) for quantity in plotted}


def _bland_altman_plot(difference: Difference, quantity: Quantity) -> bytes:
    assert difference.values is not None
    means, changes = difference.values.mean(axis=1), np.diff(difference.values)[:, 0]
    figure, stream = Figure((4.4, 3.3), dpi=150, layout="constrained"), io.BytesIO()
    axes = figure.add_subplot(xlabel="mean of A and B", ylabel="B minus A")
    axes.set_title(f"{quantity.label}, {quantity.unit}".rstrip(", "), parse_math=False)
    axes.axhline(0, color="0.8", linewidth=1)
    axes.scatter(means, changes, s=12, alpha=0.6, color="#1d5fa8", linewidths=0)
    axes.axhline(changes.mean(), color="#b4432f", linewidth=1.2)
    for limit in difference.limits or ():
        axes.axhline(limit, color="#b4432f", linewidth=1, linestyle="--")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(stream, format="png", metadata={"Software": None})
    return stream.getvalue()
