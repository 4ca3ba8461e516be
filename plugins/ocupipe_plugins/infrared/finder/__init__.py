"""The stages that use the eye finder, a small network that detects irises in the whole frame."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from ocupipe import Box, Finding, ModelFolder, Photo, Plugin, Sighting, Stage, Ungradable, model_folder
from ocupipe.stages import Locator
from ocupipe_plugins.networks import SHIPPED, LocatorNetwork

if TYPE_CHECKING:
    from ocupipe_plugins.infrared.finder.inference import Detections

MODEL_METHOD = "eye-finder"
_CONFIDENT = 0.9
DARK_IRIS = "The pupil cannot be distinguished from the iris, as in a dark eye under visible light; use infrared."


class Turned(Ungradable):
    """An eye that is not upright. `quarter_turns` anticlockwise make it upright."""

    def __init__(self, quarter_turns: int) -> None:
        how = "upside down" if quarter_turns == 2 else "on its side"
        super().__init__(f"The eye is {how}. If the camera is mounted that way, set its folder's `turned`.")
        self.quarter_turns = quarter_turns


@dataclass(frozen=True)
class IrisSighting(Sighting):
    open_share: float
    """The height of the iris between the lids, over its width."""


class FinderStage(Plugin):
    model: ModelFolder = SHIPPED / "eye-finder"

    def check(self) -> None:
        model_folder.verify(self.model, MODEL_METHOD, {})

    def detect(self, photo: Photo) -> Detections:
        from ocupipe_plugins.infrared.finder.inference import detect_eyes
        from ocupipe_plugins.infrared.measurements import grey_of

        return photo.remember((detect_eyes, self.model), lambda: detect_eyes(grey_of(photo), self.model))


class EyeFinder(FinderStage):
    """Finds a clear infrared eye in a quarter of the locator's time, and passes every other image to `otherwise`."""

    kind = "locator"
    name = "eye-finder"

    otherwise: Annotated[Locator, Stage("locator")] = LocatorNetwork()

    def locate(self, photo: Photo) -> Sighting:
        def find() -> Sighting:
            detections = self.detect(photo)
            if detections.infrared < _CONFIDENT or not detections.eyes or detections.eyes[0].confidence < _CONFIDENT:
                return self.otherwise.locate(photo)
            photo.sketch("locator: ir", photo.pixels, shapes={"region": detections.eyes[0].iris})
            return IrisSighting("ir", detections.eyes[0].iris, detections.eyes[0].open_share)

        return photo.remember(self, find)


class SideBySide(EyeFinder):
    """Separates two eyes in one frame, or two photographs on one sheet."""

    kind = "splitter"
    name = "side-by-side"

    @cached_property
    def _locator(self) -> EyeFinder:
        """It is equal to a pipeline's own `eye-finder`, so the two share their results for an image."""
        return EyeFinder(model=self.model, otherwise=self.otherwise)

    def split(self, photo: Photo) -> list[Box]:
        from ocupipe_plugins.infrared.finder.splitting import split

        return split(photo, self._locator)


class FinderGate(FinderStage):
    kind = "gate"

    def after(self, photo: Photo, finding: Finding) -> None:
        pass


class Upright(FinderGate):
    """Refuses an infrared eye that is upside down or on its side, by odds of `least_odds` or more."""

    name = "upright"

    least_odds: float = Field(default=3, gt=0)

    def before(self, photo: Photo) -> None:
        from ocupipe_plugins.infrared.finder.inference import turns_to_upright

        eyes = self.detect(photo).eyes
        if eyes and (turns := turns_to_upright(photo.pixels, eyes[0], self.model, self.least_odds)):
            raise Turned(turns)


class PupilShows(FinderGate):
    """Refuses an eye whose iris is as dark as its pupil, so that one could be mistaken for the other."""

    name = "pupil-shows"

    def before(self, photo: Photo) -> None:
        from ocupipe_plugins.infrared.finder.inference import has_dark_iris

        eyes = self.detect(photo).eyes
        if eyes and has_dark_iris(photo.pixels, eyes[0], self.model):
            raise Ungradable(DARK_IRIS)

    def after(self, photo: Photo, finding: Finding) -> None:
        from ocupipe_plugins.infrared.finder.inference import mistook_iris_for_pupil

        eyes = self.detect(photo).eyes
        if eyes and eyes[0].confidence >= _CONFIDENT and mistook_iris_for_pupil(finding, eyes[0]):
            raise Ungradable(DARK_IRIS)
