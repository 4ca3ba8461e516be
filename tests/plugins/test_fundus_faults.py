"""Images that could get a wrong ratio or a wrong reason. They are made here, independently of the augmentations."""

from contextlib import nullcontext

import cv2
import numpy as np
import pytest

from ocupipe import Ellipse, Finding, Measurement, Outline, Photo, Point, Ungradable
from ocupipe_plugins.gates import Confidence, Resolution
from support.images import retina

X, Y, RADIUS = 110, 318, 52  # the disc of retina()
DOWN, ACROSS = np.indices((700, 700), np.float32)
FROM_DISC = np.hypot(ACROSS - X, DOWN - Y) / RADIUS


@pytest.fixture(scope="module")
def measure(shipped):
    return lambda pixels, name="auto": shipped.ready(name).method.measure(Photo(np.ascontiguousarray(pixels)))


def mixed(pixels, where, other, softness=1.5):
    weight = cv2.GaussianBlur(np.float32(where), (0, 0), softness)[..., None]
    return np.clip(pixels + weight * (np.float32(other) - pixels), 0, 255).astype(np.uint8)


def reflection(pixels, side=-1):
    return mixed(pixels, 0.85 * ((abs(ACROSS - X) < 20) & (abs(DOWN - Y - side * 42) < 18)), (250, 250, 255))


def scanning_laser(pixels):
    green = np.dstack([pixels[..., 1]] * 3)
    return mixed(cv2.convertScaleAbs(green, alpha=1.6), FROM_DISC < 1, 0.3 * green, 3)


def masked(shade, column=X - 15):
    return lambda pixels: np.where(ACROSS[..., None] < column, np.uint8(shade), pixels)


def cataract(pixels):
    return mixed(cv2.GaussianBlur(pixels, (0, 0), 6), 0.85 * (pixels.max(axis=2) > 20), (170, 140, 100))


def without_cup(pixels, spill=0.0):
    """The disc in one colour under its vessels, and over its margin by `spill` radii."""
    ground = cv2.GaussianBlur(cv2.morphologyEx(pixels, cv2.MORPH_CLOSE, np.ones((13, 13))), (0, 0), 2) + 1.0
    return mixed(pixels, 1 + spill > FROM_DISC, pixels / ground * (250, 150, 100), 2 + 25 * spill)


def diagram():
    pixels = cv2.circle(np.zeros((700, 700, 3), np.uint8), (350, 350), 330, (200, 80, 40), -1)
    for radius, colour in ((55, (250, 190, 110)), (28, (255, 240, 200))):
        cv2.circle(pixels, (200, 350), radius, colour, -1)
    for height in (90, 170, 250):
        cv2.ellipse(pixels, (440, 350), (245, height), 0, 70, 290, (120, 20, 20), 5, cv2.LINE_AA)
    return pixels


def apple():
    noise = cv2.GaussianBlur(np.random.default_rng(0).normal(0, 60, (700, 700)), (0, 0), 2, sigmaY=9)
    shade = 1 - 0.5 * (np.hypot(ACROSS - 280, DOWN - 300) / 400) ** 2
    skin = mixed(shade[..., None] * (190, 45, 30) + noise[..., None], np.hypot(ACROSS - 240, DOWN - 310) < 45, 240, 14)
    return skin * (np.hypot(ACROSS - 350, DOWN - 350) < 320)[..., None]


@pytest.mark.parametrize("name", ["auto", "fundus-superpixel"])
@pytest.mark.parametrize(
    ("degrade", "cause"),
    [
        (reflection, "A reflection"),
        (lambda p: reflection(p, 1), "A reflection"),
        (scanning_laser, "scanning-laser"),
        (np.rot90, "on its side"),
        (lambda p: np.rot90(p, 3), "on its side"),
        (masked(0), "cut by the edge"),
        (masked(35), "cut by the edge"),
        (masked(128), "cut by the edge"),
        (masked(255), "cut by the edge"),
        (cataract, "hazy"),
        (lambda p: cv2.convertScaleAbs(p, alpha=2.6), "overexposed"),
    ],
)
def test_a_degraded_photograph_is_refused_for_its_true_cause(measure, name, degrade, cause):
    with pytest.raises(Ungradable, match=cause):
        measure(degrade(retina()), name)


