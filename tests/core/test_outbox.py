"""What goes out, and when. The output is a stand-in."""

import pytest

from ocupipe import Refused, TryLater, Unreachable, UsageError
from ocupipe.records import Filters, Records
from ocupipe.records.backup import back_up
from ocupipe.records.forgetting import forget
from ocupipe.records.restoring import restore
from ocupipe.records.sending import overview
from ocupipe.records.sending.courier import Courier, pause_after
from ocupipe.records.signing import Signer
from ocupipe.records.verifying import verify
from ocupipe.store.audit import Actor
from ocupipe.store.captures import Arrival
from support.network import DAY, Office, Recorder, photograph
from support.pictures import cup_file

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


def told(recorder):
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
    assert told(out) == [("0819", 1, "final", {"OD": 0.4, "OS": 0.5})]
    assert (out.arrived[0].signature.decision, out.arrived[0].caution) == ("refer", "")
    assert office.rows("SELECT what, patient FROM audit_entries WHERE action = 'exported'") == [
        ("sent to folder", "0819")
    ]


def test_a_measured_visit_goes_as_not_reviewed_and_later_editions_say_what_they_are(office, out):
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


def test_a_visit_waits_until_it_is_quiet_and_its_pictures_are_measured(office, out):
    office.drop(RIGHT, cup_file(1, 0.4))
    office.later = -9
    office.send(out)
    claims = office.ledger.readers.from_name(LEFT, office.watched)
    with office.ledger.database.writing() as connection:
        office.ledger.arrive(connection, office.source, Arrival(LEFT, "x", "", b"bytes", "ab" * 32, None, claims))
    office.later = 0
    office.send(out)
    assert out.tried == []
    office.later = 700
    office.send(out)
    assert told(out) == [("0819", 1, "preliminary", {"OD": 0.4})]


def test_a_correction_after_signing_goes_as_an_amendment_once_it_is_signed_again(office, out):
    office.configure(outputs=[SIGNED])
    both_eyes(office)
    office.sign()
    office.send(out)
    office.review("correct", RIGHT, SMALLER_CUP)
    office.send(out)
    assert office.outstanding() == [("held", "it has changed since it was signed")]
    office.sign()
    office.send(out)
    assert told(out)[1:] == [("0819", 2, "amended", {"OD": 0.19, "OS": 0.5})]
    assert {each.eye: each.corrected_by for each in out.arrived[1].readings} == {"OD": "Dr A", "OS": None}


def test_a_signature_that_is_taken_back_in_time_sends_nothing(office, out):
    office.configure(outputs=[SIGNED])
    both_eyes(office)
    office.sign()
    out.mishaps = [Unreachable("down")]
    office.send(out)
    Signer(office.records, "Dr A").undo("0819", DAY)
    office.later = 1000
    office.send(out)
    assert (out.arrived, office.outstanding()) == ([], [("held", "it is not signed")])


@pytest.mark.parametrize(
    ("files", "reason"),
    [
        ({"IMG.png": cup_file(1, 0.4)}, None),
        ({"77_20260301_OD.dcm": photograph(1)}, None),
        ({"a.dcm": photograph(1, eye=""), "b.dcm": photograph(2)}, "a picture's eye is not known"),
        ({RIGHT: cup_file(1, 0.4), "77_20260301_OD.png": cup_file(1, 0.4)}, "a picture's identity is in dispute"),
        ({"a.dcm": photograph(1), "b.dcm": photograph(2, PatientName="Other")}, "a picture's identity is in dispute"),
    ],
)
def test_nothing_with_a_missing_or_disputed_identity_goes_out(office, out, files, reason):
    office.drop_all(files)
    if reason:
        office.sign()
    office.send(out)
    assert out.tried == []
    assert set(office.outstanding()) == ({("held", reason)} if reason else set())


def test_a_held_visit_goes_when_it_is_mended_but_not_into_the_study_of_the_header(office, out):
    office.drop("77_20260301_OD.dcm", photograph(1))
    office.review("mend", "OD.dcm", "77")
    office.send(out)
    assert told(out) == [("77", 1, "preliminary", {"OD": 0.4})]
    assert (out.arrived[0].filing.study_uid, out.arrived[0].filing.accession_number) == (None, None)
    assert out.arrived[0].header() is None


@pytest.mark.parametrize("entry", [MEASURED, SIGNED])
def test_a_report_under_the_wrong_patient_is_withdrawn_at_once_and_someone_is_told(office, out, entry):
    office.configure(outputs=[entry, NOTIFY])
    office.drop("a.dcm", photograph(1))
    office.sign()
    office.send(out, alerts := Recorder())
    office.review("mend", "a.dcm", "77")
    office.send(out, alerts)
    moved = [("77", 1, "preliminary", {"OD": 0.4})] * (entry is MEASURED)
    assert sorted(told(out)[1:]) == [("0819", 2, "withdrawn", {}), *moved]
    withdrawal = next(each for each in out.arrived if each.standing == "withdrawn")
    assert withdrawal.filing == out.arrived[0].filing
    assert withdrawal.filing.study_uid
    assert [each.kind for each in alerts.arrived] == ["misfiled"]
    ((delivery, state, patient),) = office.outstanding("id", "state", "patient")
    assert (state, patient) == ("misfiled", "0819")
    overview.dismiss(office.records, [delivery], Actor("Dr A"))
    office.send(out, alerts)
    assert (office.outstanding(), len(alerts.arrived)) == ([], 1)


