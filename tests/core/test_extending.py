"""Other people's plugins: sound ones, faulty ones, and the checks that their authors are given."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import numpy as np
import pytest

from ocupipe import Box, Ellipse, Finding, Measurement, Method, Plugin, Ungradable
from ocupipe.plugin.registry import Registry
from ocupipe.testing import check_pipeline, check_plugin
from ocupipe_plugins.infrared.synthetic import synthetic_eye
from support.clinic import json_lines, ocupipe
from support.images import drawn_disc, drawn_eye, encoded, labelled_folder, probe_file, retina

ROOT = Path(__file__).parents[2]
STAGES = [
    plugin for plugin in Registry() if plugin.kind != "method" and plugin.__module__.startswith("ocupipe_plugins")
]
PARAMETERS = {"subject": {"expected": "ir"}, "structured-forest": {"trees": 2, "patches_per_tree": 3000}}
PARAMETERS |= {
    "dicom": {"host": "127.0.0.1", "port": 11112, "ae_title": "PACS"},
    "fhir": {"url": "https://127.0.0.1/fhir"},
    "folder": {"path": "outgoing"},
    "notify": {"url": {"env": "PAGER_URL"}},
}
SMOOTHING = """
from ocupipe import Plugin, hookimpl

class Mine(Plugin):
    kind = "smoothing"
    name = {name!r}

    def smooth(self, values):
        return {answer}

@hookimpl
def ocupipe_plugins():
    return [Mine]
