"""The fundus photograph as a modality: its shapes, its quantities and its flags."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import ClassVar

from ocupipe import (
    AMBER,
    BLUE,
    GREEN,
    Array,
    Ellipse,
    Finding,
    FlagRule,
    Measurement,
    Measurer,
    Outline,
    Photo,
    Point,
    Quantity,
    Scorer,
    Shape,
    Structure,
    Subject,
)
from ocupipe_plugins.fundus.mask import FundusClass, whole_disc

_GRADERS_NOISE = 0.14  # how far one grader's two readings of a ratio may differ
SAMPLE_DISC = Ellipse(222, 640, 210, 210)


class CupToDisc(Measurer):
    """The cup's size against the disc's, and the rim between them."""

    name = "cup-to-disc"
    subject = "fundus"
    quantities = (
        Quantity("vcdr", "Vertical cup/disc", noise=_GRADERS_NOISE),
        # Only a calibrated network gives these two, so a grader's outlines have none.
        Quantity("vcdr_low", "Vertical cup/disc, 90% from", prominence="headline"),
        Quantity("vcdr_high", "Vertical cup/disc, 90% to", prominence="headline"),
        Quantity("hcdr", "Horizontal cup/disc", prominence="headline"),
        Quantity("area_cdr", "Area cup/disc", prominence="headline"),
        Quantity("narrowest_vertical_rim_ratio", "Rim/disc, above or below", worse="lower", prominence="listed"),
        Quantity("narrowest_rim_ratio", "Narrowest rim/disc", worse="lower", prominence="listed"),
        Quantity("narrowest_rim_hour", "Narrowest at clock hour", precision=0, prominence="listed", period=12),
        *(
            Quantity(f"{shape}_{extent}_px", f"{shape.capitalize()} {extent}", "px", 0, prominence="detail")
            for shape in ("disc", "cup")
            for extent in ("height", "width")
        ),
        *(
            Quantity(f"rim_{hour:02}_px", f"Rim at {hour} o'clock", "px", 0, worse="lower", prominence="detail")
            for hour in range(1, 13)
        ),
    )
    flag_rules = (
        FlagRule("vcdr", "large cup", "vcdr", "above", 0.65, (0, 1)),
        FlagRule("rim", "thin rim", "narrowest_vertical_rim_ratio", "below", 0.1, (0, 0.5)),
        FlagRule("asymmetry", "asymmetry", "vcdr", "asymmetry", 0.2, (0, 1)),
        FlagRule("rise", "rise", "vcdr", "rise", _GRADERS_NOISE, (0, 1)),
    )

    def measure(self, photo: Photo, finding: Finding) -> Sequence[Measurement]:
        from ocupipe_plugins.fundus.measurements import cup_measurements

        return cup_measurements(*both) if (both := _disc_and_cup(finding.shapes)) else []


class DiscToFovea(Measurer):
    """The disc's size against its distance from the fovea, which does not depend on the camera's magnification."""

    name = "disc-to-fovea"
    subject = "fundus"
    quantities = (Quantity("disc_fovea_ratio", "Disc diameter/fovea distance", prominence="listed"),)

    def measure(self, photo: Photo, finding: Finding) -> Sequence[Measurement]:
        from ocupipe_plugins.fundus.measurements import disc_fovea_ratio

        disc, fovea = finding.shapes.get("disc"), finding.shapes.get("fovea")
        if not (isinstance(disc, Ellipse) and isinstance(fovea, Point | None)):
            return []
        return [Measurement("disc_fovea_ratio", disc_fovea_ratio(disc, fovea))]


class Fundus(Subject):
    """A photograph of the retina, measured at the optic disc."""

    name = "fundus"
    label = "Optic disc"
    structures = (
        Structure("disc", Outline, GREEN, caliper=True),
        Structure("cup", Outline, BLUE, inside="disc", optional=True, caliper=True),
        Structure("fovea", Point, AMBER, optional=True),
    )
    mask_values: ClassVar = {value.value: value.name.lower() for value in FundusClass}
    own_measurers = (CupToDisc(), DiscToFovea())

    def paint(self, size: tuple[int, ...], shapes: Mapping[str, Shape | None], earlier: Finding | None) -> Array | None:
        from ocupipe_plugins.fundus.measurements import fundus_mask

        return fundus_mask(size, *both) if (both := _disc_and_cup(shapes)) else None

    def finding(self, photo: Photo, shapes: Mapping[str, Shape | None], earlier: Finding | None = None) -> Finding:
        """A fovea that a grader has placed or moved tells the eye's side."""
        from ocupipe_plugins.fundus.measurements import side_by_fovea

        finding = super().finding(photo, shapes, earlier)
        disc, fovea = shapes.get("disc"), shapes.get("fovea")
        is_new = earlier is None or earlier.shapes.get("fovea") != fovea
        if is_new and isinstance(disc, Ellipse) and isinstance(fovea, Point):
            return replace(finding, apparent_eye=side_by_fovea(disc, fovea))
        return finding

    def shapes_fault(self, shapes: Mapping[str, Shape | None]) -> str | None:
        disc, fovea = shapes.get("disc"), shapes.get("fovea")
        if not (isinstance(disc, Ellipse) and isinstance(fovea, Point)):
            return None
        if math.dist((fovea.x, fovea.y), (disc.x, disc.y)) < disc.diameter:
            return "the fovea must lie at least one disc diameter from the centre of the disc"
        return None

    def owns(self, mask: Array) -> bool:
        if FundusClass.CUP in mask and FundusClass.WHOLE_DISC in mask:  # these are an infrared iris and pupil
            return False
        # A mask that is entirely unknown labels a photograph for the locator.
        return bool(whole_disc(mask).any() or (mask == FundusClass.UNKNOWN).all())

    def scorer(self) -> Scorer:
        from ocupipe_plugins.fundus.scoring import FundusScorer

        return FundusScorer()

    def sample(self) -> tuple[Photo, Finding]:
        """scikit-image's retina, which is CC0."""
        from skimage import data

        photo = Photo(data.retina())
        cup = replace(SAMPLE_DISC, major=90, minor=90)
        finding = self.finding(photo, {"disc": SAMPLE_DISC, "cup": cup, "fovea": Point(700, 700)})
        return photo, replace(finding, confidence=0.9)


def _disc_and_cup(shapes: Mapping[str, Shape | None]) -> tuple[Ellipse, Ellipse | None] | None:
    disc, cup = shapes.get("disc"), shapes.get("cup")
    return (disc, cup) if isinstance(disc, Ellipse) and isinstance(cup, Ellipse | None) else None
