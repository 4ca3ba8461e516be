"""The pages for follow-ups, the outbox, the register and the dashboard, and who may use them."""

import html
import re
from datetime import date

import pytest

from ocupipe import Refused
from ocupipe.clinic.outbox import delivery_worker
from ocupipe.clinic.register import import_patients
from ocupipe.model.people import Actor
from ocupipe_daemon.web.app import build_app
from ocupipe_daemon.web.pages import paging
from support.images import cup_file
from support.pages import VISIT, links, signed_in, submit, words


@pytest.fixture
def app(ward):
    ward.configure(grading={"recall_months": {"routine": 1}}, outputs=[{"use": "folder", "path": "out"}])
    return build_app(ward.clinic, None)


class Refusing:
    def deliver(self, message):
        raise Refused("the folder is full")


def deliver(ward, output):
    worker = delivery_worker(ward.clinic, 0, output, lambda: ward.rows("SELECT max(changed_at) + 10 FROM outbox")[0][0])
    while worker.step():
        pass


def kinds(page):
    return re.findall(r"(Recall Overdue|Recall Due|Referral Urgent|Referral|Retake) (?:since|\d|Visit|of)", words(page))


def first_form(page):
    form = re.search(r'(?s)<form class="row".*?</form>', page.text)[0]
    return {name: html.unescape(value) for name, value in re.findall(r'"hidden" name="(\w+)" value="([^"]*)"', form)}


def test_follow_ups_are_listed_overdue_first_across_pages(ann, ward, monkeypatch):
    ward.drop_all(
        {f"{name}_OD.png": cup_file(30 + n, 0.4) for n, name in enumerate(["1_20200101", f"2_{date.today():%Y%m%d}"])}
    )
    ward.sign("2", day=date.today().isoformat())
    ward.sign("0819", "refer", day="2025-03-01")
    ward.sign("0819", "refer urgently")
    ward.sign("1", day="2020-01-01")
    in_order = ["Recall Overdue", "Referral Urgent", "Referral", "Retake", "Recall Due"]
    assert kinds(ann.get("/followups")) == in_order
    assert kinds(ann.get("/followups?show=recall&patient=2")) == ["Recall Due"]
    monkeypatch.setattr(paging, "PAGE_SIZE", 2)
    pages = [ann.get("/followups")]
    while onward := links(pages[-1], "Next page"):
        pages.append(ann.get(onward[0]))
    assert [kind for page in pages for kind in kinds(page)] == in_order
    assert ("5 to 5 of 5" in words(pages[2]), kinds(ann.get(links(pages[2], "Previous")[0]))) == (True, in_order[2:4])


def test_a_follow_up_is_closed_with_a_reason_once_and_that_can_be_undone(ann, ward):
    ward.sign(decision="refer")
    address = "/followups?show=referral"
    form = first_form(ann.get(address)) | {"action": "close"}
    assert ann.post(address, data=form | {"reason": " "}).status_code == 400
    for _ in range(2):  # as if the first answer had been lost
        closed = ann.post(address, data=form | {"reason": "seen at the hospital"}, follow_redirects=True)
        assert ("The referral of 0819 is closed" in words(closed), kinds(closed)) == (True, [])
    assert re.search("Closed by Ann on .*: seen at the hospital", words(ann.get("/followups?show=closed")))
    assert kinds(ann.post(address, data=first_form(closed) | {"action": "reopen"}, follow_redirects=True)) == [
        "Referral"
    ]

    ward.sign(decision="refer urgently")
    assert ann.post(address, data=form | {"reason": "from the old page"}).status_code == 409


def test_a_failed_delivery_is_listed_with_its_patient_and_can_be_retried_or_dismissed(app, ward):
    ada = signed_in(app, "Ada")
    ward.sign()
    deliver(ward, Refusing())
    assert re.search(
        "Failed.* 0819 Report for folder Visit of 2026-03-01 The folder is full", words(ada.get("/outbox"))
    )
    assert "Waiting The daemon keeps trying" in words(
        submit(ada, "/outbox", **first_form(ada.get("/outbox")), action="retry")
    )
    deliver(ward, Refusing())
    form = first_form(ada.get("/outbox"))
    assert "No report has failed" in words(submit(ada, "/outbox", **form, action="dismiss"))
    assert submit(ada, "/outbox", **form, action="dismiss").status_code == 409


