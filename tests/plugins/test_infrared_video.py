"""Recordings: their formats and limits, the trace, blinks and the light reflex."""

import csv
import io

import cv2
import numpy as np
import pytest
from pydicom import dcmread, encaps, uid

import ocupipe
from ocupipe import Ellipse, Flash, Frame, Setup
from ocupipe.config import Config, Folder, Limits
from ocupipe.engine.analysis import analyse
from ocupipe.engine.outcome import Job
from ocupipe.engine.reading import read_for_job
from ocupipe.imaging.video import open_video
from ocupipe_plugins.infrared.quantities import FLAGS_OF_A_RECORDING
from ocupipe_plugins.infrared.video.blinks import cleared
from ocupipe_plugins.infrared.video.tracker import PupilTracker
from support.clinic import json_lines
from support.clinic import ocupipe as command
from support.images import encoded, rgb
from support.recordings import LATENCY, LIGHT_AT, NARROWEST, RATE, WIDEST, cine, eye, reflex, swinging, write_video

TIMES = np.arange(0, 4.5, 1 / RATE)
BLINKS = (TIMES > 0.3) & (TIMES < 0.5) | (TIMES > 3.9) & (TIMES < 4.1)


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    frames = map(eye, np.where(BLINKS, np.nan, reflex(TIMES)))
    return write_video(tmp_path_factory.mktemp("videos") / "reflex.mp4", frames)


def outcome(shipped, data, pipeline="ir", **limits):
    return analyse(Job(data, pipeline), shipped.ready(pipeline), Limits(**limits))


def test_run_gives_a_trace_a_plot_and_a_frame(recording, tmp_path):
    (record,) = json_lines(command("run", recording, "--json", "--out", "out", cwd=tmp_path))
    values, truth = record["measurements"], reflex(TIMES)
    assert (record["pipeline"], values["blink_count"], values["light_reflex"], values["latency_s"]) == (
        "auto",
        2,
        1,
        None,
    )
    assert values["constriction_share"] == pytest.approx(1 - NARROWEST / WIDEST, abs=0.02)
    assert values["t75_s"] == pytest.approx(1.5, abs=0.15)
    assert set(record["artifacts"]) == {"trace", "plot", "frame", "overlay"}
    rows = list(csv.DictReader((tmp_path / record["artifacts"]["trace"]).read_text().splitlines()))
    assert [float(row["time_s"]) for row in rows] == pytest.approx(TIMES)
    assert [not row["pupil_diameter_px"] for row in rows] == list(BLINKS)
    assert [float(row["pupil_diameter_px"]) for row in rows if row["pupil_diameter_px"]] == pytest.approx(
        truth[~BLINKS], abs=1
    )


def test_the_time_of_the_light_gives_a_latency_and_another_fingerprint(recording):
    lit = ocupipe.measure(recording, "ir", Config(folders=[Folder(path=recording.parent, light_at_s=LIGHT_AT)]))
    assert lit.measurements["latency_s"] == pytest.approx(LATENCY, abs=0.04)
    assert lit.fingerprint != ocupipe.measure(eye(), "ir", Config()).fingerprint


