"""What the fundus assessor's results do in the record: the queue, retakes and the check of the eye's side."""

import pytest

from ocupipe import UsageError
from support.bench import Bench
from support.images import encoded, retina
from support.retinas import angiogram, hazy, oct_scan, with_a_swollen_disc, with_exudate_over_the_disc

PIPELINES = {
    "earlier": {"extends": "fundus", "assessor": None},
    "refusing": {"extends": "fundus", "gates": [{"use": "confidence", "least": 1}]},
    "strict": {"extends": "auto", "assessor": {"use": "fundus", "least_quality": 0.7}},
}
LEFT_EYE = "1_20240101_OS.png"


@pytest.fixture
def clinic_with(tmp_path):
    opened = []

    def clinic_with(*pipelines, **settings):
        opened.append(Bench(tmp_path, {"pipeline": list(pipelines)}, pipelines=PIPELINES, **settings))
        return opened[0]

    yield clinic_with
    opened[0].stop()


def png(pixels):
    return encoded(pixels, "PNG", compress_level=1)


def queue(bench):
    return bench.rows("SELECT patient, flags FROM queue ORDER BY rank, patient")


def test_a_swollen_disc_comes_before_a_large_cup_and_a_later_normal_image_does_not_hide_it(clinic_with):
    bench = clinic_with("auto", flags={"vcdr": 0.05})
    bench.drop(LEFT_EYE, png(retina()))
    bench.drop("2_20240101_OS.png", png(with_a_swollen_disc()))
    assert queue(bench) == [("2", "OS: swollen disc"), ("1", "OS: large cup")]
    bench.drop("2_20240101_OS_again.png", png(retina(800)))
    patient, flags = queue(bench)[0]
    assert (patient, "swollen disc" in flags) == ("2", True)


def test_a_swollen_disc_is_flagged_without_a_cup_and_after_it_is_outlined(clinic_with):
    bench = clinic_with("refusing")
    bench.drop("0_20240101_OS.png", png(retina()))
    bench.drop(LEFT_EYE, png(with_a_swollen_disc()))
    assert bench.rows("SELECT DISTINCT status, vcdr FROM results") == [("ungradable", None)]
    assert queue(bench) == [("1", "OS: swollen disc"), ("0", None)]
    disc = {"type": "ellipse", "x": 110, "y": 318, "major": 110, "minor": 110, "angle": 0}
    bench.review("correct", LEFT_EYE, {"disc": disc}, modality="fundus", pipeline="refusing")
    assert bench.result(LEFT_EYE, "refusing").values["vcdr"] == 0
    assert queue(bench)[0] == ("1", "OS: swollen disc")


@pytest.mark.parametrize("review", [("accept",), ("correct", {"fovea": {"type": "point", "x": 350, "y": 345}})])
def test_reprocessing_flags_a_swollen_disc_that_was_reviewed_and_signed_before_it_was_scored(clinic_with, review):
    bench = clinic_with("earlier")
    bench.drop(LEFT_EYE, png(with_a_swollen_disc()))
    action, *shapes = review
    bench.review(action, LEFT_EYE, *shapes, pipeline="earlier")
    bench.sign("1", day="2024-01-01")
    assert queue(bench) == []
    bench.configure(pipelines={"earlier": {"extends": "fundus"}})
    bench.reprocess("earlier")
    assert queue(bench) == [("1", "OS: swollen disc")]
    assert bench.result(LEFT_EYE, "earlier").review is not None


def test_another_modality_asks_for_no_retake_under_any_pipeline(clinic_with):
    bench = clinic_with("auto", "fundus", "fundus-superpixel", "fundus-vessels")
    bench.drop(LEFT_EYE, png(angiogram()))
    bench.drop("1_20240101_OD.png", png(oct_scan()))
    assert bench.rows("SELECT status, count(*) FROM results GROUP BY 1") == [("ungradable", 8)]
    assert bench.rows("SELECT * FROM retakes") == []


def test_a_good_image_that_cannot_be_measured_goes_to_the_grader_and_a_poor_one_is_retaken(clinic_with):
    bench = clinic_with("fundus")
    bench.drop(LEFT_EYE, png(retina() // 12))
    bench.drop("2_20240101_OS.png", png(with_exudate_over_the_disc()))
    assert bench.rows("SELECT patient, eye FROM retakes") == [("1", "OS")]
    assert queue(bench) == [("2", None), ("1", None)]


def test_an_image_below_the_clinics_least_quality_is_retaken_until_a_better_one_arrives(clinic_with):
    bench = clinic_with("strict")
    bench.drop(LEFT_EYE, png(hazy(0.5)))
    ((reason,),) = bench.rows("SELECT reason FROM retakes")
    assert "below the limit of 0.7" in reason
    bench.drop("1_20240101_OS_again.png", png(retina()))
    assert bench.rows("SELECT * FROM retakes") == []
    assert bench.rows("SELECT status, quality >= 0.7 FROM results ORDER BY 2") == [("ungradable", 0), ("measured", 1)]


def test_a_fovea_that_a_grader_moves_changes_the_ratio_and_checks_the_side(clinic_with):
    bench, name = clinic_with("fundus"), "1_20240101_OD.png"
    bench.drop(name, png(retina()[:, ::-1].copy()))
    before = bench.result(name, "fundus")
    disc = before.analysis.shapes["disc"]

    def with_fovea(x):
        bench.review("correct", name, {"fovea": {"type": "point", "x": x, "y": disc["y"]}}, pipeline="fundus")
        return bench.result(name, "fundus")

    moved = with_fovea(disc["x"] - 400)
    assert moved.values["disc_fovea_ratio"] == pytest.approx((disc["major"] * disc["minor"]) ** 0.5 / 400, abs=0.002)
    for kept in ("vcdr", "swelling_score"):
        assert moved.values[kept] == pytest.approx(before.values[kept])
    assert moved.analysis.quality == before.analysis.quality
    assert (before.conflict, moved.conflict) == (None, None)
    assert "the image looks like OS" in with_fovea(699).conflict
    assert with_fovea(disc["x"] - 240).conflict is None
    with pytest.raises(UsageError, match="at least one disc diameter"):
        with_fovea(disc["x"] - 20)
