"""Strict, frozen settings, for the config file and for plugin parameters alike."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Annotated, Any, NoReturn

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError, ValidationInfo, model_validator

from ocupipe.errors import unknown

Place = tuple[str | int, ...]
"""The keys and list positions that lead to a value."""


def refuse(place: Place, message: str) -> NoReturn:
    """Fail validation at a place below the value that is being validated."""
    raise ValidationError.from_exception_data(
        "settings", [{"type": "value_error", "loc": place, "input": None, "ctx": {"error": ValueError(message)}}]
    )


class Settings(BaseModel):
    """A frozen pydantic model that refuses unknown keys, NaN and infinity. Its annotated fields are the settings."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _know_every_key(cls, given: Any) -> Any:
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                refuse((key,), unknown("key", key, cls.model_fields))
        return given


def _from_config_folder(path: Path, info: ValidationInfo) -> Path:
    base = (info.context or {}).get("base", Path.cwd())
    # Not resolved: a folder that is a link keeps its name when the link is pointed elsewhere.
    return Path(os.path.abspath(base / path.expanduser()))


ConfigPath = Annotated[Path, AfterValidator(_from_config_folder)]
"""The type of a setting that is a path. A relative path starts at the config file's folder."""


def as_list(given: Any) -> Any:
    return [given] if isinstance(given, str) else given
