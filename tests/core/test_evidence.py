"""The statistics of `evaluate` and `compare`, against values that are published or worked by hand."""

from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import cohen_kappa_score, roc_auc_score

from ocupipe import Example, Quantity
from ocupipe.model.catalogue import QuantityCatalogue
from ocupipe.training import statistics
from ocupipe.training.comparison import compare_lines
from ocupipe.training.comparison.report import write_report
from ocupipe.training.labelled import diagnosis_of, label_of
from ocupipe.training.screening import choose_criterion
from support.clinic import json_lines
from support.images import cup_file, probe_file
from support.plugins.probe import REFUSE


def test_a_proportion_has_wilsons_interval_and_a_persons_second_eye_adds_nothing_if_it_always_agrees():
    hits, people = np.arange(18) < 11, np.arange(18)
    assert statistics.proportion(hits, people) == pytest.approx((11 / 18, 0.3862, 0.7969), abs=1e-4)
    assert statistics.proportion(hits.repeat(2), people.repeat(2)) == pytest.approx((11 / 18, 0.3862, 0.7969), abs=1e-4)
    assert statistics.proportion(people >= 0, people) == pytest.approx((1, 0.8241, 1), abs=1e-4)


def test_a_mean_is_resampled_by_person_and_one_person_gives_no_interval():
    values, people = np.random.default_rng(0).normal(size=40), np.arange(40)
    estimate = statistics.mean(values, people)
    assert (estimate.high - estimate.low) / 2 == pytest.approx(2.023 * values.std(ddof=1) / 40**0.5, rel=0.08)
    assert statistics.mean(values.repeat(5), people.repeat(5)) == pytest.approx(estimate)
    assert statistics.mean(values, 0 * people)[1:] == (None, None)


def test_the_auc_kappa_and_intraclass_correlation_are_the_usual_ones():
    first, second = np.random.default_rng(0).integers(4, size=(2, 30))
    people = np.arange(30)
    assert statistics.auc_statistic(first, second > 1)(np.ones(30)) == pytest.approx(roc_auc_score(second > 1, first))
    for weights in (None, "quadratic"):
        found = statistics.kappa(first, second, people, 4, quadratic=bool(weights)).value
        assert found == pytest.approx(cohen_kappa_score(first, second, weights=weights))
    # The mean squares are 14 between eyes, 6 between methods, and 0 for the residual.
    pairs = np.array([[0, 2], [1, 3], [5, 7]], float)
    assert statistics.intraclass_correlation(pairs, np.arange(3)).value == pytest.approx(14 / (14 + 2 * 6 / 3))


def test_evaluate_gives_thresholds_and_the_flags_accuracy_from_diagnoses_alone(clinic):
    eyes = [
        ("a", 0.8, 1),
        ("a", 0.75, 1),
        ("b", 0.62, 1),
        ("b", 0.3, 0),
        ("c", 0.52, 0),
        ("c", 0.42, 0),
        ("d", None, 1),
    ]
    rows = ["image,mask,split,subject,eye,glaucoma"]
    for index, (person, ratio, glaucoma) in enumerate(eyes):
        clinic.drop(f"{index}.png", cup_file(index, ratio) if ratio else probe_file(index, REFUSE))
        rows.append(f"{index}.png,,test,{person},{'OS' if index % 2 else 'OD'},{glaucoma}")
    clinic.drop("labels.csv", "\n".join([*rows, "unlabelled.png,,test,e,OD,"]).encode())
    clinic.configure(flags={"vcdr": 0.7, "rim": None})
    (figures,) = json_lines(clinic.command("evaluate", "quick", "in", "--json"))

    def accuracy(rows, key, value):
        (row,) = (row for row in rows if row[key] == value)
        assert row["sensitivity_low"] <= row["sensitivity"] <= row["sensitivity_high"]
        return pytest.approx((row["sensitivity"], row["specificity"]))

    assert (figures["images"], figures["auc"], figures["positives"], figures["ungradable_positives"]) == (7, 1, 4, 1)
    assert accuracy(figures["thresholds"], "threshold", 0.7) == (2 / 3, 1)
    assert accuracy(figures["thresholds"], "threshold", 0.5) == (1, 2 / 3)
    assert accuracy(figures["by_patient"]["thresholds"], "threshold", 0.7) == (1 / 2, 1)
    assert accuracy(figures["flags"], "flag", "asymmetry") == (1 / 3, 1)
    assert accuracy(figures["flags"], "flag", "any flag") == (1, 1)
    assert (clinic.root / figures["plots"][0]).read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("labels", [("normal", "glaucoma"), ("glaucoma", "normal"), ("yes", "no"), ("well", "ill")])
def test_a_one_means_disease_in_whichever_order_a_classifier_has_its_two_labels(labels):
    category = Quantity("glaucoma", "Glaucoma", categories=labels)
    (diseased,) = {"glaucoma", "yes", "ill"} & set(labels)
    for cell in ("1", diseased.upper()):
        example = Example(Path("a.png"), None, "test", "a", labels={"glaucoma": cell})
        assert (label_of(example, category), diagnosis_of(example, "glaucoma", [category])) == (diseased, True)
    line = {"measurements": {"glaucoma": labels[0]} | {f"glaucoma_probability_{label}": 0.5 for label in labels}}
    criterion = choose_criterion([line], "glaucoma", None, QuantityCatalogue())
    assert criterion.measurement == f"glaucoma_probability_{diseased}"


def test_stored_results_are_scored_against_the_graders_corrections(shipped, tmp_path):
    def stored(image, pipeline, ratio, label, **more):
        cup = {"type": "ellipse", "x": 50, "y": 50, "major": 100 * ratio, "minor": 100 * ratio, "angle": 0}
        line = dict.fromkeys(("reason", "eye", "position", "captured_at", "confidence", "conflict"))
        line |= {"file": f"{image}.png", "sha256": str(image), "patient": str(image // 2), "fingerprint": pipeline}
        line |= {"pipeline": pipeline, "status": "measured", "subject": "fundus", "shapes": {"cup": cup}}
        return line | {"measurements": {"vcdr": ratio, "grade": label}} | more

    first = [stored(image, "live", 0.4, "none") for image in range(7)]
    second = [stored(image, "shadow", 0.5, "mild" if image < 3 else "none") for image in range(6)]
    reference = [stored(image, "live", 0.5, "mild", review="corrected") for image in range(4)]
    reference.append(stored(5, "live", 0.4, "none", review="accepted"))
    lines = write_report(compare_lines(first, second, reference, shipped.quantity_catalogue), tmp_path / "page.html")
    found = {(line["name"], line.get("reference")): line for line in lines}
    assert [found["vcdr", None][key] for key in ("difference", "eyes", "people")] == pytest.approx([0.1, 6, 3])
    assert found["grade", None]["difference"] == 0.5
    assert found["vcdr_error", "corrected"]["difference"] == pytest.approx(-0.1)
    assert found["vcdr_error", "accepted or corrected"]["difference"] == pytest.approx(-0.06)
    assert (found["grade_accuracy", "corrected"]["a"], found["grade_accuracy", "corrected"]["b"]) == (0, 0.75)
    assert found["cup_dice", "corrected"]["a"] == pytest.approx(2 * 16 / (16 + 25), abs=0.005)
    assert "Results that a grader corrected: 4 eyes" in (tmp_path / "page.html").read_text("utf-8")
