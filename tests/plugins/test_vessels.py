"""The pipeline `fundus-vessels`: on scikit-image's retina, beside `fundus`, and in training."""

import io
import json
import re

import cv2
import numpy as np
import pytest
from PIL import Image
from pypdf import PdfReader
from sklearn.datasets import load_sample_images

import ocupipe
from ocupipe import Photo, Ungradable, UsageError
from ocupipe.config import Config
from ocupipe.plugin.pipelines import PipelineCatalogue
from ocupipe.training.evaluation import evaluate
from ocupipe.training.fitting import train
from ocupipe.training.labelled import read_labelled
from ocupipe_daemon.web.app import build_app
from ocupipe_plugins.infrared.synthetic import synthetic_eye
from ocupipe_plugins.vessels.mask import VesselClass
from ocupipe_plugins.vessels.rim import rim_arcs
from ocupipe_plugins.vessels.scoring import VesselScorer
from ocupipe_plugins.vessels.subject import Vessels
from ocupipe_plugins.vessels.synthetic import drawn_retina
from support.bench import Bench
from support.images import drawn_disc, drawn_eye, encoded, labelled_folder, retina, rgb

NAME = "fundus-vessels"


@pytest.fixture(scope="module")
def measure(shipped):
    return lambda pixels: shipped.ready(NAME).method.measure(Photo(np.ascontiguousarray(pixels)))


@pytest.fixture(scope="module")
def result():
    return ocupipe.measure(retina(1411), NAME)


def test_a_retina_has_arteries_and_wider_veins_and_the_overlay_shows_both(result):
    assert result.mask.shape == (1411, 1411)
    assert set(np.unique(result.mask)) == {0, 1, 2}
    assert 0.05 < result.measurements["vessel_density"] < 0.15
    assert 0.55 < result.measurements["avr"] < 0.95
    drawn = np.asarray(Image.open(io.BytesIO(result.overlay())))[:560, 560:].astype(int)
    for kind in (VesselClass.ARTERY, VesselClass.VEIN):
        inside = cv2.resize((result.mask == kind).astype("f4"), (560, 560), interpolation=cv2.INTER_AREA) > 0.99
        assert np.median(drawn[inside], axis=0) == pytest.approx(Vessels.mask_colours[kind], abs=20)


def test_size_mirroring_and_a_wider_frame_change_nothing_beyond_noise(shipped, measure, result):
    changed = measure(np.pad(retina(1000)[:, ::-1], ((0, 0), (300, 200), (0, 0)))).values
    for name in ("vessel_density", "fractal_dimension", "tortuosity", "avr"):
        noise = shipped.registry.quantity_catalogue.quantity(name).noise
        assert changed[name] == pytest.approx(result.measurements[name], abs=noise), name


def test_a_red_free_image_has_vessels_but_names_none(measure, result):
    finding = measure(rgb(retina(1411)[..., 1]))
    assert set(np.unique(finding.mask)) == {0, VesselClass.UNNAMED}
    assert finding.values["avr"] is None
    assert finding.values["vessel_density"] == pytest.approx(result.measurements["vessel_density"], abs=0.02)


def test_a_vessel_that_runs_along_the_rim_is_kept():
    turns = np.radians(np.linspace(0, 75, 200))
    radii = np.interp(turns, np.radians([0, 20, 45, 75]), [300, 450, 460, 400])
    course = 480 + radii[:, None] * np.column_stack([np.cos(turns), np.sin(turns)])
    vessel = cv2.polylines(np.zeros((960, 960), np.uint8), [course.astype(np.int32)], False, 1, 12) > 0
    assert len(rim_arcs(vessel, np.array([480, 480]))[0]) == 0


def half_hazed():
    pixels = retina().copy()
    pixels[:, 350:] = np.where(pixels[:, 350:, :1] > 30, cv2.GaussianBlur(pixels, (0, 0), 14)[:, 350:], 0)
    return pixels