def test_a_blind_admin_can_retry_an_urgent_report_without_seeing_it(ward):
    ward.configure(grading={"second_read": 1}, outputs=[{"use": "folder", "path": "out"}])
    ward.sign(decision="refer urgently")
    deliver(ward, Refusing())
    app = build_app(ward.clinic, None)
    ada, vic = signed_in(app, "Ada"), signed_in(app, "Vic")
    assert re.search("Failed.* 0819", words(vic.get("/outbox")))
    assert re.search("hidden from you.*No other report has failed", words(ada.get("/outbox")))
    submit(ada, "/outbox", action="retry")
    assert re.search("Waiting.* 0819", words(vic.get("/outbox")))


def test_the_grader_is_told_when_signing_that_the_report_cannot_be_sent(ann, ward):
    assert "cannot be sent" not in words(submit(ann, VISIT, action="sign", decision="routine"))
    ward.drop_all(dict.fromkeys(["9_20260201_OD.png", "10_20260201_OD.png"], cup_file(31, 0.6)))
    signed = submit(ann, "/visit?id=9&day=2026-02-01", action="sign", decision="refer", accepts_missing="on")
    assert "Signed. The report cannot be sent to folder, because" in words(signed)
    deliver(ward, Refusing())
    assert re.search("Held.* 9 Report for folder", words(ann.get("/outbox")))


def test_the_register_is_shown_when_signing_and_can_be_searched(ann, ward):
    rows = ["patient,name,birth_date,date,IOP", "0819,Zoë <b>Ash,1961-04-23,2026-03-01,27", "0819,,,2025-03-01,15"]
    (file := ward.root / "patients.csv").write_text("\n".join([*rows, "4,Never Came,1950-01-01,,"]), "utf-8")
    import_patients(ward.clinic, file, Actor("the test"))
    assert re.search(r"Zoë <b>Ash · 0819.* Born 1961-04-23 \(age 64\) IOP 27", words(ann.get(VISIT)))
    assert "0819 Zoë <b>Ash" in words(ann.get("/"))
    for text in ("ash zoe", "1961-04-23", "08"):
        assert links(ann.get("/patients", query_string={"q": text}), "<b>") == ["/patient?id=0819"]
    assert ann.get("/patients?q=0819").location == "/patient?id=0819"
    (absent,) = links(ann.get("/patients"), "<b>")
    assert re.search("Never Came.*This patient has no visit", words(ann.get(absent)))


def test_the_dashboard_has_a_table_and_plots_for_each_grouping(ann, ward):
    ward.sign(decision="refer", by="Dr Q")
    for by, row in {"month": "2026-03", "camera": "in", "grader": "Dr Q"}.items():
        page = ann.get(f"/dashboard?since=2025-01-01&by={by}")
        assert f"<bdi>{row}</bdi></th>" in page.text
    plot = html.unescape(re.search(r'src="(/dashboard/[^"]*)"', page.text)[1])
    assert ann.get(plot).data.startswith(b"\x89PNG")
    assert [ann.get(path).status_code for path in ("/dashboard?since=x", "/dashboard?by=x", "/dashboard/x.png")] == [
        400,
        404,
        404,
    ]


def test_only_those_who_may_close_or_retry_are_offered_it(app, ward):
    ward.sign(decision="refer")
    deliver(ward, Refusing())
    offered = {}
    for name in ("Vic", "Ann", "Ada"):
        client = signed_in(app, name)
        pages = client.get("/followups").text + client.get("/outbox").text
        offered[name] = set(re.findall(r'name="action" value="(\w+)"', pages))
    assert offered == {"Vic": set(), "Ann": {"close"}, "Ada": {"close", "retry", "dismiss"}}
