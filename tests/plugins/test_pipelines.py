"""The shipped pipelines, on scikit-image's retina and on drawn eyes whose true figures are known."""

import cv2
import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_sample_images

from ocupipe import Photo, Ungradable
from ocupipe.config import Config, Limits
from ocupipe.imaging.decoding import decode
from ocupipe.plugin.pipelines import PipelineCatalogue
from ocupipe_plugins.infrared.synthetic import synthetic_eye
from support.images import encoded, retina, rgb

FUNDUS, INFRARED = ["fundus", "fundus-superpixel"], ["ir", "ir-forest"]


@pytest.fixture(scope="module")
def measure(shipped):
    def measure(name, pixels, catalogue=shipped):
        finding = catalogue.ready(name).method.measure(Photo(np.ascontiguousarray(pixels)))
        return finding, {measurement.name: measurement.value for measurement in finding.measurements}

    return measure


# Superpixels fall differently after any change, and the paper's cup follows them.
@pytest.mark.parametrize(("name", "tolerance"), [("fundus", 0.03), ("fundus-superpixel", 0.08)])
def test_the_ratio_depends_little_on_resolution_framing_or_mirroring(measure, name, tolerance):
    finding, values = measure(name, retina(1411))
    disc = finding.shapes["disc"]
    assert (disc.x, disc.y) == pytest.approx((222, 640), abs=20)
    x, y, reach = int(disc.x), int(disc.y), int(0.6 * disc.major)
    for pixels in (
        retina(700),
        retina(2800),
        retina(1411)[:, ::-1],
        retina(1411)[y - reach : y + reach, x - reach : x + reach],
    ):
        assert measure(name, pixels)[1]["vcdr"] == pytest.approx(values["vcdr"], abs=tolerance)


def test_a_lossy_copy_gives_the_clean_files_ratio(measure):
    image, clean = Image.fromarray(retina(1411)), measure("fundus", retina(1411))[1]["vcdr"]
    for data in (
        encoded(image, "JPEG", quality=90),
        encoded(image.convert("CMYK"), "JPEG", quality=95),
    ):
        assert measure("fundus", decode(data, Limits()))[1]["vcdr"] == pytest.approx(clean, abs=0.02)


def test_the_image_suggests_the_eyes_side(measure):
    assert [measure("fundus", pixels)[0].apparent_eye for pixels in (retina(), retina()[:, ::-1])] == ["OS", "OD"]


@pytest.mark.parametrize(
    "swap",
    [{"superpixels": "watershed"}, {"superpixels": "felzenszwalb"}, {"smoothing": "gaussian", "ellipse": "ransac"}],
)
def test_other_stages_swap_without_training(measure, swap):
    catalogue = PipelineCatalogue(Config(pipelines={"mine": {"extends": "fundus-superpixel", **swap}}))
    swapped, usual = measure("mine", retina(), catalogue)[1]["vcdr"], measure("fundus-superpixel", retina())[1]["vcdr"]
    assert 0 < abs(swapped - usual) < 0.15


@pytest.mark.parametrize("name", INFRARED)
@pytest.mark.parametrize(
    ("drawing", "scale", "box"),
    [
        ({}, 1, np.s_[:, :]),
        ({"pupil": 130}, 1, np.s_[:, :]),
        ({"upper": 45}, 1, np.s_[:, :]),
        ({"x": 200, "y": 150, "iris": 128, "pupil": 50, "upper": 50, "lower": 58}, 1, np.s_[:, :]),
        ({}, 3, np.s_[120:370, 213:447]),
    ],
    ids=["plain", "wide pupil", "drooping lid", "a fifth of the width, off centre", "nine tenths of a large frame"],
)
def test_a_drawn_eye_is_measured_as_drawn(measure, name, drawing, scale, box):
    drawn = {"iris": 210, "pupil": 76, "upper": 80, "lower": 96} | drawing
    finding, values = measure(name, rgb(cv2.resize(synthetic_eye(**drawn)[box], None, fx=scale, fy=scale)))
    lengths = ("pupil_diameter_px", "iris_diameter_px", "mrd1_from_pupil_px", "mrd2_from_pupil_px")
    truth = [drawn[part] for part in ("pupil", "iris", "upper", "lower")]
    assert [values[length] / scale for length in lengths] == pytest.approx(truth, abs=0.04 * drawn["iris"])
    assert values["pupil_iris_ratio"] == pytest.approx(drawn["pupil"] / drawn["iris"], abs=0.025)
    assert values["fissure_height_px"] == pytest.approx(values["mrd1_from_pupil_px"] + values["mrd2_from_pupil_px"])
    assert values["pupil_decentration_px"] / scale < 0.04 * drawn["iris"]
    assert 0.5 < values["iris_visible_share"] < 1
    assert (finding.edges is not None) == (name == "ir-forest")