@pytest.mark.parametrize(
    ("image", "reason"),
    [
        (lambda: load_sample_images().images[1], "not of an eye"),
        (lambda: rgb(synthetic_eye()), "infrared"),
        (lambda: retina() // 12, "too dark"),
        (lambda: cv2.GaussianBlur(retina(), (0, 0), 6), "blurred|visible"),
        (lambda: retina(300), "too few pixels"),
        (lambda: retina(1411)[440:840, 50:450], "close-up"),
        (half_hazed, "visible in only"),
    ],
)
def test_what_is_no_gradable_whole_photograph_is_refused(measure, image, reason):
    with pytest.raises(Ungradable, match=reason):
        measure(image())


def test_beside_fundus_it_needs_no_disc_and_spares_no_retake(tmp_path):
    bench = Bench(tmp_path, {"pipeline": ["fundus", NAME]})
    bench.drop("1_20240101_OS_a.png", encoded(retina()[:, 170:], "PNG"))
    bench.drop("1_20240101_OS_b.png", encoded(retina()[:, 110:], "PNG"))
    assert bench.rows("SELECT DISTINCT pipeline, status, vessel_density > 0, crae_px FROM results ORDER BY 1") == [
        ("fundus", "ungradable", None, None),
        (NAME, "measured", 1, None),
    ]
    assert bench.rows("SELECT pipeline FROM retakes") == [("fundus",)]
    bench.drop("1_20240101_OS_c.png", encoded(retina(), "PNG"))
    assert bench.rows("SELECT * FROM retakes") == []
    assert bench.rows("SELECT subject FROM results WHERE chosen ORDER BY 1") == [("fundus",), ("vessels",)]
    with pytest.raises(UsageError, match="no outlines"):
        bench.review("correct", "_c.png", {"disc": None}, pipeline=NAME)
    bench.stop()


def test_the_page_paints_the_mask_and_the_report_gives_the_figures(tmp_path):
    bench = Bench(tmp_path, {"pipeline": [NAME]})
    bench.drop("1_20240101_OS.png", encoded(retina(), "PNG"))
    client = build_app(bench.clinic, None).test_client()
    link = json.loads(re.search(r'"mask": ("[^"]*")', client.get("/capture/1", follow_redirects=True).text)[1])
    colours = Image.open(io.BytesIO(client.get(link).data)).convert("RGBA").getcolors()
    assert {colour for _, colour in colours} == {(0, 0, 0, 0), *((*Vessels.mask_colours[k], 255) for k in (1, 2))}
    report = PdfReader(io.BytesIO(client.get("/patient/report.pdf?id=1").data)).pages[0].extract_text()
    ratio = bench.result("OS.png", NAME).values["avr"]
    assert f"Artery/vein ratio {ratio:.2f}" in report
    bench.stop()


def drawn_vessels(seed):
    photo, truth = drawn_retina(scale=0.5)
    return np.rot90(photo.pixels, seed), np.rot90(truth.mask, seed)


def test_labelled_folders_go_to_their_own_subjects(tmp_path):
    for draw, subject in ((drawn_vessels, "vessels"), (drawn_disc, "fundus"), (drawn_eye, "ir")):
        assert read_labelled(labelled_folder(tmp_path / subject, draw, 2), "train").subject == subject


def test_the_scorer_counts_naming_only_on_named_vessels_that_were_found():
    truth, found = np.array([[1, 1, 2, 2, 3, 0, 0, 0]]), np.array([[1, 0, 1, 2, 1, 2, 2, 0]])
    scorer = VesselScorer()
    scorer.add(None, truth, ocupipe.Finding("vessels", [], mask=found))
    assert scorer.figures() == pytest.approx(
        {"vessel_dice": 8 / 11, "vessel_sensitivity": 4 / 5, "vessel_precision": 4 / 6, "artery_vein_accuracy": 2 / 3}
    )


def test_training_goes_on_from_the_shipped_model_and_learns_the_new_labels(tmp_path):
    pytest.importorskip("torch")

    def widely_drawn(seed):
        pixels, mask = drawn_vessels(seed)
        return pixels, cv2.dilate(np.ascontiguousarray(mask), np.ones((3, 3), np.uint8))

    labelled = read_labelled(labelled_folder(tmp_path / "set", widely_drawn, 1), "train")
    plain = {"extends": NAME, "gates": []}
    config = Config(pipelines={"before": plain, "after": plain | {"model": tmp_path / "model"}})
    train(PipelineCatalogue(config), "after", [labelled], steps=25)
    before, after = (evaluate(PipelineCatalogue(config).ready(name), labelled)[0] for name in ("before", "after"))
    assert after["vessel_dice"] > max(before["vessel_dice"] + 0.03, 0.7)


@pytest.mark.parametrize(("name", "dice"), [("drive", 0.83), ("hrf", 0.80), ("chase", 0.79)])
def test_accuracy_holds(shipped, data, name, dice):
    if not any((data / "vessels" / name).glob("images/*")):
        pytest.skip(f"the images of vessels/{name} are not in OCUPIPE_DATA")
    figures, _ = evaluate(shipped.ready(NAME), read_labelled(data / "vessels" / name, "test"))
    assert figures["measured"] == 1
    assert figures["vessel_dice"] >= dice
    assert name == "chase" or figures["artery_vein_accuracy"] >= 0.90
