"""The method `onnx`, on networks whose outputs are known."""

import shutil
from functools import cached_property

import numpy as np
import pytest
from PIL import Image

import ocupipe
from ocupipe import Ellipse, Plugin, UsageError, model_folder
from ocupipe.config import Config
from ocupipe.geometry import overlap, paint
from ocupipe.plugin.checking import check_pipelines
from ocupipe.plugin.pipelines import PipelineCatalogue
from ocupipe.plugin.registry import Registry
from ocupipe.plugin.thresholds import configured_quantities
from ocupipe.testing import check_plugin
from ocupipe_plugins.infrared.synthetic import IRIS, PUPIL, synthetic_eye, synthetic_mask
from ocupipe_plugins.networks import SHIPPED
from ocupipe_plugins.vessels.synthetic import drawn_retina
from support.clinic import json_lines
from support.clinic import ocupipe as command
from support.images import retina
from support.onnx_models import constant_model, disc_scores, linear_model, nearest_colour

DISC_INPUT = {"region": "disc", "span": 2.0, "size": [64, 64], "mean": [0, 0, 0], "std": [1, 1, 1]}
CUP_CARD = {"input": DISC_INPUT, "output": {"mask": "fundus", "classes": [0, 1, 2]}}
GRADES = {"category": "dr_grade", "labels": ["none", "mild", "severe"]}
GRADE_CARD = {"input": {"region": "field", "size": [32, 32]}, "output": GRADES}
COLOURS = np.array([(170, 70, 30), (230, 140, 70), (250, 220, 160)], np.uint8)
NO_STAGES = {"splitter": None}


def config(folder, flags=None, **choices):
    return Config(pipelines={"mine": {"method": "onnx", "model": folder, **choices}}, flags=flags or {})


def measure(image, folder, flags=None, **choices):
    return ocupipe.measure(image, "mine", config(folder, flags, **choices))


def drawn_disc():
    mask = np.zeros((240, 400), np.uint8)
    paint(mask, Ellipse(250, 110, 120, 100, 90), 1)
    paint(mask, Ellipse(250, 110, 90, 40, 90), 2)
    return COLOURS[mask], mask


