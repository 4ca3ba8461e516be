"""What a receiver may hold matches the record, or a correction waits, or health names the problem."""

import pytest

from ocupipe import Refused, TryLater, Unreachable
from ocupipe.clinic import Clinic, outbox
from ocupipe.clinic.grading import Grader
from ocupipe.clinic.health import refuse_config
from ocupipe.model.people import Actor
from ocupipe_daemon.health import read_problems
from support.images import cup_file, probe_file
from support.network import DAY, Office, Recorder, dataset_of, photograph
from support.plugins.probe import REFUSE

SIGNED = {"use": "folder", "path": "out"}
RIGHT, LEFT = "0819_20260301_OD.png", "0819_20260301_OS.png"


@pytest.fixture
def office(tmp_path):
    made = Office(tmp_path, outputs=[SIGNED])
    yield made
    made.stop()


@pytest.fixture
def out():
    return Recorder()


@pytest.fixture
def referred(office, out):
    office.drop_all({RIGHT: cup_file(1, 0.4), LEFT: cup_file(2, 0.5)})
    office.sign(decision="refer")
    office.send(out)
    return office


def statuses(recorder):
    return [each.standing for each in recorder.arrived]


def problems(office):
    return [each for each in read_problems(office.clinic.config) if each.startswith(("output", "the config"))]


def test_an_undone_signature_is_withdrawn_or_gives_way_to_the_one_before(referred, out):
    referred.sign()
    for _ in range(2):
        referred.send(out)
        Grader(referred.clinic, "Dr A").undo("0819", DAY)
    referred.send(out)
    assert [each.signature and each.signature.decision for each in out.arrived] == ["refer", "routine", "refer", None]
    assert ("signature on them was undone" in out.arrived[-1].caution, problems(referred)) == (True, [])


def test_a_new_image_or_a_new_analysis_leaves_a_sent_referral_alone(referred, out):
    referred.drop("0819_20260301_OD_2.png", cup_file(3, 0.9))
    referred.configure(pipelines={"quick": {"method": "probe", "offset": 1}})
    referred.reprocess()
    referred.send(out)
    assert (statuses(out), problems(referred)) == (["final"], [])


@pytest.mark.parametrize("failure", [Refused("one entry failed", may_have_arrived=True), TryLater("no answer")])
def test_a_report_that_may_have_arrived_in_part_is_withdrawn_too(office, out, failure):
    office.drop(RIGHT, cup_file(1, 0.4))
    office.sign()
    out.failures = [failure]
    office.send(out)
    assert problems(office)
    office.review("correct_identity", RIGHT, "77")
    office.send(out)
    assert [(each.patient, each.standing) for each in out.arrived] == [("0819", "withdrawn")]


@pytest.mark.parametrize(
    "files", [{"a.dcm": photograph(1, eye="")}, {RIGHT: cup_file(1, 0.4), "7_OD.png": cup_file(1, 0.4)}]
)
def test_a_signed_visit_that_cannot_be_sent_is_said_at_signing_and_on_health(office, out, files):
    office.drop_all(files)
    (warning,) = office.sign(decision="refer urgently")
    office.send(out)
    assert "cannot be sent to folder" in warning
    assert (out.tried, problems(office)) == (
        [],
        ["output folder: 1 visit(s) cannot be sent; `ocupipe outbox` says why"],
    )


def test_a_decision_that_is_reopened_before_it_has_gone_shows_on_health(office, out):
    office.drop(RIGHT, cup_file(1, 0.4))
    office.sign(decision="refer urgently")
    office.drop(LEFT, cup_file(2, 0.4))
    office.send(out)
    assert (out.tried, len(problems(office))) == ([], 1)


def test_an_output_can_be_limited_to_some_decisions(referred, out):
    referred.configure(outputs=[SIGNED, {"use": "folder", "path": "referrals", "decisions": ["refer urgently"]}])
    limited = Recorder()
    for decision in ("routine", "refer urgently", "refer"):
        referred.sign(decision=decision)
        referred.send(out, limited)
    assert (statuses(limited), len(out.arrived), referred.outstanding()) == (["final", "withdrawn"], 4, [])


