"""`ocupipe compare`, `run --explain` and `run --resume`."""

import json
import re

import numpy as np
import pytest
from PIL import Image

from ocupipe.engine.flagging import flags_across_images
from ocupipe.model.catalogue import QuantityCatalogue
from ocupipe.training.comparison import Pair
from ocupipe.training.comparison.differences import measurement_differences
from ocupipe_plugins.infrared.synthetic import synthetic_eye
from support.clinic import json_lines, ocupipe
from support.images import cup_file, drawn_eye, encoded, labelled_folder, probe_file, retina
from support.plugins.probe import RAISE


def text_of(page):
    return " ".join(re.sub(r"<style>.*?</style>|<[^>]*>", " ", page.read_text("utf-8"), flags=re.DOTALL).split())


def test_the_page_gives_agreement_changed_flags_and_the_largest_disagreements(clinic):
    clinic.configure(pipelines={"quick": {"method": "probe"}, "wider": {"method": "probe", "offset": 3.2}})
    for serial, (name, vcdr) in enumerate({"1_OD": 0.4, "2_OD_&lt;b": 0.65, "3_OD": 0.72, "3_OS": 0.3}.items()):
        clinic.drop(f"{name}.png", cup_file(serial, vcdr))
    clinic.drop("notes.txt", b"not an image")
    lines = {line["name"]: line for line in json_lines(clinic.command("compare", "quick", "wider", "in", "--json"))}
    assert [lines["vcdr"][key] for key in ("difference", "low", "high", "people")] == pytest.approx([0.1, 0.1, 0.1, 3])
    assert 0.8 < lines["vcdr"]["icc"] < 0.95
    text = text_of(clinic.root / "compare.html")
    assert "quick and wider on 4 images" in text
    assert "vcdr 4 +0.100 +0.100 to +0.100 +0.100 +0.100 0.100" in text
    assert "Flags that would change: 2" in text
    assert "2_OD_&amp;lt;b.png Vertical cup/disc 0.65 not flagged Vertical cup/disc 0.75 large cup" in text
    assert "0.72 large cup, asymmetry Vertical cup/disc 0.82 large cup, thin rim, asymmetry" in text
    sources = re.findall(r'(?:src|href)="([^;]*)', (clinic.root / "compare.html").read_text("utf-8"))
    assert sources == ["data:image/png"] * 3 + ["data:image/jpeg"] * 8
    assert not (clinic.root / "ocupipe.db").exists()


def test_limits_of_agreement_lie_1_96_deviations_from_the_bias():
    pairs = [[{"measurements": {"x": a, "y": None}}, {"measurements": {"x": b, "y": 1}}] for a, b in ((1, 2), (4, 7))]
    (bias,) = measurement_differences([Pair(lines, "one person") for lines in pairs], QuantityCatalogue())
    assert (bias.estimate.value, *bias.limits) == pytest.approx((2, 2 - 1.96 * 2**0.5, 2 + 1.96 * 2**0.5))


@pytest.mark.parametrize(
    "eyes",
    [
        [{"file": "both.png", "position": position} for position in ("left", "right")],
        [{"file": eye, "patient": "1", "eye": eye, "captured_at": "2026-03-01T10:15:00"} for eye in ("OD", "OS")],
    ],
    ids=["in one image", "at one moment"],
)
def test_two_eyes_are_flagged_together_as_in_the_database(shipped, eyes):
    record = dict.fromkeys(("sha256", "patient", "eye", "position", "captured_at", "confidence", "conflict"))
    record |= {"file": "", "status": "measured", "pipeline": "ir", "subject": "ir"}
    pair = [record | eye | {"measurements": {"pupil_diameter_mm": mm}} for eye, mm in zip(eyes, (3, 6), strict=True)]
    assert flags_across_images(pair, shipped.quantity_catalogue) == [["unequal pupils"]] * 2


