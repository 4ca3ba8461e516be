"""Recordings: their formats and limits, the trace, blinks and the light reflex."""

import csv
import io

import cv2
import numpy as np
import pytest
from pydicom import dcmread, encaps, uid

import ocupipe
from ocupipe import Ellipse, Finding
from ocupipe.config import Config, Folder, Limits
from ocupipe.engine.analysis import analyse
from ocupipe.engine.outcome import Job
from ocupipe.engine.reading import read_for_job
from ocupipe.imaging.video import open_video
from ocupipe_plugins.infrared.light_reflex import light_response
from ocupipe_plugins.infrared.video.blinks import cleared
from ocupipe_plugins.infrared.video.follower import Follower
from support.clinic import json_lines
from support.clinic import ocupipe as command
from support.pictures import encoded
from support.recordings import LATENCY, LIGHT_AT, NARROWEST, RATE, WIDEST, cine, eye, reflex, write_video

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


def test_a_dropped_picture_or_a_flash_is_no_blink(tmp_path):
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

    looked = Finding("ir", [], {"pupil": Ellipse(100, 100, 30, 30), "iris": Ellipse(100, 100, 100, 100)})
    follower = Follower(lambda pixels: looked, 2, 0)
    for index, grey in enumerate([frame(100), frame(100), frame(150), frame(150), frame(100, 150)]):
        follower.step(index / RATE, grey, grey, looking=index in (0, 4))
    assert np.isnan(follower.diameters).tolist() == [False, False, True, True, False]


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
    assert "only still pictures" in outcome(shipped, recording.read_bytes(), "fundus").reason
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


@pytest.mark.parametrize("rate", [30, 200])
def test_the_reflex_is_measured_by_its_definitions(rate):
    times = np.arange(0, 5, 1 / rate)
    noise = np.random.default_rng(0).normal(0, 0.08, len(times))
    response, amplitude = light_response(times, reflex(times) + noise, LIGHT_AT), WIDEST - NARROWEST
    assert (response.baseline, response.least) == pytest.approx((WIDEST, NARROWEST), abs=0.3)
    assert response.latency_s == pytest.approx(LATENCY, abs=0.02)
    assert response.t75_s == pytest.approx(1.5, abs=0.08)
    to_nine_tenths = 0.75 * np.arcsin(0.9) / (np.pi / 2)
    speeds = 0.9 * amplitude / to_nine_tenths, amplitude * np.pi / 1.5, amplitude / 2
    assert (response.mean_speed, response.peak_speed, response.dilation_speed) == pytest.approx(speeds, rel=0.07)


def test_nothing_is_timed_across_a_blink_or_past_the_end():
    times = np.arange(0, 3, 1 / 30)
    response = light_response(times, np.where(np.abs(times - 1.25) < 0.2, np.nan, reflex(times)), LIGHT_AT)
    assert (response.latency_s, response.mean_speed, response.peak_speed, response.t75_s) == (None,) * 4
    assert response.share == pytest.approx(0.36, abs=0.03)
    assert light_response(times, reflex(times), 7) is None


def test_a_blink_over_the_onset_leaves_the_baseline_that_was_seen_before_it():
    times = np.arange(0, 5, 1 / 30)
    response = light_response(times, np.where((times > 0.7) & (times < 1.6), np.nan, reflex(times)), LIGHT_AT)
    assert (response.latency_s, response.mean_speed, response.peak_speed) == (None,) * 3
    assert (response.baseline, response.least, response.t75_s) == pytest.approx((WIDEST, NARROWEST, 1.5), abs=0.1)


@pytest.mark.parametrize("light_at_s", [LIGHT_AT, None])
@pytest.mark.parametrize("hidden", [(1.72, 2.6), (1.72, 3.5), (1.85, 5)])
def test_nothing_is_taken_from_a_trough_that_was_not_seen(light_at_s, hidden):
    times = np.arange(0, 5, 1 / 30)
    response = light_response(times, np.where(np.digitize(times, hidden) == 1, np.nan, reflex(times)), light_at_s)
    assert response.onset_s == pytest.approx(LIGHT_AT + LATENCY, abs=0.02)
    assert (response.trough_seen, response.mean_speed, response.dilation_speed, response.t75_s) == (False, *[None] * 3)


def test_a_video_that_ends_while_the_pupil_narrows_has_a_reflex_but_no_amplitude(shipped):
    (cut,) = outcome(shipped, cine([eye(pupil) for pupil in reflex(TIMES[14:34])])).eyes
    names = ("light_reflex", "constriction_share", "least_diameter_px")
    assert [cut.measurements[name] for name in names] == [1, None, None]


def test_a_pupil_that_stays_narrow_to_the_end_has_its_amplitude():
    times = np.arange(0, 3, 1 / 30)
    response = light_response(times, reflex(np.minimum(times, 2)) - 0.1 * times, LIGHT_AT)
    assert (response.trough_seen, response.share) == (True, pytest.approx(0.36, abs=0.01))


def test_a_drift_before_the_light_is_not_taken_for_the_reflex():
    times = np.arange(-2, 5, 1 / 30)
    response = light_response(times + 2, reflex(times) + 9 * np.clip(1.25 - times, 0, 1.2))
    assert (response.baseline, response.onset_s - 2) == pytest.approx((WIDEST, LIGHT_AT + LATENCY), rel=0.04)


def test_frames_too_far_apart_time_nothing():
    times = np.arange(0, 12, 1 / 2)
    assert light_response(times, reflex(times), LIGHT_AT) is None


def test_a_last_frame_that_falls_on_the_resampling_grid_is_measured():
    times = np.arange(251) * 1000 / 120 / 1000
    assert light_response(times, np.full(251, 40.0), LIGHT_AT).share == pytest.approx(0)


def test_unrest_and_glitches_are_no_reflex():
    times = np.arange(0, 10, 1 / 30)
    diameters = 50 + 2 * np.sin(2 * times)
    diameters[100:104] = 25
    assert light_response(times, diameters) is None
