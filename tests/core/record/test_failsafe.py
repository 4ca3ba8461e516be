"""No later file, review or setting makes a visit, a flag or a retake disappear."""

import time
from datetime import date

import pytest

from ocupipe import UsageError
from ocupipe.clinic.grading import NeedsConfirmation
from ocupipe.store.derived import derived_faults
from support.bench import DAY
from support.clinic import PATTERN, plugin_with
from support.images import HALF, cup_file, probe_file
from support.network import Office, Recorder, photograph
from support.plugins.probe import REFUSE

TODAY = date.today().isoformat()
RIGHT, LEFT = "0819_20260301_OD.png", "0819_20260301_OS.png"


@pytest.fixture
def office(tmp_path):
    made = Office(tmp_path, outputs=[{"use": "folder", "path": "out"}], flags={"rim": None})
    yield made
    assert not derived_faults(made.clinic.database, repair=False)
    made.stop()


def change_pipeline(office, **probe):
    office.configure(pipelines=office.settings["pipelines"] | {"quick": {"method": "probe", **probe}})


@pytest.mark.parametrize(
    ("path", "days_old"), [("old/1_OD_2.png", 0), ("1_OD_2.png", 3), ("1_OD_2.png", 400), ("OS/x/1_OS_2.png", 0)]
)
def test_a_stray_file_leaves_the_visit_and_its_referral_and_is_itself_in_question(office, path, days_old):
    office.drop_all({"1_OD.png": cup_file(1, 0.65), "1_OS.png": cup_file(2, 0.3)})
    office.sign("1", "refer urgently", day=TODAY)
    office.send(out := Recorder())
    before = office.rows("SELECT * FROM visits")
    office.drop(path, cup_file(3, 0.9), saved_at=time.time() - days_old * 86_400)
    office.send(out)
    assert (office.rows("SELECT * FROM visits"), len(out.tried)) == (before, 1)
    assert office.rows("SELECT flags FROM visits") == [("OD: asymmetry",)]
    assert office.rows("SELECT path, problem LIKE 'no date%' FROM identity_problems") == [(path, 1)]
    assert office.rows("SELECT list FROM listed_results ORDER BY 1") == [("identities",), ("unplaced",)]


def test_an_older_undated_file_does_not_join_a_dated_visit(office):
    office.drop(f"1_{date.today():%Y%m%d}_OD.png", cup_file(1, 0.3))
    office.drop("1_OS.png", cup_file(2, 0.6), saved_at=time.time() - 3 * 86_400)
    assert office.rows("SELECT pictures, flags FROM visits") == [(1, None)]


def test_a_flagged_image_in_no_visit_stays_listed_until_it_is_in_one(office):
    office.drop("1_OD.png", cup_file(1, 0.88), saved_at=time.time() - 400 * 86_400)
    office.review("accept", "1_OD.png")
    assert office.rows("SELECT vcdr FROM flagged JOIN listed_results USING (capture_id)") == [(0.88,)]
    office.review("correct_identity", "1_OD.png", taken="2025-11-26")
    assert office.rows("SELECT flags FROM queue") == [("OD: large cup",)]


def test_new_spellings_of_the_eyes_give_a_conflict_and_never_swap_a_stored_eye(office):
    office.configure({"name_pattern": r"(?P<patient>\d+)_(?P<eye>[ab])", "eye_names": {"a": "OD"}})
    office.drop("1_a.png", cup_file(1, 0.3))
    office.configure({"eye_names": {"a": "OS"}})
    office.work()
    assert office.rows("SELECT eye, conflict FROM results") == [
        (None, "eye is OS in the name, but OD in the earlier name")
    ]
    office.configure({"eye_names": {"a": "OD"}})
    assert office.rows("SELECT eye, conflict FROM results") == [("OD", None)]


def test_of_files_that_arrive_together_the_newest_at_the_top_of_the_folder_make_the_visit(office):
    office.arrive("1_OD_old.png", cup_file(1, 0.3), saved_at=time.time() - 3 * 86_400)
    office.arrive("1_OD.png", cup_file(2, 0.65), priority=-1)
    office.arrive("1_OS.png", cup_file(3, 0.3), priority=-1)
    office.drop("2019/1_OS.png", cup_file(4, 0.6))
    assert office.rows("SELECT path FROM results WHERE in_visit ORDER BY 1") == [("1_OD.png",), ("1_OS.png",)]


def test_a_visit_keeps_its_number_and_its_images_when_a_correction_is_undone(office):
    office.drop("1_OD.png", cup_file(1, 0.3))
    before = office.rows("SELECT visit_id, pictures FROM visits")
    office.drop("x/1_OS.png", cup_file(2, 0.3))
    office.review("correct_identity", "1_OD.png", "2")
    office.review("undo", "1_OD.png")
    assert office.rows("SELECT visit_id, pictures FROM visits") == before


