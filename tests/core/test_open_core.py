"""What a stranger's plugin can do without a change to the core: two eyes, new kinds, measurers, flags and shapes."""

import re
from pathlib import Path

import numpy as np
import pypdf
import pytest

from ocupipe import Curve, Finding, Measurement, Method, Outline, Photo, Point, UsageError, measure, model_folder
from ocupipe.clinic.reporting import export, write_report
from ocupipe.config import Config, load_config
from ocupipe.errors import WrongAnswer
from ocupipe.model.filters import Filters
from ocupipe.plugin.pipelines import PipelineCatalogue
from ocupipe.plugin.registry import Registry
from ocupipe.testing import check_plugin
from support.bench import Bench
from support.clinic import plugin_with
from support.images import DISC, cup_file, probe_file, probe_pixels

ROOT = Path(__file__).parents[2]
STRANGER = '''
from typing import Annotated, Protocol
from ocupipe import *

class Counting(Protocol):
    def count(self, pixels): ...

class Pair(Method):
    """The left eye of the image has the larger cup. A red third pixel shuts the right one."""
    name = "pair"
    counter: Annotated[Counting, Stage("counter")]

    def analyse(self, photo):
        def eye(position, cup):
            shapes = {"disc": Ellipse(20, 20, 30, 30), "cup": Ellipse(20, 20, cup, cup)}
            return Finding("fundus", [Measurement("rows", self.counter.count(photo.pixels))], shapes, position=position)
        return [Refusal("right", "Shut.") if photo.pixels[0, 1, 1] == 99 else eye("right", 9), eye("left", 24)]

class Rows(Plugin):
    kind, name = "counter", "rows"
    sign: int = 1

    def count(self, pixels):
        return self.sign * len(pixels)

class DiscRows(Measurer):
    name, subject = "disc-rows", "fundus"
    quantities = [Quantity("disc_rows", "Rows of the disc", "rows", precision=1)]

    def measure(self, photo, finding):
        return [Measurement("disc_rows", finding.shapes["disc"].height)]

COUNTER = Kind("counter", Counting, {"count": lambda answer, pixels: None if answer > 0 else "a positive count"})

@hookimpl
def ocupipe_kinds():
    return [COUNTER]

@hookimpl
def ocupipe_plugins():
    return [Pair, Rows, DiscRows]
'''
PIPELINES = {
    "quick": {"method": "pair", "counter": "rows", "measurers": ["cup-to-disc", "disc-rows"]},
    "wrong": {"method": "pair", "counter": {"use": "rows", "sign": -1}},
}


@pytest.fixture
def pairs(tmp_path):
    (tmp_path / "plugins").mkdir()
    (tmp_path / "plugins/stranger.py").write_text(STRANGER)
    made = Bench(tmp_path, pipelines=PIPELINES)
    made.drop("1_20260301_OD.png", probe_file(1))
    yield made
    made.stop()


def test_each_of_two_eyes_has_its_own_numbers_and_no_side_is_guessed(pairs):
    joined = (
        "SELECT position, eye, value FROM results JOIN measurements USING (analysis_id) WHERE name = 'vcdr' ORDER BY 1"
    )
    assert pairs.rows(joined) == [("left", None, 0.8), ("right", None, 0.3)]
    pairs.configure({"left_of_frame": "OS"})
    assert pairs.rows(joined) == [("left", "OS", 0.8), ("right", "OD", 0.3)]
    assert pairs.rows("SELECT od_vcdr, os_vcdr, flagged FROM asymmetry") == [(0.3, 0.8, 1)]


def test_a_review_of_one_of_two_eyes_leaves_the_other(pairs):
    right = pairs.result("OD.png", position="right")
    pairs.review("reject", "OD.png", position="left")
    pairs.review("correct_identity", "OD.png", eye="OD", position="left")
    assert pairs.result("OD.png", position="right") == right
    assert pairs.rows("SELECT eye, review FROM results WHERE position = 'left'") == [("OD", "rejected")]


def test_one_eye_may_be_refused_while_the_other_is_measured(pairs):
    pairs.drop("2_OD.png", probe_file(99))
    rows = pairs.rows("SELECT position, status, reason FROM results WHERE patient = '2' ORDER BY 1")
    assert rows == [("left", "measured", None), ("right", "ungradable", "Shut.")]
    result = measure(probe_pixels(99), "quick", pairs.root / "config.yaml")
    assert (result.measurements, [each.status for each in result.findings]) == ({}, ["measured", "ungradable"])


def test_a_new_kind_of_stage_is_held_to_its_contract(pairs):
    with pytest.raises(WrongAnswer, match="the counter plugin rows must give a positive count"):
        measure(probe_pixels(1), "wrong", pairs.root / "config.yaml")
    registry = PipelineCatalogue(load_config(pairs.root / "config.yaml")).registry
    assert check_plugin(registry.find("measurer", "disc-rows")(), pairs.root / "config.yaml") is None


