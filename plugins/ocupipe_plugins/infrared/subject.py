"""The infrared modalities, still and video: their shapes and quantities."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import ClassVar

from ocupipe import (
    BLUE,
    GREEN,
    Array,
    Curve,
    Ellipse,
    Finding,
    Lid,
    Measurement,
    Measurer,
    Photo,
    Point,
    Scorer,
    Shape,
    Structure,
    Subject,
)
from ocupipe_plugins.infrared.mask import IrClass
from ocupipe_plugins.infrared.quantities import FLAGS_OF_A_RECORDING, FLAGS_OF_A_STILL, OF_A_RECORDING, OF_A_STILL

_LIDS = ("upper_lid", "lower_lid")


class PupilAndLids(Measurer):
    """The sizes of pupil and iris, and the lids' distances from the corneal reflex and the pupil's centre."""

    name = "pupil-and-lids"
    version = "2"
    subject = "ir"
    quantities = OF_A_STILL
    flag_rules = FLAGS_OF_A_STILL

    def measure(self, photo: Photo, finding: Finding) -> Sequence[Measurement]:
        from ocupipe_plugins.infrared.measurements import eye_measurements

        rings, reflex = _pupil_and_iris(finding.shapes), finding.shapes.get("reflex")
        point = reflex if isinstance(reflex, Point) else None
        return eye_measurements(*rings, _lids(finding.shapes), point, finding.mask, photo.setup) if rings else []


class Infrared(Subject):
    """The front of an eye under infrared light."""

    name = "ir"
    label = "Pupil, iris and lids"
    structures = (
        Structure("iris", Ellipse, GREEN),
        Structure("pupil", Ellipse, BLUE, inside="iris"),
        *(Structure(lid, Curve, optional=True) for lid in _LIDS),
        Structure("reflex", Point, (255, 90, 200), inside="iris", optional=True),
    )
    mask_values: ClassVar = {value.value: value.name.lower() for value in IrClass}
    own_measurers = (PupilAndLids(),)
    scale_from_header = True
    fixed_size = True
    side_by_side = True
    rulers = ("iris",)

    def paint(self, size: tuple[int, ...], shapes: Mapping[str, Shape | None], earlier: Finding | None) -> Array | None:
        from ocupipe_plugins.infrared.measurements import infrared_mask, opening_between

        if not (rings := _pupil_and_iris(shapes)):
            return None
        # A method's mask follows the lids more closely than its curves do.
        if earlier and earlier.mask is not None and _lids(earlier.shapes) == _lids(shapes):
            return infrared_mask(earlier.mask > 0, *rings)
        return infrared_mask(opening_between(_lids(shapes), size), *rings)

    def shapes_fault(self, shapes: Mapping[str, Shape | None]) -> str | None:
        import numpy as np

        for name in _LIDS:
            if isinstance(lid := shapes.get(name), Curve):
                columns = np.array(lid.points)[:, 0]
                if np.abs(np.diff(columns)).sum() >= 1.2 * np.ptp(columns):
                    label = self.structure(name).label
                    return f"the {label} must run from one side of the eye to the other, without turning back"
        (upper, lower), pupil, reflex = _lids(shapes), shapes.get("pupil"), shapes.get("reflex")
        if upper and lower and isinstance(pupil, Ellipse):
            # The lids may cross at the corners of the eye, but not where they are measured.
            measured_at = [pupil.x, reflex.x] if isinstance(reflex, Point) else [pupil.x]
            tops, bottoms = (np.interp(measured_at, *np.array(lid.points).T) for lid in (upper, lower))
            if (tops > bottoms).any():
                return "the upper lid must lie above the lower lid"
        return None

    def owns(self, mask: Array) -> bool:
        return bool((mask == IrClass.IRIS).any() and (mask == IrClass.PUPIL).any())

    def scorer(self) -> Scorer:
        from ocupipe_plugins.infrared.scoring import InfraredScorer

        return InfraredScorer()

    def sample(self) -> tuple[Photo, Finding]:
        """A drawing, which shows no real person."""
        from ocupipe_plugins.infrared.measurements import infrared_finding
        from ocupipe_plugins.infrared.synthetic import IRIS, PUPIL, synthetic_eye, synthetic_mask

        photo = Photo(synthetic_eye()[..., None].repeat(3, axis=2))
        return photo, infrared_finding(photo, synthetic_mask() > 0, PUPIL, IRIS, (None, None), 0.9)


class InfraredVideo(Subject):
    """A recording of a pupil. Its numbers come from every frame, so the shapes on the one shown cannot be corrected."""

    name = "ir-video"
    label = "Pupil recording"
    quantities = OF_A_RECORDING
    flag_rules = FLAGS_OF_A_RECORDING
    scale_from_header = True
    fixed_size = True
    side_by_side = True
    rulers = ("iris",)

    def structure(self, name: str) -> Structure:
        return Infrared().structure(name)


def _pupil_and_iris(shapes: Mapping[str, Shape | None]) -> tuple[Ellipse, Ellipse] | None:
    pupil, iris = shapes.get("pupil"), shapes.get("iris")
    return (pupil, iris) if isinstance(pupil, Ellipse) and isinstance(iris, Ellipse) else None


def _lids(shapes: Mapping[str, Shape | None]) -> list[Lid | None]:
    return [Lid(tuple(sorted(lid.points))) if isinstance(lid := shapes.get(name), Curve) else None for name in _LIDS]
