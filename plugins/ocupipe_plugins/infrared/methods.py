"""Methods that measure pupil, iris and eyelids."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field

from ocupipe import Answer, Finding, Method, ModelFolder, Photo, Recording, Stage, Ungradable, Weights, model_folder
from ocupipe.stages import Channels, Edges, EllipseFitter, Locator
from ocupipe_plugins.networks.method import NetworkMethod

if TYPE_CHECKING:
    from ocupipe import LabelledSet, TrainingRun
    from ocupipe_plugins.infrared.edge_method import EdgeStages
    from ocupipe_plugins.networks.tasks import Task


class InfraredMethod(Method):
    """Also measures a video: it segments a frame every `look_every_s` seconds, and tracks the pupil in between."""

    version = "4"
    modalities = ("ir", "ir-video")

    look_every_s: float = Field(default=2, gt=0)

    def measure(self, photo: Photo) -> Answer:
        try:
            return super().measure(photo)
        except Ungradable as refusal:
            if refusal.cause == "quality" and not photo.is_part:  # so that its retake names the modality
                refusal.subject = "ir"
            raise

    def analyse_recording(self, recording: Recording) -> Answer:
        from ocupipe_plugins.infrared.video.findings import analyse_recording

        return analyse_recording(self, recording, self.look_every_s)


class IrisEdges(InfraredMethod):
    """The iris paper: learned edge detectors for pupil, limbus and eyelids, with curves fitted to their maps."""

    name = "iris-edges"

    locator: Annotated[Locator, Stage("locator")]
    channels: tuple[Annotated[Channels, Stage("channels")], ...] = Field(min_length=1)
    edges: Annotated[Edges, Stage("edges")]
    thin_edges: bool = True
    ellipse: Annotated[EllipseFitter, Stage("ellipse")]
    model: ModelFolder

    def model_inputs(self) -> Mapping[str, Any] | None:
        if not self.edges.learns:
            return None
        return {"channels": [channels.recipe() for channels in self.channels], "edges": self.edges.name}

    def with_weights(self, weights: Weights) -> EdgeStages:
        from ocupipe_plugins.infrared.edge_method import EdgeStages

        return EdgeStages(self.locator, self.channels, self.edges, self.ellipse, self.thin_edges, weights)

    def analyse(self, photo: Photo) -> Finding:
        return self.with_weights(model_folder.load_weights(self.model) if self.edges.learns else {}).analyse(photo)

    def train(self, sets: Sequence[LabelledSet], run: TrainingRun) -> Mapping[str, Any]:
        from ocupipe_plugins.infrared.edge_method import training_views

        views = training_views([labelled.expect("ir") for labelled in sets], run.seed)
        model_folder.save_weights(run.folder, self.edges.fit(views, self.channels, run.seed))
        return {"edges": self.edges.recipe()}


class IrisNetwork(InfraredMethod, NetworkMethod):
    """A network segments skin, sclera, iris and pupil, and curves are fitted to their borders."""

    name = "iris-network"
    steps_from_scratch = 1600

    locator: Annotated[Locator, Stage("locator")]
    ellipse: Annotated[EllipseFitter, Stage("ellipse")]

    def analyse(self, photo: Photo) -> Finding:
        from ocupipe_plugins.infrared.network import analyse

        return analyse(photo, self.model, self.locator, self.ellipse)

    def task(self, sets: Sequence[LabelledSet]) -> Task:
        from ocupipe_plugins.infrared.task import IrisTask

        return IrisTask([labelled.expect("ir") for labelled in sets])