@pytest.mark.parametrize("cover", [(50, 35, 20), np.roll(retina(), -420, axis=1)], ids=["a shadow", "other retina"])
def test_a_hidden_disc_is_refused(measure, cover):
    with pytest.raises(Ungradable, match="optic disc"):
        measure(mixed(retina(), FROM_DISC < 1.5, cover, 7))


@pytest.mark.parametrize("name", ["auto", "fundus-superpixel"])
@pytest.mark.parametrize("draw", [diagram, apple])
def test_what_only_looks_like_a_fundus_is_refused(measure, name, draw):
    with pytest.raises(Ungradable, match=r"not of an eye|No optic disc"):
        measure(draw(), name)


@pytest.mark.parametrize(
    "change",
    [
        masked(0, X - RADIUS - 2),
        masked(35, X - RADIUS - 2),
        lambda p: p[:, X - RADIUS - 2 :],
        lambda p: p[::-1, ::-1],
        lambda p: mixed(p, np.hypot(ACROSS - 330, DOWN - 300) < 25, 255),
    ],
    ids=["at a black edge", "at a grey edge", "at the frame", "upside down", "a reflection elsewhere"],
)
def test_a_whole_clear_disc_keeps_its_ratio(measure, change):
    assert measure(change(retina())).values["vcdr"] == pytest.approx(measure(retina()).values["vcdr"], abs=0.05)


def test_a_flat_disc_has_hardly_any_cup_and_a_wide_interval(measure):
    values = measure(without_cup(retina())).values
    assert (values["vcdr"] < 0.1, values["vcdr_high"] > 0.35) == (True, True)


@pytest.mark.parametrize(("quality", "low", "passes"), [(0.8, 0.1, True), (0.8, None, False), (0.2, 0.1, False)])
def test_an_uncertain_cup_passes_only_in_a_good_image_and_with_an_interval(quality, low, passes):
    finding = Finding("fundus", [Measurement("vcdr_low", low)], confidence=0.449, quality=quality)
    with nullcontext() if passes else pytest.raises(Ungradable, match=r"is 0\.44, below 0\.45"):
        Confidence(least=0.45, unless_quality=0.35).after(Photo(retina()), finding)


def test_a_size_just_under_the_limit_is_not_rounded_up_to_it():
    finding = Finding("ir", [], {"iris": Ellipse(50, 50, 47.7, 47.7)})
    with pytest.raises(Ungradable, match="47 across, where 48 are needed"):
        Resolution(fewest_pixels=48).after(Photo(retina()), finding)


def test_a_swollen_disc_has_a_ratio_of_zero(measure):
    finding = measure(without_cup(retina(), 0.25))
    assert finding.shapes["cup"] is None
    assert [finding.values[name] for name in ("vcdr", "hcdr", "area_cdr", "vcdr_low")] == [0, 0, 0, 0]
    assert (finding.values["narrowest_vertical_rim_ratio"], set(np.unique(finding.mask))) == (0.5, {0, 1})


def test_the_interval_holds_the_ratio_and_widens_as_the_image_blurs(measure):
    clear, dim = (measure(pixels).values for pixels in (retina(), cv2.GaussianBlur(retina(), (0, 0), 2.5)))
    assert clear["vcdr_low"] < clear["vcdr"] < clear["vcdr_high"] < clear["vcdr_low"] + 0.4
    assert clear["vcdr_high"] - clear["vcdr_low"] < dim["vcdr_high"] - dim["vcdr_low"]


def test_the_network_draws_freely_and_the_disc_stage_gives_an_ellipse(measure):
    assert [type(shape) for shape in measure(retina()).shapes.values()] == [Outline, Outline, Point]
    assert not isinstance(measure(retina(), "fundus-superpixel").shapes["disc"], Outline)
