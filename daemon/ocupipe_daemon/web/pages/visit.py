"""One visit: both eyes beside the visit before, and the decision."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from flask import Blueprint, abort, render_template, request, url_for
from flask.typing import ResponseReturnValue
from ocupipe.records.patient import Visit, remarks_on, visits_of
from ocupipe.records.reading import Record
from ocupipe.records.reviewing import Reviewer, acts_of
from ocupipe.records.side_by_side import obstacle_between
from ocupipe.records.signing import Signer, visit_on
from ocupipe.store.signatures import results_signed
from ocupipe.store.visit_schema import SIGNED

from ocupipe.errors import Stale, UsageError
from ocupipe.model.identity import EYES, plain_text
from ocupipe_daemon.web.accounts import GRADER, VIEWER
from ocupipe_daemon.web.guard import needs
from ocupipe_daemon.web.pages.acting import Deed, carry_out, deeds_of, outcome, seen_mark, since_seen
from ocupipe_daemon.web.pages.health import be_present_at
from ocupipe_daemon.web.site import reviewing_actor, site
from ocupipe_daemon.web.wording import trail, visit_url

pages = Blueprint("visit", __name__)
_DONE = {"sign": "Signed.", "undo": "The signature is undone.", "choose": "That shot now counts."}


@dataclass(frozen=True)
class Side:
    """One eye, under one subject and pipeline."""

    counting: Record | None
    shots: list[Record]
    """The others."""
    earlier: Record | None

    @property
    def obstacle(self) -> str | None:
        """Why the earlier figures must not be read as a change."""
        return obstacle_between(self.earlier, self.counting) if self.earlier and self.counting else None


def _asked_for() -> tuple[str, str]:
    return plain_text(request.args["id"]), request.args["day"]


def _find(patient: str, day: str) -> tuple[Visit, list[Visit]]:
    """With those before it. It is read until it holds still, as a signature must be of just what was shown."""
    while True:
        before, visits = visit_on(site().records, patient, day), visits_of(site().records, patient)
        visit = next((each for each in visits if each.day == day and each.standing), None)
        if visit is None:
            abort(404, "There is no such visit. Its pictures may have been mended, or erased.")
        if visit.standing == before:
            return visit, [each for each in visits if each.day < day and each.together]


def _groups(visit: Visit, earlier: Sequence[Visit]) -> dict[tuple[str, str], dict[str, Side]]:
    groups: dict[tuple[str, str], dict[str, Side]] = {}
    for (subject, pipeline), pair in sorted(visit.pairs.items()):
        for eye in EYES:
            own = (each for each in visit.others if each["patient"] and each["eye"] == eye)
            shots = [each for each in own if each["pipeline"] == pipeline and each["subject"] in (subject, None)]
            past = [each for one in earlier for each in one.results if each["chosen"] and each["eye"] == eye]
            past = [each for each in past if each["subject"] == subject]
            last = max(past, key=lambda each: (each["time"][:10], each["pipeline"] == pipeline), default=None)
            groups.setdefault((subject, pipeline), {})[eye] = Side(pair.get(eye), shots, last)
    return groups


def _signatures(patient: str, day: str) -> list[Deed]:
    rows = list(site().records.query("SELECT * FROM signatures WHERE patient = ? AND day = ?", [patient, day]))
    undone = {row["undoes"] for row in rows}
    return [
        Deed(
            row["id"],
            "signed",
            row["signed_by"],
            f"signed: {row['decision']}" if row["decision"] else "undid a signature",
            row["signed_at"],
            row["note"],
            row["id"] in undone,
        )
        for row in rows
    ]


@pages.get("/visit")
@needs(VIEWER)
def show() -> ResponseReturnValue:
    return _page(**outcome(_DONE))


def _page(**said: Any) -> str:
    records, (patient, day) = site().records, _asked_for()
    visit, earlier = _find(patient, day)
    assert visit.standing is not None
    groups, signatures = _groups(visit, earlier), _signatures(patient, day)
    placed = [each for group in groups.values() for side in group.values() for each in side.shots]
    with records.database.reading() as connection:
        own = (each for each in visit.results if each["patient"])
        acts = (deeds_of(acts_of(connection, each), f" ({each['eye']})" if each["eye"] else "") for each in own)
        reviews = sorted({deed.number: deed for deeds in acts for deed in deeds}.values())
        signed = results_signed(connection, visit.standing["signature_id"]) if visit.standing["reopened"] else []
    site().saw("a visit", [(patient, None)])
    return render_template(
        "visit.html",
        visit=visit.standing,
        groups=groups,
        unplaced=[each for each in visit.others if each not in placed],
        previous=next((each.standing for each in earlier[::-1] if each.standing), None),
        remarks=dict.fromkeys((kind, words) for on, kind, words in remarks_on(records, patient) if on == day),
        signed=[each for each in signed if each["chosen"]],
        history=sorted([*reviews, *signatures], key=lambda deed: deed.when),
        seen=seen_mark(reviews, signatures),
        meanwhile=since_seen(reviews, signatures),
        others=be_present_at(patient, day),
        onward=_onward(visit.standing),
        **said,
    )


def _onward(visit: dict[str, Any]) -> str:
    """Once it is signed, to the most urgent visit, which may have come in meanwhile. Until then, past this one."""
    place: dict[str, Any] = {"after": json.dumps([visit["rank"], visit["time"], visit["patient"]])} | trail()
    if place.get("list", "queue") == "queue" and visit["state"] == SIGNED:
        del place["after"]
    return url_for("lists.next_", **place)


@pages.post("/visit")
@needs(GRADER)
def decide() -> ResponseReturnValue:
    def act() -> str:
        done = _act_on(*_asked_for())
        if visit_on(site().records, *_asked_for()) is None:  # it had only a signature left
            return url_for("lists.show", name="queue")
        return visit_url(*_asked_for(), done=done, **trail())

    return carry_out(act, _page)


def _act_on(patient: str, day: str) -> str:
    form, records, who = request.form, site().records, reviewing_actor()
    action, note, revision = form.get("action", ""), form.get("note", ""), form.get("revision", "")
    if "choose" in form:
        _choose(Reviewer(records, who), _find(patient, day)[0], form["choose"], revision)
        return "choose"
    if action == "sign":
        if not form.get("decision"):
            raise UsageError("choose a decision first")
        Signer(records, who).sign(patient, day, form["decision"], note, revision)
    elif action == "undo":
        Signer(records, who).undo(patient, day, note, revision)
    else:
        raise UsageError("the form names no action")
    return action


def _choose(reviewer: Reviewer, visit: Visit, shot: str, revision: str) -> None:
    shots = {f"{each['capture_id']}-{each['analysis_id']}-{each['pipeline']}": each for each in visit.results}
    if not visit.standing or visit.standing["revision"] != revision or shot not in shots:
        raise Stale("this visit has changed since it was shown")
    reviewer.choose(shots[shot], seen=[each["analysis_id"] for each in visit.results])
