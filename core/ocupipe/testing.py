"""Conformance checks for the authors of plugins.

Each check calls the plugin as a pipeline would, on a modality's sample image. The plugin must not change its input,
must return the same result twice, and must get an easy case right. Passing does not show that it is accurate.
"""

from __future__ import annotations

import json
import tempfile
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from ocupipe.config import Config, Folder, load_config
from ocupipe.errors import Ungradable, WrongAnswer
from ocupipe.geometry import outline
from ocupipe.model.findings import Finding
from ocupipe.model.image import Photo, Weights
from ocupipe.model.shapes import Ellipse
from ocupipe.plugin import model_folder
from ocupipe.plugin.base import Plugin
from ocupipe.plugin.contracts import answer_fault
from ocupipe.plugin.identity import IdentityReaders
from ocupipe.plugin.pipelines import PipelineCatalogue
from ocupipe.plugin.registry import Registry

Samples: TypeAlias = Sequence[tuple[Photo, Finding]]


def check_plugin(plugin: Plugin, config: str | Path | None = None) -> None:
    """Check that a plugin conforms to its kind.

    Parameters
    ----------
    plugin : Plugin
        An instance, such as ``MyPlugin(size=5)``. A method must have its trained model.
    config : str or Path, optional
        A config file. It is needed if the plugin's kind or modality comes from a file in `plugin_dirs`.

    Raises
    ------
    AssertionError
        If the plugin does not conform. The message gives the cause.
    """
    _check(plugin, _catalogue(config).registry)


def check_pipeline(name: str, config: str | Path | None = None) -> None:
    """Check the method of a pipeline, as `check_plugin` does.

    Parameters
    ----------
    name : str
        A pipeline that is shipped, or defined in `config`.
    config : str or Path, optional
        A config file.
    """
    pipeline = _catalogue(config).ready(name)
    _check(pipeline.method, pipeline.registry)


def _catalogue(config: str | Path | None) -> PipelineCatalogue:
    return PipelineCatalogue(load_config(Path(config)) if config else Config())


def _check(plugin: Plugin, registry: Registry) -> None:
    try:
        registry.admit(type(plugin))
        json.dumps(plugin.recipe())
        plugin.check()
        if own_check := registry.kinds[plugin.kind].check:
            own_check(plugin)
        elif plugin.kind in _CHECKS:
            _CHECKS[plugin.kind](plugin, [sample for each in registry.subjects.values() if (sample := each.sample())])
    except (AssertionError, TypeError, Ungradable, WrongAnswer) as error:
        raise AssertionError(f"{type(plugin).__name__} does not conform: {error}") from error


def expect(condition: object, duty: str) -> None:
    """Raise AssertionError with the message "it must `duty`" unless `condition` is true."""
    if not condition:
        raise AssertionError(f"it must {duty}")


def _same(one: Any, other: Any) -> bool:
    if is_dataclass(one):
        return all(_same(getattr(one, f.name), getattr(other, f.name)) for f in fields(one) if f.repr)
    if isinstance(one, Mapping):
        return one.keys() == other.keys() and all(_same(one[key], other[key]) for key in one)
    if isinstance(one, list | tuple):
        return len(one) == len(other) and all(map(_same, one, other))
    return np.array_equal(one, other)


def call_twice(member: Callable[..., Any], *arguments: Any) -> Any:
    """Return the result of a call, after checking that it is repeatable and leaves its arguments unchanged."""
    answers = []
    for _ in range(2):
        given = deepcopy(arguments)
        answers.append(member(*given))
        expect(_same(given, arguments), "leave its input unchanged")
    expect(_same(*answers), "give the same answer each time; seed whatever is random")
    return answers[0]


def as_stored(weights: Weights) -> Weights:
    """Return the weights as they are after being saved in a model folder and loaded again."""
    with tempfile.TemporaryDirectory() as folder:
        model_folder.save_weights(Path(folder), weights)
        return model_folder.load_weights(Path(folder))


