"""What is known of a fundus image whether or not it can be measured, and how that enters a finding or a refusal."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from pathlib import Path

from ocupipe import Ellipse, Eye, Finding, Measurement, Photo, Point, Ungradable
from ocupipe.stages import Locator
from ocupipe_plugins.fundus.field import clarity_of
from ocupipe_plugins.fundus.inference import NO_DISC
from ocupipe_plugins.fundus.measurements import disc_fovea_ratio, side_by_fovea
from ocupipe_plugins.fundus.overview import Overview, overview
from ocupipe_plugins.fundus.swelling import swelling_score

_MODALITY_NAMES = {
    "wide-field": "a wide-field image",
    "angiogram": "an angiogram",
    "scanning-laser": "a scanning-laser or autofluorescence image",
    "oct": "an OCT scan",
}
_LEAST_QUALITY_TO_SCORE = 0.05
"""Below this every disc has an indistinct margin, swollen or not."""
_FOVEA_DISTANCES = (1.3, 6)
"""The plausible distances from the disc's centre to the fovea, in disc diameters. About 2.6 is usual."""


@dataclass(frozen=True)
class Assessment:
    overview: Overview
    located_as: str | None
    """The modality according to the locator."""
    quality: float = 0
    """It is 0 for an image that is not a fundus photograph."""
    swelling_score: float | None = None
    """None if no disc can be seen."""

    def modality_refusal(self) -> Ungradable | None:
        if self.overview.other_modality is None:
            return None
        name = _MODALITY_NAMES[self.overview.other_modality]
        return Ungradable(f"This is {name}, which ocupipe does not measure.", cause="modality", quality=0)


def assess(photo: Photo, locator: Locator, overview_model: Path, swelling_model: Path) -> Assessment:
    sighting, whole = locator.locate(photo), overview(photo, overview_model)
    # The locator may not recognise a badly diseased retina that the overview network does.
    is_fundus = sighting.subject == "fundus" or (sighting.subject is None and whole.is_fundus)
    if whole.other_modality or not is_fundus:
        return Assessment(whole, sighting.subject)
    photo.sketch("disc and fovea", photo.pixels, shapes={"disc": whole.disc, "fovea": whole.fovea})
    disc = _likeliest_disc(sighting.region, whole)
    quality = clarity_of(photo).quality
    score = swelling_score(photo.pixels, disc, swelling_model) if disc and quality >= _LEAST_QUALITY_TO_SCORE else None
    return Assessment(whole, sighting.subject, quality, score)


def _likeliest_disc(by_locator: Ellipse | None, whole: Overview) -> Ellipse | None:
    """The locator frames a disc better, but may take a bright lesion for it."""
    if (by_overview := whole.disc) is None:
        return None if whole.disc_out_of_view else by_locator
    if by_locator is None:
        return by_overview
    agree = math.dist((by_locator.x, by_locator.y), (by_overview.x, by_overview.y)) < by_overview.diameter
    return by_locator if agree else by_overview


def completed(finding: Finding, assessment: Assessment) -> Finding:
    """The finding with the swelling score. One that outlines the disc gets the fovea and what follows from it."""
    finding = finding.with_measurements([Measurement("swelling_score", assessment.swelling_score)])
    disc = finding.shapes.get("disc")
    if finding.subject != "fundus" or not isinstance(disc, Ellipse) or "fovea" in finding.shapes:
        return finding
    fovea = assessment.overview.fovea
    nearest, farthest = _FOVEA_DISTANCES
    if fovea and not nearest < math.dist((disc.x, disc.y), (fovea.x, fovea.y)) / disc.diameter < farthest:
        fovea = None
    side = _checked_side(finding.apparent_eye, disc, fovea)
    finding = replace(finding, shapes={**finding.shapes, "fovea": fovea}, apparent_eye=side)
    return finding.with_measurements([Measurement("disc_fovea_ratio", disc_fovea_ratio(disc, fovea))])


def _checked_side(by_disc: Eye | None, disc: Ellipse, fovea: Point | None) -> Eye | None:
    """If the fovea contradicts the disc's own appearance, the side is unknown."""
    by_fovea = side_by_fovea(disc, fovea)
    if by_disc and by_fovea and by_disc != by_fovea:
        return None
    return by_disc or by_fovea


def explained(refusal: Ungradable, assessment: Assessment, good_quality: float) -> Ungradable:
    """The refusal with the quality and the swelling score, and with the cause that the assessment supports."""
    reason, cause, is_good = str(refusal), refusal.cause, assessment.quality >= good_quality
    if is_good and assessment.located_as is None and cause == "quality":
        reason, cause = NO_DISC, "unmeasurable"
    if cause == "unmeasurable" and reason == NO_DISC and assessment.overview.disc_out_of_view:
        reason, cause = "No optic disc was found in the image; it appears to lie outside the frame.", "quality"
    if cause == "unmeasurable" and not is_good:
        cause = "quality"
    measurements = dict(refusal.measurements)
    if assessment.swelling_score is not None:
        measurements["swelling_score"] = assessment.swelling_score
    return Ungradable(
        reason, cause=cause, subject=refusal.subject, quality=assessment.quality, measurements=measurements
    )
