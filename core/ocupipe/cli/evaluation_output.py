"""What `ocupipe evaluate` prints."""

from __future__ import annotations

from typing import Any

from ocupipe.console import say, say_rows
from ocupipe.training.evaluation import Classification, Evaluation
from ocupipe.training.screening import Accuracy, Cases
from ocupipe.training.statistics import Estimate

_MOST_THRESHOLDS = 20


def evaluation_json(evaluation: Evaluation) -> dict[str, Any]:
    line: dict[str, Any] = dict(evaluation.figures)
    if evaluation.screening:
        line |= evaluation.screening.as_json()
    if evaluation.classifications:
        line["categories"] = [each.as_json() for each in evaluation.classifications]
    return line | {"plots": list(map(str, evaluation.plots))}


def print_evaluation(evaluation: Evaluation) -> None:
    for name, value in evaluation.figures.items():
        places = 0 if name == "images" else 4
        say(f"  {name:<30}{value:>9.{places}f}")
    for classification in evaluation.classifications:
        _print_classification(classification)
    if screening := evaluation.screening:
        _print_cases(f"{screening.diagnosis} by eye", screening.by_eye)
        if len(screening.by_patient.people) < len(screening.by_eye.people):
            _print_cases(f"{screening.diagnosis} by patient", screening.by_patient)
    for plot in evaluation.plots:
        say(f"  plot: {plot}")


def _print_classification(classification: Classification) -> None:
    figures = ", ".join(f"{name} {_with_interval(each)}" for name, each in classification.figures().items())
    say("")
    say(f"{classification.quantity.name} on {len(classification.labelled)} measured images: {figures}")
    rows = []
    for (label, accuracy), counts in zip(classification.by_label().items(), classification.confusion(), strict=True):
        predicted = {
            f"as {name}": count for name, count in zip(classification.quantity.categories, counts, strict=True)
        }
        rows.append({"true label": label, **predicted, **_accuracy_cells(accuracy)})
    say_rows(rows, as_json=False)


def _print_cases(title: str, cases: Cases) -> None:
    counts = cases.counts()
    say("")
    say(
        f"{title}: {counts['positives']} positive, of which {counts['ungradable_positives']} ungradable; "
        f"{counts['negatives']} negative, of which {counts['ungradable_negatives']} ungradable"
    )
    say_rows([{"flag": label, **_accuracy_cells(row)} for label, row in cases.flag_accuracy().items()], as_json=False)
    say("")
    if cases.criterion is None:
        say("For a table of thresholds, name a number that the pipeline gives with --measurement.")
        return
    heading = f"{cases.criterion.measurement} at or {cases.criterion.direction}"
    rows = []
    for threshold, row in cases.thresholds(_MOST_THRESHOLDS).items():
        mark = " (in use)" if threshold == cases.criterion.configured else ""
        rows.append({heading: f"{threshold:g}{mark}", **_accuracy_cells(row)})
    say_rows(rows, as_json=False)
    say(f"AUC {_with_interval(cases.auc())}, over the {cases.scored.sum()} that have a value")


def _accuracy_cells(accuracy: Accuracy) -> dict[str, object]:
    return {
        "sensitivity (95%)": _with_interval(accuracy.sensitivity),
        "specificity (95%)": _with_interval(accuracy.specificity),
        "true positives": accuracy.true_positives,
        "false positives": accuracy.false_positives,
    }


def _with_interval(estimate: Estimate) -> str:
    if estimate.value is None:
        return "-"
    if estimate.low is None:
        return f"{estimate.value:.3f}"
    return f"{estimate.value:.3f} ({estimate.low:.3f} to {estimate.high:.3f})"
