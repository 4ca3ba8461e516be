"""Pipelines that are ready to run, and the catalogue that finds them by name."""

from __future__ import annotations

import hashlib
import json
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from ocupipe.config import Config
from ocupipe.errors import UsageError, WrongAnswer, unknown
from ocupipe.model.catalogue import QuantityCatalogue
from ocupipe.model.findings import Answer, Finding, Refusal, each_eye
from ocupipe.model.image import Photo
from ocupipe.model.recording import Frame, Recording
from ocupipe.model.setup import RECIPE_KEY, Setup
from ocupipe.plugin import model_folder
from ocupipe.plugin.base import Plugin
from ocupipe.plugin.definitions import MethodBuilder
from ocupipe.plugin.method import Method
from ocupipe.plugin.registry import Registry
from ocupipe.plugin.thresholds import configured_quantities

# Decoding, cropping and drawing affect every result too. Raise this when a change to them changes a result.
ENGINE_VERSION = "3"
BRING_A_MODEL = "To run your own ONNX network, use `method: onnx` with a model.yaml; see docs/onnx.md"


class Untrained(UsageError):
    """The pipeline is valid, but its model has not been trained yet."""


@dataclass(frozen=True)
class Pipeline:
    """A named method with all its parameters set. `own_model` is the folder that training it writes."""

    name: str
    method: Method
    own_model: Path
    registry: Registry = field(repr=False)
    quantity_catalogue: QuantityCatalogue = field(repr=False, compare=False)
    setup: Setup = field(default_factory=Setup)
    _variants: dict[Setup, Pipeline] = field(default_factory=dict, repr=False, compare=False)

    def under(self, setup: Setup) -> Pipeline:
        """Return this pipeline for a camera with the given setup. Each setup has its own fingerprint."""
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
        """Return a result for each eye, from left to right, or raise Ungradable.

        Both `photo` and the results are oriented as the file is, even if the camera is turned or mirrored.
        """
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
        for eye in eyes:
            if isinstance(eye, Finding) and (fault := self._finding_fault(eye)):
                raise WrongAnswer(f"the method plugin {self.method.name} must give {fault}")
        return sorted(eyes, key=lambda eye: eye.position or "")

    def _finding_fault(self, finding: Finding) -> str | None:
        if finding.subject not in self.registry.subjects:
            return f"the subject {' or '.join(map(repr, self.registry.subjects))}, but gave {finding.subject!r}"
        if not finding.measurements and not finding.categories:
            return "at least one measurement, or its pipeline must list a measurer"
        for name, label in finding.categories.items():
            if label not in self.quantity_catalogue.quantity(name).categories:
                return f"a label that the Quantity {name} declares in `categories`, but gave {label!r}"
        return None


class PipelineCatalogue:
    """Every pipeline that a config can name. Creating one validates all that the config says about them."""

    def __init__(self, config: Config, registry: Registry | None = None) -> None:
        self.config = config
        self.registry = registry or Registry(config.plugin_dirs)
        self.problems = list(self.registry.problems)
        self._builder = MethodBuilder(config, self.registry)
        self._pipelines: dict[str, Pipeline] = {}
        for name in config.pipelines:
            self._check_name(name)
        self.valid_pipelines_of_config = [name for name in config.pipelines if self._is_valid(name)]
        self.quantity_catalogue = configured_quantities(config, self.registry, self._builder)
        if not self.registry.problems:  # otherwise a folder may name something from the plugin that did not load
            self._check_folders()

    def _check_name(self, name: str) -> None:
        place = ("pipelines", name)
        if name in self.registry.pipelines:
            self._builder.refuse(place, "a shipped pipeline has this name; choose another and extend it")
        if not re.fullmatch(r"\w[\w.-]*", name):
            self._builder.refuse(place, "a pipeline's name takes letters, digits, '.', '_' and '-'")

    def _check_folders(self) -> None:
        rulers = self.registry.rulers
        for index, folder in enumerate(self.config.folders):
            if folder.ruler and folder.ruler not in rulers:
                self._builder.refuse(("folders", index, "ruler"), unknown("ruler", folder.ruler, rulers))
            for name in folder.pipeline:
                self._builder.require_pipeline(name, ("folders", index, "pipeline"))
            for name in folder.shadow:
                self._builder.require_pipeline(name, ("folders", index, "shadow"))

    def _is_valid(self, name: str) -> bool:
        """An error in the config stops every command. A faulty plugin stops only the pipelines that name it."""
        failures_before = self.registry.plugin_failures
        try:
            self._builder.build(name)
        except UsageError as error:
            if self.registry.plugin_failures == failures_before:
                raise
            self.problems.append(str(error))
            return False
        return True

    def get(self, name: str) -> Pipeline:
        """Return the pipeline, whether or not it is trained."""
        if name not in self._pipelines:
            method, own_model = self._builder.build(name)
            self._pipelines[name] = Pipeline(name, method, own_model, self.registry, self.quantity_catalogue)
        return self._pipelines[name]

    def ready(self, name: str) -> Pipeline:
        """Return the pipeline, or raise UsageError if one of its models is missing or does not fit it."""
        pipeline = self.get(name)
        for part in pipeline.method.parts():
            try:
                part.check()
                self._check_categories(part)
            except UsageError as error:
                raise UsageError(f"the pipeline {name} cannot run: {error}") from None
            for owner, built in self._builder.built.items():
                if built.method is part:
                    self._verify_model(self.get(owner))
        return pipeline

    def _check_categories(self, plugin: Plugin) -> None:
        for quantity in plugin.declared_quantities():
            if quantity.categories and not self.quantity_catalogue.quantity(quantity.name).categories:
                raise UsageError(f"{quantity.name} is already the name of a number; give the category another name")

    def _verify_model(self, pipeline: Pipeline) -> None:
        model, inputs = pipeline.model, pipeline.method.model_inputs()
        if model is None or inputs is None:
            return
        cannot_run = f"the pipeline {pipeline.name} cannot run"
        is_foreign = any(model.glob("*.onnx")) and not (model / model_folder.MANIFEST).exists()
        if model.is_file() or is_foreign:
            raise UsageError(
                f"{cannot_run}: {model} is not a model folder that ocupipe trained for the method "
                f"{pipeline.method.name}. {BRING_A_MODEL}"
            )
        try:
            model_folder.verify(model, pipeline.method.name, inputs)
        except UsageError as error:
            file = self.config.source.file
            option = f" --config {shlex.quote(str(file))}" if file else ""
            message = f"{cannot_run}: {error}. Train it with: ocupipe train {pipeline.name} FOLDER...{option}"
            if (model / model_folder.MANIFEST).exists():
                raise UsageError(message) from None
            raise Untrained(message) from None
