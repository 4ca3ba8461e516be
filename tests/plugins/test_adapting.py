"""`ocupipe adapt`, with graders who outline turned and relit copies of scikit-image's retina."""

import json
import shutil
import sys
from dataclasses import replace

import cv2
import numpy as np
import pytest
from typer.testing import CliRunner

from ocupipe import Photo, UsageError, model_folder
from ocupipe.cli import build_app
from ocupipe.clinic import Clinic
from ocupipe.clinic.reviewing import Reviewer
from ocupipe.config import Config, load_config
from ocupipe.model.filters import Filters
from ocupipe.model.shapes import shape_from_json, shape_to_json
from ocupipe.plugin.pipelines import PipelineCatalogue
from ocupipe.training.fitting import adapt
from ocupipe.training.labelled import read_labelled
from ocupipe_plugins.fundus.measurements import fundus_mask
from ocupipe_plugins.networks import SHIPPED
from support.images import drawn_eye, encoded, labelled_folder, retina


def photograph(seed):
    rng = np.random.default_rng(seed)
    turn = cv2.getRotationMatrix2D((110, 318), rng.uniform(-15, 15), rng.uniform(1, 1.15)) - [[0, 0, -30], [0, 0, 120]]
    pixels = cv2.convertScaleAbs(cv2.warpAffine(retina(), turn, (480, 400)), alpha=rng.uniform(0.7, 1))
    return np.ascontiguousarray(pixels[:, :: (-1) ** seed])


def scaled(shape, factor):
    return shape.moved(factor, shape.x * (1 - factor), shape.y * (1 - factor))


def grader(shipped, disc_factor, cup_factor):
    def draw(seed):
        shapes = shipped.ready("fundus").method.measure(Photo(pixels := photograph(seed))).shapes
        wobble = np.random.default_rng(seed).normal(1, 0.03)
        disc, cup = scaled(shapes["disc"], disc_factor), scaled(shapes["cup"], cup_factor * wobble)
        return pixels, fundus_mask(pixels.shape, disc, cup)

    return draw


@pytest.fixture(scope="module")
def generous(shipped, tmp_path_factory):
    """By a grader whose discs are smaller than the model's, and whose cups are larger."""
    return labelled_folder(tmp_path_factory.mktemp("labelled") / "generous", grader(shipped, 0.93, 1.3), 16)


def run(*arguments):
    return CliRunner().invoke(build_app(), ["adapt", *map(str, arguments)], catch_exceptions=False)


