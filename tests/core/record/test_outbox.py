"""What goes out, and when. The output is a stand-in."""

import pytest

from ocupipe import Refused, TryLater, Unreachable, UsageError
from ocupipe.clinic import Clinic, outbox
from ocupipe.clinic.grading import Grader
from ocupipe.delivery.worker import pause_after
from ocupipe.model.filters import Filters
from ocupipe.model.people import Actor
from ocupipe.store.derived import derived_faults
from support.images import cup_file
from support.network import DAY, Office, Recorder, photograph

SIGNED = {"use": "folder", "path": "out"}
MEASURED = SIGNED | {"when": "measured"}
NOTIFY = {"use": "notify", "url": {"env": "NOTIFY"}}
RIGHT, LEFT = "0819_20260301_OD.png", "0819_20260301_OS.png"
SMALLER_CUP = {"cup": {"x": 20, "y": 20, "major": 6, "minor": 6, "angle": 0}}


@pytest.fixture
def office(tmp_path):
    made = Office(tmp_path, outputs=[MEASURED])
    yield made
    made.stop()


@pytest.fixture
def out():
    return Recorder()


def ratios(report):
    return {one.eye: each.value for one in report.readings for each in one.figures if each.name == "vcdr"}


def received(recorder):
    return [(each.patient, each.edition, each.standing, ratios(each)) for each in recorder.arrived]


def both_eyes(office):
    office.drop_all({RIGHT: cup_file(1, 0.4), LEFT: cup_file(2, 0.5)})


def test_by_default_a_visit_goes_once_it_is_signed_and_only_once(office, out):
    office.configure(outputs=[SIGNED])
    both_eyes(office)
    office.send(out)
    assert out.tried == []
    office.sign(decision="refer", note="soon")
    office.send(out)
    office.review("accept", RIGHT)
    office.drop(f"copy/{RIGHT}", cup_file(1, 0.4))
    office.send(out)
    assert received(out) == [("0819", 1, "final", {"OD": 0.4, "OS": 0.5})]
    assert (out.arrived[0].signature.decision, out.arrived[0].caution) == ("refer", "")
    assert office.rows("SELECT what, patient FROM audit_entries WHERE action = 'exported'") == [
        ("the report to folder", "0819")
    ]


def test_a_measured_visit_goes_as_not_reviewed_and_later_versions_say_what_they_are(office, out):
    for act in (
        lambda: office.drop(RIGHT, cup_file(1, 0.4)),
        lambda: office.drop(LEFT, cup_file(2, 0.5)),
        office.sign,
        lambda: office.review("reject", LEFT),
        lambda: office.review("undo", LEFT),
    ):
        act()
        office.send(out)
    assert [(each.standing, "NOT REVIEWED" in each.caution, ratios(each)) for each in out.arrived] == [
        ("preliminary", True, {"OD": 0.4}),
        ("preliminary", True, {"OD": 0.4, "OS": 0.5}),
        ("final", False, {"OD": 0.4, "OS": 0.5}),
        ("amended", True, {"OD": 0.4}),
        ("amended", False, {"OD": 0.4, "OS": 0.5}),
    ]
    assert {each.eye for each in out.arrived[3].retracted} == {"OS"}
    assert len({each.identifier for each in out.arrived}) == 5
    assert len({each.visit_identifier for each in out.arrived}) == 1
    assert [each.replaces for each in out.arrived[1:]] == [each.identifier for each in out.arrived[:-1]]


def test_a_visit_waits_until_it_is_quiet_and_its_images_are_measured(office, out):
    office.drop(RIGHT, cup_file(1, 0.4))
    office.later = -9
    office.send(out)
    office.arrive(LEFT, cup_file(2, 0.5))
    office.later = 0
    office.send(out)
    assert out.tried == []
    office.later = 700
    office.send(out)
    assert received(out) == [("0819", 1, "preliminary", {"OD": 0.4})]


