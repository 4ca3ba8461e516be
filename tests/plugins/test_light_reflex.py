"""The light reflex and the swinging-light test, on traces whose responses are known."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ocupipe import Flash
from ocupipe_plugins.infrared.video.light_reflex import PupilTrace
from ocupipe_plugins.infrared.video.reactions import rapd_score, reactions
from support.recordings import LATENCY, LIGHT_AT, NARROWEST, WIDEST, reflex, swinging

TIMES = np.arange(0, 5, 1 / 30)
SHARE = 1 - NARROWEST / WIDEST


def reaction(times, diameters, light_at_s=LIGHT_AT):
    (result,) = reactions([PupilTrace(times, diameters)], [] if light_at_s is None else [Flash(light_at_s)])
    return result


def response(*arguments):
    return reaction(*arguments).main


def hidden(start_s, stop_s):
    return np.where((start_s < TIMES) & (stop_s > TIMES), np.nan, reflex(TIMES))


@pytest.mark.parametrize("rate", [30, 200])
def test_the_reflex_is_measured_by_its_definitions(rate):
    times = np.arange(0, 5, 1 / rate)
    found = response(times, reflex(times) + np.random.default_rng(0).normal(0, 0.08, len(times)))
    amplitude = WIDEST - NARROWEST
    assert (found.baseline, found.least) == pytest.approx((WIDEST, NARROWEST), abs=0.35)
    assert found.latency_s == pytest.approx(LATENCY, abs=0.02)
    assert found.t75_s == pytest.approx(1.5, abs=0.08)
    speeds = 0.91 * amplitude / (0.75 * np.arcsin(0.91) / (np.pi / 2)), amplitude * np.pi / 1.5, amplitude / 2
    assert (found.mean_speed, found.peak_speed, found.dilation_speed) == pytest.approx(speeds, rel=0.07)


def degraded(rng, times, diameters):
    """Add noise, lost frames, and a blink at any time whose edges make the pupil seem small."""
    diameters = diameters * (1 + rng.normal(0, rng.uniform(0.001, 0.008), len(times)))
    blink_s, length_s = rng.uniform(0, 5), rng.uniform(0.1, 0.4)
    diameters[np.abs(times - blink_s) < length_s / 2 + 0.03] *= 0.85
    return np.where((np.abs(times - blink_s) < length_s / 2) | (rng.random(len(times)) < 0.05), np.nan, diameters)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.integers(0, 10**6), st.sampled_from([15, 24, 30, 60, 90]))
def test_with_noise_gaps_and_blinks_a_value_is_right_or_null(seed, rate):
    rng, times = np.random.default_rng(seed), np.arange(0, 5, 1 / rate)
    share, latency_s, rise_s, release_s = rng.uniform([0.12, 0.2, 0.25, 0.6], [0.45, 0.35, 0.5, 3])
    since = np.maximum(times - LIGHT_AT - latency_s, 0)
    shape = (1 - np.exp(-since / rise_s)) * np.exp(-(np.maximum(since - release_s, 0) ** 1.5))
    found = response(times, degraded(rng, times, 40 * (1 - share * shape / shape.max())))
    assert found.reacts
    assert found.share is None or found.share == pytest.approx(share, abs=0.03)
    assert found.latency_s is None or found.latency_s == pytest.approx(latency_s, abs=0.06)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(0, 10**6), st.sampled_from([15, 30, 90]), st.sampled_from([LIGHT_AT, None]))
def test_with_noise_gaps_and_blinks_a_fixed_pupil_never_reacts(seed, rate, light_at_s):
    times = np.arange(0, 5, 1 / rate)
    found = response(times, degraded(np.random.default_rng(seed), times, np.full(len(times), 40.0)), light_at_s)
    assert not found.reacts
    assert found.share is None or found.share < 0.03


@pytest.mark.parametrize("light_at_s", [LIGHT_AT, None])
def test_a_noisy_pupil_that_stays_still_has_no_reflex(light_at_s):
    assert response(TIMES, np.random.default_rng(0).normal(40, 0.3, len(TIMES)), light_at_s).reacts is False


def test_nothing_is_timed_across_a_blink_or_past_the_end():
    found = response(TIMES[:90], hidden(1.05, 1.45)[:90])
    assert (found.latency_s, found.mean_speed, found.peak_speed, found.t75_s) == (None,) * 4
    assert found.share == pytest.approx(SHARE, abs=0.03)
    assert response(TIMES, reflex(TIMES), 7).reacts is None


def test_a_blink_over_the_onset_leaves_the_baseline_that_was_seen_before_it():
    found = response(TIMES, hidden(0.7, 1.6))
    assert (found.latency_s, found.mean_speed, found.peak_speed) == (None,) * 3
    assert (found.baseline, found.least, found.t75_s) == pytest.approx((WIDEST, NARROWEST, 1.5), abs=0.3)


@pytest.mark.parametrize("light_at_s", [LIGHT_AT, None])
@pytest.mark.parametrize("gap", [(1.72, 2.6), (1.72, 3.5), (1.85, 5)])
def test_nothing_is_taken_from_a_trough_that_was_not_seen(light_at_s, gap):
    found = response(TIMES, hidden(*gap), light_at_s)
    assert found.onset_s == pytest.approx(LIGHT_AT + LATENCY, abs=0.02)
    assert (found.share, found.mean_speed, found.dilation_speed, found.t75_s) == (None,) * 4


def test_a_pupil_that_stays_narrow_to_the_end_has_its_amplitude():
    times = TIMES[:90]
    assert response(times, reflex(np.minimum(times, 2)) - 0.1 * times).share == pytest.approx(SHARE, abs=0.01)


def test_a_drift_before_the_light_is_not_taken_for_the_reflex():
    times = np.arange(-2, 5, 1 / 30)
    found = response(times + 2, reflex(times) + 9 * np.clip(1.25 - times, 0, 1.2), 3)
    assert (found.baseline, found.onset_s - 2) == pytest.approx((WIDEST, LIGHT_AT + LATENCY), rel=0.04)


@pytest.mark.parametrize("light_at_s", [0, None])
@pytest.mark.parametrize("start_s", [1.2, 1.3, 1.5, 1.7])
def test_a_clip_that_starts_during_the_constriction_never_has_an_absent_reflex(start_s, light_at_s):
    assert response(TIMES, reflex(np.minimum(TIMES + start_s, 2)), light_at_s).reacts is not False


def test_the_slow_end_of_a_constriction_is_not_taken_for_a_fixed_pupil():
    diameters = 40 * (1 + 0.07 * np.exp(-TIMES / 0.4)) * (1 + np.random.default_rng(0).normal(0, 0.008, len(TIMES)))
    assert response(TIMES, diameters, 0).reacts is not False


def test_a_steep_drift_does_not_move_the_baseline_or_the_onset():
    found = response(TIMES, reflex(TIMES) + 8 * np.maximum(LIGHT_AT + LATENCY - TIMES, 0))
    assert found.baseline == pytest.approx(WIDEST, rel=0.02)
    assert found.latency_s == pytest.approx(LATENCY, abs=0.03)


def test_a_long_latency_is_not_pulled_to_the_usual_one():
    diameters = reflex(TIMES - 0.3) + np.random.default_rng(0).normal(0, 0.15, len(TIMES))
    assert response(TIMES, diameters).latency_s == pytest.approx(LATENCY + 0.3, abs=0.03)


def test_without_a_schedule_weak_responses_are_counted_only_beside_a_distinct_one():
    times = np.arange(0, 15, 1 / 30)
    for shares, count in (([0.25, 0.07] * 2, 4), ([0.07] * 4, 0)):
        result = reaction(times, swinging(times, [1, 4.5, 8, 11.5], shares), None)
        assert (len(result.responses), result.main.reacts) == (count, True if count else None)


@pytest.mark.parametrize("light_at_s", [0.05, 1.7, 2, 3])
def test_a_wrong_time_of_the_light_gives_neither_verdict(light_at_s):
    result = reaction(TIMES, reflex(TIMES), light_at_s)
    assert (result.main.reacts, result.main.share) == (None, None)
    assert "Check the time of the light" in result.summary


def test_a_pupil_that_was_hidden_at_the_light_is_not_called_fixed():
    assert response(TIMES, np.where(TIMES < 2, np.nan, 40)).reacts is None
    assert response(TIMES, np.where(TIMES < 2, np.nan, 40), None).reacts is None


def test_frames_too_far_apart_show_nothing():
    times = np.arange(0, 12, 1 / 2)
    assert response(times, reflex(times)).reacts is None


def test_hippus_and_glitches_are_no_reflex():
    times = np.arange(0, 10, 1 / 30)
    diameters = 50 + 2 * np.sin(2 * times)
    diameters[100:104] = 25
    assert not reaction(times, diameters, None).responses


def score(shares, eyes=("OD", "OS", "OD", "OS"), interval_s=3, lost=(0, 0), fellow=False):
    flashes = [Flash(1 + interval_s * index, eye) for index, eye in enumerate(eyes)]
    times = np.arange(0, 14, 1 / 30)
    noise = np.random.default_rng(0).normal(0, 0.1, (2, len(times)))
    diameters = swinging(times, [flash.at_s for flash in flashes], shares) + noise[0]
    traces = [PupilTrace(times, np.where((lost[0] < times) & (times < lost[1]), np.nan, diameters))]
    if fellow:
        traces.append(PupilTrace(times, WIDEST + noise[1]))
    return rapd_score(reactions(traces, flashes), flashes)


@pytest.mark.parametrize(("od", "os"), [(0.3, 0.3), (0.3, 0.24), (0.12, 0.3)])
def test_the_rapd_score_is_positive_for_a_weaker_left_eye(od, os):
    assert score([od, os] * 2) == pytest.approx(10 * np.log10(od / os), abs=0.2)


def test_a_blind_eye_has_a_large_score_and_a_fixed_pupil_does_not_dilute_it():
    assert score([0, 0.3] * 2, fellow=True) < -10


def test_there_is_no_score_without_a_response_to_each_eye():
    assert score([0.3] * 4, eyes=["OD"] * 4) is None
    assert score([0] * 4) is None
    assert score([0.3, 0.2], eyes=["OD", "OS"], lost=(3.5, 7)) is None
    assert score([0.3, 0.2] * 2, lost=(3.5, 6.5)) == pytest.approx(1.76, abs=0.2)
