"""Methods that measure the optic cup and disc."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field

from ocupipe import Finding, Method, ModelFolder, Photo, Stage, models
from ocupipe.stages import Classifier, DiscFinder, EllipseFitter, Features, Locator, Smoothing, Superpixels
from ocupipe_plugins.networks.method import NetworkMethod

if TYPE_CHECKING:
    from ocupipe.labelled import LabelledSet
    from ocupipe.training import TrainingRun
    from ocupipe_plugins.networks.tasks import Task

NO_CUP = "No optic cup can be made out within the disc."


class SuperpixelCup(Method):
    """Cheng et al.: classify the disc's superpixels as cup or rim, smooth, and fit an ellipse."""

    name = "superpixel-cup"

    disc: Annotated[DiscFinder, Stage("disc")]
    superpixels: Annotated[Superpixels, Stage("superpixels")]
    features: tuple[Annotated[Features, Stage("features")], ...] = Field(min_length=1)
    classifier: Annotated[Classifier, Stage("classifier")]
    smoothing: Annotated[Smoothing, Stage("smoothing")]
    threshold: float = 0
    ellipse: Annotated[EllipseFitter, Stage("ellipse")]
    model: ModelFolder

    def model_inputs(self) -> Mapping[str, Any]:
        return {"features": [features.recipe() for features in self.features], "classifier": self.classifier.recipe()}

    def analyse(self, photo: Photo) -> Finding:
        from ocupipe_plugins.fundus.superpixel import analyse

        return analyse(self, photo, models.load_weights(self.model))

    def train(self, sets: Sequence[LabelledSet], run: TrainingRun) -> Mapping[str, Any]:
        from ocupipe_plugins.fundus.superpixel import train

        examples = [example for labelled in sets for example in labelled.expect("fundus").examples]
        models.save_weights(run.folder, train(self, examples, run.seed))
        return {}


class CupNetwork(NetworkMethod):
    """A network segments disc and cup in a crop round the disc."""

    name = "cup-network"
    steps_from_scratch = 3000

    locator: Annotated[Locator, Stage("locator")]
    ellipse: Annotated[EllipseFitter, Stage("ellipse")]

    def analyse(self, photo: Photo) -> Finding:
        from ocupipe_plugins.fundus.network import analyse

        return analyse(self, photo)

    def task(self, sets: Sequence[LabelledSet]) -> Task:
        from ocupipe_plugins.networks.tasks import CupTask

        return CupTask([labelled.expect("fundus") for labelled in sets])
