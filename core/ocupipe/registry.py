"""Finds plugins: installed packages through the `ocupipe` entry-point group, single files through `plugin_dirs`."""

from __future__ import annotations

import importlib.util
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import redirect_stdout
from functools import partial
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import Any

import pluggy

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
        self._offers: dict[tuple[str, str], list[tuple[str, type[Plugin]]]] = defaultdict(list)
        for entry in entry_points(group="ocupipe"):
            self._load(entry.value, entry.load)
        for folder in plugin_dirs:
            if not folder.is_dir():
                raise UsageError(f"plugin_dirs: there is no folder {folder}")
            for file in sorted(folder.glob("[!._]*.py")):
                self._load(str(file), partial(_import_file, file))

    def __iter__(self) -> Iterator[type[Plugin]]:
        return (plugin for key in sorted(self._offers) for _, plugin in self._offers[key])

    def find(self, kind: str, name: str) -> type[Plugin]:
        offers = self._offers.get((kind, name), [])
        if len(offers) > 1:
            origins = " and ".join(origin for origin, _ in offers)
            raise LookupError(f"the {kind} plugin {name!r} is offered by both {origins}; rename one")
        if not offers:
            names = [name for offered, name in self._offers if offered == kind]
            raise LookupError("; ".join([unknown(f"{kind} plugin", name, names), *self.problems]))
        return offers[0][1]

    def _load(self, origin: str, load: Callable[[], object]) -> None:
        try:
            with redirect_stdout(sys.stderr):
                module = load()
            self.manager.register(module, origin)
            self.manager.check_pending()
            others = self.manager.get_plugins() - {module}
            plugins = [p for offered in self.manager.subset_hook_caller("ocupipe_plugins", others)() for p in offered]
            for plugin in plugins:
                _check_shape(plugin)
            for pipelines in self.manager.subset_hook_caller("ocupipe_pipelines", others)():
                if taken := sorted(pipelines.keys() & self.pipelines.keys()):
                    raise ValueError(f"the pipeline name {taken[0]!r} is taken")
                self.pipelines.update(pipelines)
        except (Exception, SystemExit) as error:
            if self.manager.has_plugin(origin):
                self.manager.unregister(name=origin)
            self.problems.append(f"the plugin module {origin} did not load ({type(error).__name__}: {error})")
            return
        for plugin in plugins:
            self._offers[plugin.kind, plugin.name].append((origin, plugin))


def _import_file(file: Path) -> ModuleType:
    name = f"ocupipe_local_{file.stem}"
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _check_shape(plugin: object) -> None:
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
