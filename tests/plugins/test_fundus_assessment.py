"""Quality, swelling, the fovea and other modalities, on altered copies of scikit-image's retina."""

import csv
import math
from dataclasses import replace

import cv2
import numpy as np
import pytest

from ocupipe import Ellipse, Photo, Point, Ungradable
from ocupipe.config import Config
from ocupipe.engine.analysis import analyse
from ocupipe.engine.outcome import Job
from ocupipe.imaging.decoding import read_pixels
from ocupipe.plugin.pipelines import PipelineCatalogue
from ocupipe_plugins.fundus.assessment import Assessment, completed
from ocupipe_plugins.fundus.overview import Overview
from ocupipe_plugins.fundus.subject import Fundus
from ocupipe_plugins.infrared.synthetic import synthetic_eye
from support.images import encoded, retina, rgb
from support.retinas import (
    ACROSS,
    DISC,
    DOWN,
    FOVEA,
    angiogram,
    autofluorescence,
    hazy,
    oct_scan,
    with_exudate_over_the_disc,
)

PIPELINES = ["auto", "fundus", "fundus-superpixel", "fundus-vessels"]


@pytest.fixture(scope="module")
def result(shipped):
    """The finding, or the refusal."""

    def result(pixels, name="fundus", catalogue=shipped):
        try:
            return catalogue.ready(name).method.measure(Photo(np.ascontiguousarray(pixels)))
        except Ungradable as refusal:
            return refusal

    return result


@pytest.mark.parametrize(
    "series",
    [
        [cv2.GaussianBlur(retina(), (0, 0), sigma) for sigma in (2, 4, 8)],
        [hazy(strength) for strength in (0.3, 0.6, 0.85)],
        [np.uint8(retina() * gain) for gain in (0.3, 0.18, 0.05)],
    ],
    ids=["blur", "haze", "darkness"],
)
def test_quality_falls_with_each_degradation_whether_or_not_the_image_is_measured(result, series):
    clear, *degraded = (result(pixels) for pixels in (retina(), *series))
    assert 1 >= clear.quality > degraded[0].quality > degraded[1].quality > degraded[2].quality >= 0
    assert (clear.quality > 0.7, degraded[2].quality < 0.3, degraded[2].cause) == (True, True, "quality")


def test_quality_ignores_resolution_and_margins(result):
    margins = ((60, 60), (250, 250), (0, 0))
    for pixels in (retina(2100), np.pad(retina(), margins), np.pad(retina(), margins, constant_values=255)):
        assert result(pixels).quality == pytest.approx(result(retina()).quality, abs=0.04)


@pytest.mark.parametrize("name", PIPELINES)
def test_every_pipeline_gives_quality_and_swelling_to_findings_and_refusals(result, name):
    finding, refusal, black = (result(pixels, name) for pixels in (retina(), retina(170), 0 * retina()))
    assert finding.quality == result(retina()).quality
    assert 0 <= finding.values["swelling_score"] < 0.5
    assert (refusal.cause, refusal.quality > 0.5, "swelling_score" in refusal.measurements) == ("quality", True, True)
    assert (black.cause, black.quality, black.measurements) == ("quality", 0, {})


def test_an_infrared_eye_has_no_fundus_assessment_and_asks_a_fundus_pipeline_for_no_retake(result):
    finding = result(rgb(synthetic_eye()), "auto")
    assert (finding.quality, "swelling_score" in finding.values) == (None, False)
    assert result(rgb(synthetic_eye(upper=-90)), "auto").quality is None
    assert result(rgb(synthetic_eye())).cause == "modality"


@pytest.mark.parametrize("parent", ["fundus", "auto"])
def test_a_clinic_can_set_a_least_quality(result, parent):
    strict = {"extends": parent, "assessor": {"use": "fundus", "least_quality": 0.7}}
    catalogue = PipelineCatalogue(Config(pipelines={"strict": strict}))
    assert result(retina(), "strict", catalogue).values["vcdr"] > 0
    refusal = result(hazy(0.5), "strict", catalogue)
    assert (refusal.cause, refusal.quality) == ("quality", result(hazy(0.5)).quality)
    assert "below the limit of 0.7" in str(refusal)


@pytest.mark.parametrize("parent", ["fundus", "auto"])
def test_an_image_below_the_least_quality_is_retaken_even_if_its_disc_is_hidden(result, parent):
    strict = {"extends": parent, "assessor": {"use": "fundus", "least_quality": 0.99}}
    catalogue = PipelineCatalogue(Config(pipelines={"strict": strict}))
    assert result(with_exudate_over_the_disc(), "strict", catalogue).cause == "quality"


def test_a_very_dark_photograph_is_refused_even_if_its_disc_shows(result):
    gain = 0.1 + 0.35 * np.exp(-((np.hypot(ACROSS - DISC[0], DOWN - DISC[1]) / 90) ** 2))
    refusal = result(np.uint8(retina() * gain[..., None]))
    assert (str(refusal), refusal.cause) == ("The image is too dark.", "quality")


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (with_exudate_over_the_disc, "unmeasurable"),
        (lambda: retina()[:, 260:], "quality"),
        (lambda: retina()[:, 110:], "quality"),
    ],
    ids=["hidden by disease", "outside the frame", "cut by the frame"],
)
def test_a_missing_disc_asks_for_a_retake_only_if_the_framing_is_the_cause(result, make, cause):
    refusal = result(make())
    assert (refusal.cause, refusal.quality > 0.5) == (cause, True)


