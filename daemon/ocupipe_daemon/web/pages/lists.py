"""The queue of visits, the lists beside it, and the way from one piece of work to the next."""

from __future__ import annotations

from itertools import chain
from typing import Any

from flask import Blueprint, abort, redirect, render_template, request, session, url_for
from flask.typing import ResponseReturnValue

from ocupipe.clinic import worklists
from ocupipe.clinic.worklists import RESULT_LISTS, VISIT_LISTS, Worklist
from ocupipe.errors import UsageError
from ocupipe.model.accounts import VIEWER
from ocupipe.model.audit import IN_A_LIST, Concerning
from ocupipe.model.filters import Filters
from ocupipe.model.worklists import Page, ResultEntry, VisitEntry
from ocupipe_daemon.web.guard import needs
from ocupipe_daemon.web.pages.examinations import summary_pairs
from ocupipe_daemon.web.pages.paging import place_text, requested_page, requested_place
from ocupipe_daemon.web.site import possible_reader, site
from ocupipe_daemon.web.wording import TEXT_FILTERS, chosen_filters, result_url, sentence, visit_url

pages = Blueprint("lists", __name__)
_QUEUE = "queue"
_NAMES = (*VISIT_LISTS, *RESULT_LISTS)
_MOST_SKIPPED = 150  # they are kept in the session's cookie


def _worklist(name: str, chosen: dict[str, Any]) -> Worklist[Any]:
    texts = {key: value for key, value in chosen.items() if key in TEXT_FILTERS}
    filters = Filters(**texts, flagged="flagged" in chosen, where=[chosen["where"]] if "where" in chosen else [])
    if name in VISIT_LISTS:
        return worklists.visit_list(site().clinic, name, possible_reader(), filters, chosen.get("decision"))
    return worklists.result_list(site().clinic, name, filters)


def _url_of(entry: VisitEntry | ResultEntry, name: str) -> str:
    kept: dict[str, Any] = chosen_filters() | {"list": name, "after": place_text(entry.place)}
    if isinstance(entry, VisitEntry):
        return visit_url(entry.status.patient, entry.status.day, **kept)
    return result_url(entry.result, **kept)


def _concerning(entry: VisitEntry | ResultEntry) -> Concerning:
    if isinstance(entry, VisitEntry):
        return Concerning(entry.status.patient, entry.status.day)
    return Concerning.result(entry.result)


@pages.get("/", defaults={"name": _QUEUE})
@pages.get(f"/<any({', '.join(name for name in _NAMES if name != _QUEUE)}):name>")
@needs(VIEWER)
def show(name: str) -> ResponseReturnValue:
    clinic, problem = site().clinic, None
    try:
        page = requested_page(_worklist(name, chosen_filters()))
    except UsageError as error:
        page, problem = Page(), sentence(str(error))
    # A new arrival may be far down a list that puts the urgent first, so it is named above the list too.
    arrivals = worklists.latest_arrivals(clinic, 4) if name == _QUEUE else []
    site().saw(IN_A_LIST, [*map(Concerning.result, arrivals), *map(_concerning, page.entries)])
    return render_template(
        "list.html",
        name=name,
        of_visits=name in VISIT_LISTS,
        page=page,
        problem=problem,
        arrivals=arrivals,
        counts={each: _worklist(each, {}).count() for each in _NAMES if each != "results"},
        most_counted=worklists.MOST_COUNTED,
        url_of=lambda entry: _url_of(entry, name),
        place_text=place_text,
        summary_pairs=summary_pairs,
        cameras=clinic.camera_names(),
        pipelines=sorted(clinic.config.pipelines_in_use),
    ), 400 if problem else 200


@pages.get("/next")
@needs(VIEWER)
def next_() -> ResponseReturnValue:
    """Go to what follows the user's place in a list."""
    name = request.args.get("list", _QUEUE)
    if name not in _NAMES:
        abort(404, "There is no such list.")
    worklist = _worklist(name, chosen_filters())
    entry = _next_to_grade(worklist) if name == _QUEUE else next(worklist.following(requested_place("after")), None)
    if entry is None:
        return redirect(url_for(".show", name=name, ended=1, **chosen_filters()), 303)
    return redirect(_url_of(entry, name), 303)


def _next_to_grade(queue: Worklist[VisitEntry]) -> VisitEntry | None:
    """Leave out the visits that others have open, and those that the user has skipped. The queue wraps round.

    A skip is kept by the visit's revision, so it lasts until the visit changes or only skipped visits are left.
    """
    if "skip" in request.args:
        session["skipped"] = [*session.get("skipped", []), request.args["skip"][:12]][-_MOST_SKIPPED:]
    after = requested_place("after")
    for entry in chain(queue.following(after), queue.following(None) if after else ()):
        status = entry.status
        is_taken = site().presence.others_at(session["csrf"], (status.patient, status.day))
        if not is_taken and status.revision not in session.get("skipped", []):
            return entry
    session.pop("skipped", None)
    return None