def test_a_mended_eye_is_an_amendment_and_no_alarm(office, out):
    office.drop(RIGHT, cup_file(1, 0.4))
    office.send(out)
    office.review("mend", RIGHT, None, "OS")
    office.send(out)
    assert told(out)[1:] == [("0819", 2, "amended", {"OS": 0.4})]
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
    assert overview.send_past(office.records, "folder", Filters(since="2026-01-01")) == 1
    assert overview.send_past(office.records, "folder-2", Filters(since="2020-01-01")) == 1
    office.send(out, signed)
    assert told(out) == told(signed) == [("0819", 1, "final", {"OD": 0.4, "OS": 0.5})]


def test_thresholds_and_rebuilding_send_nothing_again(office, out):
    office.configure(outputs=[MEASURED, NOTIFY])
    both_eyes(office)
    office.drop("0819_20260301_OD_2.png", cup_file(3, 0.45, confidence=0.5))
    office.sign()
    office.send(out, out)
    office.configure(flags={"vcdr": 0.42})
    assert office.rows("SELECT state FROM current_visits") == [("reopened",)]
    with office.records.database.writing() as connection:
        connection.exec_driver_sql("DELETE FROM current_visits")
    assert list(verify(office.records, repair=True))
    office.send(out, out)
    assert len(out.tried) == 1


def test_a_new_address_gets_what_waited_and_a_second_output_gets_nothing_of_it(office, out):
    both_eyes(office)
    office.configure(outputs=[MEASURED | {"path": "mended"}])
    office.configure(outputs=[MEASURED | {"path": "another"}, MEASURED | {"path": "mended"}])
    office.send(second := Recorder(), out)
    assert (len(out.arrived), second.tried) == (1, [])


def test_a_config_that_the_daemon_has_not_taken_up_neither_loses_nor_misdirects_a_visit(office, out):
    office.configure(outputs=[SIGNED])
    both_eyes(office)
    text = (office.root / "config.yaml").read_text()
    (office.root / "config.yaml").write_text(text.replace("path: out\n  use: folder", "url: x\n  use: fhir"))
    with Records.open(office.root / "config.yaml") as records:
        Signer(records, "Dr A").sign("0819", DAY, "routine")
    office.send(out)
    assert len(out.arrived) == 1
    assert office.outstanding("output", "state") == [("fhir", "waiting")]


