"""The stages that rest on the eye finder: a small network that looks at the whole frame."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from ocupipe import Box, Finding, ModelFolder, Photo, Plugin, Sighting, Stage, Ungradable, model_folder
from ocupipe.stages import Locator
from ocupipe_plugins.gates import BaseGate
from ocupipe_plugins.infrared.finder.classes import MODEL_METHOD
from ocupipe_plugins.networks import SHIPPED, LocatorNetwork

if TYPE_CHECKING:
    from ocupipe_plugins.infrared.finder.looking import Glance

_SURE = 0.9
DARK_IRIS = "The pupil cannot be told from the iris, as in a dark eye under visible light; use infrared."


class Turned(Ungradable):
    """An eye that is not upright. `quarter_turns` anticlockwise would put it right."""

    def __init__(self, quarter_turns: int) -> None:
        how = "upside down" if quarter_turns == 2 else "on its side"
        super().__init__(f"The eye is {how}. If the camera is mounted so, set its folder's `turned`.")
        self.quarter_turns = quarter_turns


@dataclass(frozen=True)
class IrisSighting(Sighting):
    open_share: float
    """The height of what the lids leave of the iris, over its width."""


class FinderStage(Plugin):
    model: ModelFolder = SHIPPED / "eye-finder"

    def check(self) -> None:
        model_folder.verify(self.model, MODEL_METHOD, {})

    def glance(self, photo: Photo) -> Glance:
        from ocupipe_plugins.infrared.finder.looking import glance
        from ocupipe_plugins.infrared.measurements import grey_of

        return photo.remember((glance, self.model), lambda: glance(grey_of(photo), self.model))


class EyeFinder(FinderStage):
    """Finds a plain infrared eye in a quarter of the locator's time, and leaves every other picture to `otherwise`."""

    kind = "locator"
    name = "eye-finder"

    otherwise: Annotated[Locator, Stage("locator")] = LocatorNetwork()

    def locate(self, photo: Photo) -> Sighting:
        def look() -> Sighting:
            seen = self.glance(photo)
            if seen.infrared < _SURE or not seen.eyes or seen.eyes[0].sureness < _SURE:
                return self.otherwise.locate(photo)
            photo.sketch("first look: ir", photo.pixels, shapes={"region": seen.eyes[0].iris})
            return IrisSighting("ir", seen.eyes[0].iris, seen.eyes[0].open_share)

        return photo.remember(self, look)


class SideBySide(EyeFinder):
    """Tells two eyes in one frame, or two photographs on one sheet."""

    kind = "splitter"
    name = "side-by-side"

    def split(self, photo: Photo) -> list[Box]:
        from ocupipe_plugins.infrared.finder.splitting import split

        return split(photo, EyeFinder(model=self.model, otherwise=self.otherwise))


class Upright(FinderStage, BaseGate):
    """Refuses an infrared eye that is upside down or on its side, by odds of `least_odds` or more."""

    name = "upright"

    least_odds: float = Field(default=3, gt=0)

    def before(self, photo: Photo) -> None:
        from ocupipe_plugins.infrared.finder.doubts import turns_to_upright

        eyes = self.glance(photo).eyes
        if eyes and (turns := turns_to_upright(photo.pixels, eyes[0], self.model, self.least_odds)):
            raise Turned(turns)


class PupilShows(FinderStage, BaseGate):
    """Refuses an eye whose iris is as dark as its pupil, so that the one could be taken for the other."""

    name = "pupil-shows"

    def before(self, photo: Photo) -> None:
        from ocupipe_plugins.infrared.finder.doubts import is_dark

        eyes = self.glance(photo).eyes
        if eyes and is_dark(photo.pixels, eyes[0], self.model):
            raise Ungradable(DARK_IRIS)

    def after(self, photo: Photo, finding: Finding) -> None:
        from ocupipe_plugins.infrared.finder.doubts import took_iris_for_pupil

        eyes = self.glance(photo).eyes
        if eyes and eyes[0].sureness >= _SURE and took_iris_for_pupil(finding, eyes[0]):
            raise Ungradable(DARK_IRIS)
