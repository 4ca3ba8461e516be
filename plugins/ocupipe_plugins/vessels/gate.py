"""Refuses photographs whose vessels cannot all be seen, as every measure of them would come out too low."""

from __future__ import annotations

import math

from pydantic import Field

from ocupipe import Ellipse, Finding, Photo, Plugin, Ungradable

_NEAR = 60  # pixels at the standard scale, which is more than the fovea's bare radius


class VesselView(Plugin):
    """Requires a whole field of view, at least `fewest_pixels` across, with vessels in `least_share` of it."""

    kind = "gate"
    name = "vessel-view"

    fewest_pixels: float = Field(default=400, ge=0)
    least_share: float = Field(default=0.75, ge=0, le=1)
    largest_disc: float = Field(default=0.28, gt=0)
    """The disc's diameter over the field's."""

    def before(self, photo: Photo) -> None:
        from ocupipe_plugins.vessels.field import field_of

        if (diameter := field_of(photo).diameter) < self.fewest_pixels:
            size = f"{math.floor(diameter)} across, where {self.fewest_pixels:g} are needed"
            raise Ungradable(f"The field of view has too few pixels to show its vessels: {size}.")

    def after(self, photo: Photo, finding: Finding) -> None:
        from ocupipe_plugins.vessels.field import field_of

        if finding.subject != "vessels" or finding.mask is None:
            return
        disc = finding.shapes.get("disc")
        if isinstance(disc, Ellipse) and disc.diameter > self.largest_disc * field_of(photo).diameter:
            raise Ungradable("The image is a close-up of the disc; vessels are measured on the whole photograph.")
        if (share := share_with_vessels(photo, finding)) < self.least_share:
            raise Ungradable(
                f"Vessels are visible in only {math.floor(100 * share)}% of the field of view.", cause="unmeasurable"
            )


def share_with_vessels(photo: Photo, finding: Finding) -> float:
    import cv2

    from ocupipe_plugins.vessels.field import field_of
    from ocupipe_plugins.vessels.pattern import traced

    assert finding.mask is not None
    distances = cv2.distanceTransform((~traced(photo, finding.mask)[1]).astype("uint8"), cv2.DIST_L2, 3)
    return float((distances[field_of(photo).lit] < _NEAR).mean())
