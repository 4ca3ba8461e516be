"""What the templates need to put results into words and links. All of it comes from the quantity_catalogue."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any
from urllib.parse import urlencode

from flask import Flask, g, request, url_for
from ocupipe.records.patient import EYE_NAMES, decision_in_words, review_in_words
from ocupipe.records.reading import Record

from ocupipe.model.catalogue import QuantityCatalogue, Values
from ocupipe.model.findings import DISCLAIMER
from ocupipe.model.quantities import Prominence
from ocupipe_daemon.health import local_time
from ocupipe_daemon.web.guard import may
from ocupipe_daemon.web.site import site

# The status `rejected` is of a file; before people, that word is kept for a reviewer's act.
STATUSES = {
    "measured": "Measured",
    "ungradable": "Ungradable",
    "rejected": "Unreadable file",
    "failed": "Analysis failed",
    "skipped": "Skipped",
}
TEXT_FILTERS = ("patient", "eye", "since", "until", "folder", "pipeline", "status")
_FILTERS = (*TEXT_FILTERS, "flagged", "where", "decision")


def sentence(text: str) -> str:
    return f"{text[:1].upper()}{text[1:]}{'' if text.endswith(('.', '?', '!')) else '.'}"


def quantity_catalogue() -> QuantityCatalogue:
    if "quantity_catalogue" not in g:
        g.quantity_catalogue = site().records.quantity_catalogue
    known: QuantityCatalogue = g.quantity_catalogue
    return known


def figure_rows(columns: Sequence[Values], down_to: Prominence = "listed") -> list[list[str]]:
    """A label, then that figure from each set of values. The first set that has any decides which figures."""
    terms, rows = quantity_catalogue(), []
    for quantity in terms.shown(next(filter(None, columns), {}), down_to):
        values = ((each.get(quantity.name), quantity.name in each) for each in columns)
        texts = (quantity.text(value, terms.extra_places(quantity, value)) if has else "-" for value, has in values)
        rows.append([quantity.label, *texts])
    return rows


def chosen_filters() -> dict[str, Any]:
    return {name: value for name in _FILTERS if (value := request.args.get(name, "").strip())}


def trail() -> dict[str, Any]:
    """The list that the grader came from, their place in it and its filters, which links carry along."""
    return chosen_filters() | {name: request.args[name] for name in ("list", "after") if name in request.args}


def result_url(record: Record, endpoint: str = "result.show", /, **query: Any) -> str:
    """A filter in the query may be called `pipeline` too, so it is not left to `url_for`."""
    named = {"name": query.pop("name")} if "name" in query else {}
    path = url_for(endpoint, capture_id=record["capture_id"], pipeline=record["pipeline"], **named)
    query = {"position": record["position"], **query} if record["position"] else query
    return f"{path}?{urlencode(query)}" if query else path


def visit_url(patient: str, day: str, endpoint: str = "visit.show", /, **more: Any) -> str:
    return url_for(endpoint, id=patient, day=day, **more)


def representatives(results: Sequence[Record]) -> dict[str, Record | None]:
    """The result that stands for each eye in a list. None hides a flagged one; one of no known eye fills a gap."""

    def claim(each: Record) -> tuple[bool, ...]:
        is_main = not (each["subject"] and quantity_catalogue().subject(each["subject"]).supplementary)
        return each["chosen"] and each["flagged"], is_main, each["chosen"], each["flagged"], bool(each["analysis_id"])

    ranked = sorted(results, key=claim, reverse=True)
    unknown = (each for each in ranked if each["eye"] is None)
    return {
        eye: next((each for each in ranked if each["eye"] == eye), None) or next(unknown, None) for eye in EYE_NAMES
    }


def install(app: Flask) -> None:
    helpers: Mapping[str, object] = {
        "DISCLAIMER": DISCLAIMER,
        "EYES": EYE_NAMES,
        "STATUSES": STATUSES,
        "problems": lambda: site().problems(afresh=False),
        "as_choices": lambda names: {name: name for name in names},
        "decisions": lambda: site().records.config.grading.decisions,
        **{
            each.__name__: each
            for each in (may, quantity_catalogue, figure_rows, chosen_filters, trail, representatives)
        },
        **{each.__name__: each for each in (result_url, visit_url, decision_in_words, review_in_words)},
    }
    app.jinja_env.globals.update(helpers)
    app.jinja_env.filters.update(local_time=local_time, sentence=sentence, last_part=lambda path: PurePath(path).name)
