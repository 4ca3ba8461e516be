"""The kinds of stage, plugins and pipelines that the infrared modality registers."""

from __future__ import annotations

from typing import Any

from ocupipe import Kind, Plugin, contracts
from ocupipe.stages import Channels, Edges
from ocupipe_plugins.infrared import channels, edges, finder, methods, subject


def _check(plugin: Any) -> None:
    from ocupipe_plugins.infrared import conformance

    getattr(conformance, f"check_{plugin.kind}")(plugin)


KINDS = (
    Kind(
        "channels",
        Channels,
        {"compute": lambda answer, grey: contracts.array_fault(answer, grey.shape, (*grey.shape, "k"))},
        _check,
    ),
    Kind(
        "edges",
        Edges,
        {
            "fit": lambda answer, views, channels, seed: contracts.weights_fault(answer),
            "detect": lambda answer, grey, channels, weights: contracts.edge_maps_fault(answer, grey.shape),
        },
        _check,
    ),
)

PLUGINS: list[type[Plugin]] = [
    # Measurements are listed in the order of their declaration, and a video's own should come before its iris.
    *(subject.InfraredVideo, subject.Infrared, subject.PupilAndLids),
    *(finder.EyeFinder, finder.SideBySide, finder.Upright, finder.PupilShows),
    *(methods.IrisEdges, methods.IrisNetwork),
    *(channels.Intensity, channels.CannyChannel, channels.AnisotropicDiffusion),
    *(edges.StructuredForest, edges.CannyEdges),
]


def _gates(confidence: float) -> list[Any]:
    return [
        "blank",
        {"use": "subject", "expected": "ir", "locator": "eye-finder"},
        {"use": "resolution", "fewest_pixels": 48, "locator": "eye-finder"},
        {"use": "quality", "least_contrast": 0.25, "locator": "eye-finder"},
        "pupil-shows",
        "upright",
        {"use": "anatomy", "least_pupil_visible": 0.15},
        {"use": "confidence", "least": confidence},
    ]


PIPELINES: dict[str, dict[str, Any]] = {
    "ir": {
        "method": "iris-network",
        "locator": "eye-finder",
        "ellipse": "direct",
        "gates": _gates(0.65),
    },
    "ir-forest": {
        "method": "iris-edges",
        "locator": "eye-finder",
        "channels": ["intensity", "canny", "anisotropic-diffusion"],
        # Every tree at a quarter of the places is as accurate as the paper's setting, with half as many votes.
        "edges": {"use": "structured-forest", "stride": 4, "trees_per_location": 8},
        "ellipse": "ransac",
        "gates": _gates(0.25),
    },
}
