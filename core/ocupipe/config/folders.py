"""The settings of a camera, and of a folder that it saves into."""

from __future__ import annotations

from typing import Annotated, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from ocupipe.config.naming import Naming
from ocupipe.model.identity import Eye
from ocupipe.model.settings import ConfigPath, Settings, as_list, refuse
from ocupipe.model.setup import Setup, Turn


def _as_degrees(given: object) -> object:
    return int(given) if isinstance(given, str) and given.isdecimal() else given


class Camera(Settings):
    pipeline: Annotated[tuple[str, ...], BeforeValidator(as_list), Field(min_length=1)] = ("auto",)
    camera: str | None = None
    mm_per_pixel: float | None = Field(default=None, gt=0)
    left_of_frame: Eye | None = None
    turned: Annotated[Turn, BeforeValidator(_as_degrees)] = 0
    mirrored: bool = False
    ruler: str | None = None
    light_at_s: float | None = Field(default=None, ge=0, allow_inf_nan=False)

    @property
    def setup(self) -> Setup:
        return Setup(self.turned, self.mirrored, self.ruler, self.light_at_s)

    @model_validator(mode="after")
    def _has_one_scale(self) -> Self:
        if self.ruler and self.mm_per_pixel:
            refuse(("ruler",), "a ruler stands in for a scale; give it or mm_per_pixel, not both")
        return self

    @field_validator("mm_per_pixel")
    @classmethod
    def _fits_an_eye(cls, scale: float | None) -> float | None:
        if scale and scale > 1:
            raise ValueError(f"no eye fits {scale:g} mm to a pixel; if that is micrometres, write {scale / 1000:g}")
        return scale


class Folder(Naming, Camera):
    path: ConfigPath
    name: str | None = None