def test_limiting_an_output_withdraws_nothing_that_is_still_true(referred, out):
    referred.configure(outputs=[SIGNED | {"decisions": ["refer urgently"]}])
    referred.review("accept", RIGHT)
    referred.send(out)
    assert statuses(out) == ["final"]


@pytest.mark.parametrize("noticed_by", ["daemon", "command"])
def test_a_mistyped_output_gets_the_visits_that_were_signed_until_it_was_fixed(office, out, noticed_by):
    office.configure(outputs=[])
    office.drop_all({RIGHT: cup_file(1, 0.4), "77_20260301_OD.png": cup_file(2, 0.4)})
    office.sign("77")
    config = office.root / "config.yaml"
    config.write_text(config.read_text().replace("outputs: []", "outputs: [{use: fodler, path: out}]"))
    if noticed_by == "daemon":
        refuse_config(office.clinic.config, "unknown output 'fodler'")
    else:
        Clinic.open(config).close()
    assert ("fodler" in office.sign()[0], "fodler" in problems(office)[0]) == (True, True)
    office.configure(outputs=[SIGNED])
    office.send(out)
    assert ([each.patient for each in out.arrived], problems(office)) == (["0819"], [])


def test_a_correction_for_an_output_that_was_removed_shows_on_health_and_goes_if_it_returns(referred, out):
    referred.configure(outputs=[])
    Grader(referred.clinic, "Dr A").undo("0819", DAY)
    referred.ingest.report_health(0, {})
    assert "removed from the config" in problems(referred)[0]
    ((delivery,),) = referred.outstanding("id")
    referred.configure(outputs=[SIGNED])
    referred.send(out)
    assert (statuses(out), problems(referred)) == (["final", "withdrawn"], [])
    with pytest.raises(Exception, match="neither failed"):
        outbox.dismiss(referred.clinic, [delivery], Actor("Dr A"))


@pytest.mark.parametrize("kind", [TryLater, Unreachable])
def test_a_receiver_that_asks_for_a_pause_gets_it_for_all_its_reports(office, out, kind):
    for patient in ("1", "2"):
        office.drop(f"{patient}_20260301_OD.png", cup_file(int(patient), 0.4))
        office.sign(patient)
    out.failures = [kind("busy", retry_after=900)]
    tries = []
    for office.later in (0, 890, 910):
        office.send(out)
        tries.append(len(out.tried))
    assert tries == [1, 1, 3]


def test_a_confirmed_image_with_another_name_never_gives_a_report_that_name(office, out):
    office.drop("a.dcm", photograph(1, StudyDate="20250301"))
    office.drop("b.dcm", photograph(2, PatientName="Other^Person", StudyInstanceUID="2.25.9"))
    office.review("correct_identity", "b.dcm", "0819")
    office.drop("0819_20260601_OD.png", cup_file(3, 0.4))
    for day in ("2025-03-01", DAY, "2026-06-01"):
        office.sign(day=day)
    office.send(out)
    own, confirmed, later = out.arrived
    assert str(dataset_of(own.header()).PatientName).startswith("Müller")
    assert (confirmed.header(), confirmed.filing.study_uid, later.header()) == (None, None, None)


def test_every_study_of_a_visit_gets_the_report_and_its_withdrawal(office, out):
    office.drop_all({"a.dcm": photograph(1), "b.dcm": photograph(2, eye="L", StudyInstanceUID="2.25.9")})
    office.sign()
    office.send(out)
    Grader(office.clinic, "Dr A").undo("0819", DAY)
    office.send(out)
    report, withdrawal = out.arrived
    assert [[study.filing.study_uid for study in each.other_studies] for each in out.arrived] == [["2.25.9"]] * 2
    assert withdrawal.replaces == withdrawal.other_studies[0].replaces == report.identifier


def test_an_unsigned_report_follows_an_eye_that_proves_ungradable(office, out):
    office.configure(outputs=[SIGNED | {"when": "measured"}])
    for name, content in {RIGHT: cup_file(1, 0.4), LEFT: probe_file(2, REFUSE)}.items():
        office.drop(name, content)
        office.send(out)
    assert [each.unmeasured[0].reason for each in out.arrived] == ["No image was taken.", "Refused as ordered."]
