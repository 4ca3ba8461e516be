"""The method that recognises an image's modality and passes it to the pipeline for that modality."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Annotated

from ocupipe import Answer, Method, Photo, PipelineName, Ungradable
from ocupipe_plugins.gates import NOT_AN_EYE
from ocupipe_plugins.networks import LocatorNetwork
from ocupipe_plugins.networks.method import NetworkMethod

if TYPE_CHECKING:
    from ocupipe import LabelledSet
    from ocupipe_plugins.networks.tasks import Task


class ByContent(NetworkMethod):
    """Runs the pipeline `fundus` or `ir`, depending on the image's content. Its model is the locator network."""

    name = "by-content"
    modalities = ("fundus", "ir")
    steps_from_scratch = 1600

    fundus: Annotated[Method, PipelineName()]
    ir: Annotated[Method, PipelineName()]

    @cached_property
    def _locator(self) -> LocatorNetwork:
        return LocatorNetwork(model=self.model)

    def analyse(self, photo: Photo) -> Answer:
        subject = self._locator.locate(photo).subject
        if subject is None:
            raise Ungradable(NOT_AN_EYE)
        try:
            return (self.fundus if subject == "fundus" else self.ir).measure(photo)
        except Ungradable as refusal:
            if refusal.cause != "modality":
                refusal.subject = subject
            raise

    def task(self, sets: Sequence[LabelledSet]) -> Task:
        from ocupipe_plugins.auto.task import LocatorTask

        return LocatorTask(sets)