def test_a_cup_model_gets_the_gates_shapes_measurements_flags_and_overlay_of_the_shipped_one(tmp_path):
    folder = constant_model(tmp_path, CUP_CARD, disc_scores(64, 0.5, 0.38))
    result, shipped = measure(retina(), folder), ocupipe.measure(retina(), "fundus")
    assert result.measurements["vcdr"] == pytest.approx(0.76, abs=0.01)
    assert result.measurements.keys() >= shipped.measurements.keys() - {"vcdr_low", "vcdr_high"}
    ours, theirs = result.shapes["disc"], shipped.shapes["disc"]
    expected = theirs["x"], theirs["y"], (theirs["major"] * theirs["minor"]) ** 0.5
    assert (ours["x"], ours["y"], ours["major"]) == pytest.approx(expected, abs=1)
    assert (result.flags, result.apparent_eye, result.quality) == ("large cup", shipped.apparent_eye, shipped.quality)
    assert result.overlay().startswith(b"\xff\xd8")
    for image in (synthetic_eye(), retina() // 12, retina()[:, 110:]):
        assert measure(image, folder).reason == ocupipe.measure(image, "fundus").reason is not None
    check_plugin(PipelineCatalogue(config(folder)).ready("mine").method)


@pytest.mark.parametrize(
    ("given", "colours"),
    [
        ({}, COLOURS),
        ({"resize": "pad", "size": [320, 256]}, COLOURS),
        ({"channels": "bgr"}, COLOURS[:, ::-1]),
        ({"channels": "grey"}, COLOURS @ (0.299, 0.587, 0.114)),
        ({"layout": "channels_last"}, COLOURS),
        ({"mean": [0.5, 0.4, 0.1], "std": [0.5, 2, 0.25]}, (COLOURS - (127.5, 102, 25.5)) / (0.5, 2, 0.25)),
    ],
    ids=["stretched", "padded", "BGR", "grey", "channels last", "normalised"],
)
def test_each_form_of_input_finds_the_drawn_disc_where_it_is(tmp_path, given, colours):
    order = [2, 0, 1]
    card = {"input": {"region": "frame", "size": [192, 256]} | given, "output": {"mask": "fundus", "classes": order}}
    linear_model(tmp_path, card, *nearest_colour(colours[order]), channels_last="layout" in given)
    pixels, mask = drawn_disc()
    result = measure(pixels, tmp_path, gates=[], **NO_STAGES)
    assert (result.measurements["vcdr"], result.measurements["hcdr"]) == pytest.approx((0.75, 0.4), abs=0.02)
    assert (result.shapes["disc"]["x"], result.shapes["disc"]["y"]) == pytest.approx((250, 110), abs=0.3)
    assert min(overlap(result.mask == value, mask == value) for value in (1, 2)) > 0.95


@pytest.mark.parametrize(("activation", "threshold", "ratio"), [("sigmoid", 0.5, 0.5), ("none", 0.881, 0.467)])
def test_independent_channels_are_cut_at_the_threshold_and_the_cup_covers_the_disc(
    tmp_path, activation, threshold, ratio
):
    _, disc, both = disc_scores(64, 0.5, 0.25)
    scores = np.stack([both - disc, disc])  # a threshold of 0.881 is a score of 2, which takes 2 from each diameter
    output = {"mask": "fundus", "classes": [2, 1], "activation": activation, "threshold": threshold}
    constant_model(
        tmp_path, CUP_CARD | {"output": output}, 1 / (1 + np.exp(-scores)) if activation == "none" else scores
    )
    assert measure(retina(), tmp_path).measurements["vcdr"] == pytest.approx(ratio, abs=0.01)


@pytest.mark.parametrize(("disc", "phrase"), [(0, "no optic disc"), (1.2, "reaches the edge of its input")])
def test_a_disc_that_is_absent_or_larger_than_the_input_is_refused(tmp_path, disc, phrase):
    result = measure(retina(), constant_model(tmp_path, CUP_CARD, disc_scores(64, disc, 0)))
    assert (result.status, phrase in result.reason) == ("ungradable", True)


@pytest.mark.parametrize("classes", [[0, 1, 2, 3], [0, 0, 2, 3]], ids=["with sclera", "without"])
def test_an_iris_model_gives_the_pupil_and_iris_and_with_sclera_the_lids(tmp_path, classes):
    truth = synthetic_mask()
    scores = 8 * (truth[::2, ::2] == np.arange(4)[:, None, None])
    card = {"input": {"region": "frame", "size": [240, 320]}, "output": {"mask": "ir", "classes": classes}}
    result = measure(synthetic_eye(), constant_model(tmp_path, card, scores))
    found = result.measurements["pupil_diameter_px"], result.measurements["iris_diameter_px"]
    assert found == pytest.approx((PUPIL.major, IRIS.major), abs=2.5)
    assert overlap(result.mask == 2, truth == 2) > 0.93
    assert (result.shapes["upper_lid"] is not None) == (1 in classes)


def test_the_region_iris_is_centred_on_the_iris_and_spans_its_diameters(tmp_path):
    _, iris, pupil = disc_scores(128, 1 / 3, 1 / 9)
    card = {"input": {"region": "iris", "span": 3, "size": [128, 128]}, "output": {"mask": "ir", "classes": [0, 2, 3]}}
    found = measure(synthetic_eye(), constant_model(tmp_path, card, [0 * iris, iris, pupil]), gates=[]).shapes["iris"]
    assert (found["x"], found["y"], found["major"]) == pytest.approx((IRIS.x, IRIS.y, IRIS.major), abs=0.1 * IRIS.major)


def test_a_vessel_model_marks_arteries_and_veins_only_within_the_field(tmp_path):
    photo, truth = drawn_retina(scale=0.5)
    colours = np.array([(200, 100, 50), (200, 20, 50), (200, 100, 130)], np.uint8)
    pixels = np.pad(colours[truth.mask] * photo.pixels.any(axis=2)[..., None], ((0, 0), (150, 30), (0, 0)))
    card = {"input": {"region": "field", "size": [480, 480]}, "output": {"mask": "vessels", "classes": [0, 1, 2]}}
    result = measure(pixels, linear_model(tmp_path, card, *nearest_colour(colours)), gates=[], **NO_STAGES)
    assert min(overlap(result.mask[:, 150:-30] == kind, truth.mask == kind) for kind in (1, 2)) > 0.9
    assert result.measurements["vein_mean_width_px"] == pytest.approx(5.5, rel=0.06)


@pytest.mark.parametrize("scores", [np.log([0.1, 0.2, 0.7]) + 5, [0.1, 0.2, 0.7]], ids=["logits", "probabilities"])
def test_a_classifier_gives_its_label_and_probability_and_can_be_flagged(tmp_path, scores):
    result = measure(retina(), constant_model(tmp_path, GRADE_CARD, scores), {"dr_grade": ["mild", "severe"]})
    assert (result.measurements["dr_grade"], result.flags, result.subject) == ("severe", "Dr grade: severe", "fundus")
    probabilities = [result.measurements[f"dr_grade_probability{label}"] for label in ("", "_none", "_mild")]
    assert probabilities == pytest.approx([0.7, 0.1, 0.2])
    assert measure(retina(), tmp_path, {"dr_grade": ["mild"]}).flags is None
    assert measure(synthetic_eye(), tmp_path).status == "ungradable"


@pytest.mark.parametrize(("threshold", "label", "probability"), [(0.5, "no", 0.7), (0.25, "yes", 0.3)])
def test_a_single_sigmoid_score_is_the_second_of_two_labels(tmp_path, threshold, label, probability):
    output = {"category": "refer", "labels": ["no", "yes"], "activation": "sigmoid", "threshold": threshold}
    constant_model(tmp_path, {"input": {"region": "frame", "size": [32, 32]}, "output": output}, [np.log(3 / 7)])
    for image, modality in ((retina(), "fundus"), (synthetic_eye(), "ir")):
        result = measure(image, tmp_path)
        assert (result.subject, result.measurements["refer"]) == (modality, label)
        assert result.measurements["refer_probability"] == pytest.approx(probability)


def test_the_catalogue_has_the_labels_of_every_model_and_keeps_a_flag_when_its_model_is_gone(tmp_path):
    constant_model(tmp_path / "a", GRADE_CARD, [0, 0, 3])
    constant_model(tmp_path / "b", GRADE_CARD | {"output": GRADES | {"labels": ["none", "worst"]}}, [0, 3])
    pipelines = {name: {"method": "onnx", "model": tmp_path / name} for name in "ab"}
    settings, registry = Config(pipelines=pipelines, flags={"dr_grade": ["severe"]}), Registry()
    assert configured_quantities(settings, registry).quantity("dr_grade").categories == (*GRADES["labels"], "worst")
    for flags, phrase in (({"dr_grade": ["sever"]}, "did you mean 'severe'"), ({"dr_grade": 2}, "list the labels")):
        with pytest.raises(UsageError, match=phrase):
            configured_quantities(Config(pipelines=pipelines, flags=flags), registry)
    shutil.rmtree(tmp_path / "a")
    assert configured_quantities(settings, registry).rules[-1].is_raised_by({}, {"dr_grade": "severe"})


def with_output(card, **changes):
    return card | {"output": card["output"] | changes}


@pytest.mark.parametrize(
    ("card", "scores", "phrase"),
    [
        (CUP_CARD | {"input": DISC_INPUT | {"size": [32, 64]}}, np.zeros((3, 32, 64)), r"\(1, 3, 64, 64\), but the"),
        (CUP_CARD | {"input": DISC_INPUT | {"layout": "channels_last"}}, np.zeros((3, 64, 64)), "`layout`"),
        (CUP_CARD, np.zeros((2, 64, 64)), r"\(1, 2, 64, 64\), but a mask with 3 `classes`"),
        (CUP_CARD, np.zeros((3, 44, 44)), r"needs \(1, 3, 64, 64\)"),
        (CUP_CARD, np.zeros(3), r"output of shape \(1, 3\)"),
        (CUP_CARD, np.full((3, 64, 64), np.nan), "NaN"),
        (CUP_CARD | {"output": GRADES}, np.zeros(5), "3 `labels` need"),
        (CUP_CARD | {"output": GRADES | {"category": "vcdr"}}, np.zeros(3), "already the name of a number"),
        (with_output(CUP_CARD, activation="none"), np.full((3, 64, 64), 3), "needs probabilities"),
        (with_output(CUP_CARD, activation="sigmoid"), np.full((3, 64, 64), 0.3), "already probabilities"),
        (with_output(CUP_CARD, classes=[0, 1]), 0, "needs 2, for the cup"),
        (with_output(CUP_CARD, classes=[0, 1, 2, 7]), 0, "has 7"),
        (with_output(CUP_CARD, threshold=0.3), 0, "`threshold` applies only"),
        (with_output(CUP_CARD, name="logits"), 0, "its outputs are y"),
        (with_output(CUP_CARD, mask="ir", classes=[0, 2, 3]), 0, "different kinds of image"),
        (CUP_CARD | {"file": "../network.onnx"}, 0, r"model.yaml, line \d+: file: the network must be inside"),
        (CUP_CARD | {"file": "other.onnx"}, 0, "no such file"),
        (CUP_CARD | {"file": "model.yaml"}, 0, "cannot load"),
        (CUP_CARD | {"license": "MIT"}, 0, "did you mean 'licence'"),
    ],
)
def test_check_names_each_mismatch_with_the_card(tmp_path, card, scores, phrase):
    catalogue = PipelineCatalogue(config(constant_model(tmp_path, card, scores, shape=(1, 3, 64, 64))))
    with pytest.raises(UsageError, match=phrase):
        list(check_pipelines(catalogue))
    assert catalogue.ready("fundus")


def test_an_execution_provider_that_is_not_installed_is_named_with_those_that_are(tmp_path):
    constant_model(tmp_path, GRADE_CARD, [0, 0, 3])
    with pytest.raises(UsageError, match=r"no execution provider 'NoSuchProvider'; it has .*CPUExecutionProvider"):
        PipelineCatalogue(config(tmp_path, providers=["NoSuchProvider", "CPUExecutionProvider"])).ready("mine")


@pytest.mark.parametrize("given_as", ["file", "folder", "folder with a manifest"])
def test_check_refuses_another_network_as_the_model_of_a_shipped_method(tmp_path, given_as):
    constant_model(tmp_path, CUP_CARD, np.zeros((3, 64, 64)))
    if "manifest" in given_as:
        model_folder.write_manifest(tmp_path, "cup-network", {}, {})
    model = tmp_path / "network.onnx" if given_as == "file" else tmp_path
    with pytest.raises(UsageError, match="use `method: onnx`"):
        list(check_pipelines(PipelineCatalogue(Config(pipelines={"mine": {"extends": "fundus", "model": model}}))))


def test_check_says_that_a_gate_keeps_the_shipped_model_and_only_warns_of_an_unused_untrained_pipeline(tmp_path):
    pipelines = {
        "mine": {"extends": "fundus", "model": shutil.copytree(SHIPPED / "fundus", tmp_path / "copy")},
        "later": {"extends": "fundus", "model": tmp_path / "later"},
    }
    note, warning = check_pipelines(PipelineCatalogue(Config(pipelines=pipelines)))
    assert "its gate optic-disc still uses the shipped model" in note
    assert "ocupipe train later" in warning


@pytest.mark.parametrize(
    ("parent", "measurer"), [("fundus", "vessel-density"), ("ir", "cup-to-disc"), ("auto", "tortuosity")]
)
def test_a_measurer_of_another_modality_is_an_error(parent, measurer):
    with pytest.raises(UsageError, match=rf"measurers\[0\]: {measurer} measures \w+ results, but this pipeline gives"):
        PipelineCatalogue(Config(pipelines={"mine": {"extends": parent, "measurers": [measurer]}}))


def test_a_plugin_keeps_an_object_in_a_cached_property_and_is_told_so():
    class Holder(Plugin):
        size: int = 1

        @cached_property
        def session(self):
            return [self.size]

    holder = Holder()
    assert holder.session is holder.session
    assert (holder == Holder(), hash(holder), holder.model_copy(update={"size": 2}).session) == (
        True,
        hash(Holder()),
        [2],
    )
    with pytest.raises(AttributeError, match=r"functools\.cached_property"):
        holder.other = 1


def test_a_classifier_is_checked_run_and_evaluated_from_the_command_line(tmp_path):
    card = GRADE_CARD | {"version": "1.2", "licence": "MIT"}
    # The grade rises as the red channel's mean falls through 0.52 and 0.40.
    linear_model(tmp_path / "dr", card, [[50, 0, 0], [0, 0, 0], [-50, 0, 0]], [-26, 0, 20], pooled=True)
    (tmp_path / "config.yaml").write_text("pipelines: {dr: {method: onnx, model: dr}}\nflags: {dr_grade: [severe]}")
    rows = ["image,dr_grade"]
    for index, (gain, label) in enumerate([(1, "None"), (0.75, "mild"), (0.5, "2"), (0.5, "mild")]):
        Image.fromarray((retina() * gain).astype(np.uint8)).save(tmp_path / f"{index}.bmp")
        rows.append(f"{index}.bmp,{label}")
    (tmp_path / "labels.csv").write_text("\n".join(rows))
    assert "dr: licence: MIT" in command("check", cwd=tmp_path).stdout
    printed = command("run", "2.bmp", "--pipeline", "dr", cwd=tmp_path).stdout
    assert ("dr_grade=severe" in printed, "flagged for review: Dr grade: severe" in printed) == (True, True)
    (figures,) = json_lines(command("evaluate", "dr", ".", "--json", cwd=tmp_path))
    assert (figures["dr_grade_accuracy"], figures["categories"][0]["confusion"]) == (
        0.75,
        [[1, 0, 0], [0, 1, 1], [0, 0, 1]],
    )
