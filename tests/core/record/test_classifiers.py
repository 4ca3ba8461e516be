"""Classifiers and shadow pipelines together: in views, exports, reports and comparisons of stored results."""

import json

import pandas
import pytest

from ocupipe import UsageError
from ocupipe.cli import build_app
from ocupipe.clinic.reporting import export
from ocupipe.reports.visit_pages import examinations_of
from support.images import cup_file, probe_file
from support.plugins.probe import REFUSE

PLUGIN = """
from ocupipe import Finding, Measurement, Method, Quantity, hookimpl

LABELS = ("none", "mild", "severe")

class Grading(Method):
    name = "grading"
    quantities = [Quantity("grade", "Retinopathy grade", categories=LABELS), Quantity("stage", "Stage", words=LABELS)]

    label: str

    def analyse(self, photo):
        # As with the swelling score, a cup pipeline gives one of these measurements too.
        measurements = [Measurement("stage", LABELS.index(self.label)), Measurement("disc_height_px", 32)]
        return Finding("fundus", measurements, categories={"grade": self.label})

@hookimpl
def ocupipe_plugins():
    return [Grading]
"""
RIGHT, LEFT = "0819_20260301_OD.png", "0819_20260301_OS.png"


@pytest.fixture
def trial(bench):
    """`quick` and `graded` are in use. `other` and `regraded` are their shadows."""
    (bench.root / "plugins/grading.py").write_text(PLUGIN)
    classifiers = {
        "graded": {"method": "grading", "label": "mild"},
        "regraded": {"method": "grading", "label": "severe"},
    }
    bench.configure(
        {"pipeline": ["quick", "graded"], "shadow": ["other", "regraded"]},
        pipelines=bench.settings["pipelines"] | classifiers,
        flags={"grade": ["severe"]},
    )
    bench.drop_all({RIGHT: cup_file(1, 0.4), LEFT: cup_file(2, 0.4)})
    return bench


@pytest.fixture
def printed(trial, capsys, monkeypatch):
    def run(*arguments):
        capsys.readouterr()
        build_app()(list(arguments), standalone_mode=False)
        return capsys.readouterr().out

    monkeypatch.chdir(trial.root)
    return run


def test_a_label_is_in_the_views_the_terminal_the_exports_and_the_reports_heading(trial, printed, tmp_path):
    assert trial.rows("SELECT DISTINCT categories FROM history ORDER BY pipeline") == [("grade=mild",), (None,)]
    assert "graded  measured  grade=mild stage=1 (mild)" in printed("results", "--pipeline", "graded")
    export(trial.clinic, tmp_path / "long.csv", "csv")
    table = pandas.read_csv(tmp_path / "long.csv").query("pipeline == 'graded'")
    assert table[["grade", "stage", "stage_label"]].to_numpy().tolist() == [["mild", 1, "mild"]] * 2
    export(trial.clinic, tmp_path / "visits.ndjson", "fhir")
    resources = [entry["resource"] for entry in json.loads((tmp_path / "visits.ndjson").read_text())["entry"]]
    assert [each["valueCodeableConcept"]["text"] for each in resources if "valueCodeableConcept" in each] == 4 * [
        "mild"
    ]
    record = trial.clinic.record_of("0819")
    titles = [each.title for each in examinations_of(record.visits[0].results, record.settings)]
    assert titles == ["Optic disc (quick)", "Retinopathy grade (graded)"]


def test_the_terminal_marks_a_shadow_and_its_label_raises_no_flag(trial, printed):
    assert "regraded (shadow)  measured  grade=severe" in printed("results")
    assert "quick, graded, other (shadow), regraded (shadow)" in printed("check")
    assert printed("results", "--flagged") == ""


def test_a_classifiers_result_does_not_close_the_retake_of_an_image_that_the_cup_pipeline_refused(trial):
    trial.drop("7_20260301_OD.png", probe_file(3, REFUSE))
    assert trial.result("7_20260301_OD.png", "graded").measured
    assert trial.rows("SELECT patient, eye, kind FROM followups") == [("7", "OD", "retake")]
    assert "OD is not measured" in trial.rows("SELECT remarks FROM queue WHERE patient = '7'")[0][0]


@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_a_shadow_has_its_own_columns_in_a_wide_export_and_changes_no_other(trial, tmp_path, form):
    trial.review("reject", LEFT)
    trial.review("reject", LEFT, pipeline="graded")
    export(trial.clinic, tmp_path / "wide", form, wide=True)
    table = getattr(pandas, f"read_{form}")(tmp_path / "wide").set_index("eye")
    columns = ["status", "vcdr", "other.vcdr", "grade", "regraded.grade"]
    assert table.loc["OD", columns].tolist() == pytest.approx(["measured", 0.4, 0.5, "mild", "severe"], abs=0.01)
    assert table.loc["OS", ["status", "other.status"]].tolist() == ["ungradable", "measured"]


def test_compare_scores_the_stored_results_of_both_pipelines_against_the_graders(trial, printed):
    cup = {"x": 20, "y": 20, "major": 16, "minor": 8, "angle": 90}
    trial.review("correct", RIGHT, {"cup": cup})
    trial.review("correct_categories", RIGHT, {"grade": "severe"}, pipeline="graded")
    trial.review("accept", LEFT, pipeline="graded")
    trial.review("correct", LEFT, {"cup": cup})

    def scores(*pipelines):
        lines = map(json.loads, printed("compare", *pipelines, "--json").splitlines())
        return {(line["name"], line.get("reference")): (line["a"], line["b"]) for line in lines}

    cups, grades = scores("quick", "other"), scores("graded", "regraded")
    assert cups["vcdr", None] == pytest.approx((0.4, 0.5), abs=0.01)
    assert cups["vcdr_error", "corrected"] == pytest.approx((0.1, 0), abs=0.01)
    assert (grades["grade_accuracy", "corrected"], grades["grade_accuracy", "accepted or corrected"]) == (
        (0, 1),
        (0.5, 0.5),
    )


def test_compare_says_how_to_get_results_for_a_pipeline_that_has_none(printed):
    with pytest.raises(UsageError, match=r"'fundus' has no stored results \(these have: graded, .*`shadow`"):
        printed("compare", "quick", "fundus")
