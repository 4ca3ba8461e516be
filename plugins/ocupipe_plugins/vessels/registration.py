"""The plugins and the pipeline for vessels."""

from __future__ import annotations

from typing import Any

from ocupipe import Plugin
from ocupipe_plugins.vessels.gate import VesselView
from ocupipe_plugins.vessels.method import VesselNetwork
from ocupipe_plugins.vessels.subject import Vessels

PLUGINS: list[type[Plugin]] = [Vessels, *map(type, Vessels.own_measurers), VesselNetwork, VesselView]

_GATES = [
    "blank",
    {"use": "subject", "expected": "fundus"},
    {"use": "quality", "most_burnt_share": 1},  # a burnt disc hides a cup, but no vessel beyond it
    "vessel-view",
    {"use": "confidence", "least": 0.3},
]
PIPELINES: dict[str, dict[str, Any]] = {
    "fundus-vessels": {
        "method": "vessel-network",
        "assessor": "fundus",
        "disc": "network",
        "disc_gates": ["optic-disc"],
        "gates": _GATES,
    }
}
