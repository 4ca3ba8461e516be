"""Finds plugins: installed packages through the `ocupipe` entry-point group, single files through `plugin_dirs`."""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import redirect_stdout
from functools import partial
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import Any

import pluggy
import typer

from ocupipe import hookspecs
from ocupipe.errors import UsageError
from ocupipe.plugin import Method, Plugin
from ocupipe.settings import unknown
from ocupipe.stages import PROTOCOLS


class Registry:
    """A module that cannot be loaded is listed in `problems`, and harms only the pipelines that need it."""

    def __init__(self, plugin_dirs: Sequence[Path] = ()) -> None:
        self.manager = pluggy.PluginManager("ocupipe")
        self.manager.add_hookspecs(hookspecs)
        self.pipelines: dict[str, Mapping[str, Any]] = {}
        self.problems: list[str] = []
        self.blamed = 0
        """How many look-ups have failed for what may be a plugin's fault."""
        self._offers: dict[tuple[str, str], tuple[str, type[Plugin]]] = {}
        self._origins: dict[str, str] = {}
        self._rivalries: dict[tuple[str, str], str] = {}
        # The first to offer a name keeps it, so the built-in plugins go first.
        for entry in sorted(
            entry_points(group="ocupipe"), key=lambda e: (not e.dist or e.dist.name != "ocupipe", e.value)
        ):
            self._load(entry.value, entry.load)
        for file in plugin_files(plugin_dirs):
            self._load(str(file), partial(_import_file, file))

    def __iter__(self) -> Iterator[type[Plugin]]:
        return (self._offers[key][1] for key in sorted(self._offers))

    def find(self, kind: str, name: str) -> type[Plugin]:
        if (kind, name) not in self._offers:
            raise LookupError(self.explain_missing(f"{kind} plugin", name, [n for k, n in self._offers if k == kind]))
        return self._offers[kind, name][1]

    def explain_missing(self, what: str, name: object, valid: Iterable[str]) -> str:
        self.blamed += bool(self.problems)
        return "; ".join([unknown(what, name, valid), *self.problems])

    def rivalry(self, kind: str, name: str, pipeline: str) -> str | None:
        """The problem, if more than one module offers this name and the pipeline is not from the first of them."""
        if (kind, name) not in self._rivalries or self._offers[kind, name][0] == self._origins.get(pipeline):
            return None
        self.blamed += 1
        return self._rivalries[kind, name]

    def add_commands(self, app: typer.Typer) -> None:
        for hook in self.manager.hook.ocupipe_commands.get_hookimpls():
            try:
                self.manager.subset_hook_caller("ocupipe_commands", self.manager.get_plugins() - {hook.plugin})(app=app)
            except Exception as error:
                print(f"Warning: the plugin module {hook.plugin_name} added no commands ({error!r})", file=sys.stderr)

    def _load(self, origin: str, load: Callable[[], object]) -> None:
        try:
            with redirect_stdout(sys.stderr):
                module = load()
            self.manager.register(module, origin)
            self.manager.check_pending()
            others = self.manager.get_plugins() - {module}
            plugins = [p for offered in self.manager.subset_hook_caller("ocupipe_plugins", others)() for p in offered]
            for plugin in plugins:
                check_shape(plugin)
            for pipelines in self.manager.subset_hook_caller("ocupipe_pipelines", others)():
                if taken := sorted(pipelines.keys() & self.pipelines.keys()):
                    raise ValueError(f"the pipeline name {taken[0]!r} is taken")
                self.pipelines.update(pipelines)
                self._origins.update(dict.fromkeys(pipelines, origin))
        except (Exception, SystemExit) as error:
            if self.manager.has_plugin(origin):
                self.manager.unregister(name=origin)
            self.problems.append(f"the plugin module {origin} did not load ({type(error).__name__}: {error})")
            return
        for plugin in plugins:
            key = plugin.kind, plugin.name
            first, holder = self._offers.setdefault(key, (origin, plugin))
            if holder is not plugin:
                self._rivalries[key] = (
                    f"the {key[0]} plugin {key[1]!r} is offered by both {first} and {origin}; rename one"
                )
                self.problems.append(self._rivalries[key])


def plugin_files(plugin_dirs: Sequence[Path]) -> list[Path]:
    for folder in plugin_dirs:
        if not folder.is_dir():
            raise UsageError(f"plugin_dirs: there is no folder {folder}")
    return [file for folder in plugin_dirs for file in sorted(folder.glob("[!._]*.py"))]


def _import_file(file: Path) -> ModuleType:
    name = f"ocupipe_local_{file.stem}"
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    # Not through the bytecode cache, which misses an edit that keeps the file's size and second.
    exec(compile(file.read_bytes(), file, "exec"), vars(module))
    return module


def check_shape(plugin: object) -> None:
    if not (isinstance(plugin, type) and issubclass(plugin, Plugin)):
        raise TypeError(f"ocupipe_plugins() must return subclasses of ocupipe.Plugin, not {plugin!r}")
    if not hasattr(plugin, "kind") or not hasattr(plugin, "name"):
        raise TypeError(f"{plugin.__name__} must set kind and name")
    if issubclass(plugin, Method):
        return
    if plugin.kind not in PROTOCOLS:
        raise TypeError(f"{plugin.__name__}: {unknown('kind', plugin.kind, PROTOCOLS)}")
    protocol = PROTOCOLS[plugin.kind]
    members = {*vars(protocol), *protocol.__annotations__}
    if missing := sorted(name for name in members if not name.startswith("_") and not hasattr(plugin, name)):
        raise TypeError(f"{plugin.__name__} is a {plugin.kind} plugin, so it needs {' and '.join(missing)}")
