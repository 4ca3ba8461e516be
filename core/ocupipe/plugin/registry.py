"""Finds plugins: installed packages through the `ocupipe` entry-point group, single files through `plugin_dirs`."""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from functools import cached_property, partial
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

import pluggy

from ocupipe.errors import UsageError, unknown
from ocupipe.model.catalogue import ModalityInfo, QuantityCatalogue
from ocupipe.model.flags import FlagRule
from ocupipe.model.quantities import Quantity
from ocupipe.plugin import hookspecs
from ocupipe.plugin.base import Plugin
from ocupipe.plugin.identity import IdentityReader, IdentityReaders
from ocupipe.plugin.kinds import CORE_KINDS
from ocupipe.plugin.method import Method
from ocupipe.plugin.subject import Measurer, Subject

if TYPE_CHECKING:
    import typer


class Registry:
    """A module that cannot be loaded is listed in `problems`, and affects only the pipelines that need it."""

    def __init__(self, plugin_dirs: Sequence[Path] = ()) -> None:
        self.manager = pluggy.PluginManager("ocupipe")
        self.manager.add_hookspecs(hookspecs)
        self.pipelines: dict[str, Mapping[str, Any]] = {}
        self.problems: list[str] = []
        self.kinds = {kind.name: kind for kind in CORE_KINDS}
        self.plugin_failures = 0
        """The number of look-ups that failed because of a plugin that did not load or repeats a name."""
        self._registered: dict[tuple[str, str], tuple[str, type[Plugin]]] = {}
        self._origins: dict[str, str] = {}
        self._name_clashes: dict[tuple[str, str], str] = {}
        # The first module to register a name keeps it, so the built-in plugins go first.
        entries = sorted(entry_points(group="ocupipe"), key=lambda e: (not e.dist or e.dist.name != "ocupipe", e.value))
        self._built_in = {entry.value for entry in entries if entry.dist and entry.dist.name == "ocupipe"}
        loaders: dict[str, Callable[[], object]] = {entry.value: entry.load for entry in entries}
        loaders |= {str(file): partial(_import_file, file) for file in plugin_files(plugin_dirs)}
        for origin, load in loaders.items():
            with self._loading(origin):
                self._register_kinds(origin, load)
        for origin in filter(self.manager.has_plugin, loaders):  # now that every module's kinds are known
            with self._loading(origin):
                self._register_plugins(origin)

    @cached_property
    def subjects(self) -> dict[str, Subject]:
        return {plugin.name: plugin() for plugin in self.in_order() if issubclass(plugin, Subject)}

    @property
    def built_in_pipelines(self) -> list[str]:
        return [name for name, origin in self._origins.items() if origin in self._built_in]

    @property
    def rulers(self) -> set[str]:
        return {ruler for subject in self.subjects.values() for ruler in subject.rulers}

    @cached_property
    def identity(self) -> IdentityReaders:
        return IdentityReaders([plugin() for plugin in self.in_order() if issubclass(plugin, IdentityReader)])

    @cached_property
    def quantity_catalogue(self) -> QuantityCatalogue:
        """What the plugins declare, with their own thresholds. The first to declare a name keeps it."""
        quantities: dict[str, Quantity] = {}
        rules: dict[str, FlagRule] = {}
        for plugin in self.in_order():
            for part in (plugin, *getattr(plugin, "own_measurers", ())):
                quantities |= {each.name: each for each in part.quantities if each.name not in quantities}
                rules |= {rule.key: rule for rule in part.flag_rules if rule.key not in rules}
        subjects = {
            name: ModalityInfo(
                each.label, each.scale_from_header, each.supplementary, each.side_by_side, each.fixed_size
            )
            for name, each in self.subjects.items()
        }
        return QuantityCatalogue(subjects, quantities, tuple(rules.values()))

    @property
    def may_measure_undeclared(self) -> bool:
        """Whether some plugin may give measurements whose names cannot be known beforehand."""
        return bool(self.problems) or any(
            issubclass(plugin, Method | Measurer) and not plugin.quantities and origin not in self._built_in
            for origin, plugin in self._registered.values()
        )

    def in_order(self) -> list[type[Plugin]]:
        """Return the plugin classes in the order in which they were registered."""
        return [plugin for _, plugin in self._registered.values()]

    def admit(self, plugin: object) -> None:
        """Raise TypeError unless this is a plugin class that has all that its kind needs."""
        if not (isinstance(plugin, type) and issubclass(plugin, Plugin)):
            raise TypeError(f"ocupipe_plugins() must return subclasses of ocupipe.Plugin, not {plugin!r}")
        if not hasattr(plugin, "kind") or not hasattr(plugin, "name"):
            raise TypeError(f"{plugin.__name__} must set kind and name")
        if plugin.kind not in self.kinds:
            raise TypeError(f"{plugin.__name__}: {unknown('kind', plugin.kind, self.kinds)}")
        self.kinds[plugin.kind].admit(plugin)
        for declared, wanted in ((plugin.quantities, Quantity), (plugin.flag_rules, FlagRule)):
            if not all(isinstance(each, wanted) for each in declared):
                raise TypeError(f"{plugin.__name__} must declare a list of ocupipe.{wanted.__name__}, not {declared!r}")
        if issubclass(plugin, Subject | IdentityReader):
            plugin()  # the config gives these no parameters

    def __iter__(self) -> Iterator[type[Plugin]]:
        return (self._registered[key][1] for key in sorted(self._registered))

    def find(self, kind: str, name: str) -> type[Plugin]:
        if (kind, name) not in self._registered:
            raise LookupError(
                self.explain_missing(f"{kind} plugin", name, [n for k, n in self._registered if k == kind])
            )
        return self._registered[kind, name][1]

    def explain_missing(self, what: str, name: object, valid: Iterable[str]) -> str:
        if self.problems:
            self.plugin_failures += 1
        return "; ".join([unknown(what, name, valid), *self.problems])

    def name_clash(self, kind: str, name: str, pipeline: str) -> str | None:
        """Return the problem if several modules register this name, and the pipeline is not from the first of them."""
        if (kind, name) not in self._name_clashes or self._registered[kind, name][0] == self._origins.get(pipeline):
            return None
        self.plugin_failures += 1
        return self._name_clashes[kind, name]

    def add_commands(self, app: typer.Typer) -> None:
        for hook in self.manager.hook.ocupipe_commands.get_hookimpls():
            try:
                self._call_hook(hook.plugin_name, "ocupipe_commands", app=app)
            except Exception as error:
                print(f"Warning: the plugin module {hook.plugin_name} added no commands ({error!r})", file=sys.stderr)

    @contextmanager
    def _loading(self, origin: str) -> Iterator[None]:
        try:
            with redirect_stdout(sys.stderr):
                yield
        except (Exception, SystemExit) as error:
            if self.manager.has_plugin(origin):
                self.manager.unregister(name=origin)
            self.problems.append(f"the plugin module {origin} did not load ({type(error).__name__}: {error})")

    def _call_hook(self, origin: str, hook: str, **arguments: Any) -> list[Any]:
        others = self.manager.get_plugins() - {self.manager.get_plugin(origin)}
        return list(self.manager.subset_hook_caller(hook, others)(**arguments))

    def _register_kinds(self, origin: str, load: Callable[[], object]) -> None:
        self.manager.register(load(), origin)
        self.manager.check_pending()
        for kind in (kind for returned in self._call_hook(origin, "ocupipe_kinds") for kind in returned):
            if self.kinds.setdefault(kind.name, kind) is not kind:
                raise ValueError(f"the kind {kind.name!r} is taken")

    def _register_plugins(self, origin: str) -> None:
        plugins = [plugin for returned in self._call_hook(origin, "ocupipe_plugins") for plugin in returned]
        for plugin in plugins:
            self.admit(plugin)
        for pipelines in self._call_hook(origin, "ocupipe_pipelines"):
            if taken := sorted(pipelines.keys() & self.pipelines.keys()):
                raise ValueError(f"the pipeline name {taken[0]!r} is taken")
            self.pipelines.update(pipelines)
            self._origins.update(dict.fromkeys(pipelines, origin))
        for plugin in plugins:
            key = plugin.kind, plugin.name
            first, holder = self._registered.setdefault(key, (origin, plugin))
            if holder is not plugin:
                self._name_clashes[key] = (
                    f"the {key[0]} plugin {key[1]!r} is registered by both {first} and {origin}; rename one"
                )
                self.problems.append(self._name_clashes[key])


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
