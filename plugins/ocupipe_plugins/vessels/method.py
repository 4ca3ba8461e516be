"""The method that marks arteries and veins with a network."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any

from pydantic import Field

from ocupipe import (
    Array,
    Disc,
    Ellipse,
    Finding,
    LabelledSet,
    Method,
    ModelFolder,
    Photo,
    Shape,
    Stage,
    TrainingRun,
    Ungradable,
    model_folder,
)
from ocupipe.stages import DiscFinder, Gate
from ocupipe_plugins.networks.method import need_pytorch
from ocupipe_plugins.vessels.mask import RING
from ocupipe_plugins.vessels.subject import Vessels

_STEPS_FROM_SCRATCH, _FINE_TUNING_STEPS = 20_000, 1000


class VesselNetwork(Method):
    """A network marks arteries and veins over the whole field. Only their calibres need the disc."""

    name = "vessel-network"
    version = "2"
    modalities = ("vessels",)

    disc: Annotated[DiscFinder, Stage("disc")]
    disc_gates: tuple[Annotated[Gate, Stage("gate")], ...] = ()
    """An image that one of these refuses is measured without its disc."""
    least_disc_confidence: float = Field(default=0.6, ge=0, le=1)
    model: ModelFolder

    def analyse(self, photo: Photo) -> Finding:
        from ocupipe_plugins.vessels.inference import mark

        mask, confidence = mark(photo, self.model)
        return vessel_finding(photo, mask, confidence, self.disc, self.disc_gates, self.least_disc_confidence)

    def model_inputs(self) -> Mapping[str, Any]:
        return {}

    def train(self, sets: Sequence[LabelledSet], run: TrainingRun) -> Mapping[str, Any]:
        sets = [labelled.expect(Vessels.name) for labelled in sets]
        need_pytorch()
        from ocupipe_plugins.networks.runtime import NETWORK_FILE
        from ocupipe_plugins.vessels import training
        from ocupipe_plugins.vessels.patches import Patches

        steps = run.steps or (_FINE_TUNING_STEPS if run.start else _STEPS_FROM_SCRATCH)
        start = run.start / NETWORK_FILE if run.start else None
        # Fine-tuning is for one clinic's camera, so it follows that clinic's labels as they were drawn.
        patches = Patches(sets, standard_width=start is None)
        network = training.fit(patches, steps, run.seed, start, run.checkpoint)
        training.export(network, run.folder / NETWORK_FILE)
        return {"steps": steps, "started_from": run.start and model_folder.digest(run.start)}


def vessel_finding(
    photo: Photo,
    mask: Array,
    confidence: float | None,
    disc_finder: DiscFinder,
    disc_gates: Sequence[Gate],
    least_disc_confidence: float,
) -> Finding:
    """The measurements of a vessel mask. Calibres are left out if the disc cannot be trusted."""
    disc = _gated_disc(photo, disc_finder, disc_gates)
    if disc and disc.confidence is not None and disc.confidence < least_disc_confidence:
        disc = None
    shapes = _with_ring(disc.outline) if disc else {}
    finding = Vessels().finding(photo, shapes, Finding(Vessels.name, [], mask=mask))
    return replace(finding, confidence=confidence, apparent_eye=disc.apparent_eye if disc else None)


def _gated_disc(photo: Photo, finder: DiscFinder, gates: Sequence[Gate]) -> Disc | None:
    try:
        disc = finder.find(photo)
        for gate in gates:
            gate.before(photo)
            gate.after(photo, Finding("fundus", [], {"disc": disc.outline}))
    except Ungradable:
        return None
    return disc


def _with_ring(disc: Ellipse) -> dict[str, Shape]:
    inner, outer = (Ellipse(disc.x, disc.y, 2 * each * disc.diameter, 2 * each * disc.diameter) for each in RING)
    return {"disc": disc, "inner_ring": inner, "outer_ring": outer}