def test_an_event_is_written_with_its_cause_or_not_at_all(office, monkeypatch):
    office.configure(outputs=[SIGNED])
    both_eyes(office)
    monkeypatch.setattr("ocupipe.store.derived.visits.derive_lists", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        office.sign()
    assert office.rows("SELECT count(*) FROM outbox UNION ALL SELECT count(*) FROM signatures") == [(0,), (0,)]
    monkeypatch.undo()
    office.sign()
    assert office.rows("SELECT patient FROM outbox") == [("0819",)]


@pytest.mark.parametrize("mishap", [Unreachable, TryLater, ConnectionResetError])
def test_tries_are_repeated_under_one_identifier_with_growing_pauses(office, out, mishap):
    both_eyes(office)
    out.mishaps, moments = [mishap("down") for _ in range(4)], []
    for office.later in range(32):
        office.send(out)
        moments += [office.later] * (len(out.tried) - len(moments))
    assert moments == [0, 2, 6, 14, 30]
    assert len({(each.identifier, each.made_at) for each in out.tried}) == len(out.arrived) == 1
    assert pause_after(10**6) == 300


def test_a_try_that_a_kill_cut_short_is_repeated_and_may_have_arrived(office, out):
    both_eyes(office)
    out.mishaps = [KeyboardInterrupt(), KeyboardInterrupt()]
    for office.later in (0, 10):
        with pytest.raises(KeyboardInterrupt):
            office.send(out)
        office.start()
    assert out.tried[0].identifier == out.tried[1].identifier
    office.review("correct", RIGHT, SMALLER_CUP)
    office.send(out)
    assert told(out) == [("0819", 2, "amended", {"OD": 0.19, "OS": 0.5})]


def test_what_changes_during_an_outage_goes_as_it_then_is(office, out):
    both_eyes(office)
    out.mishaps = [Unreachable("down")]
    office.send(out)
    office.review("mend", LEFT, "77")
    office.later = 10
    office.send(out)
    assert sorted(told(out)) == [("0819", 1, "preliminary", {"OD": 0.4}), ("77", 1, "preliminary", {"OS": 0.5})]
    assert office.outstanding() == []


def test_a_refusal_waits_for_a_person_and_holds_up_no_other(office, out):
    office.drop_all({RIGHT: cup_file(1, 0.4), "77_20260301_OD.png": cup_file(2, 0.5)})
    out.mishaps = [Refused("no such patient")]
    for office.later in (0, 10_000):
        office.send(out)
    assert (len(out.tried), office.outstanding()) == (2, [("failed", "no such patient")])
    with pytest.raises(UsageError, match="delivery 99 neither"):
        overview.retry(office.records, [99])
    assert overview.retry(office.records) == 1
    office.send(out)
    assert (out.arrived[1].identifier, office.outstanding()) == (out.tried[0].identifier, [])


def test_a_dismissed_failure_rests_until_it_is_named(office, out):
    office.drop(RIGHT, cup_file(1, 0.4))
    out.mishaps = [Refused("no such patient")]
    office.send(out)
    ((delivery,),) = office.outstanding("id")
    overview.dismiss(office.records, [delivery], Actor("Dr A"))
    office.read_all_again()
    office.send(out)
    assert (office.outstanding(), overview.retry(office.records), out.arrived) == ([], 0, [])
    overview.retry(office.records, [delivery])
    office.send(out)
    assert [each.identifier for each in out.arrived] == [out.tried[0].identifier]


def test_a_faulty_plugin_is_given_up_and_its_words_are_not_kept(office, out, caplog):
    both_eyes(office)
    out.mishaps = [KeyError("patient 0819") for _ in range(20)]
    for office.later in range(0, 4000, 400):
        office.send(out)
    assert (len(out.tried), office.outstanding()) == (8, [("failed", "the plugin recorder raised KeyError")])
    assert "0819" not in caplog.text


def test_an_output_that_cannot_be_built_loses_nothing(office):
    both_eyes(office)
    Courier(office.records, 0, UsageError("its plugin did not load"), office.clock).step()
    assert office.outstanding() == [("waiting", "its plugin did not load")]


def test_an_urgent_decision_is_told_once_however_often_it_is_signed(office, out):
    office.configure(outputs=[NOTIFY])
    office.drop("0819_20260301_OD.png", cup_file(1, 0.4))
    told = []
    for decision in ("refer", "refer urgently", "refer urgently"):
        office.sign(decision=decision)
        office.send(out)
        told.append([(each.kind, each.text) for each in out.arrived])
    assert told == [[], *[[("urgent", "1 visit(s) have been signed as urgent.")]] * 2]


def test_flags_are_told_once_for_a_visit_and_many_at_once(office, out):
    office.configure(outputs=[NOTIFY])
    both_eyes(office)
    office.send(out)
    office.drop_all({"77_20260301_OD.png": cup_file(3, 0.8), "IMG.png": cup_file(4, 0.9)})
    office.send(out)
    office.drop_all({"77_20260301_OS.png": cup_file(5, 0.85), "copy/IMG.png": cup_file(4, 0.9)})
    office.send(out)
    assert [each.text for each in out.arrived] == ["2 flagged visit(s) await review."]


def test_forgetting_empties_the_outbox(office, out):
    office.configure(outputs=[MEASURED, NOTIFY])
    office.drop_all({"P7654321_20260301_OD.png": cup_file(1, 0.8), "P7654321_20260302_OD.png": cup_file(2, 0.4)})
    out.mishaps = [TryLater("down") for _ in range(3)]
    office.send(out, out)
    office.drop("P7654321_20260303_OD.png", cup_file(3, 0.4))
    office.drop(RIGHT, cup_file(4, 0.4))
    forget(office.records, "P7654321")
    office.later = 1000
    office.send(out, out)
    assert told(out) == [("0819", 1, "preliminary", {"OD": 0.4})]
    assert not any(b"P7654321" in file.read_bytes() for file in office.root.glob("ocupipe.db*"))


def test_a_misfiled_report_is_told_of_though_the_true_patient_is_forgotten_first(office, out):
    office.drop(RIGHT, cup_file(1, 0.4))
    office.send(out)
    office.review("mend", RIGHT, "77")
    forget(office.records, "77")
    office.send(out)
    assert told(out)[1:] == [("0819", 2, "withdrawn", {})]
    assert office.outstanding("state", "patient") == [("misfiled", "0819")]
    forget(office.records, "0819")
    assert office.rows("SELECT count(*) FROM outbox UNION ALL SELECT count(*) FROM deliveries") == [(0,), (0,)]


def test_a_restored_clinic_sends_nothing_again_unasked_and_then_under_the_same_identifiers(office, out, tmp_path):
    office.drop(RIGHT, cup_file(1, 0.4))
    back_up(office.records.config, tmp_path / "backup")
    office.drop("77_20260301_OD.png", cup_file(2, 0.5))
    office.send(out)
    office.stop()
    restore(tmp_path / "backup", office.root / "config.yaml")
    office.start()
    office.read_all_again()
    office.send(again := Recorder())
    assert (again.tried, [state for state, _ in office.outstanding()]) == ([], ["failed", "failed"])
    overview.retry(office.records)
    office.send(again)
    assert {each.identifier for each in again.arrived} == {each.identifier for each in out.arrived}
