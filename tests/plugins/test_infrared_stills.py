"""Infrared stills: two eyes, cameras that are turned, the corneal reflex, and what must be refused."""

import cv2
import numpy as np
import pytest

from ocupipe import Curve, Ellipse, Finding, Photo, Point, Setup, Ungradable
from ocupipe.config import Limits
from ocupipe.geometry import line_of
from ocupipe.geometry.placing import Orientation
from ocupipe.imaging.decoding import decode
from ocupipe_plugins.gates import Anatomy
from ocupipe_plugins.infrared.finder import PupilShows
from ocupipe_plugins.infrared.measurements import infrared_mask
from ocupipe_plugins.infrared.subject import Infrared
from ocupipe_plugins.infrared.synthetic import synthetic_eye
from support.images import encoded, retina, rgb
from support.recordings import eye


def findings(shipped, pixels, pipeline="ir", **setup):
    pixels = rgb(pixels) if pixels.ndim == 2 else np.ascontiguousarray(pixels)
    return shipped.ready(pipeline).under(Setup(**setup)).findings(Photo(pixels))


def with_spots(image, *spots):
    for spot in spots:
        cv2.circle(image, spot, 3, 255, cv2.FILLED, cv2.LINE_AA)
    return image


@pytest.mark.parametrize("pipeline", ["ir", "auto"])
@pytest.mark.parametrize("gap", [0, 40])
def test_two_eyes_give_a_finding_each(shipped, pipeline, gap):
    frame = np.hstack([eye(60), np.zeros((240, gap), np.uint8), eye(36)])
    left, right = findings(shipped, frame, pipeline)
    assert (left.position, right.position) == ("left", "right")
    assert [each.values["pupil_diameter_px"] for each in (left, right)] == pytest.approx([60, 36], abs=2)
    assert right.shapes["pupil"].x == pytest.approx(320 + gap + 165, abs=2)
    assert right.mask.shape == frame.shape
    assert (right.mask[122, 320 + gap + 165], right.mask[122, 165]) == (3, 0)


def test_both_eyes_of_a_face_are_found(shipped):
    left, right = findings(shipped, np.pad(np.hstack([eye(40), eye(40)]), ((150, 200), (60, 60)), "edge"))
    assert right.shapes["pupil"].x - left.shapes["pupil"].x == pytest.approx(320, abs=2)


def test_a_closed_eye_leaves_the_other_its_place(shipped):
    shut, opened = findings(shipped, np.hstack([eye(np.nan), eye(40)]))
    assert (shut.position, bool(shut.reason), opened.position) == ("left", True, "right")


@pytest.mark.parametrize("pipeline", ["auto", "fundus"])
def test_two_photographs_on_a_sheet_give_a_finding_each(shipped, pipeline):
    sheet = np.pad(np.hstack([retina(), retina()[:, ::-1]]), ((40, 500), (40, 40), (0, 0)), constant_values=255)
    left, right = findings(shipped, decode(encoded(sheet, "BMP"), Limits()), pipeline)
    assert left.shapes["disc"].x + right.shapes["disc"].x == pytest.approx(sheet.shape[1], abs=8)


@pytest.mark.parametrize(
    ("frame", "reason"), [(np.vstack([eye(), eye()]), "one above the other"), (np.hstack([eye()] * 3), "more than two")]
)
def test_no_eye_is_silently_chosen(shipped, frame, reason):
    with pytest.raises(Ungradable, match=reason):
        findings(shipped, frame)


@pytest.mark.parametrize("frame", [eye()[60:185], np.pad(eye(), ((0, 0), (0, 200)), "edge")])
def test_one_eye_in_a_wide_frame_stays_one(shipped, frame):
    assert [each.position for each in findings(shipped, frame)] == [None]


