"""Gates, which refuse what cannot be measured and say why. They run in the order that a pipeline lists them."""

from __future__ import annotations

import math
from typing import Annotated, Literal

from pydantic import Field

from ocupipe import Ellipse, Finding, Photo, Plugin, Stage, Ungradable
from ocupipe.stages import Locator
from ocupipe_plugins.fundus.subject import Fundus
from ocupipe_plugins.infrared.subject import Infrared
from ocupipe_plugins.networks import LocatorNetwork

NOT_AN_EYE = "The image is not of an eye: it is neither a fundus photograph nor an infrared eye image."
_DESCRIPTIONS = {"fundus": "a fundus photograph", "ir": "an infrared eye image"}
_REGIONS = {subject.name: subject.structures[0].name for subject in (Fundus, Infrared)}
"""The modalities that the locator knows. These gates let any other pass."""


class BaseGate(Plugin):
    """Lets everything pass. A gate overrides `before`, `after` or both."""

    kind = "gate"

    def before(self, photo: Photo) -> None:
        pass

    def after(self, photo: Photo, finding: Finding) -> None:
        pass


class LocatingGate(BaseGate):
    locator: Annotated[Locator, Stage("locator")] = LocatorNetwork()


class Blank(BaseGate):
    """Refuses an image that is all black, all white or tiny."""

    name = "blank"

    darkest: float = Field(default=24, ge=0, le=255)
    brightest: float = Field(default=235, ge=0, le=255)
    fewest_pixels: int = Field(default=48, ge=1)

    def before(self, photo: Photo) -> None:
        from ocupipe_plugins.gates.quality import brightness_range

        rows, columns = photo.pixels.shape[:2]
        if min(rows, columns) < self.fewest_pixels:
            raise Ungradable(f"The image has too few pixels to measure: {columns} x {rows}.")
        low, high = photo.remember(brightness_range, lambda: brightness_range(photo.pixels))
        if high < self.darkest:
            raise Ungradable("The image is too dark.")
        if low > self.brightest:
            raise Ungradable("The image is washed out.")


class SubjectGate(LocatingGate):
    """Refuses an image that is not an eye, or not of the kind that is `expected`."""

    name = "subject"

    expected: Literal["fundus", "ir"]

    def before(self, photo: Photo) -> None:
        subject = self.locator.locate(photo).subject
        if subject is None:
            raise Ungradable(NOT_AN_EYE)
        if subject != self.expected:
            raise Ungradable(
                f"The image is {_DESCRIPTIONS.get(subject, subject)}, but this pipeline "
                f"measures {_DESCRIPTIONS[self.expected]}.",
                cause="modality",
            )


class Resolution(LocatingGate):
    """Refuses a disc or iris that is less than `fewest_pixels` across."""

    name = "resolution"

    fewest_pixels: float = Field(default=40, ge=0)

    def before(self, photo: Photo) -> None:
        # The locator's size is only approximate, so this refuses only a clear case.
        sighting = self.locator.locate(photo)
        if sighting.subject in _REGIONS and sighting.region and sighting.region.major < 0.6 * self.fewest_pixels:
            self._refuse(sighting.subject, sighting.region)

    def after(self, photo: Photo, finding: Finding) -> None:
        region = finding.shapes.get(_REGIONS.get(finding.subject, ""))
        if isinstance(region, Ellipse) and region.major < self.fewest_pixels:
            self._refuse(finding.subject, region)

    def _refuse(self, subject: str, region: Ellipse) -> None:
        size = f"{math.floor(region.major)} across, where {self.fewest_pixels:g} are needed"
        raise Ungradable(f"The {_REGIONS[subject]} has too few pixels: {size}.")