@pytest.mark.parametrize(("action", "arguments"), [("correct", [SMALLER_CUP]), ("reject", []), ("exclude", [])])
def test_a_value_that_proves_wrong_after_signing_is_retracted_at_once_and_the_referral_stays(
    office, out, action, arguments
):
    office.configure(outputs=[SIGNED])
    both_eyes(office)
    office.sign(decision="refer")
    office.send(out)
    office.review(action, RIGHT, *arguments)
    office.send(out)
    assert office.outstanding() == [("held", "it has changed since it was signed")]
    assert received(out)[1:] == [("0819", 2, "amended", {"OS": 0.5})]
    amendment = out.arrived[1]
    assert (amendment.under_review, amendment.signature.decision) == (True, "refer")
    assert {each.eye for each in amendment.retracted} == {"OD"}
    office.review("undo", RIGHT)
    office.send(out)
    assert (received(out)[2:], out.arrived[2].under_review) == ([("0819", 3, "amended", {"OD": 0.4, "OS": 0.5})], False)


def test_a_correction_goes_as_an_amendment_once_it_is_signed_again(office, out):
    office.configure(outputs=[SIGNED])
    both_eyes(office)
    office.sign()
    office.send(out)
    office.review("correct", RIGHT, SMALLER_CUP)
    office.sign()
    office.send(out)
    assert received(out)[1:] == [("0819", 2, "amended", {"OD": 0.19, "OS": 0.5})]
    assert {each.eye: each.corrected_by for each in out.arrived[1].readings} == {"OD": "Dr A", "OS": None}


def test_a_signature_that_is_taken_back_in_time_sends_nothing(office, out):
    office.configure(outputs=[SIGNED])
    both_eyes(office)
    office.sign()
    out.failures = [Unreachable("down")]
    office.send(out)
    Grader(office.clinic, "Dr A").undo("0819", DAY)
    office.later = 1000
    office.send(out)
    assert (out.arrived, office.outstanding()) == ([], [("held", "it is not signed")])


@pytest.mark.parametrize(
    ("files", "reason"),
    [
        ({"IMG.png": cup_file(1, 0.4)}, None),
        ({"77_20260301_OD.dcm": photograph(1)}, None),
        ({"a.dcm": photograph(1, eye=""), "b.dcm": photograph(2)}, "the eye of an image is not known"),
        ({RIGHT: cup_file(1, 0.4), "77_20260301_OD.png": cup_file(1, 0.4)}, "the identity of an image is in conflict"),
        (
            {"a.dcm": photograph(1), "b.dcm": photograph(2, PatientName="Other")},
            "the identity of an image is in conflict",
        ),
    ],
)
def test_nothing_with_a_missing_or_disputed_identity_goes_out(office, out, files, reason):
    office.drop_all(files)
    if reason:
        office.sign()
    office.send(out)
    assert out.tried == []
    assert set(office.outstanding()) == ({("held", reason)} if reason else set())


def test_a_held_visit_goes_when_it_is_corrected_but_not_into_the_study_of_the_header(office, out):
    office.drop("77_20260301_OD.dcm", photograph(1))
    office.review("correct_identity", "OD.dcm", "77")
    office.send(out)
    assert received(out) == [("77", 1, "preliminary", {"OD": 0.4})]
    assert (out.arrived[0].filing.study_uid, out.arrived[0].filing.accession_number) == (None, None)
    assert out.arrived[0].header() is None


@pytest.mark.parametrize("entry", [MEASURED, SIGNED])
def test_a_report_under_the_wrong_patient_is_withdrawn_at_once_and_someone_is_notified(office, out, entry):
    office.configure(outputs=[entry, NOTIFY])
    office.drop("a.dcm", photograph(1))
    office.sign()
    office.send(out, alerts := Recorder())
    office.review("correct_identity", "a.dcm", "77")
    office.send(out, alerts)
    moved = [("77", 1, "preliminary", {"OD": 0.4})] * (entry is MEASURED)
    assert sorted(received(out)[1:]) == [("0819", 2, "withdrawn", {}), *moved]
    withdrawal = next(each for each in out.arrived if each.standing == "withdrawn")
    assert withdrawal.filing == out.arrived[0].filing
    assert withdrawal.filing.study_uid
    assert [each.kind for each in alerts.arrived] == ["misfiled"]
    ((delivery, state, patient),) = office.outstanding("id", "state", "patient")
    assert (state, patient) == ("misfiled", "0819")
    outbox.dismiss(office.clinic, [delivery], Actor("Dr A"))
    office.send(out, alerts)
    assert (office.outstanding(), len(alerts.arrived)) == ([], 1)


