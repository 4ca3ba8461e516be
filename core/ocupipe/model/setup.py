"""The camera settings that change a result, and are therefore part of the fingerprint."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass
from typing import Any, ClassVar, Literal

from ocupipe.model.identity import Eye

Turn = Literal[0, 90, 180, 270]
RECIPE_KEY = "camera setup"


@dataclass(frozen=True)
class Flash:
    """One light stimulus in a video.

    Attributes
    ----------
    at_s
        When the light comes on, in seconds from the first frame.
    eye
        The eye that is lit, or None if both are lit or it is not known.
    """

    at_s: float
    eye: Eye | None = None


@dataclass(frozen=True)
class Setup:
    """How a camera is mounted and used, as its folder's settings declare.

    Attributes
    ----------
    turned
        The angle by which the eye appears rotated in the file, in degrees clockwise.
    mirrored
        Whether the image is a mirror image after it has been rotated upright.
    ruler
        The structure whose typical size is used as a scale, such as ``"iris"``.
    light_at_s
        When a single light comes on, in seconds from the first frame of a video.
    flashes
        The light stimuli of a video that has several, in order of time. Each has ``at_s`` and ``eye``.
    """

    MOST_FLASHES: ClassVar[int] = 24

    turned: Turn = 0
    mirrored: bool = False
    ruler: str | None = None
    light_at_s: float | None = None
    flashes: tuple[Flash, ...] = ()

    @classmethod
    def in_recipe(cls, recipe: str) -> Setup:
        """Return the setup that is stored in a pipeline's recipe."""
        choices = json.loads(recipe).get(RECIPE_KEY, {})
        flashes = tuple(Flash(**flash) for flash in choices.pop("flashes", ()))
        return cls(**choices, flashes=flashes)

    def choices(self) -> dict[str, Any]:
        """Return the settings that differ from their defaults, as JSON values."""
        defaults = asdict(Setup())
        return {name: value for name, value in asdict(self).items() if value != defaults[name]}