def test_a_labelled_folder_adds_accuracy_by_split_as_evaluate_has_it(tmp_path):
    labelled_folder(tmp_path / "eyes", drawn_eye, 4)
    (tmp_path / "config.yaml").write_text("pipelines: {other: {extends: ir, ellipse: ransac}}")
    lines = json_lines(ocupipe("compare", "ir", "other", "eyes", "--out", "page.html", "--json", cwd=tmp_path))
    (figures,) = json_lines(ocupipe("evaluate", "ir", "eyes", "--json", cwd=tmp_path))
    train, test = (line for line in lines if line["name"] == "iris_iou")
    assert (test["split"], test["a"], test["low"]) == ("test", pytest.approx(figures["iris_iou"]), None)
    assert train["low"] <= train["difference"] == pytest.approx(train["b"] - train["a"])
    text = text_of(tmp_path / "page.html")
    assert "on 4 images" in text
    assert f"iris_iou 1 {figures['iris_iou']:.3f}" in text.partition("eyes, test: 1 images")[2]


@pytest.mark.parametrize(
    ("pipeline", "image", "stages"),
    [
        ("fundus-superpixel", retina, ["superpixels", "decision_values", "smoothing", "ellipse"]),
        ("ir-forest", synthetic_eye, ["channel_intensity", "channel_canny", "pupil_edges", "combined_edges", "fits"]),
        ("auto", lambda: retina()[:, 110:], ["locator", "probability_of_disc"]),
    ],
    ids=["superpixels", "edges", "refused"],
)
def test_explain_draws_each_stage_in_order(tmp_path, pipeline, image, stages):
    (tmp_path / "eye.png").write_bytes(encoded(image(), "PNG"))
    finished = ocupipe("run", "eye.png", "--pipeline", pipeline, "--explain", "--out", "out", "--json", cwd=tmp_path)
    (record,) = json_lines(finished)
    assert re.search(".*".join(stages), " ".join(record["artifacts"]))
    drawn = [np.asarray(Image.open(tmp_path / file)) for name, file in record["artifacts"].items() if "stage" in name]
    assert all(image[60:].std() > 5 for image in drawn)


def test_a_resumed_run_measures_only_what_is_new_changed_or_failed(clinic):
    def run():
        return json_lines(clinic.command("run", "in", "--pipeline", "quick", "--json", "--resume", "journal"))

    for serial in range(4):
        clinic.drop(f"{serial}.png", probe_file(serial, RAISE if serial == 0 else 0))
    first, journal = run(), clinic.root / "journal"
    journal.write_bytes(journal.read_bytes()[:-9])  # cut off while it noted the last file
    clinic.drop("1.png", probe_file(9))
    second = run()
    assert clinic.analysed()[4:] == [0, 9, 3]
    assert (second[1]["measurements"]["serial"], second[2:]) == (9, first[2:])
    assert (run(), clinic.analysed()[7:]) == (second, [0])
    clinic.configure(probe={"offset": 100})
    assert run()[2]["measurements"]["serial"] == 102


def test_a_resumed_run_follows_a_changed_threshold_and_a_corrected_sidecar(clinic):
    def run(patient, threshold):
        clinic.configure(folder={"sidecar": {"suffix": ".json", "patient": "id"}}, flags={"vcdr": threshold})
        clinic.drop("a.json", json.dumps({"id": patient}).encode())
        (record,) = json_lines(clinic.command("run", "in/a.png", "--pipeline", "quick", "--json", "--resume", "notes"))
        return record["patient"], record["flagged"]

    clinic.drop("a.png", cup_file(1, 0.5))
    assert [run("3012", 0.7), run("3021", 0.7), run("3021", 0.4)] == [("3012", False), ("3021", False), ("3021", True)]


def test_resume_never_writes_into_someone_elses_file(clinic):
    before = (clinic.root / "config.yaml").read_bytes()
    assert "not written by --resume" in clinic.command("run", "in", "--resume", "config.yaml").stderr
    assert (clinic.root / "config.yaml").read_bytes() == before
