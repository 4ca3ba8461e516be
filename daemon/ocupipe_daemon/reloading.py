"""What the daemon runs on, and how it takes up a changed config, model or single-file plugin."""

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
from ocupipe_daemon.logs import log

_SECONDS_BETWEEN_LOOKS, _LONGEST_PAUSE = 1, 3600


@dataclass(frozen=True)
class Setup:
    config: Config
    pipelines: Mapping[str, Pipeline]
    held_up: Mapping[str, str]
    """Why each of the sources' other pipelines cannot run."""
    model_folders: tuple[Path, ...]
    is_current: bool = True
    """False while the config file holds a newer config that cannot be used."""

    @classmethod
    def of(cls, config: Config) -> Setup:
        if not (config.folders or config.receivers):
            raise UsageError(f"{config.source.file} lists no folders to watch, and no receivers")
        config.check_links()
        catalogue, pipelines, held_up = PipelineCatalogue(config), {}, {}
        check_connections(config, catalogue)
        for name in config.pipelines_in_use:
            try:
                pipelines[name] = catalogue.ready(name)
            except UsageError as error:
                held_up[name] = " ".join(str(error).split())
        if not pipelines:
            raise UsageError("; ".join(held_up.values()))
        for problem in dict.fromkeys([*catalogue.problems, *held_up.values()]):
            log.warning("%s", problem)
        return cls(config, pipelines, held_up, tuple(each for one in pipelines.values() for each in one.model_folders))


def _record_refusal(config: Config, error: Exception) -> None:
    """So that health names the problem, and an output that the config adds gets the visits signed meanwhile."""
    with suppress(UsageError, OSError, DatabaseUnavailable):
        refuse_config(config, str(error))


class Reloader:
    """`current` is always a setup that was valid."""

    def __init__(self, file: Path | None) -> None:
        self._file = file
        config = load_config(file, required=True)
        try:
            self.current = Setup.of(config)
        except UsageError as error:
            _record_refusal(config, error)
            raise
        self._sought = self.current.config
        """The config whose files are looked at: the last that could be read, even if it could not run."""
        self._tried = self._seen = self._stamps()
        self._looked_at, self._rebuild_at, self._pause = time.monotonic(), 0.0, _SECONDS_BETWEEN_LOOKS

    def hold_up(self, reason: str) -> None:
        """Go on without the pipelines, until they can be built again. Each time that does not help, wait longer."""
        held_up = dict.fromkeys(self.current.pipelines, reason)
        self.current = replace(self.current, pipelines={}, held_up={**self.current.held_up, **held_up})
        self._rebuild_at, self._pause = time.monotonic() + self._pause, min(2 * self._pause, _LONGEST_PAUSE)

    def took_up_change(self) -> bool:
        """Call it as often as you like."""
        if time.monotonic() - self._looked_at < _SECONDS_BETWEEN_LOOKS:
            return False
        self._looked_at = time.monotonic()
        return self._reloaded() or self._rebuilt()

    def _reloaded(self) -> bool:
        """A change counts once it has held still, as editors save in steps."""
        before, self._seen = self._seen, self._stamps()
        if self._seen != before or self._seen == self._tried:
            return False
        self._tried = self._seen
        try:
            self._sought = load_config(self._file, required=True)
            if (self._sought.database, self._sought.store_folder) != self._places():
                raise UsageError("database and store can change only while the daemon is stopped")
            self.current = Setup.of(self._sought)
        except Exception as error:  # a plugin's own validation may raise anything
            log.error("keeping the old config, as the new one cannot be used: %s", error)
            _record_refusal(self.current.config, error)
            self.current = replace(self.current, is_current=False)
            return False
        # Files that only the new setup names are no change. One that changed meanwhile still is.
        self._tried = {file: self._tried.get(file, stamp) for file, stamp in self._stamps().items()}
        self._pause = _SECONDS_BETWEEN_LOOKS
        log.info("taking up the changed config")
        return True

    def _rebuilt(self) -> bool:
        """Whether the pipelines were held up, and can now run under the present config."""
        if self.current.pipelines or time.monotonic() < self._rebuild_at:
            return False
        try:
            self.current = replace(Setup.of(self.current.config), is_current=self.current.is_current)
        except UsageError:
            return False
        return True

    def _places(self) -> tuple[Path, Path]:
        return self.current.config.database, self.current.config.store_folder

    def _stamps(self) -> dict[Path, str]:
        config = self._sought
        models = list(self.current.model_folders)
        for name, choices in config.pipelines.items():  # also those that are yet to be trained
            models.append(config.base / str(choices.get("model", f"models/{name}")))
        files = [config.source.file, *(folder / name for folder in models for name in model_folder.files_in(folder))]
        stamps = {}
        for folder in config.plugin_dirs:
            with suppress(OSError):
                files += folder.glob("*.py")
        for file in filter(None, files):
            try:
                stamps[file] = signature(file.stat())
            except OSError:
                stamps[file] = "absent"
        return stamps
