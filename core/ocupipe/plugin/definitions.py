"""Builds a pipeline's method from its definition in the config or in a plugin module."""

from __future__ import annotations

import difflib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from pydantic import ValidationError

from ocupipe.config import Config
from ocupipe.errors import UsageError, unknown
from ocupipe.model.settings import Place
from ocupipe.plugin import model_folder
from ocupipe.plugin.base import plugins_in
from ocupipe.plugin.method import Method
from ocupipe.plugin.registry import Registry


class BuiltMethod(NamedTuple):
    method: Method
    own_model: Path
    """The folder that training this pipeline writes."""


class MethodBuilder:
    """Builds each pipeline's method once. An invalid definition raises UsageError with its line in the config."""

    def __init__(self, config: Config, registry: Registry) -> None:
        self.config = config
        self.registry = registry
        self.definitions = {**registry.pipelines, **config.pipelines}
        self.built: dict[str, BuiltMethod] = {}
        self._in_progress: list[str] = []

    def build(self, name: str) -> BuiltMethod:
        if name not in self.definitions:
            raise UsageError(self.registry.explain_missing("pipeline", name, self.definitions))
        if name in self._in_progress:
            self.refuse(("pipelines", name), f"it depends on itself: {' -> '.join([*self._in_progress, name])}")
        if name not in self.built:
            self._in_progress.append(name)
            try:
                built = self._build(name)
            finally:
                self._in_progress.pop()
            self._refuse_ambiguous_plugins(name, built.method)
            self._refuse_unused_measurers(name, built.method)
            self.built[name] = built
        return self.built[name]

    def require_pipeline(self, name: object, place: Place) -> None:
        if not isinstance(name, str) or name not in self.definitions:
            self.refuse(place, self.registry.explain_missing("pipeline", name, self.definitions))

    def refuse(self, place: Place, message: str) -> NoReturn:
        raise UsageError(self.config.source.complaint(place, message))

    def _build(self, name: str) -> BuiltMethod:
        place = ("pipelines", name)
        choices = self._choices(name)
        try:
            method_class = self.registry.find("method", str(choices.pop("method")))
        except LookupError as error:
            self.refuse((*place, "method"), str(error))
        assert issubclass(method_class, Method)
        for key in choices.keys() - method_class.model_fields.keys():
            self.refuse((*place, key), unknown("key", key, [*method_class.model_fields, "extends", "method"]))
        own_model = self.config.base / "models" / name
        if "model" not in method_class.model_fields or "model" in self.definitions[name]:
            method = self._validate(method_class, choices, place)
            if name not in self.registry.pipelines:  # a shipped model is never overwritten
                own_model = getattr(method, "model", own_model)
            return BuiltMethod(method, own_model)
        method = self._validate(method_class, choices | {"model": own_model}, place)
        parent = self.definitions[name].get("extends")
        if parent and not (own_model / model_folder.MANIFEST).exists():
            inherited = self.build(parent).method
            if method.model_inputs() in (None, inherited.model_inputs()):
                method = self._validate(method_class, choices | {"model": dict(inherited)["model"]}, place)
        return BuiltMethod(method, own_model)

    def _refuse_ambiguous_plugins(self, name: str, method: Method) -> None:
        """A name that two plugins have is ambiguous, except in the pipelines that ship with the first of them."""
        for key in self.definitions[name].keys() - {"extends"}:
            for plugin in plugins_in(method if key == "method" else getattr(method, key)):
                if clash := self.registry.name_clash(plugin.kind, plugin.name, name):
                    self.refuse(("pipelines", name, key), clash)

    def _refuse_unused_measurers(self, name: str, method: Method) -> None:
        """A measurer runs only on findings of its own modality, so one of any other would be ignored."""
        declared = [part.declared_modalities() for part in method.parts() if isinstance(part, Method)]
        possible = {modality for modalities in declared for modality in modalities}
        if not all(declared):
            possible = set(self.registry.subjects)
        for index, measurer in enumerate(method.measurers):
            if measurer.subject not in possible and not self.registry.problems:
                self.refuse(
                    ("pipelines", name, "measurers", index),
                    f"{measurer.name} measures {measurer.subject} results, but this pipeline gives "
                    f"{' or '.join(sorted(possible))} results; list it in a pipeline of that modality",
                )

    def _choices(self, name: str) -> dict[str, Any]:
        """The definition with what it inherits. A value replaces the parent's value entirely."""
        choices = dict(self.definitions[name])
        if ("extends" in choices) == ("method" in choices):
            for key in difflib.get_close_matches("extends", choices.keys() - {"extends"}):
                self.refuse(("pipelines", name, key), unknown("key", key, ["extends", "method"]))
            self.refuse(("pipelines", name), "give either `extends` (a pipeline) or `method`")
        if "method" in choices:
            return choices
        parent = choices.pop("extends")
        self.require_pipeline(parent, ("pipelines", name, "extends"))
        self.build(parent)  # so that the parent's errors, and any cycle, are reported at the parent's line
        return self._choices(parent) | choices

    def _validate(self, method_class: type[Method], choices: Mapping[str, Any], place: Place) -> Method:
        context = {"base": self.config.base, "registry": self.registry, "method_of": self._method_of}
        try:
            return method_class.model_validate(choices, context=context)
        except ValidationError as error:
            raise self.config.source.explain(error, place) from None

    def _method_of(self, name: object) -> Method:
        if not isinstance(name, str) or name not in self.definitions:
            raise ValueError(self.registry.explain_missing("pipeline", name, self.definitions))
        return self.build(name).method
