"""Makes a stored image's overlays, masks and preview again."""

from __future__ import annotations

import hashlib
import json
from contextlib import suppress
from dataclasses import replace

from ocupipe.drawing.canvas import preview
from ocupipe.engine.analysis import analyse, eye_outcome
from ocupipe.engine.outcome import Job
from ocupipe.errors import UsageError
from ocupipe.geometry.placing import Orientation
from ocupipe.imaging.decoding import read_pixels
from ocupipe.plugin.pipelines import Pipeline, PipelineCatalogue
from ocupipe.records.corrections import setup_under, stored_finding
from ocupipe.records.reading import Records
from ocupipe.records.stored_images import stored_pixels
from ocupipe.store.vault import hash_in


def redraw(records: Records, sha256: str, data: bytes) -> dict[str, bytes]:
    """By the names of the files that they stand in for.

    A mask or an edge map is given only if it comes out the same.
    """
    limits, registry = records.config.limits, records.declared.registry
    pixels, pipelines = stored_pixels(records, sha256, data), _ready_pipelines(records)
    made = {
        row["preview"]: preview(pixels)
        for row in records.query("SELECT preview FROM images WHERE sha256 = ?", [sha256])
    }
    for row in list(records.query("SELECT * FROM analyses WHERE sha256 = ? AND status = 'measured'", [sha256])):
        names: dict[str, str] = json.loads(row["artifacts"])
        if pipeline := pipelines.get(row["fingerprint"]):
            eyes = analyse(Job(data, pipeline.name, draw=True, setup=pipeline.setup), pipeline, limits).eyes
            drawn = [eye.artifacts for eye in eyes if (eye.position or "") == row["position"]]
        elif subject := registry.subjects.get(row["subject"]):
            if "frame" in names and not (records.vault.root / names["frame"]).is_file():
                continue  # nothing tells which frame of the video its shapes lie on
            if "frame" in names:
                pixels = read_pixels(records.vault.root / names["frame"])
            values = records.query("SELECT name, value FROM measurements WHERE analysis_id = ?", [row["id"]])
            stored = {
                "measurements": {each["name"]: each["value"] for each in values},
                "shapes": json.loads(row["shapes"]),
            }
            finding = stored_finding(row | stored | {"artifacts": {}})
            upright = Orientation.of(setup_under(records, row["fingerprint"] or row["corrected_under"])).inverse
            mask = subject.paint(upright.size(pixels.shape), upright.finding(finding, pixels.shape).shapes, None)
            finding = replace(finding, mask=None if mask is None else upright.inverse.pixels(mask))
            drawn = [eye_outcome(finding, pixels, registry, draw=True).artifacts]
        else:
            continue
        for kind, artifact in (each for artifacts in drawn for each in artifacts.items() if each[0] in names):
            if kind == "overlay" or hashlib.sha256(artifact.content).hexdigest() == hash_in(names[kind]):
                made[names[kind]] = artifact.content
    return made


def _ready_pipelines(records: Records) -> dict[str, Pipeline]:
    """By fingerprint."""
    pipelines = {}
    for name, setup in {(name, each.setup) for each in records.config.sources.values() for name in each.pipeline}:
        with suppress(UsageError):
            pipeline = PipelineCatalogue(records.config, records.declared.registry).ready(name).under(setup)
            pipelines[pipeline.fingerprint] = pipeline
    return pipelines
