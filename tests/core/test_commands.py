import os
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from ocupipe.clinic import Clinic
from ocupipe.clinic.statistics import programme_statistics
from ocupipe_plugins.infrared.synthetic import synthetic_eye
from support.clinic import json_lines, ocupipe
from support.images import dicom, encoded, probe_file, probe_pixels, retina
from support.plugins.probe import CRASH, HANG, RAISE, REFUSE

CONTRACT = {"file", "sha256", "pipeline", "status", "reason", "patient", "eye", "measurements", "shapes", "artifacts"}


def test_run_measures_both_kinds_without_a_config_and_equal_names_do_not_collide(tmp_path):
    for folder, image in (("a", retina()), ("b", synthetic_eye())):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "eye.png").write_bytes(encoded(image, "PNG"))
    finished = ocupipe("run", "a", "b/eye.png", "--json", "--out", "out", cwd=tmp_path)
    fundus, infrared = json_lines(finished)
    assert finished.returncode == 0
    assert fundus.keys() >= CONTRACT
    assert (fundus["pipeline"], fundus["status"], fundus["reason"], fundus["patient"]) == (
        "auto",
        "measured",
        None,
        None,
    )
    assert infrared["measurements"]["pupil_diameter_px"] == pytest.approx(76, abs=3)
    masks = [np.asarray(Image.open(tmp_path / record["artifacts"]["mask"])) for record in (fundus, infrared)]
    assert [(mask.shape, mask.max()) for mask in masks] == [((700, 700), 2), ((480, 640), 3)]
    rows = [(masks[0] >= value).any(axis=1).sum() for value in (2, 1)]
    assert fundus["measurements"]["vcdr"] == pytest.approx(rows[0] / rows[1], abs=0.02)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "b", "out"]


def test_run_gives_every_file_one_line_whatever_befalls_it(clinic):
    clinic.configure(limits={"seconds": 3, "megabytes": 0.01})
    for serial, order in enumerate((0, RAISE, CRASH, HANG, REFUSE)):
        clinic.drop(f"{serial}_OD.png", probe_file(serial, order))
    for name, content in {
        "5.jpg": b"",
        "6.xml": b"<a/>",
        "7.png": bytes(20_000),
        "@eaDir/t.png": probe_file(8),
    }.items():
        clinic.drop(name, content)
    finished = clinic.command("run", "in", "--pipeline", "quick", "--json", "--workers", 2)
    records = json_lines(finished)
    assert finished.returncode == 1
    expected = ["measured", "failed", "failed", "failed", "ungradable", "rejected", "skipped", "rejected", "skipped"]
    assert [record["status"] for record in records] == expected
    for index, phrase in {1: "plugin probe raised", 2: "crashed", 3: "limit of 3 s", 7: "limit of 0.01 MB"}.items():
        assert phrase in records[index]["reason"]
    assert all(record["measurements"] == {} and record["reason"] for record in records[1:])
    assert (records[0]["patient"], records[0]["eye"], records[0]["artifacts"]) == ("0", "OD", {})
    assert not (clinic.root / "ocupipe.db").exists()


