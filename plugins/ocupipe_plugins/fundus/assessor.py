"""The stage that gives every fundus result its quality, swelling score and fovea, and names other modalities."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from ocupipe import Finding, FlagRule, ModelFolder, Photo, Plugin, Quantity, Stage, Ungradable, model_folder
from ocupipe.stages import Locator
from ocupipe_plugins.networks import SHIPPED, LocatorNetwork

if TYPE_CHECKING:
    from ocupipe_plugins.fundus.assessment import Assessment


class FundusAssessor(Plugin):
    """Scores a fundus image's quality and disc swelling, finds its fovea, and refuses other retinal modalities.

    An image whose quality is below `least_quality` is refused. One that cannot be measured goes to a grader if its
    quality is `good_quality` or more, and is retaken otherwise.
    """

    kind = "assessor"
    name = "fundus"
    quantities = (Quantity("swelling_score", "Disc swelling score", prominence="listed"),)
    flag_rules = (FlagRule("swelling", "swollen disc", "swelling_score", "above", 0.5, (0, 1), urgent=True),)

    least_quality: float = Field(default=0, ge=0, le=1)
    good_quality: float = Field(default=0.35, ge=0, le=1)
    locator: Annotated[Locator, Stage("locator")] = LocatorNetwork()
    overview_model: ModelFolder = SHIPPED / "fundus-overview"
    swelling_model: ModelFolder = SHIPPED / "disc-swelling"

    def check(self) -> None:
        model_folder.verify(self.overview_model, "fundus-overview", {})
        model_folder.verify(self.swelling_model, "disc-swelling", {})

    def complete(self, photo: Photo, finding: Finding) -> Finding:
        from ocupipe_plugins.fundus.assessment import completed

        if finding.subject == "ir" or self.locator.locate(photo).subject == "ir":
            return finding
        assessment = self._assess(photo)
        if refusal := assessment.modality_refusal():
            raise refusal
        if assessment.quality < self.least_quality:
            shown = int(100 * assessment.quality) / 100  # rounded down, so that it never equals the limit
            raise Ungradable(f"The image's quality is {shown:.2f}, below the limit of {self.least_quality:g}.")
        return replace(completed(finding, assessment), quality=assessment.quality)

    def explain(self, photo: Photo, refusal: Ungradable) -> Ungradable:
        from ocupipe_plugins.fundus.assessment import explained

        if refusal.subject == "ir":
            return refusal
        good_quality = max(self.good_quality, self.least_quality)
        if refusal.quality is not None:  # the assessor of an inner pipeline explained it, but has its own limits
            if refusal.cause == "unmeasurable" and refusal.quality < self.least_quality:
                refusal.cause = "quality"
            return refusal
        assessment = self._assess(photo)
        return assessment.modality_refusal() or explained(refusal, assessment, good_quality)

    def _assess(self, photo: Photo) -> Assessment:
        from ocupipe_plugins.fundus.assessment import assess

        stages = self.locator, self.overview_model, self.swelling_model
        return photo.remember((assess, *stages), lambda: assess(photo, *stages))
