"""Turns the names and choices in a config into methods that are ready to run."""

from __future__ import annotations

import difflib
import hashlib
import json
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn

from pydantic import ValidationError

from ocupipe.config import Config
from ocupipe.errors import UsageError, WrongAnswer, unknown
from ocupipe.model.findings import Answer, Finding, Refusal, each_eye
from ocupipe.model.image import Photo
from ocupipe.model.recording import Frame, Recording
from ocupipe.model.settings import Place
from ocupipe.model.setup import RECIPE_KEY, Setup
from ocupipe.plugin import model_folder
from ocupipe.plugin.base import plugins_in
from ocupipe.plugin.method import Method
from ocupipe.plugin.registry import Registry
from ocupipe.plugin.thresholds import configured_quantities

# Reading, windows and drawing shape every result too. Raise this when they change one.
ENGINE_VERSION = "2"


@dataclass(frozen=True)
class Pipeline:
    """A method with its choices made. `own_model` is where training it writes."""

    name: str
    method: Method
    own_model: Path
    registry: Registry = field(repr=False)
    setup: Setup = field(default_factory=Setup)
    _variants: dict[Setup, Pipeline] = field(default_factory=dict, repr=False, compare=False)

    def under(self, setup: Setup) -> Pipeline:
        """The same pipeline for a camera that is set up so. It has a fingerprint of its own."""
        if setup != self.setup and setup not in self._variants:
            self._variants[setup] = replace(self, setup=setup)
        return self if setup == self.setup else self._variants[setup]

    @property
    def model(self) -> Path | None:
        return getattr(self.method, "model", None)

    @cached_property
    def recipe(self) -> str:
        declared = {RECIPE_KEY: choices} if (choices := self.setup.choices()) else {}
        return json.dumps({"engine": ENGINE_VERSION} | self.method.recipe() | declared, sort_keys=True)

    @cached_property
    def fingerprint(self) -> str:
        return hashlib.sha256(self.recipe.encode()).hexdigest()[:16]

    @cached_property
    def model_folders(self) -> list[Path]:
        return sorted({folder for part in self.method.parts() for folder in part.model_folders()})

    def findings(self, photo: Photo) -> Sequence[Finding | Refusal]:
        """One for each eye, from left to right; or Ungradable. Both `photo` and they lie as the file does."""
        from ocupipe.geometry.placing import Orientation

        if self.setup != photo.setup:
            photo = Photo(Orientation.of(self.setup).inverse.pixels(photo.pixels), photo.sketches, self.setup)
        return self._as_in_the_file(self.method.measure(photo), photo.pixels.shape)

    def findings_in(self, frames: Iterator[Frame]) -> Sequence[Finding | Refusal]:
        """As `findings`, for a video."""
        from ocupipe.geometry.placing import Orientation

        upright = Orientation.of(self.setup).inverse
        turned = (Frame(time_s, upright.pixels(pixels)) for time_s, pixels in frames)
        return self._as_in_the_file(self.method.measure_recording(Recording(turned, self.setup)), ())

    def _as_in_the_file(self, answer: Answer, size: tuple[int, ...]) -> Sequence[Finding | Refusal]:
        from ocupipe.geometry.placing import Orientation

        back = Orientation.of(self.setup)
        eyes = [
            back.finding(eye, size if eye.frame is None else eye.frame.shape)
            if isinstance(eye, Finding)
            else back.refusal(eye)
            for eye in each_eye(answer)
        ]
        duty = f"the method plugin {self.method.name} must give"
        for finding in (eye for eye in eyes if isinstance(eye, Finding)):
            if finding.subject not in self.registry.subjects:
                offered = " or ".join(map(repr, self.registry.subjects))
                raise WrongAnswer(f"{duty} the subject {offered}, but gave {finding.subject!r}")
            if not finding.measurements:
                raise WrongAnswer(f"{duty} at least one measurement, or its pipeline must list a measurer")
        return sorted(eyes, key=lambda eye: eye.position or "")