def test_a_corrected_eye_is_an_amendment_and_no_alarm(office, out):
    office.drop(RIGHT, cup_file(1, 0.4))
    office.send(out)
    office.review("correct_identity", RIGHT, None, "OS")
    office.send(out)
    assert received(out)[1:] == [("0819", 2, "amended", {"OS": 0.4})]
    assert ({each.eye for each in out.arrived[1].retracted}, office.outstanding()) == ({"OD"}, [])


def test_a_new_output_is_sent_the_past_only_when_asked(office, out):
    office.configure(outputs=[])
    both_eyes(office)
    office.drop("77_20250301_OD.png", cup_file(3, 0.6))
    office.sign()
    office.configure(outputs=[MEASURED, SIGNED | {"path": "signed"}], flags={"vcdr": 0.55})
    office.reprocess()
    office.send(out, signed := Recorder())
    assert out.tried == signed.tried == []
    assert outbox.send_past(office.clinic, "folder", Filters(since="2026-01-01")) == 1
    assert outbox.send_past(office.clinic, "folder-2", Filters(since="2020-01-01")) == 1
    office.send(out, signed)
    assert received(out) == received(signed) == [("0819", 1, "final", {"OD": 0.4, "OS": 0.5})]


def test_thresholds_and_rebuilding_send_nothing_again(office, out):
    office.configure(outputs=[MEASURED, NOTIFY])
    both_eyes(office)
    office.drop("0819_20260301_OD_2.png", cup_file(3, 0.45, confidence=0.5))
    office.sign()
    office.send(out, out)
    office.configure(flags={"vcdr": 0.42})
    assert office.rows("SELECT state FROM current_visits") == [("reopened",)]
    with office.clinic.database.writing() as connection:
        connection.exec_driver_sql("DELETE FROM current_visits")
    assert derived_faults(office.clinic.database, repair=True)
    office.send(out, out)
    assert len(out.tried) == 1


def test_a_new_address_gets_what_waited_and_a_second_output_gets_nothing_of_it(office, out):
    both_eyes(office)
    office.configure(outputs=[MEASURED | {"path": "corrected"}])
    office.configure(outputs=[MEASURED | {"path": "another"}, MEASURED | {"path": "corrected"}])
    office.send(second := Recorder(), out)
    assert (len(out.arrived), second.tried) == (1, [])


def test_a_config_that_the_daemon_has_not_taken_up_neither_loses_nor_misdirects_a_visit(office, out):
    office.configure(outputs=[SIGNED])
    both_eyes(office)
    text = (office.root / "config.yaml").read_text()
    (office.root / "config.yaml").write_text(text.replace("path: out\n  use: folder", "url: x\n  use: fhir"))
    with Clinic.open(office.root / "config.yaml") as records:
        Grader(records, "Dr A").sign("0819", DAY, "routine")
    office.send(out)
    assert len(out.arrived) == 1
    assert office.outstanding("output", "state") == [("fhir", "waiting")]