"""


@pytest.mark.parametrize("plugin", STAGES, ids=lambda plugin: f"{plugin.kind}:{plugin.name}")
def test_every_built_in_stage_conforms(plugin, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PAGER_URL", "json://127.0.0.1")
    assert check_plugin(plugin(**PARAMETERS.get(plugin.name, {}))) is None


@pytest.mark.parametrize("name", ["fundus", "fundus-superpixel", "ir", "ir-forest", "auto"])
def test_every_built_in_method_conforms(name):
    assert check_pipeline(name) is None


def test_every_kind_has_a_built_in():
    assert {plugin.kind for plugin in STAGES} == Registry().kinds.keys() - {"method"}


def refuse_all(self, photo):
    raise Ungradable("No.")


@pytest.mark.parametrize(
    ("kind", "members", "phrase"),
    [
        ("smoothing", {}, "needs smooth"),
        ("smoothing", {"smooth": lambda self, values: values[1:]}, r"shape \(256, 256\), but gave shape \(255, 256\)"),
        ("smoothing", {"smooth": lambda self, values: values * np.nan}, "NaN"),
        ("smoothing", {"smooth": lambda self, values: np.abs(values, out=values)}, "input unchanged"),
        ("smoothing", {"smooth": lambda self, values: -values}, "keep the sign"),
        ("channels", {"compute": lambda self, grey: np.random.default_rng().random(grey.shape)}, "same answer"),
        ("superpixels", {"segment": lambda self, pixels: pixels[..., 0] / 9}, "integers"),
        ("ellipse", {"fit": lambda self, points: (1, 2, 3, 4)}, "ocupipe.Ellipse, but gave a tuple"),
        ("ellipse", {"fit": lambda self, points: Ellipse(120, 80, 45, 25, 30)}, "whole axes"),
        ("splitter", {"split": lambda self, photo: [Box(0, 0, 9, 9), Box(9, 0, 18, 9)]}, "one eye whole"),
        ("disc", {"find": lambda self, photo: None}, "ocupipe.Disc"),
        ("classifier", {"fit": lambda self, *_: {"svm": object()}, "decide": lambda self, *_: 0}, "never a pickle"),
        ("gate", {"before": refuse_all, "after": lambda self, *_: None}, "let a good image pass"),
        ("gate", {"before": lambda self, photo: False, "after": lambda self, *_: None}, "raise Ungradable"),
        ("method", {"analyse": lambda self, photo: {"vcdr": 1}}, "ocupipe.Finding"),
        ("method", {"analyse": lambda self, p: Finding("ir", [Measurement("a", 1)], mask=np.ones((2, 2)))}, "shape"),
    ],
)
def test_the_check_names_what_is_wrong(kind, members, phrase):
    faulty = type("Faulty", (Method if kind == "method" else Plugin,), {"kind": kind, "name": "faulty", **members})
    with pytest.raises(AssertionError, match=f"Faulty does not conform: .*{phrase}"):
        check_plugin(faulty())


@pytest.mark.parametrize(
    ("source", "used", "status", "phrase"),
    [
        ("import no_such_module", "mine", 2, "stranger.py did not load (ModuleNotFoundError"),
        (SMOOTHING.format(name="mean", answer="values"), "mean", 2, "stranger.py; rename one"),
        (SMOOTHING.format(name="mine", answer="values.ravel()"), "mine", 1, "smoothing plugin mine must give"),
    ],
    ids=["fails to import", "repeats a name", "returns the wrong shape"],
)
def test_a_faulty_plugin_is_named_and_harms_only_the_pipeline_that_uses_it(tmp_path, source, used, status, phrase):
    (tmp_path / "plugins").mkdir()
    (tmp_path / "plugins/stranger.py").write_text(source)
    (tmp_path / "eye.png").write_bytes(encoded(retina(), "PNG"))
    (tmp_path / "config.yaml").write_text(
        "plugin_dirs: [plugins]\npipelines:\n"
        f"  uses: {{extends: fundus-superpixel, smoothing: {used}}}\n"
        "  inherits: {extends: fundus-superpixel, ellipse: ransac}"
    )
    harmed, spared = (ocupipe("run", "eye.png", "--pipeline", name, cwd=tmp_path) for name in ("uses", "inherits"))
    assert (harmed.returncode, spared.returncode) == (status, 0)
    assert phrase in harmed.stdout + harmed.stderr
    assert "Traceback" not in harmed.stderr
    assert "vcdr=" in spared.stdout


@pytest.mark.parametrize("named", ["in/plugins", "link"])
def test_a_plugin_folder_inside_a_watched_one_is_refused(clinic, named):
    if named == "link" and sys.platform == "win32":
        pytest.skip("Wine cannot make symbolic links, and Windows needs a privilege for them")
    clinic.configure(plugin_dirs=[named])
    clinic.drop("plugins/dropped.py", b"open('ran', 'w')")
    if named == "link":
        (clinic.root / named).symlink_to(clinic.inbox / "plugins")
    clinic.drop("a.png", probe_file(1))
    for command in (["watch", "--once"], ["plugins"]):
        assert "inside this watched folder" in clinic.command(*command).stderr
    assert not (clinic.root / "ran").exists()


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_the_wheel_and_the_example_work_in_a_fresh_environment(tmp_path):
    def run(*command, cwd=tmp_path):
        clean = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        finished = subprocess.run(list(map(str, command)), cwd=cwd, env=clean, capture_output=True, text=True)
        assert finished.returncode == 0, finished.stdout + finished.stderr
        return finished

    example = shutil.copytree(ROOT / "examples/ocupipe-example", tmp_path / "example")
    for step in (["init"], ["add", "."], ["-c", "user.name=t", "-c", "user.email=t@t.invalid", "commit", "-m", "x"]):
        run("git", *step, cwd=example)
    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path / "dist", cwd=ROOT)
    venv.create(tmp_path / "env")
    places = sysconfig.get_paths("venv", {"base": tmp_path / "env", "platbase": tmp_path / "env"})
    python, command = (Path(places["scripts"], name) for name in ("python", "ocupipe"))
    # Other people's libraries are borrowed, so that nothing is downloaded. The checkout's own .pth file is not read.
    Path(places["purelib"], "libraries.pth").write_text(sysconfig.get_path("purelib"))
    install = [python, "-m", "pip", "install", "--no-index", "--no-deps", "--no-build-isolation", "--ignore-installed"]
    run(*install, *(tmp_path / "dist").glob("*.whl"), f"git+{example.as_uri()}")
    assert run(python, "-c", "import ocupipe; print(ocupipe.__file__)").stdout.startswith(places["purelib"])

    shutil.copy(example / "config.yaml", tmp_path)
    listed = {(line["kind"], line["name"]) for line in json_lines(run(command, "plugins", "--json"))}
    assert listed >= {("features", "pallor"), ("smoothing", "median"), ("channels", "laplacian")}
    run(python, "-m", "pytest", "-p", "no:cacheprovider", shutil.copy(example / "test_example.py", tmp_path))
    for name, draw, image, measurement in (
        ("pallor-cup", drawn_disc, retina(), "vcdr"),
        ("laplacian-edges", drawn_eye, synthetic_eye(), "pupil_iris_ratio"),
    ):
        run(command, "train", name, labelled_folder(tmp_path / name, draw, 4))
        (tmp_path / "eye.png").write_bytes(encoded(image, "PNG"))
        (record,) = json_lines(run(command, "run", "eye.png", "--pipeline", name, "--json"))
        assert 0.2 < record["measurements"][measurement] < 0.9
    (tmp_path / "follow.py").write_text((Path(__file__).parent / "follow_the_example.py").read_text("utf-8"), "utf-8")
    run(python, "follow.py", command)
    for top in (ROOT / name for name in ("core", "plugins", "daemon")):
        files = [file.relative_to(top) for file in top.rglob("*.*") if "__pycache__" not in file.parts]
        assert [file for file in files if not Path(places["purelib"], file).exists()] == []
