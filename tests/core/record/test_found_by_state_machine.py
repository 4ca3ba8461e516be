"""The faults that the random walk has found, each in its fewest steps."""

import shutil

import pytest

from ocupipe import TryLater, UsageError
from ocupipe.clinic.erasing import forget
from ocupipe.store.derived import derived_faults
from support.clinic import PLUGINS
from support.images import HALF, cup_file, probe_file
from support.network import Office, Recorder
from support.plugins.probe import REFUSE

RIGHT, LEFT = "0819_20260301_OD.png", "0819_20260301_OS.png"
PIPELINES = {
    "quick": {"method": "probe"},
    "other": {"method": "probe", "offset": 3.2},
    "blush": {"method": "constant"},
    "vessels": {"method": "constant", "modality": "vessels"},
}


@pytest.fixture
def office(tmp_path):
    made = Office(tmp_path, flags={"rim": None, "vcdr": 0.7})
    shutil.copy(PLUGINS.parent / "more_plugins/examinations.py", tmp_path / "plugins")
    made.configure(pipelines=PIPELINES)
    yield made
    assert not derived_faults(made.clinic.database, repair=False)
    made.stop()


@pytest.mark.parametrize("pipelines", [["quick", "vessels"], ["vessels", "quick"]])
def test_a_stray_file_stays_outside_a_visit_whose_vessels_were_measured(office, pipelines):
    office.configure({"pipeline": pipelines})
    office.drop_all({"1_OD.png": cup_file(1, 0.4), "old/1_OD.png": cup_file(2, 0.5)})
    assert office.rows("SELECT pictures FROM visits") == [(1,)]


def test_two_eyes_under_two_pipelines_are_not_all_clear(office):
    office.drop(RIGHT, cup_file(1, 0.6))
    office.configure({"pipeline": ["other"]})
    office.drop(LEFT, cup_file(2, 0.2))
    assert office.rows("SELECT flags, remarks FROM visits") == [
        (None, "the two eyes cannot be compared (another fingerprint)")
    ]


def test_an_extra_measurement_does_not_close_a_retake_that_was_signed_for_both_pipelines(office):
    office.configure({"pipeline": ["blush", "quick"]})
    office.drop(RIGHT, probe_file(1, REFUSE))
    office.review("exclude", RIGHT)
    office.sign(decision="retake", note="dilate first", eyes=["OD"])
    office.drop("0819_20260302_OD.png", probe_file(2, REFUSE))
    assert ("2026-03-01", "dilate first") in office.rows("SELECT day, note FROM followups")


def test_a_removed_output_that_holds_a_wrong_figure_is_listed_while_the_visit_cannot_be_sent(office):
    office.configure(outputs=[{"use": "folder", "path": "out", "when": "measured"}])
    office.configure({"name_pattern": r"(?P<patient>\d+)_(?P<date>\d{8})_(?P<eye>O[DS])?"})
    office.drop(RIGHT, cup_file(1, 0.3))
    office.send(Recorder())
    office.configure(outputs=[])
    office.drop("0819_20260301_.png", cup_file(2, 0.3))
    office.review("correct", RIGHT, HALF)
    office.ingest.report_health(0, {})
    assert office.outstanding() == [("failed", "its output was removed from the config")]


def test_erasing_an_image_updates_the_visit_of_another_patient_in_which_it_was_signed(office):
    office.drop_all({RIGHT: cup_file(1, 0.3), LEFT: cup_file(2, 0.3)})
    office.sign()
    office.review("correct_identity", RIGHT, "0820")
    forget(office.clinic, "0820")
    assert office.rows("SELECT reopened FROM visits") == [("an image that was signed is no longer in the record",)]


def test_an_output_that_is_removed_while_a_visit_is_blocked_is_listed_for_the_wrong_figure_that_it_holds(office):
    office.configure(outputs=[{"use": "folder", "path": "out", "when": "measured"}])
    office.configure({"name_pattern": r"(?P<patient>\d+)_(?P<date>\d{8})_(?P<eye>O[DS])?"})
    office.drop(RIGHT, cup_file(1, 0.3))
    office.send(Recorder())
    office.drop("0819_20260301_.png", cup_file(2, 0.3))
    office.review("correct", RIGHT, HALF)
    office.send(Recorder())
    office.configure(outputs=[])
    office.ingest.report_health(0, {})
    assert office.outstanding() == [("failed", "its output was removed from the config")]


def test_another_patients_analysis_of_the_same_file_is_never_used_for_a_comparison(office):
    office.drop_all({"0820_20260301_OD.png": cup_file(1, 0.6), LEFT: cup_file(2, 0.3)})
    office.configure(pipelines=PIPELINES | {"quick": {"method": "probe", "offset": 1}})
    office.drop(RIGHT, cup_file(1, 0.6))
    office.review("correct_identity", RIGHT, "0819")
    office.sign()
    assert office.rows("SELECT obstacle FROM asymmetry") == [("another fingerprint",)]


def test_rejecting_the_vessels_of_an_image_that_needs_a_grader_asks_for_no_retake(office):
    pipelines = PIPELINES | {"hidden": {"method": "constant", "cause": "unmeasurable"}}
    office.configure({"pipeline": ["hidden", "vessels"]}, pipelines=pipelines)
    office.drop(RIGHT, cup_file(1, 0.3))
    office.review("reject", RIGHT, pipeline="vessels")
    assert office.rows("SELECT * FROM followups") == []


def test_forget_waits_for_a_correction_that_an_uncertain_identity_holds(office):
    office.configure(outputs=[{"use": "folder", "path": "out", "when": "measured"}])
    office.configure({"name_pattern": r"(?P<patient>\d+)_(?P<date>\d{8})_(?P<eye>O[DS])?"})
    office.drop(RIGHT, cup_file(1, 0.3))
    office.send(Recorder())
    office.drop("0819_20260301_.png", cup_file(2, 0.3))
    office.review("correct", RIGHT, HALF)
    with pytest.raises(UsageError, match="is held until"):
        forget(office.clinic, "0819")
    office.review("correct_identity", "0819_20260301_.png", None, "OS")
    office.send(Recorder())
    assert forget(office.clinic, "0819") == 2


def test_a_signed_report_that_waits_keeps_its_signature_when_a_new_flag_reopens_the_visit(office):
    office.configure(outputs=[{"use": "folder", "path": "out", "when": "measured"}])
    office.drop(RIGHT, cup_file(1, 0.6))
    office.sign(decision="refer")
    (out := Recorder()).failures.append(TryLater("no answer"))
    office.send(out)
    office.configure(flags={"rim": None, "vcdr": 0.5})
    office.send(out)
    assert [(each.standing, each.signature.decision) for each in out.arrived] == [("final", "refer")]


def test_a_flag_stays_suspended_by_a_conflict_when_another_image_of_that_eye_cannot_be_compared(office):
    office.drop_all({RIGHT: cup_file(1, 0.62), LEFT: cup_file(2, 0.3)})
    office.drop("77_20260301_OS.png", cup_file(2, 0.3))
    office.configure(pipelines=PIPELINES | {"quick": {"method": "probe", "offset": 0.1}})
    office.drop("0819_20260301_OS_2.png", cup_file(3, 0.5))
    ((flags, remarks),) = office.rows("SELECT flags, remarks FROM queue WHERE patient = '0819'")
    assert (flags, "which cannot be checked now (identity in conflict)" in remarks) == (None, True)