class PipelineCatalogue:
    """Every pipeline that a config can name. Making one validates all that the config says about them."""

    def __init__(self, config: Config, registry: Registry | None = None) -> None:
        self.config = config
        self.registry = registry or Registry(config.plugin_dirs)
        self._definitions = {**self.registry.pipelines, **config.pipelines}
        self._built: dict[str, Pipeline] = {}
        self._building: list[str] = []
        self.problems = list(self.registry.problems)
        self.quantity_catalogue = configured_quantities(config, self.registry)
        for name in config.pipelines:
            if name in self.registry.pipelines:
                self._refuse(("pipelines", name), "a shipped pipeline has this name; choose another and extend it")
            if not re.fullmatch(r"\w[\w.-]*", name):
                self._refuse(("pipelines", name), "a pipeline's name takes letters, digits, '.', '_' and '-'")
        for name in config.pipelines:
            self._validate_early(name)
        if not self.registry.problems:  # else what a folder names may be of the plugin that did not load
            self._check_folders()

    def _check_folders(self) -> None:
        for index, folder in enumerate(self.config.folders):
            if folder.ruler and folder.ruler not in self.registry.rulers:
                self._refuse(("folders", index, "ruler"), unknown("ruler", folder.ruler, self.registry.rulers))
            for name in folder.pipeline:
                self._expect(name, ("folders", index, "pipeline"))

    def _validate_early(self, name: str) -> None:
        """A fault in the config stops every command. A faulty plugin stops only the pipelines that name it."""
        blamed = self.registry.blamed
        try:
            self.get(name)
        except UsageError as error:
            if self.registry.blamed == blamed:
                raise
            self.problems.append(str(error))

    def get(self, name: str) -> Pipeline:
        """The pipeline, trained or not."""
        if name not in self._definitions:
            raise UsageError(self.registry.explain_missing("pipeline", name, self._definitions))
        if name in self._building:
            self._refuse(("pipelines", name), f"it depends on itself: {' -> '.join([*self._building, name])}")
        if name not in self._built:
            self._building.append(name)
            try:
                built = self._build(name)
            finally:
                self._building.pop()
            self._refuse_contested(built)
            self._built[name] = built
        return self._built[name]

    def ready(self, name: str) -> Pipeline:
        """The pipeline, once its models are known to fit it."""
        pipeline = self.get(name)
        for part in pipeline.method.parts():
            part.check()
            owner = next((built for built in self._built.values() if built.method is part), None)
            if owner and owner.model and (inputs := owner.method.model_inputs()) is not None:
                try:
                    model_folder.verify(owner.model, part.name, inputs)
                except UsageError as error:
                    file = self.config.source.file
                    option = f" --config {shlex.quote(str(file))}" if file else ""
                    line = f"ocupipe train {owner.name} FOLDER...{option}"
                    raise UsageError(f"the pipeline {owner.name} cannot run: {error}. Train it with: {line}") from None
        return pipeline

    def _build(self, name: str) -> Pipeline:
        place = ("pipelines", name)
        choices = self._choices(name)
        parent = self._definitions[name].get("extends")
        try:
            chosen = self.registry.find("method", str(choices.pop("method")))
        except LookupError as error:
            self._refuse((*place, "method"), str(error))
        assert issubclass(chosen, Method)
        for key in choices.keys() - chosen.model_fields.keys():
            self._refuse((*place, key), unknown("key", key, [*chosen.model_fields, "extends", "method"]))
        own_model = self.config.base / "models" / name
        if "model" not in chosen.model_fields or "model" in self._definitions[name]:
            method = self._validate(chosen, choices, place)
            shipped = name in self.registry.pipelines
            return Pipeline(name, method, own_model if shipped else getattr(method, "model", own_model), self.registry)
        method = self._validate(chosen, choices | {"model": own_model}, place)
        if parent and not (own_model / model_folder.MANIFEST).exists():
            inherited = self.get(parent)
            if method.model_inputs() in (None, inherited.method.model_inputs()):
                method = method.model_copy(update={"model": inherited.model})
        return Pipeline(name, method, own_model, self.registry)

    def _refuse_contested(self, pipeline: Pipeline) -> None:
        """A name that two plugins bear is ambiguous, except in the pipelines that ship with the first."""
        for key in self._definitions[pipeline.name].keys() - {"extends"}:
            for plugin in plugins_in(pipeline.method if key == "method" else getattr(pipeline.method, key)):
                if rivalry := self.registry.rivalry(plugin.kind, plugin.name, pipeline.name):
                    self._refuse(("pipelines", pipeline.name, key), rivalry)

    def _choices(self, name: str) -> dict[str, Any]:
        """The definition with what it inherits. A choice replaces its parent's whole."""
        choices = dict(self._definitions[name])
        if ("extends" in choices) == ("method" in choices):
            for key in difflib.get_close_matches("extends", choices.keys() - {"extends"}):
                self._refuse(("pipelines", name, key), unknown("key", key, ["extends", "method"]))
            self._refuse(("pipelines", name), "give either `extends` (a pipeline) or `method`")
        if "method" in choices:
            return choices
        parent = choices.pop("extends")
        self._expect(parent, ("pipelines", name, "extends"))
        self.get(parent)  # its own faults, and any circle, are reported at its own place
        return self._choices(parent) | choices

    def _validate(self, chosen: type[Method], choices: Mapping[str, Any], place: Place) -> Method:
        context = {"base": self.config.base, "registry": self.registry, "method_of": self._method_of}
        try:
            return chosen.model_validate(choices, context=context)
        except ValidationError as error:
            raise self.config.source.explain(error, place) from None

    def _method_of(self, name: object) -> Method:
        if not isinstance(name, str) or name not in self._definitions:
            raise ValueError(self.registry.explain_missing("pipeline", name, self._definitions))
        return self.get(name).method

    def _expect(self, name: object, place: Place) -> None:
        if not isinstance(name, str) or name not in self._definitions:
            self._refuse(place, self.registry.explain_missing("pipeline", name, self._definitions))

    def _refuse(self, place: Place, message: str) -> NoReturn:
        raise UsageError(self.config.source.complaint(place, message))
