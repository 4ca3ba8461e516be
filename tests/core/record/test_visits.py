"""Which image is selected for an eye, what is compared, and what a review may change."""

import time

import pypdf
import pytest

from ocupipe import UsageError
from ocupipe.clinic.ingest import Instance
from ocupipe.clinic.reporting import write_report
from ocupipe.model.filters import Filters
from ocupipe.records import Records
from ocupipe_plugins.infrared.synthetic import synthetic_eye
from support.clinic import json_lines, ocupipe, plugin_with
from support.images import DISC, HALF, cup_file, cup_pixels, dicom, encoded, probe_file, retina
from support.plugins.probe import REFUSE


def report(bench, patient="1"):
    write_report(bench.clinic, patient, bench.root / "r.pdf")
    return " ".join(" ".join(page.extract_text() for page in pypdf.PdfReader(bench.root / "r.pdf").pages).split())


def change_pipeline(bench, **probe):
    bench.configure(pipelines=bench.settings["pipelines"] | {"quick": {"method": "probe", **probe}})


@pytest.mark.parametrize(("action", "arguments"), [("accept", ()), ("reject", ()), ("correct", (HALF,))])
def test_a_review_under_one_pipeline_leaves_the_other_untouched(bench, action, arguments):
    bench.configure({"pipeline": ["quick", "other"]})
    bench.drop("1_OD.png", cup_file(1, 0.65))
    other = bench.result("1_OD.png", "other")
    bench.review(action, "1_OD.png", *arguments)
    assert (bench.result("1_OD.png", "other"), other.urgency) == (other, 2)


def test_an_accepted_value_keeps_its_own_fingerprint_so_an_unchanged_eye_does_not_rise(bench):
    bench.drop("1_20240301_OD.png", cup_file(1, 0.3))
    bench.review("accept", "OD.png")
    old = bench.result("OD.png").fingerprint
    change_pipeline(bench, offset=10)
    bench.reprocess()
    bench.drop("1_20250301_OD.png", cup_file(2, 0.3))
    assert (bench.result("20240301_OD.png").fingerprint, bench.rows("SELECT * FROM rises")) == (old, [])
    assert bench.rows("SELECT obstacle, vcdr - earlier_vcdr FROM visit_pairs") == [(None, 0)]


def test_an_accepted_refusal_comes_back_for_review_once_it_is_measured(bench):
    change_pipeline(bench, gates=[{"use": "confidence", "least": 0.9}])
    bench.drop("1_OD.png", cup_file(1, 0.76))
    bench.review("accept", "OD.png")
    change_pipeline(bench)
    bench.reprocess()
    assert bench.rows("SELECT vcdr, review, urgency FROM results") == [(0.76, None, 2)]


def test_an_overwritten_name_cannot_hide_a_flagged_image(bench):
    bench.drop("1_OS.png", cup_file(1, 0.54, confidence=0.9))
    bench.drop("1_OS.png", cup_file(2, 0.78, confidence=0.5))
    told = "the 2 images of this eye differ by more than noise: vertical cup/disc from 0.54 to 0.78"
    assert bench.rows("SELECT vcdr, disagreement FROM history") == [(0.78, told)]
    text = report(bench)
    assert told in text
    assert "Flagged for review: large cup" in text


def test_a_choice_holds_only_among_the_images_that_were_seen(bench):
    bench.drop_all({"1_OS_a.png": cup_file(1, 0.3), "1_OS_b.png": cup_file(2, 0.75)})
    bench.review("select", "a.png")
    assert bench.rows("SELECT vcdr FROM history") == [(0.3,)]
    assert "0.75. Flagged for review: large cup" in report(bench)
    bench.drop("1_OS_c.png", cup_file(3, 0.5))
    assert bench.rows("SELECT vcdr FROM history") == [(0.75,)]


@pytest.mark.parametrize(
    ("paths", "age", "visit"),
    [
        (["2019/1_OS.png", "2026/1_OS.png", "2026/1_OD.png"], 0, False),
        (["1_OS_a.png", "1_OS_b.png", "1_OD.png"], 400, False),
        (["OS/1_OS_a.png", "OS/1_OS_b.png", "OD/1_OD.png"], 3, True),
    ],
    ids=["folders by year", "old files", "folders by eye, after a weekend"],
)
def test_an_undated_archive_makes_no_visit_asymmetry_or_trend(bench, paths, age, visit):
    saved = time.time() - age * 86_400
    for serial, (path, vcdr) in enumerate(zip(paths, (0.3, 0.6, 0.35), strict=True)):
        bench.arrive(path, cup_file(serial, vcdr), saved_at=saved)
    bench.work()
    assert bench.rows("SELECT vcdr FROM history ORDER BY 1") == [(0.3,), (0.35,), (0.6,)][visit:]
    assert bench.rows("SELECT flagged FROM asymmetry") == [(1,)] * visit
    assert (bench.rows("SELECT * FROM rises"), "Undated" in report(bench)) == ([], not visit)


