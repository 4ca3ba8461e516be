import json
import shutil

import numpy as np
import pytest

from ocupipe import Finding, Measurement, Photo, UsageError, model_folder
from ocupipe.config import Config
from ocupipe.plugin.pipelines import PipelineCatalogue
from ocupipe.training.fitting import train
from ocupipe.training.labelled import read_labelled
from ocupipe_plugins.fundus.scoring import FundusScorer
from ocupipe_plugins.infrared.finder.inference import PixelClass
from ocupipe_plugins.infrared.finder.task import FinderTask
from ocupipe_plugins.networks import SHIPPED, views
from ocupipe_plugins.networks.runtime import NETWORK_FILES, predict
from support.clinic import json_lines, ocupipe
from support.images import drawn_disc, drawn_eye, labelled_folder, retina

STRANGERS_CHANNEL = """
from ocupipe import Plugin, hookimpl

class Huge(Plugin):
    kind = "channels"
    name = "huge"

    def compute(self, grey):
        return -1e6 * grey

@hookimpl
def ocupipe_plugins():
    return [Huge]
"""
FIXED_DISC = """
from ocupipe import Disc, Ellipse, Plugin, hookimpl

class Fixed(Plugin):
    kind = "disc"
    name = "fixed"

    def find(self, photo):
        return Disc(Ellipse(80, 80, 100, 100))

@hookimpl
def ocupipe_plugins():
    return [Fixed]
"""


@pytest.fixture(scope="module")
def discs(tmp_path_factory):
    return labelled_folder(tmp_path_factory.mktemp("labelled") / "discs", drawn_disc, 12)


@pytest.fixture(scope="module")
def eyes(tmp_path_factory):
    return labelled_folder(tmp_path_factory.mktemp("labelled") / "eyes", drawn_eye, 8)


def site(root, plugin, pipeline):
    (root / "plugins").mkdir()
    (root / "plugins/mine.py").write_text(plugin)
    (root / "config.yaml").write_text(f"plugin_dirs: [plugins]\npipelines:\n  mine: {pipeline}")


def test_a_pipeline_is_refused_then_trained_then_evaluated(tmp_path, discs):
    site(tmp_path, FIXED_DISC, "{extends: fundus-superpixel, features: [mean-intensity], disc: fixed, gates: []}")
    refused = ocupipe("run", discs, "--pipeline", "mine", cwd=tmp_path)
    assert (refused.returncode, "ocupipe train mine FOLDER" in refused.stderr) == (2, True)
    assert ocupipe("train", "mine", discs, cwd=tmp_path).returncode == 0
    (figures,) = json_lines(ocupipe("evaluate", "mine", discs, "--json", cwd=tmp_path))
    assert (figures["images"], figures["measured"]) == (3, 1)
    assert figures["cup_dice"] > 0.85
    assert figures["auc_shortfall_low"] <= figures["auc_shortfall"] <= figures["auc_shortfall_high"]
    assert (tmp_path / figures["plots"][0]).read_bytes().startswith(b"\x89PNG")


def test_a_forest_learns_from_a_strangers_channel_whatever_its_range(tmp_path, eyes):
    forest = "{use: structured-forest, trees: 2, patches_per_tree: 6000, combine: medoid}"
    site(tmp_path, STRANGERS_CHANNEL, f"{{extends: ir-forest, channels: [huge, canny], edges: {forest}}}")
    trained = ocupipe("train", "mine", eyes, cwd=tmp_path)
    assert trained.returncode == 0, trained.stderr
    (figures,) = json_lines(ocupipe("evaluate", "mine", eyes, "--json", cwd=tmp_path))
    assert min(figures["edge_ap"], figures["iris_iou"], figures["pupil_iou"]) > 0.8
    assert (tmp_path / figures["plots"][0]).exists()


