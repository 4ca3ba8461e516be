"""The config file. docs/configuration.md describes each setting."""

from __future__ import annotations

import os
import re
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, PrivateAttr, ValidationError, field_validator, model_validator

from ocupipe.errors import UsageError
from ocupipe.settings import ConfigPath, Settings, refuse, unknown
from ocupipe.values import Eye
from ocupipe.yaml_source import Source, read_yaml

DEFAULT_FILE = Path("config.yaml")
NAME_GROUPS = ("patient", "eye", "date", "time")


def _listed(given: Any) -> Any:
    return [given] if isinstance(given, str) else given


class Folder(Settings):
    path: ConfigPath
    pipeline: Annotated[tuple[str, ...], BeforeValidator(_listed), Field(min_length=1)] = ("auto",)
    camera: str | None = None
    name_pattern: re.Pattern[str] | None = None
    date_format: str | None = None
    time_format: str = "%H%M%S"
    eye_names: dict[str, Eye] = Field(default_factory=dict)
    mm_per_pixel: float | None = Field(default=None, gt=0)

    @field_validator("name_pattern", mode="before")
    @classmethod
    def _compile(cls, given: Any) -> Any:
        if not isinstance(given, str):
            return given
        try:
            pattern = re.compile(given)
        except re.error as error:
            raise ValueError(f"not a regular expression: {error}") from None
        if not pattern.groupindex:
            raise ValueError(r"the pattern names no group, such as (?P<patient>\d+)")
        if strange := [group for group in pattern.groupindex if group not in NAME_GROUPS]:
            raise ValueError(unknown("group", strange[0], NAME_GROUPS))
        return pattern

    @model_validator(mode="after")
    def _can_read_dates(self) -> Self:
        groups = self.name_pattern.groupindex if self.name_pattern else {}
        if "time" in groups and "date" not in groups:
            refuse(("name_pattern",), "a time group needs a date group too")
        if "date" in groups and not self.date_format:
            refuse(("name_pattern",), "a date group needs a date_format, such as '%Y%m%d' or '%d-%m-%Y'")
        if self.date_format and _round_trip(self.date_format).date() != _PROBE.date():
            refuse(("date_format",), f"{self.date_format!r} does not give year, month and day, as '%Y%m%d' does")
        if f"{_round_trip(self.time_format):%H%M}" != f"{_PROBE:%H%M}":
            refuse(("time_format",), f"{self.time_format!r} does not give hour and minute, as '%H%M%S' does")
        return self


_PROBE = datetime(2021, 11, 23, 17, 45)


def _round_trip(form: str) -> datetime:
    try:
        return datetime.strptime(_PROBE.strftime(form), form)
    except (ValueError, re.error):
        return datetime.min


class Limits(Settings):
    megapixels: float = Field(default=100, gt=0)
    megabytes: float = Field(default=500, gt=0)
    seconds: float = Field(default=60, gt=0)
    tries: int = Field(default=2, ge=1)


class Flags(Settings):
    vcdr: float = Field(default=0.7, gt=0, le=1)
    asymmetry: float = Field(default=0.2, gt=0, le=1)
    rim: float | None = Field(default=0.1, ge=0, le=0.5)
    rise: float = Field(default=0.14, gt=0, le=1)


class Config(Settings):
    database: ConfigPath = Field(default=Path("ocupipe.db"), validate_default=True)
    store: ConfigPath | None = None
    keep_originals: bool = True
    workers: int | None = Field(default=None, ge=1)
    settle_seconds: float = Field(default=1, ge=0)
    scan_seconds: float = Field(default=4, gt=0)
    limits: Limits = Limits()
    flags: Flags = Flags()
    folders: tuple[Folder, ...] = ()
    plugin_dirs: Annotated[tuple[ConfigPath, ...], BeforeValidator(_listed)] = ()
    pipelines: dict[str, dict[str, Any]] = Field(default_factory=dict)

    _source: Source = PrivateAttr(default_factory=Source)
    _base: Path = PrivateAttr(default_factory=Path.cwd)

    @property
    def source(self) -> Source:
        return self._source

    @property
    def base(self) -> Path:
        """Where relative paths start."""
        return self._base

    @property
    def store_folder(self) -> Path:
        return self.store or self.database.parent / "store"

    @model_validator(mode="after")
    def _keep_apart(self) -> Self:
        ours = [("database", self.database), ("store", self.store_folder)]
        ours += [("plugin_dirs", folder) for folder in self.plugin_dirs]
        for index, folder in enumerate(self.folders):
            place = ("folders", index, "path")
            for setting, path in ours:
                if lies_in(path, folder.path):
                    refuse(place, f"{setting} ({path}) is inside this watched folder; move one of them")
            if lies_in(folder.path, self.store_folder):
                refuse(place, "this folder is inside the store; move one of them")
            for other in self.folders[:index]:
                if lies_in(folder.path, other.path) or lies_in(other.path, folder.path):
                    refuse(place, f"overlaps {other.path}; to run two pipelines on a folder, list both under it")
        return self

    def folder_of(self, file: Path) -> tuple[Folder, str] | None:
        """The watched folder that holds `file`, and the path below it."""
        for folder in self.folders:
            for root, path in ((folder.path, Path(os.path.abspath(file))), (_real(folder.path), _real(file))):
                if path.is_relative_to(root):
                    return folder, path.relative_to(root).as_posix()
        return None


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def lies_in(path: Path, folder: Path) -> bool:
    return _real(path).is_relative_to(_real(folder))


def load_config(file: Path | None, *, required: bool = False) -> Config:
    """Read `file`, or ./config.yaml. Unless it is `required`, the defaults stand in for a missing ./config.yaml."""
    if file is None and not DEFAULT_FILE.exists():
        if required:
            raise UsageError("there is no config.yaml here; write one with `ocupipe init`, or give --config FILE")
        return Config()
    file = file or DEFAULT_FILE
    given, source = read_yaml(file)
    if isinstance(given, dict):  # a key whose entries are all commented out
        given = {key: value for key, value in given.items() if value is not None or key not in Config.model_fields}
    base = Path(os.path.abspath(file)).parent
    try:
        config = Config.model_validate(given or {}, context={"base": base})
    except ValidationError as error:
        raise source.explain(error) from None
    config._source, config._base = source, base
    return config