def test_eyes_under_different_fingerprints_are_listed_as_incomparable(bench):
    bench.drop("1_20250301_OD.png", cup_file(1, 0.6))
    change_pipeline(bench, offset=0.1)
    bench.drop("1_20250301_OS.png", cup_file(2, 0.3))
    listed = bench.rows("SELECT eye, day, obstacle, remedy FROM incomparable_visits")
    assert listed == [(None, "2025-03-01", "another fingerprint", "ocupipe reprocess --pipeline quick")]
    assert "the two eyes cannot be compared" in report(bench).lower()


def test_under_auto_only_the_same_subject_clears_a_retake(bench):
    bench.configure({"pipeline": ["auto"]})
    bench.drop("1_OD_a.png", encoded(retina() // 7, "PNG"))
    bench.drop("1_OD_b.png", encoded(synthetic_eye(), "PNG"))
    assert bench.rows("SELECT path FROM retakes") == [("1_OD_a.png",)]
    bench.drop("1_OD_c.png", encoded(retina()[:, ::-1], "PNG"))
    assert bench.rows("SELECT path FROM retakes") == []


def test_a_corrected_copy_that_is_corrected_to_its_patient_makes_one_corrected_result(bench):
    bench.drop_all({"1_OD.png": cup_file(1, 0.75), "2_OD.png": cup_file(1, 0.75)})
    bench.review("correct", "2_OD.png", HALF)
    bench.review("correct_identity", "2_OD.png", "1")
    assert bench.rows("SELECT patient, vcdr, review, conflict FROM history") == [("1", 0.5, "corrected", None)]
    assert bench.rows("SELECT vcdr, review FROM results WHERE duplicate_of IS NULL") == [(0.5, "corrected")]


def test_a_copy_that_takes_a_correction_keeps_its_author_when_the_copies_are_parted(bench):
    bench.drop("1_OD.png", cup_file(1, 0.75))
    bench.review("correct", "1_OD.png", HALF)
    bench.drop("3_OD_copy.png", cup_file(1, 0.75))
    bench.review("correct_identity", "copy.png", "1", by="Dr B")
    bench.review("accept", "copy.png", by="Dr B")
    bench.review("correct_identity", "copy.png", "", by="Dr B")
    shown = "SELECT vcdr, review, reviewer, accepted_by FROM results WHERE path = '3_OD_copy.png'"
    assert bench.rows(shown) == [(0.5, "corrected", "Dr A", "Dr B")]


def test_a_correction_outlasts_a_mistaken_rejection_names_both_graders_and_undoes_step_by_step(bench):
    bench.drop("1_OD.png", cup_file(1, 0.75))
    bench.review("correct", "OD.png", HALF, "too generous")
    bench.review("reject", "OD.png", by="Dr B")
    bench.review("accept", "OD.png", by="Dr B")
    assert "Corrected by Dr A on" in report(bench)
    assert "accepted by Dr B: too generous" in report(bench)
    states = []
    for _ in range(3):
        bench.review("undo", "OD.png")
        states += bench.rows("SELECT review, vcdr, urgency FROM results")
    assert states == [("rejected", None, 0), ("corrected", 0.5, 0), (None, 0.75, 2)]
    with pytest.raises(UsageError, match="no review"):
        bench.review("undo", "OD.png")


def test_a_refused_image_can_be_outlined_by_hand(bench):
    bench.drop("1_OD.png", probe_file(1, REFUSE))
    with pytest.raises(UsageError, match="the disc must be drawn too"):
        bench.review("correct", "OD.png", HALF, modality="fundus")
    bench.review("correct", "OD.png", HALF | {"disc": DISC}, modality="fundus")
    assert bench.rows("SELECT status, machine_status, vcdr FROM results") == [("measured", "ungradable", 0.5)]


def test_a_rise_beyond_noise_reaches_the_queue(bench):
    bench.drop_all({"1_20250301_OD.png": cup_file(1, 0.5), "1_20240301_OD.png": cup_file(2, 0.3)})
    assert bench.rows("SELECT day, flags FROM flagged") == [("2025-03-01", "rise")]


def test_another_config_reads_with_its_own_settings_and_follows_new_results(bench):
    other = bench.root / "other.yaml"
    other.write_text("flags: {vcdr: 0.2}\nfolders: [{path: in, mm_per_pixel: 0.1}]")
    bench.drop("1_OD.png", cup_file(1, 0.3))
    with Records.open(other) as theirs:
        assert len(list(theirs.find(flagged=True, where="disc_height_mm>3"))) == 1
        bench.drop("2_OD.png", cup_file(2, 0.3))
        assert len(list(theirs.find(flagged=True, where="disc_height_mm>3"))) == 2
    assert bench.rows("SELECT DISTINCT flagged, mm_per_pixel FROM results") == [(0, None)]


def test_a_scale_that_is_set_while_the_daemon_is_down_applies(bench):
    bench.drop("1_OD.png", cup_file(1, 0.3))
    with pytest.raises(UsageError, match="no result has a scale"):
        bench.clinic.find(Filters(where="disc_height_mm>1"))
    config = bench.root / "config.yaml"
    config.write_text(config.read_text().replace("  path: in", "  mm_per_pixel: 0.05\n  path: in"))
    with Records.open(config) as records:
        assert [each["measurements"]["disc_height_mm"] for each in records.find(where="disc_height_mm>1")] == [1.6]


def test_a_callers_scale_that_is_set_while_the_daemon_is_down_applies_too(bench):
    bench.configure(receivers=[{"callers": {"CAMERA1": {"pipeline": "other"}}}])
    assert list(bench.clinic.find(Filters(pipeline="other"))) == []
    bench.configure(receivers=[{"callers": {"CAMERA1": {"pipeline": "quick"}}}])
    sent = Instance("1.2.3", "1.2.840.10008.1.2.1", "pixels", dicom(cup_pixels(1, 0.3)))
    bench.ingest.receive(bench.ingest.callers["CAMERA1"], sent)
    bench.work()
    config = bench.root / "config.yaml"
    config.write_text(config.read_text().replace("pipeline: quick", "{pipeline: quick, mm_per_pixel: 0.05}"))
    with Records.open(config) as records:
        assert [each["measurements"].get("disc_height_mm") for each in records.find()] == [1.6]


def test_the_queue_ranks_by_whatever_reading_raised_the_flag(bench):
    rule = 'FlagRule("wide", "wide cup", "never_measured", "above", 0.3, stand_ins=("vcdr",))'
    (bench.root / "plugins/rule.py").write_text(plugin_with(rule))
    bench.start()
    bench.drop_all({"1_20250301_OD.png": cup_file(1, 0.35), "2_20250302_OD.png": cup_file(2, 0.6)})
    assert bench.rows("SELECT patient, flags FROM queue ORDER BY rank, time") == [
        ("2", "OD: wide cup"),
        ("1", "OD: wide cup"),
    ]


def test_a_damaged_copy_in_the_store_is_never_corrected_on(bench):
    bench.drop("1_OD.png", cup_file(1, 0.75))
    ((original,),) = bench.rows("SELECT original FROM images")
    for damaged in (cup_file(1, 0.75)[:900], cup_file(2, 0.75)):
        (bench.root / "store" / original).write_bytes(damaged)
        with pytest.raises(UsageError, match="ocupipe verify"):
            bench.review("correct", "OD.png", HALF)


def test_the_review_command_does_what_the_page_does(bench):
    def review(*arguments):
        return ocupipe("review", 1, *arguments, "--by", "Dr A", "--json", cwd=bench.root)

    bench.configure({"pipeline": ["quick", "other"]})
    bench.drop("1_OD.png", cup_file(1, 0.3))
    seen = bench.result("OD.png").revision
    assert "--pipeline: other or quick" in review("accept").stderr
    assert json_lines(review("accept", "--pipeline", "quick", "--revision", seen))[0]["review"] == "accepted"
    assert review("reject", "--pipeline", "quick", "--revision", seen).returncode == 2
    assert "with no other image(s). It has no date" in review("mend", "--patient", "0042", "--eye", "os").stderr
    assert bench.rows("SELECT patient, eye, review FROM results ORDER BY pipeline") == [
        ("0042", "OS", None),
        ("0042", "OS", "accepted"),
    ]
