"""Guards the shipped models against a fall in accuracy, on the test splits of the sets in OCUPIPE_DATA."""

from dataclasses import replace

import pytest

from ocupipe.training.evaluation import evaluate
from ocupipe.training.labelled import read_labelled


@pytest.mark.parametrize(
    ("pipeline", "folder", "bounds"),
    [
        (
            "auto",
            "fundus/origa",
            {
                "measured": 1,
                "disc_dice": 0.96,
                "side_correct": 0.99,
                "cup_dice": 0.862,
                "vcdr_error": 0.075,
                "interval_covers": 0.87,
            },
        ),
        (
            "auto",
            "fundus/refuge-canon",
            {"disc_dice": 0.95, "cup_dice": 0.887, "vcdr_error": 0.038, "interval_covers": 0.95},
        ),
        ("auto", "fundus/drishti", {"disc_dice": 0.97, "cup_dice": 0.91}),
        ("auto", "fundus/papila", {"disc_dice": 0.95, "cup_dice": 0.80, "vcdr_error": 0.083}),
        ("auto", "fundus/palm", {"disc_found": 0.97}),
        ("fundus-superpixel", "fundus/origa", {"disc_dice": 0.95, "cup_overlap_error": 0.26, "vcdr_error": 0.085}),
        ("auto", "ir/casia-interval", {"iris_iou": 0.95, "pupil_iou": 0.96, "opening_iou": 0.94}),
        ("auto", "ir/iitd", {"iris_iou": 0.95, "pupil_iou": 0.96}),
        ("auto", "ir/mmu", {"iris_iou": 0.91, "pupil_iou": 0.92}),
        ("ir-forest", "ir/mmu", {"iris_iou": 0.85, "pupil_iou": 0.90, "pupil_ap": 0.6}),
    ],
)
def test_accuracy_holds(shipped, data, pipeline, folder, bounds):
    if not any((data / folder).glob("images/*")):
        pytest.skip(f"the images of {folder} are not in OCUPIPE_DATA")
    labelled = read_labelled(data / folder, "test")
    if pipeline == "ir-forest":  # matching its edges is slow
        labelled = replace(labelled, examples=labelled.examples[::5])
    figures, _ = evaluate(shipped.ready(pipeline), labelled)
    assert figures["measured"] >= 0.96
    for name, bound in bounds.items():
        assert figures[name] <= bound if name.endswith("_error") else figures[name] >= bound, (name, figures[name])