def test_an_event_is_written_with_its_cause_or_not_at_all(office, monkeypatch):
    office.configure(outputs=[SIGNED])
    both_eyes(office)
    monkeypatch.setattr("ocupipe.store.derived.patients.derive_lists", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        office.sign()
    assert office.rows("SELECT count(*) FROM outbox UNION ALL SELECT count(*) FROM signatures") == [(0,), (0,)]
    monkeypatch.undo()
    office.sign()
    assert office.rows("SELECT patient FROM outbox JOIN visits USING (visit_id)") == [("0819",)]


@pytest.mark.parametrize("failure", [Unreachable, TryLater, ConnectionResetError])
def test_tries_are_repeated_under_one_identifier_with_growing_pauses(office, out, failure):
    both_eyes(office)
    out.failures, moments = [failure("down") for _ in range(4)], []
    for office.later in range(32):
        office.send(out)
        moments += [office.later] * (len(out.tried) - len(moments))
    assert moments == [0, 2, 6, 14, 30]
    assert len({(each.identifier, each.made_at) for each in out.tried}) == len(out.arrived) == 1
    assert pause_after(10**6) == 300


def test_a_try_that_a_kill_cut_short_is_repeated_and_may_have_arrived(office, out):
    both_eyes(office)
    out.failures = [KeyboardInterrupt(), KeyboardInterrupt()]
    for office.later in (0, 10):
        with pytest.raises(KeyboardInterrupt):
            office.send(out)
        office.start()
    assert out.tried[0].identifier == out.tried[1].identifier
    office.review("correct", RIGHT, SMALLER_CUP)
    office.send(out)
    assert received(out) == [("0819", 2, "amended", {"OD": 0.19, "OS": 0.5})]


def test_what_changes_during_an_outage_goes_as_it_then_is(office, out):
    both_eyes(office)
    out.failures = [Unreachable("down")]
    office.send(out)
    office.review("correct_identity", LEFT, "77")
    office.later = 10
    office.send(out)
    assert sorted(received(out)) == [("0819", 1, "preliminary", {"OD": 0.4}), ("77", 1, "preliminary", {"OS": 0.5})]
    assert office.outstanding() == []


def test_a_refusal_waits_for_a_person_and_holds_up_no_other(office, out):
    office.drop_all({RIGHT: cup_file(1, 0.4), "77_20260301_OD.png": cup_file(2, 0.5)})
    out.failures = [Refused("no such patient")]
    for office.later in (0, 10_000):
        office.send(out)
    assert (len(out.tried), office.outstanding()) == (2, [("failed", "no such patient")])
    with pytest.raises(UsageError, match="delivery 99 neither"):
        outbox.retry(office.clinic, [99])
    assert outbox.retry(office.clinic) == 1
    office.send(out)
    assert (out.arrived[1].identifier, office.outstanding()) == (out.tried[0].identifier, [])


def test_a_dismissed_failure_rests_until_it_is_named(office, out):
    office.drop(RIGHT, cup_file(1, 0.4))
    out.failures = [Refused("no such patient")]
    office.send(out)
    ((delivery,),) = office.outstanding("id")
    outbox.dismiss(office.clinic, [delivery], Actor("Dr A"))
    office.read_all_again()
    office.send(out)
    assert (office.outstanding(), outbox.retry(office.clinic), out.arrived) == ([], 0, [])
    outbox.retry(office.clinic, [delivery])
    office.send(out)
    assert [each.identifier for each in out.arrived] == [out.tried[0].identifier]


def test_a_faulty_plugin_is_given_up_and_its_words_are_not_kept(office, out, caplog):
    both_eyes(office)
    out.failures = [KeyError("patient 0819") for _ in range(20)]
    for office.later in range(0, 4000, 400):
        office.send(out)
    assert (len(out.tried), office.outstanding()) == (8, [("failed", "the plugin recorder raised KeyError")])
    assert "0819" not in caplog.text


def test_an_output_that_cannot_be_built_loses_nothing(office):
    both_eyes(office)
    outbox.delivery_worker(office.clinic, 0, UsageError("its plugin did not load"), office.clock).step()
    assert office.outstanding() == [("waiting", "its plugin did not load")]


def test_an_urgent_decision_is_notified_once_however_often_it_is_signed(office, out):
    office.configure(outputs=[NOTIFY])
    office.drop("0819_20260301_OD.png", cup_file(1, 0.4))
    told = []
    for decision in ("refer", "refer urgently", "refer urgently"):
        office.sign(decision=decision)
        office.send(out)
        told.append([(each.kind, each.text) for each in out.arrived])
    assert told == [[], *[[("urgent", "1 visit(s) have been signed as urgent.")]] * 2]


def test_flags_are_notified_once_for_a_visit_and_many_at_once(office, out):
    office.configure(outputs=[NOTIFY])
    both_eyes(office)
    office.send(out)
    office.drop_all({"77_20260301_OD.png": cup_file(3, 0.8), "IMG.png": cup_file(4, 0.9)})
    office.send(out)
    office.drop_all({"77_20260301_OS.png": cup_file(5, 0.85), "copy/IMG.png": cup_file(4, 0.9)})
    office.send(out)
    assert [each.text for each in out.arrived] == ["2 flagged visit(s) await review."]
