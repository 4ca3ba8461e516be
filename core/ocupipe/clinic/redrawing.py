"""Draws a stored image's overlays, masks and preview again."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from ocupipe.clinic.session import Clinic
from ocupipe.clinic.stored_images import Original
from ocupipe.drawing.canvas import preview
from ocupipe.engine.analysis import analyse, eye_outcome
from ocupipe.engine.outcome import Artifact, Job
from ocupipe.engine.reading import read_chunks
from ocupipe.errors import UsageError
from ocupipe.geometry.placing import Orientation
from ocupipe.imaging.decoding import read_pixels
from ocupipe.model.image import Array
from ocupipe.model.results import Analysis
from ocupipe.plugin.pipelines import Pipeline, PipelineCatalogue
from ocupipe.reports.images import image_pixels, stored_finding
from ocupipe.store.analyses import analyses_of_images, find_image, setup_under
from ocupipe.store.file_store import hash_in


def redraw(clinic: Clinic, sha256: str, original: Original) -> dict[str, bytes]:
    """Return the new contents by the names of the files that they replace.

    An overlay may differ from the lost one. Any other drawing is returned only if it is exactly the same.
    """
    with clinic.database.reading() as transaction:
        image, analyses = find_image(transaction, sha256), analyses_of_images(transaction, [sha256])[sha256]
    pixels, pipelines = image_pixels(image, clinic.files, b"".join(read_chunks(*original))), _ready_pipelines(clinic)
    redrawn = {image.preview: preview(pixels)} if image and image.preview else {}
    for analysis in (each for each in analyses if each.status == "measured"):
        if not analysis.corrected and analysis.fingerprint in pipelines:
            artifacts = _by_analysing(clinic, analysis, pipelines[analysis.fingerprint], original)
        else:
            artifacts = _from_shapes(clinic, analysis, pixels)
        for kind in artifacts.keys() & analysis.artifacts.keys():
            name, content = analysis.artifacts[kind], artifacts[kind].content
            if kind == "overlay" or hashlib.sha256(content).hexdigest() == hash_in(name):
                redrawn[name] = content
    return redrawn


def _by_analysing(clinic: Clinic, analysis: Analysis, pipeline: Pipeline, original: Original) -> Mapping[str, Artifact]:
    data, streamed = original
    job = Job(data, pipeline.name, draw=True, setup=pipeline.setup, streamed=streamed)
    eyes = analyse(job, pipeline, clinic.config.limits).eyes
    return next((eye.artifacts for eye in eyes if (eye.position or "") == analysis.position), {})


def _from_shapes(clinic: Clinic, analysis: Analysis, pixels: Array) -> Mapping[str, Artifact]:
    modality = clinic.registry.subjects.get(analysis.modality or "")
    frame = clinic.files.root / analysis.artifacts["frame"] if "frame" in analysis.artifacts else None
    if modality is None or (frame and not frame.is_file()):  # nothing else says which frame the shapes lie on
        return {}
    if frame:
        pixels = read_pixels(frame)
    with clinic.database.reading() as transaction:
        upright = Orientation.of(setup_under(transaction, analysis.fingerprint)).inverse
    finding = stored_finding(analysis, clinic.files)
    if finding.mask is None and finding.shapes:
        mask = modality.paint(upright.size(pixels.shape), upright.finding(finding, pixels.shape).shapes, None)
        finding = replace(finding, mask=None if mask is None else upright.inverse.pixels(mask))
    return eye_outcome(finding, pixels, clinic.registry, clinic.catalogue, draw=True).artifacts


def _ready_pipelines(clinic: Clinic) -> dict[str, Pipeline]:
    """The pipelines that the sources use and that can run, by fingerprint."""
    catalogue, pipelines = PipelineCatalogue(clinic.config, clinic.registry), {}
    for camera in clinic.config.sources.values():
        for name in camera.pipeline + camera.shadow:
            with suppress(UsageError):
                pipeline = catalogue.ready(name).under(camera.setup)
                pipelines[pipeline.fingerprint] = pipeline
    return pipelines