def test_a_graders_convention_is_learnt_without_the_train_extra_and_put_to_use(
    shipped, generous, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    for module in ("onnx", "ocupipe_plugins.networks.architecture", "ocupipe_plugins.networks.training"):
        monkeypatch.setitem(sys.modules, module, None)
    done = run("fundus", generous)
    assert (done.exit_code, "12 images of 12 people" in done.stdout) == (0, True)
    before, after = next(map(float, line.split()[1:]) for line in done.stdout.splitlines() if "cup_dice" in line)
    assert before < 0.8 < 0.92 < after
    advice = next(line for line in done.stdout.splitlines() if "extends" in line)
    (tmp_path / "config.yaml").write_text(f"pipelines:\n{advice}")
    ours, theirs = PipelineCatalogue(load_config(tmp_path / "config.yaml")).ready("my-fundus"), shipped.ready("fundus")
    assert ours.fingerprint != theirs.fingerprint
    new, old = (pipeline.method.measure(Photo(photograph(99))).values for pipeline in (ours, theirs))
    assert new["vcdr"] == pytest.approx(old["vcdr"] * 1.3 / 0.93, abs=0.03)
    assert new["disc_height_px"] == pytest.approx(0.93 * old["disc_height_px"], rel=0.02)
    assert 0 < new["vcdr_high"] - new["vcdr_low"] < 0.7 * (old["vcdr_high"] - old["vcdr_low"])


def test_with_no_folder_it_learns_from_one_cameras_corrections(clinic):
    clinic.configure({"name_pattern": r"(?P<patient>\d+)_(?P<eye>OD)", "camera": "Room 1", "pipeline": "fundus"})
    for seed in range(11):
        clinic.drop(f"{seed}_OD.png", encoded(photograph(seed), "PNG"))
    clinic.once()
    config = ("--config", clinic.root / "config.yaml")
    with pytest.raises(UsageError, match="no accepted or corrected result"):
        run("fundus", *config)
    with Clinic.open(config[1]) as opened:
        for result, _ in list(opened.find(Filters()))[:10]:
            cup = scaled(shape_from_json(opened.line_of(result)["shapes"]["cup"]), 1.3)
            Reviewer(opened, "Ada").correct(result, {"cup": shape_to_json(cup)})
    with pytest.raises(UsageError, match="Room 2"):
        run("fundus", "--camera", "Room 2", *config)
    answer = json.loads(run("fundus", "--camera", "Room 1", "--json", *config).stdout)
    assert (answer["images"], answer["model"]) == (10, str(clinic.root / "models/fundus"))
    assert answer["figures"]["cup_dice"][1] > 0.92


def test_without_a_gain_nothing_is_written(shipped, tmp_path, monkeypatch):
    folder = labelled_folder(tmp_path / "alike", grader(shipped, 1, 1), 14)
    monkeypatch.chdir(tmp_path)
    done = run("fundus", folder, "--json")
    assert (done.exit_code, json.loads(done.stdout)["model"], "no gain" in done.stderr) == (1, None, True)
    assert [path.name for path in tmp_path.iterdir()] == ["alike"]


@pytest.mark.parametrize(
    ("fewer", "phrase"),
    [
        (lambda examples: examples[:4], "there are 4 of 4"),
        (lambda examples: [replace(each, person=str(index % 2)) for index, each in enumerate(examples)], "12 of 2"),
    ],
)
def test_too_few_images_or_people_write_nothing(generous, tmp_path, fewer, phrase):
    labelled = read_labelled(generous, "train")
    catalogue = PipelineCatalogue(Config(pipelines={"ours": {"extends": "fundus", "model": tmp_path / "ours"}}))
    assert phrase in adapt(catalogue, "ours", [replace(labelled, examples=fewer(labelled.examples))]).objection
    assert not any(tmp_path.iterdir())


def test_the_wrong_pipeline_or_folder_is_refused(generous, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UsageError, match="auto cannot be adapted; fundus can"):
        run("auto", generous)
    with pytest.raises(UsageError, match="but this pipeline measures fundus"):
        run("fundus", labelled_folder(tmp_path / "eyes", drawn_eye, 1))
    with pytest.raises(UsageError, match="--camera chooses among the database's"):
        run("fundus", generous, "--camera", "Room 1")


@pytest.fixture
def one_network(tmp_path):
    folder = shutil.copytree(SHIPPED / "fundus", tmp_path / "one", ignore=shutil.ignore_patterns("second.onnx"))
    model_folder.write_manifest(folder, "cup-network", {}, {})
    return folder


@pytest.fixture
def released_model(tmp_path, one_network):
    """A model as format 1 held it: one network with four whole-image outputs, no features and no interval."""
    onnx = pytest.importorskip("onnx", reason="the train extra is not installed")
    folder = shutil.copytree(one_network, tmp_path / "released", ignore=shutil.ignore_patterns("*.npz"))
    model = onnx.load(folder / "network.onnx")
    joined = next(node for node in model.graph.node if node.output == ["whole"])
    joined.CopyFrom(onnx.helper.make_node("Identity", joined.input[:1], ["whole"]))
    model.graph.output[1].type.tensor_type.shape.dim[1].dim_value = 4
    del model.graph.output[2:], model.graph.value_info[:]
    onnx.save(model, folder / "network.onnx")
    model_folder.write_manifest(folder, "cup-network", {}, {})
    (folder / "model.json").write_text(json.dumps(json.loads((folder / "model.json").read_text()) | {"format": 1}))
    return folder


def test_a_model_of_format_1_runs_without_an_interval_until_it_is_adapted(one_network, released_model, generous):
    models = {"old": released_model, "new": one_network}
    config = Config(pipelines={name: {"extends": "fundus", "model": model} for name, model in models.items()})
    photo = Photo(photograph(99))
    values = PipelineCatalogue(config).ready("old").method.measure(photo).values
    usual = PipelineCatalogue(config).ready("new").method.measure(photo).values["vcdr"]
    assert (values["vcdr"], values["vcdr_low"]) == (pytest.approx(usual, abs=0.001), None)
    network = (released_model / "network.onnx").read_bytes()
    assert adapt(PipelineCatalogue(config), "old", [read_labelled(generous, "train")]).objection is None
    assert (released_model / "network.onnx").read_bytes() == network
    assert PipelineCatalogue(config).ready("old").method.measure(photo).values["vcdr_low"] > usual