def test_run_weighs_the_header_against_the_name_and_applies_the_folders_scale(clinic):
    clinic.configure(folder={"mm_per_pixel": 0.03})
    clinic.drop("0819_OD.dcm", dicom(probe_pixels(1), PatientID="0819", ImageLaterality="L"))
    (record,) = json_lines(clinic.command("run", "in", "--pipeline", "quick", "--json"))
    assert (record["patient"], record["eye"], record["measurements"]["disc_height_mm"]) == ("0819", None, 1.5)
    assert record["conflict"] == "eye is OS in the header, but OD in the name"


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux takes any bytes as a name")
def test_any_name_is_measured_and_printed_safely(clinic):
    for serial, name in enumerate(["眼底", os.fsdecode(b"caf\xe9.JPG"), "\x1b[2J\nx.png", "é" * 125 + ".png"]):
        clinic.drop(name, probe_file(serial))
    finished = clinic.command("run", "in", "--pipeline", "quick", "--out", "out")
    assert [line.count(" measured ") for line in finished.stdout.splitlines()] == [1] * 4
    assert "\x1b" not in finished.stdout
    assert [row["status"] for row in clinic.once()] == ["measured"] * 4
    assert len(clinic.once()) == 4


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        (["run", "nowhere"], "no file or folder nowhere"),
        (["run", "in", "--pipeline", "fundas"], "did you mean 'fundus'"),
        (["run", "in", "--config", "none.yaml"], "none.yaml cannot be read"),
        (["run", "in", "--out", "in/out"], "inside a watched folder"),
        (["results"], "no database"),
        (["run", "in", "--explain"], "--out DIR"),
        (["run", "in", "--workers", "2", "--scheduler", "x"], "not both"),
        (["watch", "--scheduler", "x"], "needs --once"),
        (["compare", "quick", "other", "in"], "no image in in"),
        (["compare", "quick", "other", "in", "--out", "config.yaml"], "ends in .html"),
        (["init"], "exists already"),
        (["train", "fundus-superpixel", "in"], "labels.csv cannot be read"),
    ],
)
def test_bad_usage_exits_with_2_and_a_plain_message(clinic, arguments, phrase):
    finished = clinic.command(*arguments)
    assert (finished.returncode, finished.stdout) == (2, "")
    assert phrase in finished.stderr
    assert "Traceback" not in finished.stderr


def test_init_then_check_shows_how_names_would_be_read(tmp_path):
    assert ocupipe("init", cwd=tmp_path).returncode == 0
    for name in ("0819_OD.jpg", "IMG_1.jpg"):
        (tmp_path / "incoming/fundus" / name).touch()
    shown = ocupipe("check", cwd=tmp_path).stdout
    assert "0819_OD.jpg  patient=0819  eye=OD" in shown
    assert "IMG_1.jpg  patient=-  eye=-" in shown


def test_plugins_lists_every_kind_and_a_broken_file_harms_no_other(clinic):
    (clinic.root / "plugins/broken.py").write_text("print('hello')\nimport no_such_module")
    finished = clinic.command("plugins", "--json")
    listed = {(line["kind"], line["name"]): line for line in json_lines(finished)}
    assert listed["superpixels", "slic"]["parameters"]["count"] == 100
    assert listed["smoothing", "mean"] == {
        "kind": "smoothing",
        "name": "mean",
        "version": "1",
        "parameters": {"size": 20},
    }
    assert ("method", "probe") in listed
    assert "broken.py did not load (ModuleNotFoundError" in finished.stderr


@pytest.mark.parametrize("command", ["--help", "results", "status"])
def test_quick_commands_import_no_numerical_library(screening, command):
    finished = screening.command(command, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in finished.stderr.splitlines()}
    assert finished.stdout
    assert "typer" in imported
    assert imported & {"cv2", "numba", "numpy", "onnxruntime", "PIL", "scipy", "sklearn"} == set()


def test_the_demo_prints_both_stored_rows_and_their_overlays(tmp_path):
    finished = ocupipe("demo", "--out", "demo", cwd=tmp_path)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    assert all(phrase in finished.stdout for phrase in ("vcdr=0.", "pupil_diameter_px=", "synthetic"))
    overlays = [Path(line.split("overlay: ")[1]) for line in finished.stdout.splitlines() if "overlay: " in line]
    assert [Image.open(overlay).format for overlay in overlays] == ["JPEG", "JPEG"]
    with Clinic.open(tmp_path / "demo/config.yaml") as clinic:
        states = {row["state"] for row in clinic.query("SELECT state FROM visits")}
        statistics = programme_statistics(clinic)
    assert states == {"open", "signed", "second reading", "arbitration"}
    assert ([drift.camera_name for drift in statistics.warnings], statistics.total.counts.corrected) == (["Van"], 1)