def near(found: Ellipse | None, truth: Ellipse, share: float) -> bool:
    """Whether two ellipses differ in centre, width and height by less than `share` of the true major axis."""
    return found is not None and share * truth.major > max(
        abs(found.x - truth.x), abs(found.y - truth.y), abs(found.width - truth.width), abs(found.height - truth.height)
    )


def _ellipse(plugin: Any, _: Samples) -> None:
    truth = Ellipse(120, 80, 90, 50, 30)
    found = call_twice(plugin.fit, outline(truth))
    expect(near(found, truth, 0.03), "recover an ellipse from its outline, with whole axes and the angle in degrees")
    expect(found.major >= found.minor and abs(found.angle % 180 - 30) < 5, "turn the major axis from +x towards +y")
    expect(all(plugin.fit(outline(truth)[:count]) is None for count in (0, 2)), "give None for too few points")


def _locator(plugin: Any, samples: Samples) -> None:
    sightings = [(call_twice(plugin.locate, photo), truth) for photo, truth in samples]
    known = [(sighting, truth) for sighting, truth in sightings if sighting.subject == truth.subject]
    expect(known, "tell the subject of a sample eye")
    for sighting, truth in known:
        outermost = max(
            (each for each in truth.shapes.values() if isinstance(each, Ellipse)), key=lambda each: each.area
        )
        expect(near(sighting.region, outermost, 0.4), f"find the sample {truth.subject} eye")


def _splitter(plugin: Any, samples: Samples) -> None:
    expect(not any(call_twice(plugin.split, photo) for photo, _ in samples), "leave an image of one eye whole")


def _gate(plugin: Any, samples: Samples) -> None:
    def refusal(photo: Photo, finding: Finding) -> str | None:
        try:
            verdicts = plugin.before(photo), plugin.after(photo, finding)
        except Ungradable as error:
            expect(str(error), "say why it refuses")
            return str(error)
        expect(verdicts == (None, None), "raise Ungradable to refuse; what it returns is ignored")
        return None

    expect(any(call_twice(refusal, *sample) is None for sample in samples), "let a good image pass")


def _method(plugin: Any, samples: Samples) -> None:
    def finding(photo: Photo) -> object:
        try:
            return plugin.measure(photo)
        except Ungradable:
            return None

    findings = [call_twice(finding, photo) for photo, _ in samples]
    expect(any(findings), "measure one of the sample eyes")
    finding(Photo(np.zeros((64, 64, 3), np.uint8)))  # it may refuse or measure, but must not raise anything else


def _measurer(plugin: Any, samples: Samples) -> None:
    ours = [sample for sample in samples if sample[1].subject == plugin.subject]
    expect(ours, "name a subject that is installed, and has a sample")
    for sample in ours:
        given = {each.name for each in call_twice(plugin.measure, *sample) if each.value is not None}
        expect(given, "measure something in its subject's sample")
        expect(
            given <= {each.name for each in plugin.declared_quantities()},
            "declare each of its measurements in `quantities`",
        )


def _subject(plugin: Any, _: Samples) -> None:
    if (sample := plugin.sample()) is None:
        expect(not plugin.structures, "give a sample, as reviewers may draw its structures")
        return
    photo, truth = sample
    finding = call_twice(plugin.finding, photo, truth.shapes)
    expect(not (fault := answer_fault(finding, photo)), f"give {fault}")
    expect(finding.measurements, "measure its sample's shapes")
    expect(
        finding.mask is None or set(np.unique(finding.mask)) <= set(plugin.mask_values), "paint only its mask_values"
    )


def _identity(plugin: Any, _: Samples) -> None:
    readers = IdentityReaders([plugin])
    claims = call_twice(readers.from_name, "image.jpg", Folder(path=Path("in")))
    claims += call_twice(readers.from_content, b"")
    expect(not claims, "claim nothing, and raise nothing, for a file that says nothing")


_CHECKS: dict[str, Callable[[Any, Samples], None]] = {
    "locator": _locator,
    "ellipse": _ellipse,
    "splitter": _splitter,
    "gate": _gate,
    "method": _method,
    "measurer": _measurer,
    "subject": _subject,
    "identity": _identity,
}
