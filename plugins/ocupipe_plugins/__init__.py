"""The built-in plugins and pipelines. They arrive through the entry point, as anyone else's would."""

from __future__ import annotations

from typing import Any

from ocupipe import OUTPUT_KIND, Kind, Plugin, hookimpl
from ocupipe_plugins import auto, ellipses, gates, identity, networks, onnx_models, outputs
from ocupipe_plugins.fundus import registration as fundus_registration
from ocupipe_plugins.infrared import registration as infrared_registration
from ocupipe_plugins.vessels import registration as vessels_registration


@hookimpl
def ocupipe_kinds() -> list[Kind]:
    return [*fundus_registration.KINDS, *infrared_registration.KINDS, OUTPUT_KIND]


@hookimpl
def ocupipe_plugins() -> list[type[Plugin]]:
    shared: list[type[Plugin]] = [networks.LocatorNetwork, ellipses.Direct, ellipses.Ransac, auto.ByContent]
    return [
        *fundus_registration.PLUGINS,
        *infrared_registration.PLUGINS,
        *gates.PLUGINS,
        *identity.PLUGINS,
        *outputs.PLUGINS,
        *shared,
        *vessels_registration.PLUGINS,
        onnx_models.OnnxModel,
    ]


@hookimpl
def ocupipe_pipelines() -> dict[str, dict[str, Any]]:
    by_content = {"method": "by-content", "assessor": "fundus", "fundus": "fundus", "ir": "ir", "gates": ["blank"]}
    pipelines = fundus_registration.PIPELINES | infrared_registration.PIPELINES | vessels_registration.PIPELINES
    pipelines["auto"] = by_content
    return {
        name: {"splitter": "side-by-side", **choices, "model": networks.SHIPPED / name}
        for name, choices in pipelines.items()
    }