class ImageQuality(LocatingGate):
    """Refuses an image that is dark, washed out or blurred around the disc or iris. See `quality.Quality`."""

    name = "quality"

    least_brightness: float = Field(default=42, ge=0, le=255)
    least_field_brightness: float = Field(default=36, ge=0, le=255)
    """For a fundus image: the median level of its whole field."""
    least_contrast: float = Field(default=0.15, ge=0, le=1)
    most_burnt_share: float = Field(default=0.55, ge=0, le=1)
    least_sharpness: float = Field(default=1.22, ge=0)

    def before(self, photo: Photo) -> None:
        from ocupipe_plugins.gates.quality import judge

        sighting = self.locator.locate(photo)
        if sighting.subject not in _REGIONS or sighting.region is None:
            return
        quality, where = judge(photo.pixels, sighting.region), _REGIONS[sighting.subject]
        if quality.brightness < self.least_brightness:
            raise Ungradable(f"The image is too dark around the {where}.")
        if quality.burnt_share > self.most_burnt_share:
            raise Ungradable(f"The image is washed out around the {where}: it is overexposed.")
        is_faint, is_blurred = quality.contrast < self.least_contrast, quality.sharpness < self.least_sharpness
        reason = f"The image is {'washed out' if is_faint else 'too blurred'} around the {where}."
        if sighting.subject == "fundus":
            self._check_field(photo, reason if is_faint or is_blurred else None)
        elif is_faint or is_blurred:
            raise Ungradable(reason)

    def _check_field(self, photo: Photo, fault_at_disc: str | None) -> None:
        from ocupipe_plugins.fundus.field import TOO_DARK, clarity_of

        field = clarity_of(photo)
        if field.brightness < self.least_field_brightness:
            raise Ungradable(TOO_DARK)
        if fault_at_disc and (fault := field.fault()):
            raise Ungradable(fault)
        if fault_at_disc:  # an indistinct disc in a sharp field may be diseased
            raise Ungradable(fault_at_disc, cause="quality" if field.soft else "unmeasurable")

    def after(self, photo: Photo, finding: Finding) -> None:
        from ocupipe_plugins.fundus.plausibility import is_posterised

        if isinstance(disc := finding.shapes.get("disc"), Ellipse) and is_posterised(photo.pixels, disc):
            raise Ungradable("The disc has too few colours to show its cup; export the image without a palette.")


class Anatomy(BaseGate):
    """Refuses outlines that are cut by the frame, hidden by the lids, or anatomically impossible."""

    name = "anatomy"

    least_pupil_visible: float = Field(default=0.4, ge=0, le=1)

    def after(self, photo: Photo, finding: Finding) -> None:
        from ocupipe_plugins.fundus.plausibility import check_fundus
        from ocupipe_plugins.infrared.plausibility import check_infrared

        inner = finding.shapes.get("cup" if finding.subject == "fundus" else "pupil")
        outer = finding.shapes.get(_REGIONS.get(finding.subject, ""))
        if not (isinstance(inner, Ellipse | None) and isinstance(outer, Ellipse)):
            return
        if finding.subject == "fundus":
            check_fundus(photo.pixels, outer, inner)
        elif inner:
            check_infrared(photo.pixels.shape, outer, inner, finding.mask, self.least_pupil_visible)


class Confidence(BaseGate):
    """Refuses a finding whose confidence is below `least`.

    If the image's quality is `unless_quality` or more and the ratio has an interval, the finding passes. Its
    uncertainty then comes from the eye, as with a flat disc, and the interval shows it.
    """

    name = "confidence"

    least: float = Field(default=0.5, ge=0, le=1)
    unless_quality: float | None = Field(default=None, ge=0, le=1)

    def after(self, photo: Photo, finding: Finding) -> None:
        if finding.confidence is None or finding.confidence >= self.least:
            return
        rounded_down = math.floor(100 * finding.confidence) / 100
        reason = f"The segmentation is unstable: its confidence is {rounded_down:.2f}, below {self.least:g}."
        if finding.quality is None:
            raise Ungradable(reason)
        is_good = self.unless_quality is not None and finding.quality >= self.unless_quality
        if not is_good or finding.values.get("vcdr_low") is None:
            raise Ungradable(reason, cause="unmeasurable")  # the assessor asks for a retake if the image is poor


PLUGINS: list[type[Plugin]] = [Blank, SubjectGate, Resolution, ImageQuality, Anatomy, Confidence]
