"""The config as a whole, and reading it from its file."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, PrivateAttr, ValidationError, model_validator

from ocupipe.config.connections import OutputEntry, Receiver, caller_name
from ocupipe.config.flags import FlagSetting
from ocupipe.config.folders import Camera, Folder
from ocupipe.config.grading import GradingSettings
from ocupipe.config.yaml_source import Source, read_yaml
from ocupipe.errors import UsageError, unknown
from ocupipe.files import lies_in, real_path
from ocupipe.model.identity import printable
from ocupipe.model.settings import ConfigPath, Place, Settings, as_list, refuse

DEFAULT_FILE = Path("config.yaml")


class Limits(Settings):
    """The limits on one file, as under `limits` in the config."""

    megapixels: float = Field(default=100, gt=0)
    megabytes: float = Field(default=500, gt=0)
    seconds: float = Field(default=60, gt=0)
    video_minutes: float = Field(default=10, gt=0)
    tries: int = Field(default=2, ge=1)


class Config(Settings):
    """A validated config file. docs/configuration.md describes each key."""

    clinic_name: str | None = Field(default=None, max_length=200)
    database: ConfigPath = Field(default=Path("ocupipe.db"), validate_default=True)
    store: ConfigPath | None = None
    keep_originals: bool = True
    workers: int | None = Field(default=None, ge=1)
    settle_seconds: float = Field(default=1, ge=0)
    scan_seconds: float = Field(default=4, gt=0)
    limits: Limits = Limits()
    flags: dict[str, FlagSetting] = Field(default_factory=dict)
    cameras: dict[str, Annotated[tuple[str, ...], BeforeValidator(as_list)]] = Field(default_factory=dict)
    grading: GradingSettings = GradingSettings()
    folders: tuple[Folder, ...] = ()
    receivers: tuple[Receiver, ...] = ()
    outputs: tuple[OutputEntry, ...] = ()
    plugin_dirs: Annotated[tuple[ConfigPath, ...], BeforeValidator(as_list)] = ()
    pipelines: dict[str, dict[str, Any]] = Field(default_factory=dict)

    _source: Source = PrivateAttr(default_factory=Source)
    _base: Path = PrivateAttr(default_factory=Path.cwd)

    @property
    def source(self) -> Source:
        """The text that the config was read from, so that an error can name a line."""
        return self._source

    @property
    def base(self) -> Path:
        """Where relative paths start."""
        return self._base

    @property
    def store_folder(self) -> Path:
        """The folder of the file store."""
        return self.store or self.database.parent / "store"

    @property
    def callers(self) -> dict[str, Camera]:
        """The cameras that may send to a receiver, by AE title."""
        return {title: caller for receiver in self.receivers for title, caller in receiver.cameras().items()}

    @property
    def sources(self) -> dict[str, Camera]:
        """Every folder and caller, by its name in the database."""
        callers = {caller_name(title): camera for title, camera in self.callers.items()}
        return {self.source_name(folder): folder for folder in self.folders} | callers

    @property
    def pipelines_in_use(self) -> list[str]:
        """The name of each pipeline that a source uses, including shadow pipelines."""
        return list(dict.fromkeys(name for source in self.sources.values() for name in source.pipeline + source.shadow))

    def source_name(self, folder: Folder) -> str:
        """Return the name of a folder in the database. It stays the same when the clinic's folder is moved."""
        inside = folder.path.is_relative_to(self.base)
        return folder.name or printable((folder.path.relative_to(self.base) if inside else folder.path).as_posix())

    def check_links(self) -> None:
        """Refuse folders that overlap through links.

        Reading the config does not look at the folders, which may hang.
        """
        if overlap := self._overlap(lies_in):
            raise UsageError(self.source.complaint(*overlap))

    @model_validator(mode="after")
    def _folders_are_distinct(self) -> Self:
        if overlap := self._overlap(Path.is_relative_to):
            refuse(*overlap)
        for index, folder in enumerate(self.folders):
            if folder.name and folder.name in (other.name for other in self.folders[:index]):
                refuse(("folders", index, "name"), "another folder has this name; to share a camera, set `camera`")
        return self

    @model_validator(mode="after")
    def _connections_are_distinct(self) -> Self:
        for index, receiver in enumerate(self.receivers):
            for other in self.receivers[:index]:
                if (other.host, other.port) == (receiver.host, receiver.port):
                    refuse(("receivers", index, "port"), "another receiver has this port; list all its callers there")
                for title, caller in receiver.cameras().items():
                    if other.cameras().get(title, caller) != caller:
                        refuse(("receivers", index, "callers", title), "another receiver has other settings for it")
        for index, output in enumerate(self.outputs):
            if output.name and output.name in (other.name for other in self.outputs[:index]):
                refuse(("outputs", index, "name"), "another output has this name")
            if output in self.outputs[:index]:
                refuse(("outputs", index), "this output is listed twice")
            for place, decision in enumerate(output.decisions or ()):
                if decision not in self.grading.decisions:
                    refuse(
                        ("outputs", index, "decisions", place), unknown("decision", decision, self.grading.decisions)
                    )
        return self

    def _overlap(self, inside: Callable[[Path, Path], bool]) -> tuple[Place, str] | None:
        ours = [("database", self.database), ("store", self.store_folder)]
        ours += [("plugin_dirs", folder) for folder in self.plugin_dirs]
        for index, folder in enumerate(self.folders):
            place = ("folders", index, "path")
            for setting, path in ours:
                if inside(path, folder.path):
                    return place, f"{setting} ({path}) is inside this watched folder; move one of them"
            if inside(folder.path, self.store_folder):
                return place, "this folder is inside the store; move one of them"
            for other in self.folders[:index]:
                if inside(folder.path, other.path) or inside(other.path, folder.path):
                    return place, f"overlaps {other.path}; to run two pipelines on a folder, list both under it"
        return None

    def folder_of(self, file: Path) -> tuple[Folder | None, str]:
        """The watched folder that holds `file`, if any, and the path below it."""
        path = Path(os.path.abspath(file))
        for folder in self.folders:
            if path.is_relative_to(folder.path):
                return folder, path.relative_to(folder.path).as_posix()
        for folder in self.folders:
            if lies_in(path, folder.path):
                return folder, real_path(path).relative_to(real_path(folder.path)).as_posix()
        return None, ""


def load_config(file: Path | None, *, required: bool = False, base: Path | None = None) -> Config:
    """Read `file`, or ./config.yaml. Unless it is `required`, the defaults stand in for a missing ./config.yaml.

    Relative paths start at `base`, which is by default the file's folder.
    """
    if file is None and not DEFAULT_FILE.exists():
        if required:
            raise UsageError("there is no config.yaml here; write one with `ocupipe init`, or give --config FILE")
        return Config()
    file = file or DEFAULT_FILE
    given, source = read_yaml(file)
    if isinstance(given, dict):  # a key whose entries are all commented out
        given = {key: value for key, value in given.items() if value is not None or key not in Config.model_fields}
    base = base or Path(os.path.abspath(file)).parent
    try:
        config = Config.model_validate(given or {}, context={"base": base})
    except ValidationError as error:
        raise source.explain(error) from None
    config._source, config._base = source, base
    if config.plugin_dirs and any(real_path(folder) != folder for folder in config.plugin_dirs):
        config.check_links()  # before any of their code runs
    return config
