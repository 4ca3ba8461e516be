"""What the templates need to put results into words and links. Labels and units come from the quantity catalogue."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from datetime import date
from pathlib import PurePath
from typing import Any
from urllib.parse import urlencode

from flask import Flask, g, request, url_for
from markupsafe import Markup, escape

from ocupipe.clinic.typed_text import LONGEST_TEXT
from ocupipe.model.catalogue import QuantityCatalogue
from ocupipe.model.findings import DISCLAIMER
from ocupipe.model.identity import EYE_NAMES
from ocupipe.model.messages import SCOPE
from ocupipe.model.quantities import Prominence
from ocupipe.model.results import Result, ResultKey
from ocupipe.reports.figures import INTERVAL_NOTE, FigureText, figures_of, figures_of_values
from ocupipe.reports.wording import decision_in_words, fields_of, findings_in_words, follow_up_in_words, review_in_words
from ocupipe_daemon.health import local_time
from ocupipe_daemon.web.guard import may
from ocupipe_daemon.web.site import actor, site

# The status `rejected` is of a file. On the pages, that word is kept for a grader's action.
STATUSES = {
    "measured": "Measured",
    "ungradable": "Ungradable",
    "rejected": "Unreadable file",
    "failed": "Analysis failed",
    "skipped": "Skipped",
}
Observed = Mapping[str, float | str | None]
"""Numbers and categories, by name."""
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


def figure_rows(columns: Sequence[Result | Observed], down_to: Prominence = "listed") -> list[list[str]]:
    """Return rows of a label and that figure from each column. The first column that has any decides the rows."""
    figures = [_figures(column, down_to) for column in columns]
    texts = [{figure.name: figure.text for figure in column} for column in figures]
    first = next(filter(None, figures), [])
    return [[figure.label, *(column.get(figure.name, "-") for column in texts)] for figure in first]


def _figures(column: Result | Observed, down_to: Prominence) -> list[FigureText]:
    if isinstance(column, Result):
        return figures_of(column, catalogue(), down_to)
    numbers = {name: value for name, value in column.items() if not isinstance(value, str)}
    categories = [
        FigureText(name, catalogue().quantity(name).label, value)
        for name, value in column.items()
        if isinstance(value, str)
    ]
    return categories + figures_of_values(numbers, catalogue(), down_to)


def age_on(birth_date: str, day: str) -> int:
    """Return a person's age in whole years. Both dates are in ISO 8601."""
    years = int(day[:4]) - int(birth_date[:4])
    return years - 1 if day[5:10] < birth_date[5:10] else years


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
        "INTERVAL_NOTE": INTERVAL_NOTE,
        "LONGEST_TEXT": LONGEST_TEXT,
        "SCOPE": SCOPE,
        "STATUSES": STATUSES,
        "problems": lambda: site().problems(afresh=False),
        "today": lambda: date.today().isoformat(),
        "as_choices": lambda names: {name: name for name in names},
        "grading_settings": lambda: site().clinic.config.grading,
        **{each.__name__: each for each in (may, catalogue, figure_rows, chosen_filters, list_position)},
        **{each.__name__: each for each in (result_url, visit_url, decision_in_words, review_in_words)},
        **{each.__name__: each for each in (actor, age_on, fields_of, findings_in_words, follow_up_in_words)},
    }
    app.jinja_env.globals.update(helpers)
    app.jinja_env.filters.update(
        local_time=local_time, sentence=sentence, with_code=with_code, last_part=lambda path: PurePath(path).name
    )
