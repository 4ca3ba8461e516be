"""Methods that measure pupil, iris and eyelids."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field

from ocupipe import Answer, Finding, Method, ModelFolder, Photo, Recording, Stage, model_folder
from ocupipe.stages import Channels, Edges, EllipseFitter, Locator
from ocupipe_plugins.networks.method import NetworkMethod

if TYPE_CHECKING:
    from ocupipe import LabelledSet, TrainingRun
    from ocupipe_plugins.networks.tasks import Task


class InfraredMethod(Method):
    """Measures a video too: it looks fully at a frame every `look_every_s`, and tracks the pupil in between."""

    version = "3"

    look_every_s: float = Field(default=2, gt=0)

    def analyse_recording(self, recording: Recording) -> Answer:
        from ocupipe_plugins.infrared.video.findings import analyse_recording

        return analyse_recording(self, recording)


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

    def analyse(self, photo: Photo) -> Finding:
        from ocupipe_plugins.infrared.edge_method import analyse

        return analyse(self, photo, model_folder.load_weights(self.model) if self.edges.learns else {})

    def train(self, sets: Sequence[LabelledSet], run: TrainingRun) -> Mapping[str, Any]:
        from ocupipe_plugins.infrared.edge_method import training_views

        views = training_views([labelled.expect("ir") for labelled in sets], run.seed)
        model_folder.save_weights(run.folder, self.edges.fit(views, self.channels, run.seed))
        return {"edges": self.edges.recipe()}


class IrisNetwork(InfraredMethod, NetworkMethod):
    """A network tells skin, sclera, iris and pupil apart, and curves are fitted to their borders."""

    name = "iris-network"
    steps_from_scratch = 1600

    locator: Annotated[Locator, Stage("locator")]
    ellipse: Annotated[EllipseFitter, Stage("ellipse")]

    def analyse(self, photo: Photo) -> Finding:
        from ocupipe_plugins.infrared.network import analyse

        return analyse(self, photo)

    def task(self, sets: Sequence[LabelledSet]) -> Task:
        from ocupipe_plugins.infrared.task import IrisTask

        return IrisTask([labelled.expect("ir") for labelled in sets])
