"""The method that marks arteries and veins with a network."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any

from pydantic import Field

from ocupipe import (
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

_STEPS_FROM_SCRATCH, _FINE_TUNING_STEPS = 16_000, 1000


class VesselNetwork(Method):
    """A network marks arteries and veins over the whole field. Only their calibres need the disc."""

    name = "vessel-network"

    disc: Annotated[DiscFinder, Stage("disc")]
    disc_gates: tuple[Annotated[Gate, Stage("gate")], ...] = ()
    """What these refuse is measured without its disc."""
    least_disc_confidence: float = Field(default=0.6, ge=0, le=1)
    model: ModelFolder

    def analyse(self, photo: Photo) -> Finding:
        from ocupipe_plugins.vessels.marking import mark

        mask, confidence = mark(photo, self.model)
        disc = self._trusted_disc(photo)
        marked = Finding(Vessels.name, [], mask=mask)
        finding = Vessels().finding(photo, _with_ring(disc.outline) if disc else {}, marked)
        return replace(finding, confidence=confidence, apparent_eye=disc.apparent_eye if disc else None)

    def _trusted_disc(self, photo: Photo) -> Disc | None:
        try:
            disc = self.disc.find(photo)
            for gate in self.disc_gates:
                gate.before(photo)
                gate.after(photo, Finding("fundus", [], {"disc": disc.outline}))
        except Ungradable:
            return None
        return disc if disc.confidence is None or disc.confidence >= self.least_disc_confidence else None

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
        network = training.fit(Patches(sets), steps, run.seed, start, run.checkpoint)
        training.export(network, run.folder / NETWORK_FILE)
        return {"steps": steps, "started_from": run.start and model_folder.digest(run.start)}


def _with_ring(disc: Ellipse) -> dict[str, Shape]:
    inner, outer = (Ellipse(disc.x, disc.y, 2 * each * disc.diameter, 2 * each * disc.diameter) for each in RING)
    return {"disc": disc, "inner_ring": inner, "outer_ring": outer}
