"""`ocupipe.measure`: one image, in this process, without a database."""

from __future__ import annotations

import base64
import html
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ocupipe.config import Config, load_config
from ocupipe.engine.batch import Entry, job_of, records_of
from ocupipe.engine.outcome import Outcome
from ocupipe.engine.tables import to_dataframe
from ocupipe.errors import Skipped, Ungradable, Unreadable, UsageError
from ocupipe.files import signature
from ocupipe.model.findings import Finding, Refusal, Status
from ocupipe.model.image import Array, Photo
from ocupipe.model.recording import Trace
from ocupipe.plugin import model_folder
from ocupipe.plugin.pipelines import Pipeline, PipelineCatalogue
from ocupipe.plugin.registry import plugin_files

if TYPE_CHECKING:
    import pandas


@dataclass(frozen=True, eq=False)
class Result:
    """What `measure` found. In a picture of two eyes, the figures are only in `findings`, which has a Result for each.

    `measurements` and `shapes` are as in `ocupipe run --json`; `mask` is an array of the image's size. A video's
    `trace` has `times_s` and `columns`.
    """

    status: Status
    reason: str | None = None
    measurements: Mapping[str, float | None] = field(default_factory=dict)
    shapes: Mapping[str, Any] = field(default_factory=dict, repr=False)
    mask: Array | None = field(default=None, repr=False)
    trace: Trace | None = field(default=None, repr=False)
    subject: str | None = None
    confidence: float | None = None
    position: str | None = None
    apparent_eye: str | None = None
    patient: str | None = None
    eye: str | None = None
    captured_at: str | None = None
    conflict: str | None = None
    flagged: bool = False
    flags: str | None = None
    file: str | None = None
    pipeline: str | None = None
    fingerprint: str | None = None
    _eyes: Sequence[Result] = field(default=(), repr=False)
    _draw: Callable[[], bytes] | None = field(default=None, repr=False)

    @property
    def findings(self) -> Sequence[Result]:
        """One for each eye; none if the image was refused."""
        return self._eyes or ([self] if self.status == "measured" else [])

    def overlay(self) -> bytes | None:
        """The shapes drawn on the picture, as a JPEG."""
        return self._draw() if self._draw else None

    def records(self) -> list[dict[str, Any]]:
        """Plain values: one for each finding, or one that says why there is none."""
        eyes = self._eyes or [self]
        plain = [name for name in vars(self) if name not in ("mask", "trace") and name[0] != "_"]
        return [{name: getattr(eye, name) for name in plain} for eye in eyes]

    def to_dataframe(self) -> pandas.DataFrame:
        return to_dataframe([self])

    def _repr_jpeg_(self) -> bytes | None:
        return self.overlay()

    def _repr_html_(self) -> str:
        return "".join(
            f'<img alt="The measured shapes" src="data:image/jpeg;base64,{base64.b64encode(drawn).decode()}">'
            if (drawn := eye.overlay())
            else f"<p>{eye.status}: {html.escape(eye.reason or '')}</p>"
            for eye in self._eyes or [self]
        )


def measure(path_or_array: Any, pipeline: str = "auto", config: str | Path | Config | None = None) -> Result:
    """Measure a file, or an image as NumPy, scikit-image or Pillow gives it: grey or RGB, integer or float.

    `config` names the file that defines `pipeline` and its plugins; by default ./config.yaml, if there is one.
    An image that cannot be measured gives a `status` and a `reason`. A plugin's own error is raised.
    """
    from ocupipe.engine.analysis import Examination, eye_outcome
    from ocupipe.imaging.arrays import pixels_of
    from ocupipe.imaging.pixels import check_size

    settings = config if isinstance(config, Config) else load_config(Path(config) if config else None)
    chosen, is_file = _ready(settings, pipeline), isinstance(path_or_array, str | os.PathLike)
    entry = Entry(Path(path_or_array if is_file else os.devnull))
    if is_file and not entry.file.is_file():
        raise UsageError(f"there is no file {entry.file}")
    found: Sequence[Finding | Refusal | None]
    try:
        if is_file:
            pixels, found = Examination(job_of(entry, chosen, settings), chosen, settings.limits).run()
        else:
            pixels = pixels_of(path_or_array)
            check_size(pixels.shape[1], pixels.shape[0], settings.limits)
            found = chosen.findings(Photo(pixels))
        outcome = Outcome([eye_outcome(each, pixels, chosen.registry, draw=False) for each in found if each])
    except (Unreadable, Skipped, Ungradable) as error:
        found, outcome = [None], Outcome.refusal(error)
    eyes = []
    for finding, record in zip(found, records_of(entry, outcome, chosen, settings, None), strict=True):
        del record["sha256"], record["artifacts"]
        if isinstance(finding, Finding):
            record |= {"mask": finding.mask, "trace": finding.trace}
            record["_draw"] = partial(_overlay, pixels if finding.frame is None else finding.frame, finding, chosen)
        record["file"] = record["file"] if is_file else None
        eyes.append(Result(**record))
    if len(eyes) == 1:
        return eyes[0]
    shared = {name: getattr(eyes[0], name) for name in ("patient", "captured_at", "file", "pipeline", "fingerprint")}
    shared["flagged"] = any(eye.flagged for eye in eyes)
    return Result(outcome.status, outcome.reason, **shared, _eyes=eyes)


def _overlay(pixels: Array, finding: Finding, pipeline: Pipeline) -> bytes:
    from ocupipe.drawing.overlay import overlay

    return overlay(pixels, finding, pipeline.registry.subjects[finding.subject], pipeline.registry.quantity_catalogue)


_last_ready: dict[str, tuple[object, Pipeline]] = {}


def _ready(config: Config, name: str) -> Pipeline:
    """Built again only when the config, a plugin file or a model has changed, so that a loop stays quick."""

    def state(pipeline: Pipeline) -> object:
        plugins = [signature(file.stat()) for file in plugin_files(config.plugin_dirs)]
        return config, plugins, list(map(model_folder.digest, {*pipeline.model_folders, pipeline.own_model}))

    if name not in _last_ready or _last_ready[name][0] != state(_last_ready[name][1]):
        pipeline = PipelineCatalogue(config).ready(name)
        _last_ready[name] = state(pipeline), pipeline
    return _last_ready[name][1]
