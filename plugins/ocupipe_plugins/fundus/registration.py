"""The fundus plugins, the kinds of stage that they are made of, and the shipped pipelines."""

from __future__ import annotations

from typing import Any

from ocupipe import Disc, Kind, Photo, Plugin, Ungradable, contracts
from ocupipe.stages import Assessor, Classifier, DiscFinder, Features, Smoothing, Superpixels
from ocupipe_plugins.fundus import assessor, methods, subject
from ocupipe_plugins.fundus.superpixel import stages


def _check(plugin: Any) -> None:
    from ocupipe_plugins.fundus import conformance

    getattr(conformance, f"check_{plugin.kind}")(plugin)


def _disc_fault(answer: Any, photo: Photo) -> str | None:
    return (
        contracts.type_fault(answer, Disc)
        or contracts.ellipse_fault(answer.outline)
        or contracts.side_fault(answer.apparent_eye)
    )


KINDS = (
    Kind(
        "assessor",
        Assessor,
        {
            "complete": lambda answer, photo, finding: contracts.answer_fault(answer, photo),
            "explain": lambda answer, photo, refusal: contracts.type_fault(answer, Ungradable),
        },
        _check,
    ),
    Kind("disc", DiscFinder, {"find": _disc_fault}, _check),
    Kind(
        "superpixels",
        Superpixels,
        {"segment": lambda answer, pixels: contracts.array_fault(answer, pixels.shape[:2], of="integers")},
        _check,
    ),
    Kind(
        "features",
        Features,
        {"describe": lambda answer, view, labels: contracts.array_fault(answer, (int(labels.max()) + 1, "k"))},
        _check,
    ),
    Kind(
        "classifier",
        Classifier,
        {
            "fit": lambda answer, features, is_cup, seed: contracts.weights_fault(answer),
            "decide": lambda answer, weights, features: contracts.array_fault(answer, (len(features),)),
        },
        _check,
    ),
    Kind(
        "smoothing", Smoothing, {"smooth": lambda answer, values: contracts.array_fault(answer, values.shape)}, _check
    ),
)

PLUGINS: list[type[Plugin]] = [
    subject.Fundus,
    subject.CupToDisc,
    subject.DiscToFovea,
    assessor.FundusAssessor,
    methods.SuperpixelCup,
    methods.CupNetwork,
    methods.DiscNetwork,
    methods.OpticDiscGate,
    *stages.PLUGINS,
]


def _gates(**confidence: float) -> list[Any]:
    return [
        "blank",
        {"use": "subject", "expected": "fundus"},
        "optic-disc",
        {"use": "resolution", "fewest_pixels": 40},
        {"use": "quality", "least_contrast": 0.15},
        "anatomy",
        {"use": "confidence", **confidence},
    ]


PIPELINES: dict[str, dict[str, Any]] = {
    "fundus": {
        "method": "cup-network",
        "assessor": "fundus",
        "locator": "network",
        "ellipse": "direct",
        "gates": _gates(least=0.45, unless_quality=0.35),
    },
    "fundus-superpixel": {
        "method": "superpixel-cup",
        "assessor": "fundus",
        "disc": "network",
        "superpixels": "slic",
        "features": ["mean-intensity", "center-surround", "location"],
        "classifier": "linear-svm",
        "smoothing": "mean",
        "ellipse": "direct",
        "gates": _gates(least=0.65),
    },
}
