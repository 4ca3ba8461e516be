"""The methods that outline the optic cup and disc, and the stage that finds the disc alone."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field

from ocupipe import Disc, Finding, Method, ModelFolder, Photo, Plugin, Stage, model_folder
from ocupipe.stages import Classifier, DiscFinder, EllipseFitter, Features, Locator, Smoothing, Superpixels
from ocupipe_plugins.networks import SHIPPED, LocatorNetwork
from ocupipe_plugins.networks.method import NetworkMethod

if TYPE_CHECKING:
    from ocupipe import Adaptation, LabelledSet, TrainingRun
    from ocupipe_plugins.fundus import cup_network
    from ocupipe_plugins.fundus.superpixel import cup
    from ocupipe_plugins.networks.tasks import Task


class _CupNetworkStage(Plugin):
    """A stage that uses the cup networks. They run once on an image, however many stages use them."""

    locator: Annotated[Locator, Stage("locator")] = LocatorNetwork()
    model: ModelFolder = SHIPPED / "fundus"

    def check(self) -> None:
        model_folder.verify(self.model, "cup-network", {})


class OpticDiscGate(_CupNetworkStage):
    """Refuses a photograph whose disc is missing, cut, dark, under a reflection or on its side.

    `doubt` is the probability of such a fault above which it refuses.
    `model` is one that the pipeline `fundus` trained.
    """

    kind = "gate"
    name = "optic-disc"

    doubt: float = Field(default=0.5, gt=0, lt=1)

    def before(self, photo: Photo) -> None:
        from ocupipe_plugins.fundus.disc_faults import check_presence

        check_presence(photo, self.locator, self.model, self.doubt)

    def after(self, photo: Photo, finding: Finding) -> None:
        from ocupipe_plugins.fundus.disc_faults import check_view

        check_view(photo, self.locator, self.model, self.doubt)


class DiscNetwork(_CupNetworkStage):
    """The disc as the cup network outlines it. `model` is one that the pipeline `fundus` trained."""

    kind = "disc"
    name = "network"
    version = "2"

    def find(self, photo: Photo) -> Disc:
        from ocupipe_plugins.fundus.cup_network import find_disc

        return find_disc(photo, self.locator, self.model)


class SuperpixelCup(Method):
    """Cheng et al.: classify the disc's superpixels as cup or rim, smooth, and fit an ellipse."""

    name = "superpixel-cup"
    modalities = ("fundus",)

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

    def stages(self) -> cup.Stages:
        from ocupipe_plugins.fundus.superpixel.cup import Stages

        return Stages(
            self.disc, self.superpixels, self.features, self.classifier, self.smoothing, self.threshold, self.ellipse
        )

    def analyse(self, photo: Photo) -> Finding:
        from ocupipe_plugins.fundus.superpixel.cup import analyse

        return analyse(self.stages(), photo, model_folder.load_weights(self.model))

    def train(self, sets: Sequence[LabelledSet], run: TrainingRun) -> Mapping[str, Any]:
        from ocupipe_plugins.fundus.superpixel.cup import train

        examples = [example for labelled in sets for example in labelled.expect("fundus").examples]
        model_folder.save_weights(run.folder, train(self.stages(), examples, run.seed))
        return {}


class CupNetwork(NetworkMethod):
    """Two networks segment disc and cup in a crop around the disc."""

    name = "cup-network"
    version = "2"
    modalities = ("fundus",)
    adapts_to = "fundus"
    steps_from_scratch = 4500
    networks = 2

    locator: Annotated[Locator, Stage("locator")]
    ellipse: Annotated[EllipseFitter, Stage("ellipse")]

    def stages(self) -> cup_network.Stages:
        from ocupipe_plugins.fundus.cup_network import Stages

        return Stages(self.locator, self.model, self.ellipse)

    def analyse(self, photo: Photo) -> Finding:
        from ocupipe_plugins.fundus.cup_network import analyse

        return analyse(self.stages(), photo)

    def task(self, sets: Sequence[LabelledSet]) -> Task:
        from ocupipe_plugins.fundus.task import CupTask

        return CupTask([labelled.expect("fundus") for labelled in sets])

    def train(self, sets: Sequence[LabelledSet], run: TrainingRun) -> Mapping[str, Any]:
        facts = super().train(sets, run)
        from ocupipe_plugins.fundus.adapting import calibrate_interval

        trained = self.model_copy(update={"model": run.folder, "gates": ()})
        return {**facts, **calibrate_interval(trained, trained.stages(), run)}

    def adapt(self, sets: Sequence[LabelledSet], run: TrainingRun) -> Adaptation:
        from ocupipe_plugins.fundus.adapting import adapt

        return adapt(self, self.stages(), [example for labelled in sets for example in labelled.examples], run)