@pytest.mark.parametrize(("turns", "reason"), [(1, "on its side"), (2, "upside down"), (3, "on its side")])
def test_a_turned_eye_is_refused_with_the_cure(shipped, turns, reason):
    with pytest.raises(Ungradable, match=f"{reason}.*`turned`"):
        findings(shipped, np.rot90(eye(), turns))


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("turned", [0, 90, 180, 270])
def test_a_declared_camera_gives_the_same_numbers_with_shapes_on_its_own_image(shipped, turned, mirrored):
    frame = np.hstack([with_spots(eye(56), (160, 118)), eye(34)])
    saved = np.rot90(frame[:, ::-1] if mirrored else frame, -turned // 90)
    wide, narrow = sorted(
        findings(shipped, saved, turned=turned, mirrored=mirrored), key=lambda each: -each.values["pupil_diameter_px"]
    )
    assert [wide.values, narrow.values] == [each.values for each in findings(shipped, frame)]
    reflex, pupil = wide.shapes["reflex"], narrow.shapes["pupil"]
    assert saved[round(reflex.y), round(reflex.x)] == 255
    assert (saved[round(pupil.y), round(pupil.x)], narrow.mask[round(pupil.y), round(pupil.x)]) == (20, 3)
    assert wide.position == ("left" if reflex.x + reflex.y < pupil.x + pupil.y else "right")


@pytest.mark.parametrize("laid", [Orientation(turns, mirrored) for turns in range(4) for mirrored in (False, True)])
def test_an_ellipse_turns_with_its_points(laid):
    ellipse, size = Ellipse(30, 20, 24, 10, 25), (50, 80)
    turned = laid.shape(ellipse, size)
    tip = laid.shape(Point(*line_of(ellipse)[0]), size)
    assert np.hypot(*(line_of(turned) - (tip.x, tip.y)).T).min() < 1e-6
    assert vars(laid.inverse.shape(turned, laid.size(size))) == pytest.approx(vars(ellipse))


@pytest.mark.parametrize("tint", [(1, 1, 1), (1.2, 0.9, 0.75)])
def test_an_iris_as_dark_as_its_pupil_is_refused(shipped, tint):
    image = eye().astype(float)
    down, across = np.indices(image.shape) - np.array([122, 165])[:, None, None]
    image[(np.hypot(down, across) < 53) & (down > -39) & (down < 47)] = 22
    with pytest.raises(Ungradable, match="cannot be distinguished from the iris"):
        findings(shipped, np.clip(rgb(image) * tint, 0, 255).astype(np.uint8))


def test_an_iris_that_was_taken_for_the_pupil_is_refused():
    rings = {"pupil": Ellipse(165, 122, 105, 105), "iris": Ellipse(165, 122, 170, 170)}
    with pytest.raises(Ungradable, match="cannot be distinguished from the iris"):
        PupilShows().after(Photo(rgb(eye())), Finding("ir", [], rings))


@pytest.mark.parametrize(
    ("pupil", "open_from", "reason"),
    [
        (Ellipse(165, 122, 40, 40), 138, "closed"),
        (Ellipse(210, 122, 40, 40), 0, "does not fit"),
        (Ellipse(165, 122, 40, 15), 0, "too narrow"),
    ],
)
def test_outlines_that_no_open_eye_has_are_refused(pupil, open_from, reason):
    iris = Ellipse(165, 122, 105, 105)
    mask = infrared_mask(np.indices((240, 320))[0] >= open_from, pupil, iris)
    with pytest.raises(Ungradable, match=reason):
        Anatomy().after(Photo(rgb(eye())), Finding("ir", [], {"pupil": pupil, "iris": iris}, mask))


def test_a_reviewers_lid_bounds_the_mask():
    shapes = {"pupil": Ellipse(165, 122, 40, 40), "iris": Ellipse(165, 122, 105, 105)}
    mask = Infrared().paint((240, 320), shapes | {"upper_lid": Curve([(250, 110), (80, 110)])}, None)
    assert mask[[80, 108, 112, 160, 230], 165].tolist() == [0, 0, 3, 2, 1]


def test_a_widely_dilated_pupil_is_measured(shipped):
    (finding,) = findings(shipped, synthetic_eye(pupil=156))
    assert finding.values["pupil_diameter_px"] == pytest.approx(156, rel=0.04)


def test_a_lid_below_the_centre_of_the_pupil_is_a_negative_distance(shipped):
    (finding,) = findings(shipped, synthetic_eye(pupil=100, upper=-10))
    assert finding.values["mrd1_from_pupil_px"] == pytest.approx(-10, abs=7)
    assert finding.values["mrd1_px"] is None


def test_margin_distances_run_from_the_reflex(shipped):
    (finding,) = findings(shipped, with_spots(eye(), (165, 130)))
    values = finding.values
    assert (values["mrd1_px"], values["mrd2_px"]) == pytest.approx((48, 40), abs=3)
    assert values["mrd1_px"] - values["mrd1_from_pupil_px"] == pytest.approx(7.75, abs=1)


RING = [(165 + round(7 * np.cos(turn)), 122 + round(7 * np.sin(turn))) for turn in np.arange(8) * np.pi / 4]


@pytest.mark.parametrize(
    "spots", [[], [(155, 126), (175, 126)], RING, [(165, 168)]], ids=["none", "two", "ring", "lid"]
)
def test_without_a_single_clear_reflex_there_are_none(shipped, spots):
    (finding,) = findings(shipped, with_spots(eye(), *spots))
    assert (finding.values["mrd1_px"], finding.values["mrd2_px"], finding.shapes["reflex"]) == (None, None, None)
    assert finding.values["mrd1_from_pupil_px"] == pytest.approx(40, abs=3)


def test_lids_beyond_the_first_view_are_still_found(shipped):
    (finding,) = findings(shipped, synthetic_eye(upper=140, lower=120))
    assert finding.values["fissure_height_px"] == pytest.approx(260, abs=12)
