"""The built-in plugins and pipelines. They arrive through the entry point, as anyone else's would."""

from __future__ import annotations

from typing import Any

from ocupipe import Plugin, hookimpl
from ocupipe_plugins import (
    auto,
    channels,
    classifiers,
    edges,
    ellipses,
    features,
    fundus,
    gates,
    infrared,
    networks,
    smoothing,
    superpixels,
)
from ocupipe_plugins.networks import SHIPPED


@hookimpl
def ocupipe_plugins() -> list[type[Plugin]]:
    return [
        *(networks.LocatorNetwork, networks.DiscNetwork),
        *(superpixels.Slic, superpixels.Felzenszwalb, superpixels.Watershed),
        *(features.MeanIntensity, features.CenterSurround, features.Location),
        *(classifiers.LinearSvm, classifiers.RbfSvm, classifiers.RandomForest),
        *(smoothing.Mean, smoothing.Gaussian, smoothing.NoSmoothing),
        *(ellipses.Direct, ellipses.Ransac),
        *(channels.Intensity, channels.CannyChannel, channels.AnisotropicDiffusion),
        *(edges.StructuredForest, edges.CannyEdges),
        *(gates.Blank, gates.SubjectGate, gates.Resolution, gates.ImageQuality, gates.Anatomy, gates.Confidence),
        *(fundus.SuperpixelCup, fundus.CupNetwork, infrared.IrisEdges, infrared.IrisNetwork, auto.ByContent),
    ]


def _gates(subject: str, confidence: float) -> list[Any]:
    infrared = subject == "ir"
    return [
        "blank",
        {"use": "subject", "expected": subject},
        {"use": "resolution", "fewest_pixels": 48 if infrared else 40},
        {"use": "quality", "least_contrast": 0.25 if infrared else 0.15},
        "anatomy",
        {"use": "confidence", "least": confidence},
    ]


@hookimpl
def ocupipe_pipelines() -> dict[str, dict[str, Any]]:
    pipelines: dict[str, dict[str, Any]] = {
        "fundus-superpixel": {
            "method": "superpixel-cup",
            "disc": "network",
            "superpixels": "slic",
            "features": ["mean-intensity", "center-surround", "location"],
            "classifier": "linear-svm",
            "smoothing": "mean",
            "ellipse": "direct",
            "gates": _gates("fundus", 0.65),
        },
        "ir-forest": {
            "method": "iris-edges",
            "locator": "network",
            "channels": ["intensity", "canny", "anisotropic-diffusion"],
            "edges": "structured-forest",
            "ellipse": "ransac",
            "gates": _gates("ir", 0.25),
        },
        "fundus": {"method": "cup-network", "locator": "network", "ellipse": "direct", "gates": _gates("fundus", 0.45)},
        "ir": {"method": "iris-network", "locator": "network", "ellipse": "direct", "gates": _gates("ir", 0.65)},
        "auto": {"method": "by-content", "fundus": "fundus", "ir": "ir", "gates": ["blank"]},
    }
    return {name: choices | {"model": SHIPPED / name} for name, choices in pipelines.items()}
