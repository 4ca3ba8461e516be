"""From a file's bytes to an outcome. This is a pure function of the bytes and the settings."""

from __future__ import annotations

import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain

from ocupipe.config import Limits
from ocupipe.drawing.canvas import jpeg, png, preview
from ocupipe.drawing.overlay import overlay
from ocupipe.drawing.stage_sheet import draw_stages
from ocupipe.drawing.trace_plot import trace_csv, trace_plot
from ocupipe.engine.outcome import Artifact, EyeOutcome, ImageFacts, Job, Outcome
from ocupipe.engine.reading import opened
from ocupipe.errors import Skipped, Ungradable, Unreadable, WrongAnswer
from ocupipe.imaging.decoding import decode
from ocupipe.imaging.pixels import pixel_hash
from ocupipe.imaging.video import content_hash, is_video, open_video
from ocupipe.model.catalogue import QuantityCatalogue
from ocupipe.model.findings import Finding, Refusal
from ocupipe.model.image import Array, Photo, Sketch
from ocupipe.model.shapes import shape_to_json
from ocupipe.plugin.base import Plugin
from ocupipe.plugin.pipelines import Pipeline
from ocupipe.plugin.registry import Registry

_FRAMES_PER_TIME_LIMIT = 500
"""A video has the time limit of a still image, plus that limit again for every this many frames."""


@dataclass
class Examination:
    """Takes a job's file through its pipeline. `image` is known as soon as the file proves readable."""

    job: Job
    pipeline: Pipeline
    limits: Limits
    sketches: list[Sketch] | None = None
    allow_more_time: Callable[[float], object] = lambda seconds: None
    image: ImageFacts | None = None

    def run(self) -> tuple[Array, Sequence[Finding | Refusal]]:
        """Return the image, or a video's first frame, and the findings."""
        job, pipeline = self.job, self.pipeline.under(self.job.setup)
        if not is_video(job.data):
            pixels = self._still()
            return pixels, pipeline.findings(Photo(pixels, self.sketches))
        with opened(job.data, job.streamed) as stream:
            content_id = content_hash(stream)
            with open_video(stream, self.limits) as video:
                self.allow_more_time(self.limits.seconds * video.frame_count / _FRAMES_PER_TIME_LIMIT)
                first = next(video.frames)
                self._note_image(first.pixels, content_id)
                return first.pixels, pipeline.findings_in(chain([first], video.frames))

    def _still(self) -> Array:
        try:
            pixels = decode(self.job.data, self.limits, named_as_image=self.job.named_as_image)
        except Ungradable:  # refused by its header, but a grader must still be able to see it
            with suppress(Unreadable):
                pixels = decode(self.job.data, self.limits, only_to_show=True)
                self._note_image(pixels, pixel_hash(pixels))
            raise
        self._note_image(pixels, pixel_hash(pixels))
        return pixels

    def _note_image(self, pixels: Array, content_id: str) -> None:
        small = Artifact(preview(pixels), ".jpg") if self.job.preview else None
        self.image = ImageFacts(content_id, pixels.shape[1], pixels.shape[0], small)


def analyse(
    job: Job, pipeline: Pipeline, limits: Limits, allow_more_time: Callable[[float], object] = lambda seconds: None
) -> Outcome:
    """Never raises: an error is returned as a `failed` outcome."""
    started = time.perf_counter()
    sketches: list[Sketch] | None = [] if job.explain else None
    examination = Examination(job, pipeline, limits, sketches, allow_more_time)
    try:
        pixels, findings = examination.run()
        registry, quantities = pipeline.registry, pipeline.quantity_catalogue
        outcome = Outcome([eye_outcome(finding, pixels, registry, quantities, draw=job.draw) for finding in findings])
    except (Unreadable, Skipped, Ungradable) as error:
        outcome = Outcome.refusal(error)
        if not isinstance(error, Ungradable):  # a video may prove damaged half way through
            examination.image = None
    except WrongAnswer as error:
        outcome = Outcome.failure(f"T{str(error)[1:]}.")
    except (Exception, SystemExit) as error:
        outcome = Outcome.failure(f"{_culprit(error, pipeline)} raised {type(error).__name__}: {error}")
    if sketches:  # also of a refused image: they show why
        colours = {
            each.name: each.colour for subject in pipeline.registry.subjects.values() for each in subject.structures
        }
        stages = {
            name: Artifact(drawn, ".png") for name, drawn in draw_stages(sketches, outcome.reason, colours).items()
        }
        first, *others = outcome.eyes
        outcome = Outcome([replace(first, artifacts={**first.artifacts, **stages}), *others])
    return Outcome(outcome.eyes, examination.image, time.perf_counter() - started)


def eye_outcome(
    finding: Finding | Refusal, pixels: Array, registry: Registry, quantities: QuantityCatalogue, *, draw: bool
) -> EyeOutcome:
    """Return what is stored of a finding. Its drawings use the labels and the flag rules of `quantities`."""
    if isinstance(finding, Refusal):
        return EyeOutcome(
            "ungradable",
            finding.reason,
            finding.position,
            finding.subject,
            finding.measurements,
            quality=finding.quality,
            cause=finding.cause,
        )
    artifacts = {}
    if draw:
        if finding.frame is not None:
            pixels = finding.frame
            artifacts["frame"] = Artifact(jpeg(pixels), ".jpg")
        if finding.trace:
            artifacts["trace"] = Artifact(trace_csv(finding.trace), ".csv")
            artifacts["plot"] = Artifact(trace_plot(finding.trace, quantities), ".png")
        artifacts["overlay"] = Artifact(
            overlay(pixels, finding, registry.subjects[finding.subject], quantities), ".jpg"
        )
        planes = {"mask": finding.mask, "edges": finding.edges.combined if finding.edges else None}
        artifacts |= {name: Artifact(png(plane), ".png") for name, plane in planes.items() if plane is not None}
    return EyeOutcome(
        "measured",
        position=finding.position,
        subject=finding.subject,
        measurements=finding.values,
        shapes={name: shape and shape_to_json(shape) for name, shape in finding.shapes.items()},
        confidence=None if finding.confidence is None else float(finding.confidence),
        apparent_eye=finding.apparent_eye,
        artifacts=artifacts,
        categories=finding.categories,
        quality=None if finding.quality is None else float(finding.quality),
    )


def _culprit(error: BaseException, pipeline: Pipeline) -> str:
    """Name the innermost plugin that was running."""
    owners = [frame.f_locals.get("self") for frame, _ in traceback.walk_tb(error.__traceback__)]
    plugin = next((owner for owner in reversed(owners) if isinstance(owner, Plugin)), None)
    return f"The {plugin.kind} plugin {plugin.name}" if plugin else f"The pipeline {pipeline.name}"