def test_one_seed_gives_one_model_and_a_shipped_model_is_never_overwritten(tmp_path, discs, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before, sets = model_folder.digest(SHIPPED / "fundus-superpixel"), [read_labelled(discs, "train")]
    digests = [
        model_folder.digest(train(PipelineCatalogue(Config()), "fundus-superpixel", sets, seed=seed))
        for seed in (1, 1, 2)
    ]
    assert digests[0] == digests[1] != digests[2]
    assert [path.name for path in (tmp_path / "models").iterdir()] == ["fundus-superpixel"]
    aimed = Config(pipelines={"mine": {"extends": "fundus-superpixel", "model": SHIPPED / "fundus-superpixel"}})
    with pytest.raises(UsageError, match="shipped model"):
        train(PipelineCatalogue(aimed), "mine", sets)
    assert model_folder.digest(SHIPPED / "fundus-superpixel") == before


def test_training_never_replaces_a_folder_of_other_files(discs):
    catalogue = PipelineCatalogue(Config(pipelines={"mine": {"extends": "fundus-superpixel", "model": discs}}))
    with pytest.raises(UsageError, match="not a model's"):
        train(catalogue, "mine", [read_labelled(discs, "train")])


def test_the_wrong_kind_of_folder_is_refused(tmp_path, eyes, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UsageError, match="are of the modality ir"):
        train(PipelineCatalogue(Config()), "fundus-superpixel", [read_labelled(eyes, "train")])


def test_black_and_white_masks_are_refused_and_not_scored_as_empty(tmp_path):
    pixels, mask = drawn_disc(0)
    folder = labelled_folder(tmp_path, lambda _: (pixels, np.uint8(255) * (mask > 0)), 1)
    with pytest.raises(UsageError, match=r"not a mask of any modality .* the values 0, 255"):
        read_labelled(folder, "train")


def test_masks_that_are_entirely_unknown_label_fundus_photographs(tmp_path):
    pixels, mask = drawn_disc(0)
    folder = labelled_folder(tmp_path, lambda _: (pixels, np.full_like(mask, 255)), 1)
    assert read_labelled(folder, "train").subject == "fundus"


@pytest.mark.parametrize(("unknown_rows", "has_ratio"), [(20, True), (70, False)])
def test_unknown_pixels_of_a_fundus_mask_are_not_scored(discs, unknown_rows, has_ratio):
    _, mask = drawn_disc(0)
    truth, scorer = mask.copy(), FundusScorer()
    truth[:unknown_rows] = 255
    scorer.add(
        read_labelled(discs, "train").examples[0], truth, Finding("fundus", [Measurement("vcdr", 0.6)], mask=mask)
    )
    assert (scorer.figures()["disc_dice"], "vcdr_error" in scorer.figures()) == (1, has_ratio)


def test_the_eye_finder_is_shown_every_class_and_irises_only_in_eyes(discs, eyes):
    task, rng = FinderTask([read_labelled(folder, "train") for folder in (discs, eyes)]), np.random.default_rng(0)
    shown = {subject: set() for subject in views.LOCATOR_SUBJECTS}
    for sample in (task.draw(rng) for _ in range(150)):
        shown[views.LOCATOR_SUBJECTS[sample.subject]] |= set(np.unique(sample.mask))
    assert shown == {None: {PixelClass.NOTHING}, "fundus": {PixelClass.NOTHING}, "ir": set(PixelClass)}


@pytest.mark.xdist_group("torch")
@pytest.mark.parametrize("name", ["ir", "auto"])
def test_a_step_of_training_moves_the_other_networks_a_little(tmp_path, shipped, discs, eyes, name):
    pytest.importorskip("torch", reason="the train extra is not installed")
    from ocupipe_plugins.networks import segmenter_training

    sets = [read_labelled(folder, "train") for folder in {"ir": [eyes], "auto": [discs, eyes]}[name]]
    task, start = shipped.get(name).method.task(sets), SHIPPED / name / "network.onnx"
    before = segmenter_training.load_network(start)
    after = segmenter_training.fit(task, 1, 0.001, 0, start, tmp_path / "checkpoint")
    assert 0 < (after.classify.weight - before.classify.weight).abs().max() < 0.01


@pytest.mark.xdist_group("torch")
def test_fine_tuning_goes_on_from_the_shipped_network(tmp_path, discs):
    pytest.importorskip("torch", reason="the train extra is not installed")
    config = Config(pipelines={"mine": {"extends": "fundus", "model": tmp_path / "mine", "gates": []}})
    model = train(PipelineCatalogue(config), "mine", [read_labelled(discs, "train")], steps=2)
    started_from = json.loads((model / "model.json").read_text())["training"]["started_from"]
    assert started_from == model_folder.digest(SHIPPED / "fundus") != model_folder.digest(model)
    for name in NETWORK_FILES:
        assert (model / name).read_bytes() != (SHIPPED / "fundus" / name).read_bytes()
        assert b"site-packages" not in (model / name).read_bytes()
    before, after = (
        PipelineCatalogue(config).ready(which).method.measure(Photo(retina())) for which in ("fundus", "mine")
    )
    assert (before.mask == after.mask).mean() > 0.98


def test_one_cup_network_gets_the_plain_view_and_the_other_the_mirror_image(tmp_path):
    view = np.random.default_rng(0).normal(size=(3, views.DISC_VIEW_SIZE, views.DISC_VIEW_SIZE)).astype(np.float32)
    for name, mirrored in zip(NETWORK_FILES, (False, True), strict=True):
        (alone := tmp_path / name).mkdir()
        shutil.copyfile(SHIPPED / "fundus" / name, alone / NETWORK_FILES[0])
        model_folder.write_manifest(alone, "cup-network", {}, {})
        for way in (False, True):
            own, pairs = (predict(model, view, mirrored=way).probabilities for model in (alone, SHIPPED / "fundus"))
            assert np.array_equal(own, pairs) == (way == mirrored)


def test_a_damaged_or_newer_model_is_refused(tmp_path):
    model = shutil.copytree(SHIPPED / "fundus-superpixel", tmp_path / "model")
    config = Config(pipelines={"mine": {"extends": "fundus-superpixel", "model": model}})
    (model / "weights.npz").write_bytes(b"cut short")
    with pytest.raises(UsageError, match="missing or damaged"):
        PipelineCatalogue(config).ready("mine")
    (model / "model.json").write_text('{"format": 99}')
    with pytest.raises(UsageError, match="later ocupipe"):
        PipelineCatalogue(config).ready("mine")


def test_the_shipped_models_are_data_and_fit_in_40_mb():
    files = list(SHIPPED.glob("*/*"))
    assert {file.suffix for file in files} == {".json", ".npz", ".onnx"}
    assert sum(file.stat().st_size for file in files) < 40e6


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n") + "\r\n,,,\r\n",
        lambda text: text.replace(",", ";").replace("/", "\\"),
        lambda text: text.replace("image,mask,split", "Image, Mask, Split").replace("train", "Train "),
    ],
)
def test_labels_saved_by_a_spreadsheet_read_the_same(tmp_path, discs, resave):
    folder = shutil.copytree(discs, tmp_path / "copy")
    clean = read_labelled(folder, "train")
    (folder / "labels.csv").write_bytes(resave((folder / "labels.csv").read_text()).encode())
    assert read_labelled(folder, "train") == clean


@pytest.mark.parametrize(
    ("table", "phrase"),
    [
        ("image,split\n", "needs the column 'mask'"),
        ("image,mask,split\nimages/99.png,masks/0.png,train", "line 2: there is no file"),
        ("image,mask,split,glaucoma\nimages/0.png,masks/0.png,train,maybe", "line 2: glaucoma is 'maybe'"),
        ("image,mask,split\nimages/0.png,images/0.png,train", "holds the value"),
        ("image,mask,split\nimages/0.png,masks/0.png,test", "splits with masks: test"),
    ],
)
def test_a_faulty_table_is_refused_with_its_cause(tmp_path, discs, table, phrase):
    folder = shutil.copytree(discs, tmp_path / "copy")
    (folder / "labels.csv").write_text(table)
    with pytest.raises(UsageError, match=phrase):
        read_labelled(folder, "train")
