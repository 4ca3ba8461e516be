"""The settings of a camera, and of a folder that it saves into."""

from __future__ import annotations

from itertools import pairwise
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from ocupipe.config.naming import Naming
from ocupipe.model.identity import Eye
from ocupipe.model.settings import ConfigPath, Settings, as_list, refuse
from ocupipe.model.setup import Flash, Setup, Turn

_SHORTEST_FLASH_INTERVAL_S = 1.0  # a light reflex takes about this long to reach its peak


def _as_degrees(given: object) -> object:
    return int(given) if isinstance(given, str) and given.isdecimal() else given


class FlashSettings(Settings):
    at_s: float = Field(ge=0)
    eye: Eye | None = None


class Camera(Settings):
    """The settings that a watched folder and a DICOM caller have in common."""

    pipeline: Annotated[tuple[str, ...], BeforeValidator(as_list), Field(min_length=1)] = ("auto",)
    shadow: Annotated[tuple[str, ...], BeforeValidator(as_list)] = ()
    camera: str | None = None
    mm_per_pixel: float | None = Field(default=None, gt=0)
    left_of_frame: Eye | None = None
    turned: Annotated[Turn, BeforeValidator(_as_degrees)] = 0
    mirrored: bool = False
    ruler: str | None = None
    light_at_s: float | None = Field(default=None, ge=0, allow_inf_nan=False)
    flashes: tuple[FlashSettings, ...] = Field(default=(), max_length=Setup.MOST_FLASHES)

    @property
    def setup(self) -> Setup:
        """The settings that affect the analysis of an image."""
        flashes = tuple(Flash(flash.at_s, flash.eye) for flash in self.flashes)
        return Setup(self.turned, self.mirrored, self.ruler, self.light_at_s, flashes)

    @model_validator(mode="after")
    def _shadow_pipelines_are_separate(self) -> Self:
        for name in self.shadow:
            if name in self.pipeline:
                refuse(("shadow",), f"{name!r} is also listed under pipeline; list it in only one of the two")
        return self

    @model_validator(mode="after")
    def _has_one_light_schedule(self) -> Self:
        if self.flashes and self.light_at_s is not None:
            refuse(("flashes",), "give either flashes or light_at_s, not both")
        for index, (earlier, later) in enumerate(pairwise(self.flashes), start=1):
            if round(later.at_s - earlier.at_s, 6) < _SHORTEST_FLASH_INTERVAL_S:
                refuse(
                    ("flashes", index),
                    f"list the flashes in order of time, at least {_SHORTEST_FLASH_INTERVAL_S:g} s apart; "
                    f"{later.at_s:g} s follows {earlier.at_s:g} s",
                )
        return self

    @model_validator(mode="after")
    def _has_one_scale(self) -> Self:
        if self.ruler and self.mm_per_pixel:
            refuse(("ruler",), "a ruler is used instead of a scale; give it or mm_per_pixel, not both")
        return self

    @field_validator("mm_per_pixel")
    @classmethod
    def _fits_an_eye(cls, scale: float | None) -> float | None:
        if scale and scale > 1:
            raise ValueError(f"no eye fits {scale:g} mm to a pixel; if that is micrometres, write {scale / 1000:g}")
        return scale


class Folder(Naming, Camera):
    """A watched folder, as under `folders` in the config."""

    path: ConfigPath
    name: str | None = None
