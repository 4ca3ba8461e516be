import numpy as np
import pytest

from ocupipe_plugins.ellipses import Direct
from ocupipe_plugins.fundus.interval import calibrated_scale
from ocupipe_plugins.fundus.measurements import cup_measurements
from ocupipe_plugins.fundus.tracing import trace

DOWN, ACROSS = np.indices((160, 160), np.float32) - 80
RADIUS, HOUR = np.hypot(ACROSS, DOWN), np.arctan2(ACROSS, -DOWN) * 6 / np.pi % 12


def within(radius):
    return 0.5 + 0.5 * np.tanh(radius - RADIUS)


def traced(cup_chance):
    disc, cup = trace(within(50), cup_chance, np.ones((160, 160), bool), Direct())
    return {each.name: each.value for each in cup_measurements(disc, cup)}


@pytest.mark.parametrize("radius", [4, 12, 30, 46])
def test_a_round_cup_is_traced_as_it_is(radius):
    assert traced(within(radius))["vcdr"] == pytest.approx(radius / 50, abs=0.01)


def test_a_notch_shows_in_the_rim_at_its_hour():
    values = traced(within(28 + 18 * np.exp(-(((HOUR - 7) / 0.9) ** 2))))
    assert values["narrowest_rim_hour"] == pytest.approx(7, abs=0.3)
    assert values["narrowest_vertical_rim_ratio"] < 0.07
    assert [values[f"rim_{hour:02}_px"] for hour in (1, 4, 10)] == pytest.approx([22] * 3, abs=1)


def test_a_cup_never_leaves_its_disc():
    values = traced(np.roll(within(35), 22, axis=0))
    assert (values["rim_06_px"], values["vcdr"]) == pytest.approx((0, 0.63), abs=0.02)


def test_a_doubtful_cup_dwindles_and_does_not_jump():
    ratios = [traced(peak * np.exp(-((RADIUS / 18) ** 4)))["vcdr"] for peak in np.linspace(0.05, 0.95, 19)]
    assert (ratios[0], ratios[-1]) == pytest.approx((0, 0.32), abs=0.02)
    assert 0 <= np.diff(ratios).min() <= np.diff(ratios).max() < 0.12


def test_a_doubtful_speck_is_no_cup():
    assert traced(0.7 * within(4.5))["vcdr"] == 0


def test_an_interval_calibrated_on_a_few_people_covers_nine_in_ten_others():
    rng = np.random.default_rng(0)
    doubts = rng.uniform(0.05, 0.2, (400, 40))
    errors = doubts * rng.standard_t(4, doubts.shape)
    scales = np.array([calibrated_scale(*each) for each in zip(errors[:, :19], doubts[:, :19], strict=True)])
    assert (abs(errors) <= scales[:, None] * doubts)[:, 19:].mean() == pytest.approx(0.9, abs=0.015)
