"""The built-in plugins and pipelines. They arrive through the entry point, as anyone else's would."""

from __future__ import annotations

from typing import Any

from ocupipe import Kind, Plugin, hookimpl
from ocupipe.plugin.output import OUTPUT_KIND
from ocupipe_plugins import auto, ellipses, gates, identity, networks, outputs
from ocupipe_plugins.fundus import kinds as fundus_kinds
from ocupipe_plugins.fundus import offer as fundus_offer
from ocupipe_plugins.infrared import registration as infrared
from ocupipe_plugins.vessels import offer as vessels_offer


@hookimpl
def ocupipe_kinds() -> list[Kind]:
    return [*fundus_kinds.KINDS, *infrared.KINDS, OUTPUT_KIND]


@hookimpl
def ocupipe_plugins() -> list[type[Plugin]]:
    shared: list[type[Plugin]] = [networks.LocatorNetwork, ellipses.Direct, ellipses.Ransac, auto.ByContent]
    return [
        *fundus_offer.PLUGINS,
        *infrared.PLUGINS,
        *gates.PLUGINS,
        *identity.PLUGINS,
        *outputs.PLUGINS,
        *shared,
        *vessels_offer.PLUGINS,
    ]


@hookimpl
def ocupipe_pipelines() -> dict[str, dict[str, Any]]:
    by_content = {"method": "by-content", "fundus": "fundus", "ir": "ir", "gates": ["blank"]}
    pipelines = fundus_offer.PIPELINES | infrared.PIPELINES | vessels_offer.PIPELINES | {"auto": by_content}
    return {
        name: {"splitter": "side-by-side", **choices, "model": networks.SHIPPED / name}
        for name, choices in pipelines.items()
    }