@pytest.mark.parametrize("name", PIPELINES)
@pytest.mark.parametrize(
    ("make", "word"), [(angiogram, "angiogram"), (autofluorescence, "scanning-laser"), (oct_scan, "OCT")]
)
def test_another_modality_is_refused_by_name(result, name, make, word):
    refusal = result(make(), name)
    assert (refusal.cause, word in str(refusal)) == ("modality", True)


def test_two_small_photographs_in_a_white_frame_are_both_too_small_for_their_vessels(result):
    small = np.pad(retina(340), ((40, 40), (40, 40), (0, 0)), constant_values=255)
    eyes = result(np.hstack([small[:, ::-1], small]), "fundus-vessels")
    assert [("too few pixels" in eye.reason, eye.quality > 0.5) for eye in eyes] == [(True, True)] * 2


def test_the_fovea_is_found_and_gives_the_ratio(result):
    finding, mirrored = result(retina()), result(retina()[:, ::-1])
    disc, fovea = finding.shapes["disc"], finding.shapes["fovea"]
    assert math.dist((fovea.x, fovea.y), FOVEA) < 25
    assert 699 - mirrored.shapes["fovea"].x == pytest.approx(fovea.x, abs=12)
    distance = math.dist((disc.x, disc.y), (fovea.x, fovea.y))
    assert finding.values["disc_fovea_ratio"] == pytest.approx(disc.diameter / distance)


def test_a_close_up_of_the_disc_has_no_fovea(result):
    finding = result(retina()[210:430, :220])
    assert (finding.shapes["fovea"], finding.values["disc_fovea_ratio"]) == (None, None)


@pytest.mark.parametrize(
    ("shapes", "ratio"), [({"fovea": Point(350, 300)}, 0.4), ({"fovea": None}, None), ({}, None)], ids=str
)
def test_a_graders_fovea_is_measured_and_may_be_missing(shapes, ratio):
    finding = Fundus().finding(Photo(retina()), {"disc": Ellipse(100, 300, 100, 100), **shapes})
    assert finding.values["disc_fovea_ratio"] == ratio


@pytest.mark.parametrize(
    ("by_disc", "fovea", "side"),
    [
        (None, Point(700, 690), "OS"),
        ("OS", Point(700, 690), "OS"),
        ("OD", Point(700, 690), None),
        ("OD", Point(240, 100), "OD"),
        ("OD", Point(300, 640), "OD"),
    ],
    ids=["names it", "confirms it", "contradicts it", "lies above the disc", "lies too near"],
)
def test_the_fovea_checks_the_side(by_disc, fovea, side):
    finding = Fundus().sample()[1]
    finding = replace(finding, shapes={"disc": finding.shapes["disc"]}, apparent_eye=by_disc)
    assessment = Assessment(Overview(None, True, False, None, fovea), "fundus")
    assert completed(finding, assessment).apparent_eye == side


def test_the_swollen_flag_is_urgent(shipped):
    raised = [rule for rule in shipped.quantity_catalogue.rules if rule.is_raised_by({"swelling_score": 0.6}, {})]
    assert [(rule.label, rule.urgent) for rule in raised] == [("swollen disc", True)]


def test_the_overlay_warns_of_swelling_at_the_clinics_own_threshold():
    def caption(**flags):
        config = Config(flags=flags)
        outcome = analyse(
            Job(encoded(retina(700), "PNG"), "fundus", draw=True),
            PipelineCatalogue(config).ready("fundus"),
            config.limits,
        )
        return outcome.eyes[0].artifacts["overlay"].content

    assert caption(swelling=1e-9) != caption() == caption(swelling=0.9)


def real_images(data, folder, **labels):
    if not any((data / folder).glob("images/*")):
        pytest.skip(f"the images of {folder} are not in OCUPIPE_DATA")
    with (data / folder / "labels.csv").open(newline="") as table:
        rows = [row for row in csv.DictReader(table) if row.items() >= (labels | {"split": "test"}).items()]
    return ((row, read_pixels(data / folder / row["image"])) for row in rows)


@pytest.mark.parametrize(
    ("folder", "swollen", "least", "most"),
    [("fundus/swollen", "1", 0.92, 1), ("fundus/jsiec", "1", 5 / 6, 1), ("fundus/jsiec", "0", 0, 0.02)],
)
def test_real_swollen_discs_are_flagged(result, data, folder, swollen, least, most):
    results = [result(pixels) for _, pixels in real_images(data, folder, swollen=swollen)]
    values = [each.measurements if isinstance(each, Ungradable) else each.values for each in results]
    assert least <= np.mean([(each.get("swelling_score") or 0) >= 0.5 for each in values]) <= most


def test_real_images_of_other_modalities_are_named(result, data):
    for row, pixels in real_images(data, "other/modalities"):
        refusal = result(pixels, "auto")
        assert (refusal.cause, row["modality"] in str(refusal).lower()) == ("modality", True), row["image"]
