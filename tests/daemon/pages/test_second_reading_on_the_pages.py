"""A second reader cannot tell the first decision from any page, list or download."""

import io
import re
import time

import pytest
from pypdf import PdfReader

from ocupipe import UsageError
from ocupipe.clinic.grading import Grader
from ocupipe.clinic.outbox import delivery_worker
from ocupipe.model.messages import GraderFinding
from ocupipe_daemon.web.app import build_app
from support.pages import REFUSED, VISIT, rows, signed_in, submit, words

INCOMPLETE = "/visit?id=77&day=2026-03-02"
LISTS = ["/", "/waiting", "/finished", "/results", "/identities", "/?decision=refer+urgently", "/dashboard?since="]
LISTS += ["/finished?decision=refer+urgently", "/dashboard?since=&by=grader", "/outbox?patient=77", "/outbox"]
LISTS += [f"/followups?show={name}" for name in ("open", "urgent", "recall", "closed", "ended")]


@pytest.fixture
def app(ward):
    grading = {"second_read": 1, "recall_months": {"routine": 12}}
    ward.configure(grading=grading, outputs=[{"use": "folder", "path": "out"}])
    return build_app(ward.clinic, None)


def everything_shown_to(client, ward):
    pages = {path: client.get(path) for path in (*LISTS, INCOMPLETE, "/patient?id=77", ward.address(REFUSED))}
    assert {page.status_code for page in pages.values()} == {200}
    # A revision changes with each signature, but not with what was signed.
    revision = ward.clinic.record_of("77").statuses[ward.result(REFUSED).visit_id].revision
    shown = {path: page.text.replace(revision, "") for path, page in pages.items()}
    report = PdfReader(io.BytesIO(client.get("/patient/report.pdf?id=77").data))
    return shown | {"report": re.sub(r"\d\d:\d\d", "", " ".join(page.extract_text() for page in report.pages))}


def test_everything_looks_the_same_whatever_the_first_decision_was(app, ward):
    ada, seen = signed_in(app, "Ada"), []
    ada.get("/heartbeat")
    for decision in ("routine", "retake", "refer urgently"):
        findings = [GraderFinding("OD", "maculopathy")] if decision != "routine" else []
        ward.sign("77", decision, f"a note on {decision}", day="2026-03-02", by="Ann", findings=findings)
        broken = delivery_worker(ward.clinic, 0, UsageError("it is broken"), lambda: time.time() + 60)
        while broken.step():
            pass
        seen.append(everything_shown_to(ada, ward))
        Grader(ward.clinic, "Ann").undo("77", "2026-03-02")
    for other in seen[1:]:
        assert [path for path, page in seen[0].items() if other[path] != page] == []
    assert "Second reading" in seen[0][INCOMPLETE]


def test_an_urgent_referral_is_listed_at_once_for_those_who_are_not_blind(app, ann, ward):
    submit(ann, VISIT, action="sign", decision="refer urgently")
    for client in (ann, signed_in(app, "Vic")):
        assert "0819 Referral Urgent" in words(client.get("/followups"))
    bob = signed_in(app, "Bob")
    ((follow_up,),) = ward.rows("SELECT id FROM followups WHERE kind = 'referral'")
    assert "hidden from you" in words(bob.get("/followups"))
    assert submit(bob, "/followups", owner="0819", follow_up=follow_up, action="close", reason="x").status_code == 404
    assert "refer urgently" not in words(submit(bob, VISIT, action="undo")).partition("Findings")[0]


def test_a_disagreement_goes_to_a_third_grader_who_sees_both_readings(app, ann, ward):
    bob, ada = signed_in(app, "Bob"), signed_in(app, "Ada")
    submit(ann, VISIT, action="sign", decision="refer", note="a notch", finding="OD other")
    assert [len(rows(ann.get(path))) for path in ("/", "/waiting")] == [5, 1]
    assert "a notch" not in signed_in(app, "Vic").get(VISIT).text
    assert "Waiting for a third grader" in words(submit(bob, VISIT, action="sign", decision="routine"))
    assert [len(rows(client.get("/"))) for client in (ann, bob, ada)] == [5, 5, 6]
    assert submit(ann, VISIT, action="sign", decision="routine").status_code == 400
    shown = words(ada.get(VISIT))
    assert re.search(r"Arbitration.*refer, signed by Ann.*\(OD\): other.*a notch.*routine, signed by Bob", shown), shown
    submit(ada, VISIT, action="sign", decision="refer")
    assert ward.rows("SELECT decision, signed_by FROM decisions") == [("refer", "Ada")]


@pytest.mark.parametrize("decisions", [["refer"], ["refer urgently"], ["refer", "routine"]])
def test_any_grader_can_clear_a_waiting_visit_whose_images_belong_to_another_patient(app, ward, decisions):
    for grader, decision in zip(("Ann", "Bob"), decisions, strict=False):
        ward.sign(decision=decision, by=grader)
    for eye in ("OD", "OS"):
        ward.review("correct_identity", f"0819_20260301_{eye}.png", patient="42")
    this_visit = "SELECT state, remarks FROM visits WHERE patient = '0819' AND day = '2026-03-01'"
    assert ward.rows(this_visit) == [("reopened", "no image is left")]
    ada = signed_in(app, "Ada")
    assert all("No image is left" in words(client.get("/")) for client in (ada, signed_in(app, "Ann")))
    for decision in reversed(decisions):
        assert f"Undo {decision}" in words(ada.get(VISIT))
        submit(ada, VISIT, action="undo")
    assert ward.rows(this_visit) == []
    assert ward.rows("SELECT 1 FROM followups WHERE kind = 'referral'") == []
