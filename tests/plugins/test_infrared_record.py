"""Infrared results in the record: sides, scales, flags, and a folder's settings."""

import numpy as np
import pytest

from ocupipe import UsageError
from ocupipe.clinic.stored_images import result_pixels
from ocupipe.model.filters import Filters
from ocupipe.reports.trends import trends_of
from support.bench import Bench
from support.clinic import eventually, json_lines, ocupipe
from support.cluster import Cluster
from support.images import dicom, encoded
from support.recordings import LIGHT_AT, RATE, cine, eye, reflex, swinging, write_video

SCALE = 11.7 / 105
NAMED = {"name_pattern": r"(?P<patient>\d+)_(?P<date>\d{8})(?:_(?P<eye>OD|OS))?", "pipeline": ["ir"]}


@pytest.fixture
def bench(tmp_path):
    made = Bench(tmp_path, NAMED)
    yield made
    made.stop()


def png(*eyes):
    return encoded(np.hstack(eyes), "PNG")


def seen(bench, *fields):
    return [tuple(each[field] for field in fields) for each in bench.clinic.lines(Filters())]


def line(bench, path):
    return bench.clinic.line_of(bench.result(path, "ir"))


@pytest.mark.parametrize("scale", [{}, {"mm_per_pixel": SCALE}, {"ruler": "iris"}])
def test_pupils_of_one_frame_are_compared_though_no_side_is_known(bench, scale):
    bench.configure(scale)
    bench.drop_all({"unequal.png": png(eye(8.5 / SCALE), eye(5.5 / SCALE)), "equal.png": png(eye(50), eye(47))})
    assert seen(bench, "eye", "flags") == [(None, "unequal pupils")] * 2 + [(None, None)] * 2


def test_pupils_of_two_files_are_compared_only_at_one_moment(bench):
    for patient, times in {"1": ("101500", "101500"), "2": ("101500", "101530"), "3": ("", "")}.items():
        for side, pupil, time in zip("RL", (70, 40), times, strict=True):
            tags = {"PatientID": patient, "ImageLaterality": side, "AcquisitionDateTime": f"20260301{time}"}
            bench.drop(f"{side}{patient}.dcm", dicom(eye(pupil + int(patient)), **tags))
    assert seen(bench, "flags") == [("unequal pupils",)] * 2 + [(None,)] * 4


def test_the_drooping_lid_is_flagged_on_its_own_side(bench):
    bench.configure({"left_of_frame": "OS", "mm_per_pixel": SCALE})
    bench.drop("7_20260301.png", png(eye(24), eye(24, upper=28)))
    assert seen(bench, "eye", "flags") == [("OS", None), ("OD", "ptosis, unequal lids")]
    bench.configure(flags={"ptosis": 0.5, "unequal_lids": None})
    assert seen(bench, "flags") == [(None,), (None,)]


def test_lids_are_compared_between_the_two_files_of_a_visit(bench):
    bench.drop_all({"7_20260301_OD.png": png(eye(30, upper=50)), "7_20260301_OS.png": png(eye(30, upper=95))})
    assert seen(bench, "flags") == [("unequal lids",), (None,)]


def test_the_iris_as_ruler_gives_estimates_that_say_so(bench):
    bench.configure({"ruler": "iris"})
    bench.drop("7_20260301_OD.dcm", dicom(eye(45), PixelSpacing=[0.2, 0.2]))
    values = line(bench, "OD.dcm")["measurements"]
    assert values["pupil_diameter_mm_estimate"] == pytest.approx(5, abs=0.25)
    assert "pupil_diameter_mm" not in values
    in_mm = [label for label, text in bench.clinic.catalogue.figures(values) if text.endswith("mm")]
    assert len(in_mm) > 3
    assert all(label.endswith("(estimate)") for label in in_mm)
    bench.drop("7_20260401_OD.png", png(eye(40)))
    trends = trends_of(bench.clinic.record_of("7"))
    assert {"pupil_diameter_mm_estimate", "fissure_height_mm_estimate"} <= {quantity.name for quantity in trends}


@pytest.mark.parametrize(
    ("folder", "words"),
    [
        ({"ruler": "irs"}, "did you mean 'iris'"),
        ({"ruler": "iris", "mm_per_pixel": 0.1}, "not both"),
        ({"turned": 45}, "90"),
    ],
)
def test_a_wrong_setting_is_named(bench, folder, words):
    with pytest.raises(UsageError, match=words):
        bench.configure(folder)


