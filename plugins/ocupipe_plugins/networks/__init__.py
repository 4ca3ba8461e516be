"""Stages that are segmentation networks, run by ONNX Runtime."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ocupipe import ModelFolder, Photo, Plugin, Sighting, model_folder

SHIPPED = Path(__file__).parent.parent / "models"


@dataclass(frozen=True)
class LocatorSighting(Sighting):
    """A sighting by the locator network, with the log odds of each of `views.LOCATOR_FAULTS` that its model knows."""

    faults: Mapping[str, float] = field(default_factory=dict)


class LocatorNetwork(Plugin):
    """Finds the disc or iris in a reduced copy of the whole image. `model` is one that the pipeline `auto` trained."""

    kind = "locator"
    name = "network"

    model: ModelFolder = SHIPPED / "auto"

    def check(self) -> None:
        model_folder.verify(self.model, "by-content", {})

    def locate(self, photo: Photo) -> Sighting:
        from ocupipe_plugins.networks.locating import locate

        def infer() -> Sighting:
            found = locate(photo, self.model)
            photo.sketch(f"locator: {found.subject or 'no eye'}", photo.pixels, shapes={"region": found.region})
            return LocatorSighting(found.subject, found.region, found.faults)

        return photo.remember(self, infer)