def test_a_pupil_is_followed_through_saccades_and_upside_down(tmp_path):
    frames = [np.rot90(eye(40, x=45 * (index // 5 % 2)), 2) for index in range(20)]
    result = ocupipe.measure(write_video(tmp_path / "a.avi", frames), "ir", Config())
    assert result.trace.columns["pupil_diameter_px"] == pytest.approx(np.full(20, 40), abs=1)
    assert [result.measurements[name] for name in ("blink_count", "light_reflex", "constriction_share")] == [0, 0, None]


def test_a_dropped_frame_or_a_flash_is_no_blink(tmp_path):
    frames = [eye(40)] * 8 + [0 * eye()] * 3 + [eye(40)] * 6 + [0 * eye() + 255] * 3 + [eye(40)] * 6
    result = ocupipe.measure(write_video(tmp_path / "a.avi", frames), "ir", Config())
    assert (result.measurements["blink_count"], result.measurements["traced_share"]) == (0, pytest.approx(20 / 26))


def test_a_pupil_that_stays_while_its_fellow_reacts_is_a_finding(shipped):
    frames = [np.hstack([eye(pupil), eye(WIDEST)]) for pupil in [np.nan, *reflex(TIMES[1:50])]]
    left, right = (each.measurements for each in outcome(shipped, cine(frames)).eyes)
    assert (left["light_reflex"], right["light_reflex"], right["t75_s"]) == (1, 0, None)
    assert right["constriction_share"] < 0.02 < 0.3 < left["constriction_share"]


def test_an_eye_that_opens_after_its_fellow_is_traced_too(shipped):
    face = [np.pad(np.hstack([eye(pupil), eye(40)]), ((100, 140), (0, 0)), "edge") for pupil in (np.nan, 30)]
    left, right = outcome(shipped, cine([face[0]] * 3 + [face[1]] * 12)).eyes
    assert [each.measurements["median_diameter_px"] for each in (left, right)] == pytest.approx([30, 40], abs=1)


def test_one_misleading_frame_does_not_end_a_trace(shipped):
    crowded = np.hstack([eye()[:, 85:245]] * 3)
    frames = [np.pad(eye(40), ((0, 0), (80, 80)), "edge")] * 16
    frames[4:6] = crowded, crowded
    (traced,) = outcome(shipped, cine(frames)).eyes
    assert traced.measurements["median_diameter_px"] == pytest.approx(40, abs=1)


def test_a_pupil_that_is_seldom_seen_is_refused_and_its_fellow_is_not(shipped):
    frames = [np.hstack([eye(pupil), eye(40)]) for pupil in [40] + [np.nan] * 19]
    seldom, fellow = outcome(shipped, cine(frames)).eyes
    assert (seldom.status, seldom.position, fellow.status) == ("ungradable", "left", "measured")
    (alone,) = outcome(shipped, cine([frame[:, :320] for frame in frames])).eyes
    assert (alone.subject, alone.reason) == ("ir-video", "The pupil can be followed in only 5% of the frames.")


def test_what_was_followed_in_the_pupils_place_is_struck_from_the_trace():
    def frame(*spots):
        grey = np.full((200, 300), 120, np.uint8)
        for x in spots:
            cv2.circle(grey, (x, 100), 15, 20, cv2.FILLED, cv2.LINE_AA)
        return grey

    tracker = PupilTracker(0)
    for index, grey in enumerate([frame(100), frame(100), frame(150), frame(150), frame(100, 150)]):
        tracker.track(index / RATE, grey)
        if index in (0, 4):
            assert tracker.confirm(index / RATE, grey, Ellipse(100, 100, 30, 30), Ellipse(100, 100, 100, 100))
    assert np.isnan(tracker.diameters()).tolist() == [False, False, True, True, False]


def test_a_half_covered_pupil_and_a_glimpse_through_the_lashes_belong_to_the_blink():
    diameters = np.array([40, 40, 40, 33, np.nan, np.nan, 38, np.nan, 40, 40, 40])
    seen = np.array([1, 1, 1, 0.5, 0, 0, 1, 0, 1, 1, 1])
    assert np.flatnonzero(np.isnan(cleared(np.arange(11) / 30, diameters, seen))).tolist() == [3, 4, 5, 6, 7]


def test_dicom_keeps_its_own_uneven_times_and_its_patient(tmp_path):
    steps = [0, *[30, 70] * 6]
    (tmp_path / "a").write_bytes(cine([eye()] * 13, FrameTimeVector=steps, PatientID="007"))
    result = ocupipe.measure(tmp_path / "a", config=Config())
    assert (result.patient, list(result.trace.times_s)) == ("007", pytest.approx(np.cumsum(steps) / 1000))


@pytest.mark.parametrize("syntax", [uid.JPEGBaseline8Bit, uid.MPEG4HP41])
def test_compressed_dicom_is_read_frame_by_frame(recording, syntax):
    dataset = dcmread(io.BytesIO(cine([eye()] * 12)))
    parts, fragments = ([recording.read_bytes()], 3) if syntax == uid.MPEG4HP41 else ([encoded(eye(), "JPEG")] * 12, 1)
    dataset.PixelData, dataset.file_meta.TransferSyntaxUID = encaps.encapsulate(parts, fragments), syntax
    dataset["PixelData"].VR, dataset["PixelData"].is_undefined_length = "OB", True
    dataset.save_as(stream := io.BytesIO())
    with open_video(stream, Limits()) as video:
        assert [frame.pixels.shape for frame in video.frames] == [(240, 320, 3)] * (
            12 if fragments == 1 else len(TIMES)
        )


def test_a_video_that_was_not_written_to_its_end_is_rejected(shipped, recording, tmp_path):
    avi, mp4 = write_video(tmp_path / "a.avi", [eye()] * 12).read_bytes(), recording.read_bytes()
    for whole in (avi, mp4, cine([eye()] * 12)):
        half = whole[: len(whole) // 2]
        for data in (half, half.ljust(len(whole), b"\0")):
            ended = outcome(shipped, data)
            assert (ended.status, "incomplete" in ended.reason, ended.image) == ("rejected", True, None), ended.reason


@pytest.mark.parametrize(
    ("limit", "words"), [({"video_minutes": 0.05}, "lasts 0.075"), ({"megapixels": 0.05}, "frames")]
)
def test_past_a_limit_it_is_refused_with_the_limit(shipped, recording, limit, words):
    ended = outcome(shipped, recording.read_bytes(), **limit)
    assert (ended.status, words in ended.reason, "limit of 0.05" in ended.reason) == ("rejected", True, True)


def test_the_time_limit_follows_the_length(shipped, recording):
    granted = []
    analyse(Job(recording.read_bytes(), "fundus"), shipped.ready("fundus"), Limits(seconds=50), granted.append)
    assert granted == [len(TIMES) / 10]


def test_what_shows_no_pupil_or_suits_no_pipeline_is_ungradable(shipped, recording):
    assert "only still images" in outcome(shipped, recording.read_bytes(), "fundus").reason
    (shut,) = outcome(shipped, cine([eye(np.nan)] * 10), "auto").eyes
    assert (shut.status, shut.subject) == ("ungradable", "ir-video")


def test_a_long_video_is_read_where_it_lies_and_must_not_change(shipped, tmp_path):
    (file := tmp_path / "a.dcm").write_bytes(cine([eye()] * 40))
    data, streamed = read_for_job(file, "", Limits())
    job = Job(data, "ir", streamed=streamed)
    assert len(data) < file.stat().st_size
    assert analyse(job, shipped.ready("ir"), Limits()).eyes[0].measurements["duration_s"] == pytest.approx(39 / RATE)
    file.write_bytes(cine([eye()] * 41))
    assert "changed" in analyse(job, shipped.ready("ir"), Limits()).reason


def measured(shipped, frames, **setup):
    return analyse(Job(cine(frames), "ir", setup=Setup(**setup)), shipped.ready("ir"), Limits()).eyes


def flags_of(found):
    return [rule.label for rule in FLAGS_OF_A_RECORDING if rule.is_raised_by(found.measurements, {})]


def test_a_video_that_ends_while_the_pupil_narrows_has_a_reflex_but_no_amplitude(shipped):
    (cut,) = measured(shipped, [eye(pupil) for pupil in reflex(TIMES[14:34])])
    names = ("light_reflex", "constriction_share", "least_diameter_px")
    assert [cut.measurements[name] for name in names] == [1, None, None]
    assert cut.confidence < 0.5


def test_identical_frames_give_identical_diameters(shipped):
    rng = np.random.default_rng(0)
    noisy = [np.clip(eye(pupil) + rng.normal(0, 6, (240, 320)), 0, 255).astype(np.uint8) for pupil in (44, 41, 38)]
    frames = (Frame(index / 10, rgb(noisy[index // 15])) for index in range(45))
    (found,) = shipped.ready("ir").findings_in(frames)
    assert np.ptp(found.trace.columns["pupil_diameter_px"].reshape(3, 15), axis=1).tolist() == [0, 0, 0]


@pytest.mark.parametrize("setup", [{}, {"light_at_s": LIGHT_AT}])
def test_a_fixed_pupil_that_is_covered_at_first_gets_its_own_finding_and_a_flag(shipped, setup):
    cover = np.zeros_like(eye())
    frames = [np.hstack([eye(45) if time_s >= 2 else cover, eye(reflex(time_s))]) for time_s in TIMES]
    fixed, fellow = measured(shipped, frames, **setup)
    assert (fixed.position, fixed.measurements["light_reflex"], flags_of(fixed)) == (
        "left",
        0,
        ["pupil does not react"],
    )
    assert (fellow.measurements["light_reflex"], flags_of(fellow)) == (1, [])
    assert fellow.measurements["traced_share"] == 1


def test_eyes_that_are_covered_in_turn_are_never_joined_in_one_trace(shipped):
    cover = np.zeros_like(eye())
    frames = [np.hstack([cover, eye(50)])] * 20 + [np.hstack([eye(36), cover])] * 25
    left, right = (each.measurements for each in measured(shipped, frames))
    assert [left["median_diameter_px"], right["median_diameter_px"]] == pytest.approx([36, 50], abs=1)
    assert 1 not in (left["light_reflex"], right["light_reflex"])


def test_a_swinging_light_test_gives_each_flash_its_figures_and_names_the_weaker_eye(tmp_path):
    times = np.arange(0, 13, 1 / 15)
    flashes = [{"at_s": 1 + 3 * index, "eye": side} for index, side in enumerate(["OD", "OS"] * 2)]
    diameters = swinging(times, [flash["at_s"] for flash in flashes], [0.3, 0.15] * 2)
    file = write_video(tmp_path / "a.avi", map(eye, diameters), 15)
    result = ocupipe.measure(file, "ir", Config(folders=[Folder(path=tmp_path, flashes=flashes)]))
    values = result.measurements
    assert [values[f"flash_{n}_constriction_share"] for n in (1, 2, 3, 4)] == pytest.approx([0.3, 0.15] * 2, abs=0.02)
    assert [values[f"flash_{n}_latency_s"] for n in (1, 2, 3, 4)] == pytest.approx([LATENCY] * 4, abs=0.04)
    assert values["rapd_score"] == pytest.approx(3, abs=0.3)
    assert result.flags == "relative afferent defect in OS"
    assert list(result.trace.moments) == ["flash 1 OD", "flash 2 OS", "flash 3 OD", "flash 4 OS"]
    unscheduled = ocupipe.measure(file, "ir", Config())
    assert (unscheduled.measurements["response_count"], "rapd_score" in unscheduled.measurements) == (4, False)
    assert unscheduled.fingerprint != result.fingerprint


def test_flashes_survive_in_a_recipe(shipped):
    setup = Setup(flashes=(Flash(1, "OD"), Flash(5)))
    assert Setup.in_recipe(shipped.ready("ir").under(setup).recipe) == setup
