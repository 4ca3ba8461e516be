"""A third modality: a patch of cornea that fluorescein has stained green. It is an example, fit for drawings only."""

from __future__ import annotations

from collections.abc import Mapping
from typing import ClassVar

from pydantic import Field

from ocupipe import (
    Array,
    Ellipse,
    Finding,
    FlagRule,
    Measurement,
    Measurer,
    Method,
    Outline,
    Photo,
    Point,
    Quantity,
    Shape,
    Structure,
    Subject,
    Ungradable,
)


class StainSize(Measurer):
    name = "stain-size"
    subject = "stain"
    quantities = (
        Quantity("stain_width_px", "Stain width", "px", precision=0, noise=8),
        Quantity("stain_share", "Stained share of the image", precision=3, prominence="listed"),
    )
    flag_rules = (FlagRule("stain_growth", "growing stain", "stain_width_px", "rise", 8),)

    def measure(self, photo: Photo, finding: Finding) -> list[Measurement]:
        patch, (rows, columns) = finding.shapes["patch"], photo.pixels.shape[:2]
        assert isinstance(patch, Ellipse)
        return [Measurement("stain_width_px", patch.width), Measurement("stain_share", patch.area / (rows * columns))]


class Stain(Subject):
    """A cornea under blue light, after fluorescein."""

    name = "stain"
    label = "Corneal stain"
    structures = (
        Structure("patch", Outline, (255, 90, 200)),
        Structure("brightest", Point, inside="patch", optional=True),
    )
    mask_values: ClassVar = {0: "clear", 1: "stained"}
    own_measurers = (StainSize(),)

    def paint(self, size: tuple[int, ...], shapes: Mapping[str, Shape | None], earlier: Finding | None) -> Array:
        from ocupipe.geometry import filled

        patch = shapes["patch"]
        assert isinstance(patch, Ellipse)
        return filled(patch, size).astype("uint8")

    def sample(self) -> tuple[Photo, Finding]:
        photo = Photo(drawn_stain(80))
        return photo, self.finding(photo, {"patch": _drawn_patch(80)})


def _drawn_patch(width: float) -> Outline:
    return Outline([(0, -0.4), (0.5, -0.1), (0.3, 0.4), (0, 0.2), (-0.5, 0.3)]).moved(width, 160, 120)


def drawn_stain(width: float) -> Array:
    import numpy as np

    from ocupipe.geometry import filled

    return np.where(filled(_drawn_patch(width), (240, 320))[..., None], (40, 220, 90), (10, 30, 140)).astype(np.uint8)


class GreenestPatch(Method):
    """Outlines the largest patch in which green outshines red and blue by `margin` levels."""

    name = "greenest-patch"
    modalities = ("stain",)

    margin: float = Field(default=40, gt=0)

    def analyse(self, photo: Photo) -> Finding:
        import numpy as np
        from skimage.measure import approximate_polygon, find_contours

        from ocupipe.geometry import largest_component

        green = photo.pixels[..., 1] - photo.pixels[..., ::2].max(axis=2).astype(float)
        patch = largest_component(green > self.margin)
        if patch.sum() < 20:
            raise Ungradable("No stain can be seen.")
        border = approximate_polygon(max(find_contours(np.pad(patch, 1), 0.5), key=len), 0.7)[:-1, ::-1] - 1
        y, x = np.unravel_index((green * patch).argmax(), patch.shape)
        return Stain().finding(photo, {"patch": Outline(border), "brightest": Point(float(x), float(y))})
