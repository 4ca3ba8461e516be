"""What the templates need to put results into words and links. Labels and units come from the quantity catalogue."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any
from urllib.parse import urlencode

from flask import Flask, g, request, url_for
from markupsafe import Markup, escape

from ocupipe.clinic.typed_text import LONGEST_TEXT
from ocupipe.model.catalogue import QuantityCatalogue, Values
from ocupipe.model.findings import DISCLAIMER
from ocupipe.model.identity import EYE_NAMES
from ocupipe.model.messages import SCOPE
from ocupipe.model.quantities import Prominence, Quantity
from ocupipe.model.results import Result, ResultKey
from ocupipe.reports.wording import decision_in_words, review_in_words
from ocupipe_daemon.health import local_time
from ocupipe_daemon.web.guard import may
from ocupipe_daemon.web.site import site

# The status `rejected` is of a file. On the pages, that word is kept for a grader's action.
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


def with_code(text: str) -> Markup:
    """Return a message as HTML, with the commands that it has in backticks set as code."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", escape(text)))


def catalogue() -> QuantityCatalogue:
    if "catalogue" not in g:
        g.catalogue = site().clinic.catalogue
    known: QuantityCatalogue = g.catalogue
    return known


def figure_rows(columns: Sequence[Values], down_to: Prominence = "listed") -> list[list[str]]:
    """Return rows of a label and that figure from each set of values. The first set that has any decides the rows."""
    first = next(filter(None, columns), {})
    bounds = {f"{name}_{end}" for name in first for end in ("low", "high")}
    return [
        [quantity.label, *(_figure(quantity, values) for values in columns)]
        for quantity in catalogue().shown(first, down_to)
        if quantity.name not in bounds
    ]


def _figure(quantity: Quantity, values: Values) -> str:
    if quantity.name not in values:
        return "-"
    value, low, high = (values.get(quantity.name + end) for end in ("", "_low", "_high"))
    text = quantity.text(value, catalogue().extra_places(quantity, value))
    return text if low is None or high is None else f"{text} ({quantity.number(low)}\u2013{quantity.number(high)})"


def chosen_filters() -> dict[str, Any]:
    return {name: value for name in _FILTERS if (value := request.args.get(name, "").strip())}


def list_position() -> dict[str, Any]:
    """The list that the grader came from, their place in it and its filters, which links carry along."""
    return chosen_filters() | {name: request.args[name] for name in ("list", "after") if name in request.args}


def result_url(result: Result | ResultKey, endpoint: str = "result.show", /, **query: Any) -> str:
    """A filter in the query may be called `pipeline` too, so it is not left to `url_for`."""
    key = result.key if isinstance(result, Result) else result
    named = {"name": query.pop("name")} if "name" in query else {}
    path = url_for(endpoint, capture_id=key.capture_id, pipeline=key.pipeline, **named)
    query = {"position": key.position, **query} if key.position else query
    return f"{path}?{urlencode(query)}" if query else path


def visit_url(patient: str, day: str, endpoint: str = "visit.show", /, **more: Any) -> str:
    return url_for(endpoint, id=patient, day=day, **more)


def install(app: Flask) -> None:
    helpers: Mapping[str, object] = {
        "DISCLAIMER": DISCLAIMER,
        "EYES": EYE_NAMES,
        "LONGEST_TEXT": LONGEST_TEXT,
        "SCOPE": SCOPE,
        "STATUSES": STATUSES,
        "problems": lambda: site().problems(afresh=False),
        "as_choices": lambda names: {name: name for name in names},
        "grading_settings": lambda: site().clinic.config.grading,
        **{each.__name__: each for each in (may, catalogue, figure_rows, chosen_filters, list_position)},
        **{each.__name__: each for each in (result_url, visit_url, decision_in_words, review_in_words)},
    }
    app.jinja_env.globals.update(helpers)
    app.jinja_env.filters.update(
        local_time=local_time, sentence=sentence, with_code=with_code, last_part=lambda path: PurePath(path).name
    )