def test_declaring_a_turned_camera_resolves_its_refusals_and_a_correction_is_measured_upright(bench):
    bench.drop("7_20260301_OD.png", png(np.rot90(eye(), 2)))
    refused = line(bench, "OD.png")
    bench.configure({"turned": 180})
    assert (refused["status"], bench.reprocess("ir"), bench.reprocess("ir")) == ("ungradable", {"measured": 1}, {})
    record = line(bench, "OD.png")
    assert record["fingerprint"] != refused["fingerprint"]
    assert record["measurements"]["mrd1_from_pupil_px"] == pytest.approx(40, abs=3)
    bench.configure({"turned": 0})
    pupil = record["shapes"]["pupil"]
    reflex = {"type": "point", "x": pupil["x"], "y": pupil["y"] + 45}
    bench.review("correct", "OD.png", {"reflex": reflex}, pipeline="ir")
    corrected = line(bench, "OD.png")
    assert corrected["measurements"]["mrd1_px"] == pytest.approx(record["measurements"]["mrd1_from_pupil_px"] - 45)
    assert corrected["shapes"]["reflex"] == pytest.approx(reflex)


def test_a_video_whose_pupil_does_not_react_is_flagged_and_shows_the_frame_that_was_measured(bench):
    bench.configure({"light_at_s": LIGHT_AT, "mm_per_pixel": SCALE})
    bench.drop("7_20260301_OD.dcm", cine([eye(np.nan)] * 2 + [eye(45)] * 48))
    record = line(bench, "OD.dcm")
    figures = dict(bench.clinic.catalogue.figures(record["measurements"]))
    assert (record["flags"], figures["Light reflex"]) == ("pupil does not react", "none seen")
    assert record["measurements"]["baseline_diameter_mm"] == pytest.approx(5, abs=0.15)
    assert result_pixels(bench.clinic, bench.result("OD.dcm", "ir"))[122, 165, 0] < 30
    with pytest.raises(UsageError, match="no outlines"):
        bench.review("correct", "OD.dcm", {}, pipeline="ir")


def test_a_relative_afferent_defect_is_flagged_in_the_queue_and_names_its_eye(bench, tmp_path):
    bench.configure({"flashes": [{"at_s": 1, "eye": "OD"}, {"at_s": 4, "eye": "OS"}]})
    frames = map(eye, swinging(np.arange(0, 6.5, 0.1), [1, 4], [0.15, 0.3]))
    bench.drop("7_20260301_OS.avi", write_video(tmp_path / "a.avi", frames, 10).read_bytes())
    record = line(bench, "OS.avi")
    assert record["measurements"]["rapd_score"] == pytest.approx(-3, abs=0.3)
    (queued,) = bench.clinic.listing("queue", Filters())
    assert record["flags"] == "relative afferent defect in OD"
    assert queued["flags"] == "OD: relative afferent defect"


def test_a_visit_is_not_all_clear_if_a_blink_hides_the_response_to_the_light(bench):
    bench.configure({"light_at_s": LIGHT_AT})
    bench.drop("7_20260301_OD.dcm", cine([eye(45)] * 20 + [eye(np.nan)] * 30))
    bench.drop("7_20260301_OS.dcm", cine([eye(pupil) for pupil in reflex(np.arange(55) / RATE)]))
    (queued,) = bench.clinic.listing("queue", Filters())
    assert (queued["flags"], queued["remarks"]) == (None, "OD has no value for the flag 'pupil does not react'")


@pytest.mark.parametrize("mm_per_pixel", [0.2646, 0.025])
def test_a_spacing_that_gives_an_impossible_iris_is_refused(bench, mm_per_pixel):
    bench.drop("7_20260301_OD.dcm", dicom(eye(30), PixelSpacing=[mm_per_pixel] * 2))
    record = line(bench, "OD.dcm")
    assert ("iris_diameter_mm" in record["measurements"], record["flags"]) == (False, None)
    assert "is refused" in record["conflict"]


def test_a_cluster_is_sent_a_long_video_in_chunks_and_keeps_no_copy(tmp_path):
    (file := tmp_path / "a.dcm").write_bytes(cine([eye()] * 120))
    cluster = Cluster(tmp_path)
    try:
        cluster.add_workers(1)
        (record,) = json_lines(ocupipe("run", file, "--json", "--scheduler", cluster.address, cwd=tmp_path))
        eventually(lambda: not list(tmp_path.glob("ocupipe-video-*")))
        assert "a.dcm" not in cluster.log.read_text()
    finally:
        cluster.close()
    assert (record["measurements"]["duration_s"], record["measurements"]["traced_share"]) == (pytest.approx(5.95), 1)


def test_a_correction_that_puts_the_upper_lid_below_the_lower_is_refused(bench):
    bench.drop("7_20260301_OD.png", png(eye(30)))
    shapes = line(bench, "OD.png")["shapes"]
    exchanged = {"upper_lid": shapes["lower_lid"], "lower_lid": shapes["upper_lid"]}
    with pytest.raises(UsageError, match="the upper lid must lie above the lower lid"):
        bench.review("correct", "OD.png", exchanged, pipeline="ir")
    assert line(bench, "OD.png")["review"] is None
