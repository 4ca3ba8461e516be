"""From a file's bytes to an outcome. This is a pure function of the bytes and the settings."""

from __future__ import annotations

import time
import traceback
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ocupipe.config import Limits
from ocupipe.errors import Rejected, Skipped, Ungradable, WrongAnswer
from ocupipe.identity import Claim
from ocupipe.pipelines import Pipeline
from ocupipe.plugin import Plugin
from ocupipe.values import Array, Eye, Finding, Photo, Sketch, Status, Subject


@dataclass(frozen=True)
class Job:
    data: bytes = field(repr=False)  # a header may name the patient
    pipeline: str
    draw: bool = False
    preview: bool = False
    named_as_image: bool = True
    explain: bool = False


@dataclass(frozen=True)
class Artifact:
    content: bytes
    suffix: str


@dataclass(frozen=True)
class Picture:
    """What decoding showed, whatever the pipeline then made of it."""

    digest: str
    width: int
    height: int
    claims: Sequence[Claim]
    preview: Artifact | None = None


@dataclass(frozen=True)
class Outcome:
    """Plain data only, so that it can cross from a worker."""

    status: Status
    reason: str | None = None
    picture: Picture | None = None
    subject: Subject | None = None
    measurements: Mapping[str, float | None] = field(default_factory=dict)
    shapes: Mapping[str, Any] = field(default_factory=dict)
    confidence: float | None = None
    apparent_eye: Eye | None = None
    artifacts: Mapping[str, Artifact] = field(default_factory=dict)
    seconds: float = 0.0

    @classmethod
    def refusal(cls, error: Rejected | Skipped | Ungradable) -> Outcome:
        status: Status = "ungradable"
        if not isinstance(error, Ungradable):
            status = "rejected" if isinstance(error, Rejected) else "skipped"
        return cls(status, str(error))


def analyse(job: Job, pipeline: Pipeline, limits: Limits) -> Outcome:
    """Never raises: an error is returned as a `failed` outcome."""
    from ocupipe import drawing
    from ocupipe.imaging import decode

    started, picture = time.perf_counter(), None
    sketches: list[Sketch] | None = [] if job.explain else None
    try:
        decoded = decode(job.data, limits, named_as_image=job.named_as_image)
        rows, columns = decoded.pixels.shape[:2]
        preview = Artifact(drawing.preview(decoded.pixels), ".jpg") if job.preview else None
        picture = Picture(decoded.picture, columns, rows, decoded.claims, preview)
        outcome = outcome_of(pipeline.method.measure(Photo(decoded.pixels, sketches)), decoded.pixels, draw=job.draw)
    except (Rejected, Skipped, Ungradable) as error:
        outcome = Outcome.refusal(error)
    except WrongAnswer as error:
        outcome = Outcome("failed", f"T{str(error)[1:]}.")
    except (Exception, SystemExit) as error:
        outcome = Outcome("failed", f"{_culprit(error, pipeline)} raised {type(error).__name__}: {error}")
    if sketches:  # also of a refused image: they show why
        from ocupipe.explaining import draw_stages

        stages = {name: Artifact(png, ".png") for name, png in draw_stages(sketches, outcome.reason).items()}
        outcome = replace(outcome, artifacts={**outcome.artifacts, **stages})
    return replace(outcome, picture=picture, seconds=time.perf_counter() - started)


def outcome_of(finding: Finding, pixels: Array, *, draw: bool) -> Outcome:
    from ocupipe import drawing

    artifacts = {"overlay": Artifact(drawing.overlay(pixels, finding), ".jpg")} if draw else {}
    for name, plane in (("mask", finding.mask), ("edges", finding.edges.combined if finding.edges else None)):
        if draw and plane is not None:
            artifacts[name] = Artifact(drawing.png(plane), ".png")
    return Outcome(
        "measured",
        subject=finding.subject,
        measurements={measurement.name: measurement.value for measurement in finding.measurements},
        shapes={name: shape and _plain(vars(shape)) for name, shape in finding.shapes.items()},
        confidence=_plain(finding.confidence),
        apparent_eye=finding.apparent_eye,
        artifacts=artifacts,
    )


def _plain(value: Any) -> Any:
    """Without NumPy scalars, which neither JSON nor SQLite takes as numbers."""
    if isinstance(value, dict):
        return {name: _plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if value is None else float(value)


def _culprit(error: BaseException, pipeline: Pipeline) -> str:
    """The innermost plugin that was running."""
    owners = [frame.f_locals.get("self") for frame, _ in traceback.walk_tb(error.__traceback__)]
    plugin = next((owner for owner in reversed(owners) if isinstance(owner, Plugin)), None)
    return f"The {plugin.kind} plugin {plugin.name}" if plugin else f"The pipeline {pipeline.name}"


def with_millimetres(measurements: Mapping[str, float | None], mm_per_pixel: float | None) -> dict[str, float | None]:
    """Adds a twin ending in `_mm` to each length ending in `_px`, if there is a scale."""
    lengths = {name: value for name, value in measurements.items() if name.endswith("_px")}
    if mm_per_pixel is None:
        return dict(measurements)
    return {**measurements, **{name[:-2] + "mm": value and value * mm_per_pixel for name, value in lengths.items()}}