def test_a_dated_copy_does_not_move_an_image_out_of_its_visit(office):
    office.drop("1_OD.png", cup_file(1, 0.8))
    office.drop("1_20240301_OD.png", cup_file(1, 0.8))
    assert office.rows("SELECT day, remarks LIKE '%identity is uncertain%' FROM queue") == [(TODAY, 1)]
    office.review("correct_identity", "1_OD.png", taken="2024-03-01")
    assert office.rows("SELECT day, flags FROM queue") == [("2024-03-01", "OD: large cup")]


@pytest.mark.parametrize("review", [("accept",), ("correct", {"cup": HALF["cup"] | {"major": 20, "minor": 20}})])
def test_a_rise_and_an_asymmetry_survive_a_review_and_every_step_of_reprocessing(office, review):
    office.drop_all({"0819_20250301_OD.png": cup_file(1, 0.3), RIGHT: cup_file(2, 0.62), LEFT: cup_file(3, 0.3)})
    office.review(review[0], RIGHT, *review[1:])
    change_pipeline(office, offset=0.5)
    office.reprocess()
    assert office.rows(f"SELECT flags, remarks FROM queue WHERE day = '{DAY}'") == [("OD: asymmetry, rise", None)]


def test_a_flag_stays_when_a_newer_image_cannot_be_compared_and_goes_when_it_can(office):
    office.drop_all({RIGHT: cup_file(1, 0.62), LEFT: cup_file(2, 0.4, confidence=0.5)})
    change_pipeline(office, offset=0.1)
    office.drop("0819_20260301_OS_2.png", cup_file(3, 0.5, confidence=0.9))
    ((flags, remarks),) = office.rows("SELECT flags, remarks FROM queue")
    assert (flags, "the two eyes cannot be compared (another fingerprint)" in remarks) == ("OD: asymmetry", True)
    office.reprocess()
    assert office.rows("SELECT flags, remarks FROM queue") == [(None, None)]


def test_flags_stay_when_a_new_pipeline_refuses_the_image(office):
    office.drop_all({RIGHT: cup_file(1, 0.8), LEFT: cup_file(2, 0.3)})
    change_pipeline(office, gates=[{"use": "confidence", "least": 0.99}])
    office.reprocess()
    assert office.rows("SELECT flags FROM queue") == [("OD: large cup, asymmetry",)]
    office.review("reject", RIGHT)
    assert office.rows("SELECT flags FROM queue") == [(None,)]


def test_a_conflict_suspends_a_comparison_and_the_queue_says_so(office):
    office.drop_all({RIGHT: cup_file(1, 0.62), LEFT: cup_file(2, 0.3)})
    office.drop("77_20260301_OS.png", cup_file(2, 0.3))
    ((flags, remarks),) = office.rows("SELECT flags, remarks FROM queue WHERE patient = '0819'")
    assert (flags, "OD was flagged for asymmetry, which cannot be checked now" in remarks) == (None, True)


def test_a_later_image_with_another_name_is_the_only_one_held(office):
    office.drop("a.dcm", photograph(1))
    office.sign(decision="refer")
    office.send(out := Recorder())
    office.drop("b.dcm", photograph(2, PatientName="Other^Person", StudyDate="20260601"))
    office.drop("c.dcm", photograph(3, PatientName="Other^Person"))
    office.send(out)
    assert (len(out.tried), office.rows("SELECT path FROM identity_problems")) == (1, [("b.dcm",), ("c.dcm",)])


def test_a_new_left_of_frame_applies_only_to_new_images(office):
    def stored():
        return office.rows("SELECT left_of_frame FROM captures ORDER BY id")

    office.drop(RIGHT, cup_file(1, 0.3))
    office.configure({"left_of_frame": "OD"})
    office.configure({"left_of_frame": "OS"})
    office.drop(LEFT, cup_file(2, 0.3))
    assert stored() == [("OD",), ("OS",)]


@pytest.mark.parametrize("moment", ["19700101000000+0100", "99991231235959-1200"])
def test_a_time_that_the_system_cannot_convert_is_a_conflict_and_stops_nothing(office, moment):
    office.drop("a.dcm", photograph(1, AcquisitionDateTime=moment))
    ((status, conflict),) = office.rows("SELECT status, conflict FROM results")
    assert (status, f"time is {moment[:4]}" in conflict) == ("measured", True)


