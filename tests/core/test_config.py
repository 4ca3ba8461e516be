from pathlib import Path

import pytest

from ocupipe import UsageError
from ocupipe.config import load_config
from ocupipe.plugin.pipelines import PipelineCatalogue

CUP = "pipelines:\n  mine:\n    extends: fundus-superpixel\n"


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8"):
        (tmp_path / "config.yaml").write_bytes(text.encode(encoding))
        return PipelineCatalogue(load_config(tmp_path / "config.yaml"))

    return load


@pytest.mark.parametrize(
    ("text", "phrases"),
    [
        ("\ndatabse: x.db", ["line 2", "'databse'", "did you mean 'database'"]),
        ("folders:\n  - path: a\n    pipline: ir", ["line 3", "folders[0].pipline", "did you mean 'pipeline'"]),
        ("folders:\n  - path: a\n    pipeline: fundos", ["line 3", "did you mean 'fundus'"]),
        (CUP + "    smoothing: gausian", ["line 4", "did you mean 'gaussian'"]),
        (CUP + "    smothing: mean", ["line 4", "did you mean 'smoothing'"]),
        (CUP + "    superpixels:\n      use: slic\n      cont: 5", ["line 6", "did you mean 'count'"]),
        (CUP + "    superpixels: {use: slic, count: many}", ["line 4", "integer", "'many'"]),
        (CUP + "    superpixels: {count: 5}", ["line 4", "use: NAME"]),
        (CUP + "    features:\n      - location\n      - centre-surround", ["line 6", "mean 'center-surround'"]),
        (CUP + "    features: []", ["line 4", "at least 1"]),
        (CUP + "    threshold: .nan", ["line 4", "threshold"]),
        ("pipelines:\n  mine:\n    extend: ir", ["line 3", "did you mean 'extends'"]),
        ("pipelines:\n  mine: {extends: ir-forrest}", ["did you mean 'ir-forest'"]),
        ("pipelines:\n  a: {extends: b}\n  b: {extends: a}", ["a -> b -> a"]),
        ("pipelines:\n  fundus: {extends: ir}", ["shipped pipeline has this name"]),
        ("pipelines:\n  ../up: {extends: ir}", ["name takes letters"]),
        ("database: a.db\ndatabase: b.db", ["line 2", "given twice"]),
        ('folders:\n  - path: "D:\\fundus"', ["line 2", "single quotes"]),
        ('folders:\n  - path: "D:\\images"', ["line 2", "single quotes"]),
        ("folders: &a [*a]", ["contains itself"]),
        ("- a list", ["expected keys with values"]),
        ("folders: [{path: a, name_pattern: '(?P<patient>'}]", ["not a regular expression"]),
        ("folders: [{path: a, name_pattern: '(?P<pateint>.)'}]", ["did you mean 'patient'"]),
        ("folders: [{path: a, name_pattern: '(?P<date>.)'}]", ["needs a date_format"]),
        ("folders: [{path: a, date_format: YYYYMMDD}]", ["does not give year, month and day"]),
        ("folders: [{path: a, date_format: '%Y%M%d'}]", ["does not give year, month and day"]),
        ("folders: [{path: .}]", ["database", "inside this watched folder"]),
        ("store: a/s\nfolders: [{path: a}]", ["store", "inside this watched folder"]),
        ("plugin_dirs: [a]\nfolders: [{path: a}]", ["plugin_dirs", "inside this watched folder"]),
        ("folders: [{path: a}, {path: a/b}]", ["overlaps"]),
    ],
)
def test_a_mistake_is_named_with_its_place_and_cure(load, text, phrases):
    with pytest.raises(UsageError) as refusal:
        load(text)
    assert [phrase for phrase in phrases if phrase not in str(refusal.value)] == [], refusal.value


def test_yaml_does_not_change_what_was_typed(load, tmp_path):
    text = "folders:\n- {path: 0123, camera: no, mm_per_pixel: 1e-3, eye_names: {1: OD}}\n- {path: 2026-13-45}"
    first, second = load(text).config.folders
    assert (first.path, first.camera, first.mm_per_pixel) == (tmp_path / "0123", "no", 0.001)
    assert (first.eye_names, second.path.name) == ({"1": "OD"}, "2026-13-45")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_config_saved_by_notepad_reads_the_same(load, encoding):
    assert (
        load("folders:\r\n  - path: a\r\n    camera: Düsseldorf\r\n", encoding).config.folders[0].camera == "Düsseldorf"
    )


@pytest.mark.parametrize("text", ["", "# nothing yet", "folders:\npipelines:\n"])
def test_every_top_level_key_is_optional(load, tmp_path, text):
    assert load(text).config.database == tmp_path / "ocupipe.db"


def test_a_stage_replaces_its_parents_whole(load):
    catalogue = load(CUP + "    superpixels: {use: slic, count: 200}\n  child: {extends: mine, superpixels: slic}")
    assert [catalogue.ready(name).method.superpixels.count for name in ("mine", "child")] == [200, 100]


@pytest.mark.parametrize("change", ["features: [location]", "classifier: rbf-svm"])
def test_other_model_inputs_need_their_own_model(load, tmp_path, change):
    catalogue = load(f"{CUP}    {change}")
    assert catalogue.get("mine").model == tmp_path / "models" / "mine"
    with pytest.raises(UsageError, match="ocupipe train mine FOLDER"):
        catalogue.ready("mine")


def test_naming_a_model_trained_on_other_inputs_is_refused(load, shipped):
    catalogue = load(f"{CUP}    features: [location]\n    model: '{shipped.get('fundus-superpixel').model}'")
    with pytest.raises(UsageError, match="trained with other features"):
        catalogue.ready("mine")


def test_the_fingerprint_follows_choices_and_not_names(load):
    catalogue = load(
        CUP + "  same: {extends: mine, smoothing: {use: mean, size: 20}}\n  other: {extends: mine, threshold: 1}"
    )
    prints = [catalogue.get(name).fingerprint for name in ("fundus-superpixel", "mine", "same", "other")]
    assert prints[0] == prints[1] == prints[2] != prints[3]


def test_the_config_at_the_root_is_the_one_that_init_writes_and_its_examples_are_valid(load):
    root = Path(__file__).parents[2]
    text = (root / "config.yaml").read_text()
    assert text == (root / "core/ocupipe/config/template.yaml").read_text()
    before, _, examples = text.partition("# pipelines:")
    catalogue = load(before + "pipelines:" + examples.partition("\n\n")[0].replace("\n# ", "\n"))
    assert [folder.pipeline for folder in catalogue.config.folders] == [("fundus",), ("ir",)]
    assert catalogue.ready("my-cup").method.ellipse.name == "ransac"


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        ("folders: [{path: a, name: room}, {path: b, name: room}]", "another folder has this name"),
        ("folders: [{path: store/in}]", "inside the store"),
        ("receivers: [{callers: {A: }}, {port: 104, callers: {A: Room 2}}]", "another receiver has other settings"),
        ("outputs: [{use: folder, path: out, decisions: [refr]}]", "did you mean 'refer'"),
        ("flags: {vcdr: {above: 0.2, below: 0.8}}", "flags every value"),
        ("flags: {vcdr: high}", "expected a valid number"),
    ],
)
def test_settings_that_would_mix_cameras_or_lose_referrals_and_flags_are_refused(tmp_path, text, phrase):
    (tmp_path / "config.yaml").write_text(text)
    with pytest.raises(UsageError, match=phrase):
        load_config(tmp_path / "config.yaml")