def test_a_correction_runs_the_measurers_again_and_keeps_the_methods_own_measurement(pairs):
    cup = {"type": "outline", "points": [[15, 10], [25, 10], [20, 28]]}
    pairs.review("correct", "OD.png", {"disc": DISC | {"major": 36, "minor": 36}, "cup": cup}, position="left")
    record = pairs.clinic.line_of(pairs.result("OD.png", position="left"))
    assert [record["measurements"][name] for name in ("vcdr", "disc_rows", "rows")] == pytest.approx([0.5, 36, 40])
    assert record["shapes"]["cup"].keys() == {"type", "points", "x", "y", "major", "minor", "angle"}


def test_declared_and_undeclared_measurements_are_flagged_filtered_reported_and_exported(pairs):
    pairs.configure(
        {"left_of_frame": "OD"},
        flags={"vcdr": None, "rim": None, "asymmetry": None, "rows": {"above": 40}, "disc_rows": {"below": 30}},
    )
    assert pairs.rows("SELECT DISTINCT flags, disc_rows FROM results") == [("disc_rows below 30, rows above 40", 30)]
    assert len(list(pairs.clinic.find(Filters(where=["rows>39", "disc_rows=30"])))) == 2
    write_report(pairs.clinic, "1", pairs.root / "r.pdf")
    text = " ".join(page.extract_text() for page in pypdf.PdfReader(pairs.root / "r.pdf").pages)
    assert all(phrase in text for phrase in ("Rows of the disc", "30.0 rows", "Rows", "Vertical cup/disc"))
    export(pairs.clinic, pairs.root / "r.csv", "csv")
    assert '"disc_rows","rows"' in (pairs.root / "r.csv").read_text("utf-8-sig")


@pytest.mark.parametrize(
    ("flags", "phrase"),
    [
        ({"hcrd": {"above": 1}}, "did you mean 'hcdr'"),
        ({"hcdr": 0.8}, "{above: 0.8}"),
        ({"vcdr": 70}, "from 0 to 1"),
        ({"rise": {"above": 0.1}}, "one number"),
    ],
)
def test_a_flag_that_could_never_be_raised_as_meant_is_refused(flags, phrase):
    with pytest.raises(UsageError, match=re.escape(phrase)):
        PipelineCatalogue(Config(flags=flags))


def test_a_figure_never_seems_at_odds_with_its_flag(shipped):
    shown = [shipped.quantity_catalogue.figures({"vcdr": value})[0][1] for value in (0.64, 0.646, 0.64996, 0.654)]
    assert shown == ["0.64", "0.646", "0.64996", "0.65"]


def test_a_plugin_that_fails_to_load_does_not_unflag_its_results(tmp_path):
    source = plugin_with('FlagRule("tall", "tall disc", "disc_height_px", "above", 10)')
    bench = Bench(tmp_path)
    bench.drop("1_OD.png", cup_file(1, 0.3))
    for written in (source, "def ("):
        (tmp_path / "plugins/rule.py").write_text(written)
        bench.start()
        assert bench.rows("SELECT flags FROM results") == [("tall disc",)]
    bench.stop()


@pytest.mark.parametrize(
    ("changes", "phrase"),
    [
        ({"shapes": {"lid": Curve([(0, 0), (1, np.nan)])}}, "NaN"),
        ({"shapes": {"spot": Point(np.inf, 0)}}, "NaN or infinity"),
        ({"shapes": {"disc": Outline([(0, 0), (1, np.nan), (5, 5)])}}, "NaN"),
        ({"shapes": {"disc": Outline([(0, 0), (1, 1), (2, 2)])}}, "encloses an area"),
        ({"shapes": {"disc": [(0, 0)]}}, "but gave a list"),
        ({"apparent_eye": "left"}, "apparent_eye of 'OD', 'OS' or None"),
        ({"position": "top"}, "positions"),
    ],
)
def test_the_contract_refuses_what_could_not_be_stored_or_believed(changes, phrase):
    class Faulty(Method):
        name = "faulty"

        def analyse(self, photo):
            return Finding("fundus", [Measurement("a", 1)], **changes)

    Registry().admit(Faulty)
    with pytest.raises(WrongAnswer, match=phrase):
        Faulty().measure(Photo(probe_pixels(1)))


def test_a_models_fingerprint_follows_its_files_with_or_without_a_manifest(tmp_path):
    digests = []
    for name, content in (("net.onnx", "a"), ("net.onnx", "bb"), ("deep/more.npz", "c"), (".DS_Store", "clutter")):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(content)
        digests.append(model_folder.digest(tmp_path))
    model_folder.write_manifest(tmp_path, "m", {}, {})
    assert (len(set(digests)), model_folder.digest(tmp_path)) == (3, digests[-1])
    (tmp_path / "net.onnx").write_text("ccc")
    assert model_folder.digest(tmp_path) not in digests


def test_few_files_of_the_core_and_the_daemon_know_a_subject():
    files = [file for top in ("core", "daemon") for file in (ROOT / top).rglob("*.*") if "migrations" not in file.parts]
    sources = (file for file in files if file.suffix in (".py", ".html", ".js", ".css", ".yaml"))
    knowing = [
        file.name for file in sources if re.search(r"(?<![a-z])(cup|pupil|vcdr)", file.read_text("utf-8").lower())
    ]
    assert len(knowing) <= 8, knowing
