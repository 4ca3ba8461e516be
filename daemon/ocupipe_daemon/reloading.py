"""The config that the daemon runs with, and reloading it when the config, a model or a plugin file changes."""

from __future__ import annotations

import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from ocupipe import model_folder
from ocupipe.clinic import DatabaseUnavailable
from ocupipe.clinic.health import refuse_config
from ocupipe.config import Config, load_config
from ocupipe.errors import UsageError
from ocupipe.files import signature
from ocupipe.plugin.output import check_connections
from ocupipe.plugin.pipelines import Pipeline, PipelineCatalogue
from ocupipe_daemon.logs import check_log_file, log, log_file

_SECONDS_BETWEEN_CHECKS = 1
_LONGEST_PAUSE = 3600


@dataclass(frozen=True)
class RunningConfig:
    config: Config
    pipelines: Mapping[str, Pipeline]
    """The sources' pipelines that can run."""
    blocked: Mapping[str, str]
    """Why each of the sources' other pipelines cannot run."""
    model_folders: tuple[Path, ...]
    is_current: bool = True
    """False while the config file holds a newer config that cannot be used."""

    @property
    def clinical(self) -> list[Pipeline]:
        names = {name for camera in self.config.sources.values() for name in camera.pipeline}
        return [pipeline for name, pipeline in self.pipelines.items() if name in names]

    @property
    def shadows(self) -> list[Pipeline]:
        names = {name for camera in self.config.sources.values() for name in camera.shadow}
        return [pipeline for name, pipeline in self.pipelines.items() if name in names]

    @classmethod
    def of(cls, config: Config) -> RunningConfig:
        if not (config.folders or config.receivers):
            raise UsageError(f"{config.source.file} lists no folders to watch, and no receivers")
        config.check_links()
        check_log_file(log_file(), config)
        catalogue, pipelines, blocked = PipelineCatalogue(config), {}, {}
        check_connections(config, catalogue)
        for name in config.pipelines_in_use:
            try:
                pipelines[name] = catalogue.ready(name)
            except UsageError as error:
                blocked[name] = " ".join(str(error).split())
        model_folders = tuple(folder for pipeline in pipelines.values() for folder in pipeline.model_folders)
        running = cls(config, pipelines, blocked, model_folders)
        if not running.clinical:
            raise UsageError("; ".join(blocked.values()))
        for problem in dict.fromkeys([*catalogue.problems, *blocked.values()]):
            log.warning("%s", problem)
        return running


def _record_refusal(config: Config, error: Exception) -> None:
    """So that health names the problem, and an output that the config adds gets the visits signed meanwhile."""
    with suppress(UsageError, OSError, DatabaseUnavailable):
        refuse_config(config, str(error))


class Reloader:
    """`current` is always a config that was valid."""

    def __init__(self, file: Path | None) -> None:
        self._file = file
        config = load_config(file, required=True)
        try:
            self.current = RunningConfig.of(config)
        except UsageError as error:
            _record_refusal(config, error)
            raise
        self._latest = self.current.config
        """The config whose files are watched: the last that could be read, even if it could not run."""
        self._tried = self._seen = self._signatures()
        self._checked_at, self._rebuild_at, self._pause = time.monotonic(), 0.0, _SECONDS_BETWEEN_CHECKS

    def block_pipelines(self, reason: str) -> None:
        """Continue without the pipelines, until they can be built again. Each time that does not help, wait longer."""
        blocked = dict.fromkeys(self.current.pipelines, reason)
        self.current = replace(self.current, pipelines={}, blocked={**self.current.blocked, **blocked})
        self._rebuild_at, self._pause = time.monotonic() + self._pause, min(2 * self._pause, _LONGEST_PAUSE)

    def has_reloaded(self) -> bool:
        """Return whether `current` has been replaced. It is cheap to call this often."""
        if time.monotonic() - self._checked_at < _SECONDS_BETWEEN_CHECKS:
            return False
        self._checked_at = time.monotonic()
        return self._reloaded() or self._rebuilt()

    def _reloaded(self) -> bool:
        """A change counts once the file has settled, because editors save in steps."""
        before, self._seen = self._seen, self._signatures()
        if self._seen != before or self._seen == self._tried:
            return False
        self._tried = self._seen
        try:
            self._latest = load_config(self._file, required=True)
            if (self._latest.database, self._latest.store_folder) != self._places():
                raise UsageError("database and store can change only while the daemon is stopped")
            self.current = RunningConfig.of(self._latest)
        except Exception as error:  # a plugin's own validation may raise anything
            log.error("keeping the old config, as the new one cannot be used: %s", error)
            _record_refusal(self.current.config, error)
            self.current = replace(self.current, is_current=False)
            return False
        # A file that only the new config names has not changed. One that was changed during the reload has.
        self._tried = {file: self._tried.get(file, known) for file, known in self._signatures().items()}
        self._pause = _SECONDS_BETWEEN_CHECKS
        log.info("taking up the changed config")
        return True

    def _rebuilt(self) -> bool:
        """Whether the pipelines were blocked, and can now run under the present config."""
        if self.current.pipelines or time.monotonic() < self._rebuild_at:
            return False
        try:
            self.current = replace(RunningConfig.of(self.current.config), is_current=self.current.is_current)
        except UsageError:
            return False
        return True

    def _places(self) -> tuple[Path, Path]:
        return self.current.config.database, self.current.config.store_folder

    def _signatures(self) -> dict[Path, str]:
        config = self._latest
        models = list(self.current.model_folders)
        for name, choices in config.pipelines.items():  # also those that are yet to be trained
            models.append(config.base / str(choices.get("model", f"models/{name}")))
        files = [config.source.file, *(folder / name for folder in models for name in model_folder.files_in(folder))]
        signatures = {}
        for folder in config.plugin_dirs:
            with suppress(OSError):
                files += folder.glob("*.py")
        for file in filter(None, files):
            try:
                signatures[file] = signature(file.stat())
            except OSError:
                signatures[file] = "absent"
        return signatures