@pytest.mark.skipif(not hasattr(time, "tzset"), reason="a process cannot change its time zone on Windows")
def test_a_time_with_a_utc_offset_keeps_its_instant(office, monkeypatch):
    monkeypatch.setenv("TZ", "UTC")
    time.tzset()
    office.drop("a.dcm", photograph(1, AcquisitionDateTime="20260301230000+0000"))
    office.drop("b.dcm", photograph(2, eye="L", AcquisitionDateTime="20260302090100+1000"))
    office.sign()
    office.send(out := Recorder())
    assert [each.taken_at for each in out.arrived[0].readings] == [
        "2026-03-01T23:00:00+00:00",
        "2026-03-02T09:01:00+10:00",
    ]
    monkeypatch.setenv("TZ", "AEST-10")  # the clinic is moved to another server
    time.tzset()
    assert not derived_faults(office.clinic.database, repair=True)
    assert office.rows("SELECT day, state FROM visits") == [(DAY, "signed")]
    monkeypatch.undo()
    time.tzset()


def test_a_comma_in_a_label_changes_neither_the_order_nor_a_signature(office):
    (office.root / "plugins/rule.py").write_text(plugin_with('FlagRule("w", "wide, or tall", "vcdr", "above", 0.3)'))
    office.start()
    office.drop_all({"1_20250301_OD.png": cup_file(1, 0.35), RIGHT: cup_file(2, 0.6)})
    assert office.rows("SELECT patient FROM queue ORDER BY rank, time") == [("0819",), ("1",)]
    office.sign()
    assert office.rows("SELECT state FROM decisions") == [("signed",)]


@pytest.mark.parametrize(("test", "view"), [("rise", "rises"), ("asymmetry", "asymmetry")])
def test_the_lists_of_rises_and_asymmetries_show_any_quantity(office, test, view):
    (office.root / "plugins/rule.py").write_text(plugin_with(f'FlagRule("w", "wider", "hcdr", "{test}", 0.02)'))
    office.start()
    office.drop_all({"0819_20250301_OD.png": cup_file(1, 0.3), RIGHT: cup_file(2, 0.4), LEFT: cup_file(3, 0.3)})
    assert ("hcdr",) in office.rows(f"SELECT quantity FROM {view}")


def test_an_incomplete_visit_says_what_is_missing_and_needs_a_confirmation(office):
    office.drop_all({RIGHT: probe_file(1, REFUSE), LEFT: cup_file(2, 0.3)})
    assert office.rows("SELECT remarks FROM queue") == [("OD is not measured (optic disc)",)]
    with pytest.raises(NeedsConfirmation, match="OD is not measured"):
        office.sign(accepts_missing=False)
    office.sign(decision="retake", eyes=["OS"], accepts_missing=False)
    with pytest.raises(NeedsConfirmation, match="the retake of OS has not arrived"):
        office.sign(accepts_missing=False)


def test_an_excluded_image_is_sent_under_no_pipeline(office):
    office.configure({"pipeline": ["quick", "other"]})
    office.drop_all({RIGHT: cup_file(1, 0.4), LEFT: cup_file(2, 0.4)})
    office.review("exclude", RIGHT, "another patient")
    office.sign()
    office.send(out := Recorder())
    assert {each.eye for each in out.arrived[0].readings} == {"OS"}
    assert [(each.eye, each.reason) for each in out.arrived[0].unmeasured] == [
        ("OD", "Rejected in review: another patient")
    ]


def test_shadow_results_are_stored_and_nothing_else(office):
    office.configure(
        {"shadow": ["other"], "name_pattern": PATTERN},
        pipelines={
            "quick": {"method": "probe", "gates": [{"use": "confidence", "least": 0.9}]},
            "other": {"method": "probe", "offset": 16},
        },
    )
    office.arrive("1_OD.png", cup_file(1, 0.3, confidence=0.5), priority=1)
    office.arrive("1_OS.png", cup_file(2, 0.3, confidence=0.95))
    assert [task.pipeline for task in office.ingest.next_tasks(4)] == ["quick", "quick", "other", "other"]
    office.work()
    assert office.rows("SELECT DISTINCT vcdr, flags, visit_id, chosen FROM results WHERE shadow") == [
        (0.8, None, None, 0)
    ]
    assert office.rows("SELECT eye FROM followups") == [("OD",)]
    with pytest.raises(UsageError, match="shadow"):
        office.review("accept", "1_OD.png", pipeline="other")
    office.sign("1", day=TODAY)
    office.send(out := Recorder())
    assert [(each.eye, each.pipeline) for each in out.arrived[0].readings] == [("OS", "quick")]


def test_no_version_of_a_shadow_pipeline_is_used_to_compare_two_eyes(office):
    office.configure({"shadow": ["other"]})
    office.drop(RIGHT, cup_file(1, 0.6))
    change_pipeline(office, offset=0.5)
    office.drop(LEFT, cup_file(2, 0.3))
    before = office.rows("SELECT flags, remarks FROM queue")
    assert [(flags, "cannot be compared" in remarks) for flags, remarks in before] == [(None, True)]
    office.configure(pipelines=office.settings["pipelines"] | {"other": {"method": "probe", "offset": 1}})
    assert office.reprocess("other") == {"measured": 2}
    assert office.rows("SELECT flags, remarks FROM queue") == before