@pytest.mark.parametrize("name", INFRARED)
def test_a_lid_outside_the_frame_is_null(measure, name):
    finding, values = measure(name, rgb(synthetic_eye()[:322]))
    assert (finding.shapes["lower_lid"], values["mrd2_from_pupil_px"], values["fissure_height_px"]) == (
        None,
        None,
        None,
    )
    assert values["mrd1_from_pupil_px"] == pytest.approx(80, abs=8)


def test_auto_decides_by_content_and_not_by_colour(measure):
    magenta = cv2.transform(rgb(synthetic_eye()), np.diag([1, 0.6, 0.95]))
    assert [measure("auto", pixels)[0].subject for pixels in (rgb(retina()[..., 1]), magenta)] == ["fundus", "ir"]


@pytest.mark.parametrize("name", FUNDUS)
@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda p: p // 20, "too dark"),
        (lambda p: p // 7, "too dark"),
        (lambda p: cv2.convertScaleAbs(p, alpha=0.12, beta=215), "washed out"),
        (lambda p: cv2.GaussianBlur(p, (0, 0), 7), "too blurred"),
        (lambda p: np.asarray(Image.fromarray(p).quantize(48).convert("RGB")), "too few colours"),
        (lambda p: np.asarray(Image.fromarray(p).quantize(256).convert("RGB")), "too few colours"),
        (lambda p: p[:, 110:], "cut by the edge"),
        (lambda p: p[:, 260:], "No optic disc"),
        (lambda p: retina(160), "too few pixels"),
        (lambda p: p[:1, :1], "too few pixels"),
        (lambda p: rgb(synthetic_eye()), "is an infrared eye image"),
    ],
)
def test_an_unmeasurable_fundus_is_refused_with_its_cause(measure, name, spoil, cause):
    with pytest.raises(Ungradable, match=cause):
        measure(name, spoil(retina()))


@pytest.mark.parametrize("name", INFRARED)
@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda p: p // 8, "too dark"),
        (lambda p: cv2.GaussianBlur(p, (0, 0), 14), "too blurred"),
        (lambda p: rgb(synthetic_eye(upper=-90)), "closed"),
        (lambda p: p[:, 330:], "cut by the edge"),
        (lambda p: cv2.resize(p, (96, 72), interpolation=cv2.INTER_AREA), "too few pixels"),
        (lambda p: retina(), "is a fundus photograph"),
    ],
)
def test_an_unmeasurable_eye_is_refused_with_its_cause(measure, name, spoil, cause):
    with pytest.raises(Ungradable, match=cause):
        measure(name, spoil(rgb(synthetic_eye())))


def test_a_finding_below_the_least_confidence_is_refused(measure):
    strict = {"extends": "ir", "gates": [{"use": "confidence", "least": 0.999}]}
    with pytest.raises(Ungradable, match=r"unstable.*below 0\.999"):
        measure("strict", rgb(synthetic_eye()), PipelineCatalogue(Config(pipelines={"strict": strict})))


def test_images_of_other_things_are_refused(measure):
    noise = np.random.default_rng(0).integers(0, 255, (300, 400, 3), np.uint8)
    for pixels in (
        *load_sample_images().images,
        noise,
        np.full((300, 400, 3), 128, np.uint8),
        noise[:60].repeat(40, axis=1),
    ):
        with pytest.raises(Ungradable):
            measure("auto", pixels)
