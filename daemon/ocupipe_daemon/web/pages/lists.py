"""The queue of visits, the lists beside it, and the way from one piece of work to the next."""

from __future__ import annotations

import json
from typing import Any

from flask import Blueprint, abort, redirect, render_template, request, session, url_for
from flask.typing import ResponseReturnValue
from ocupipe.records.auditing import whom
from ocupipe.records.worklists import MOST_COUNTED, NAMES, Entry, Page, Place, Worklist

from ocupipe.errors import UsageError
from ocupipe.records import Filters
from ocupipe_daemon.web.accounts import VIEWER
from ocupipe_daemon.web.guard import needs
from ocupipe_daemon.web.site import site
from ocupipe_daemon.web.wording import TEXT_FILTERS, chosen_filters, result_url, sentence, visit_url

pages = Blueprint("lists", __name__)
PAGE_SIZE = 50
_QUEUE, _LOOK_AHEAD = "queue", 20


def _worklist(name: str) -> Worklist:
    chosen = chosen_filters()
    texts = {key: value for key, value in chosen.items() if key in TEXT_FILTERS}
    filters = Filters(**texts, flagged="flagged" in chosen, where=[chosen["where"]] if "where" in chosen else [])
    return Worklist(site().records, name, filters, chosen.get("decision", ""))


def _place(parameter: str) -> Place | None:
    try:
        place = json.loads(request.args.get(parameter, "[]"))
    except (ValueError, RecursionError):
        place = None
    if not (isinstance(place, list) and all(map(_fits_the_database, place))):
        abort(400, "That place in the list cannot be read.")
    return place or None


def _fits_the_database(value: object) -> bool:
    if isinstance(value, str):
        return value.encode(errors="replace").decode() == value
    return isinstance(value, int) and abs(value) < 2**63


def _written(entry: Entry) -> str:
    return json.dumps(entry.place, separators=(",", ":"))


def _url_of(entry: Entry, name: str) -> str:
    kept: dict[str, Any] = chosen_filters() | {"list": name, "after": _written(entry)}
    if "state" in entry.row:
        return visit_url(entry.row["patient"], entry.row["day"], **kept)
    return result_url(entry.results[0], **kept)


@pages.get("/", defaults={"name": _QUEUE})
@pages.get(f"/<any({', '.join(name for name in NAMES if name != _QUEUE)}):name>")
@needs(VIEWER)
def show(name: str) -> ResponseReturnValue:
    records, page, problem = site().records, Page([], 0, 0, MOST_COUNTED, False), None
    try:
        page = _worklist(name).page(PAGE_SIZE, _place("after"), _place("before"))
    except UsageError as error:
        problem = sentence(str(error))
    # A new arrival may be far down a list that puts the urgent first, so it is named above the list too.
    latest = records.select([("status <> 'skipped'", [])], "capture_id DESC LIMIT 8") if name == _QUEUE else ()
    arrivals = list({(each["capture_id"], each["position"]): each for each in latest}.values())[:4]
    results = [*arrivals, *(each for entry in page.entries for each in entry.results)]
    site().saw("in a list", map(whom, results))
    return render_template(
        "list.html",
        name=name,
        page=page,
        problem=problem,
        arrivals=arrivals,
        counts={each: Worklist(records, each).count() for each in NAMES if each != "results"},
        most_counted=MOST_COUNTED,
        url_of=lambda entry: _url_of(entry, name),
        written=_written,
        cameras=records.camera_names(),
        pipelines=sorted(records.config.pipelines_in_use),
    ), 400 if problem else 200


@pages.get("/next")
@needs(VIEWER)
def next_() -> ResponseReturnValue:
    """What follows the grader's place, but for visits that others have open. The queue goes round to its start."""
    name = request.args.get("list", _QUEUE)
    if name not in NAMES:
        abort(404, "There is no such list.")
    worklist, after = _worklist(name), _place("after")
    ahead = worklist.following(_LOOK_AHEAD, after)
    if name == _QUEUE and after:
        # The visit just left may have moved, as its rank follows its reviews.
        ahead = [each for each in ahead + worklist.following(_LOOK_AHEAD, None) if each.place[1:] != after[1:]]
    for entry in ahead:
        if name != _QUEUE or not site().presence.others_at(session["csrf"], (entry.row["patient"], entry.row["day"])):
            return redirect(_url_of(entry, name), 303)
    return redirect(url_for(".show", name=name, ended=1, **chosen_filters()), 303)
