"""The measurers of vessels. Each noise is the 99% limit of agreement that `benchmarks/vessels.py` gives."""

from __future__ import annotations

from collections.abc import Sequence

from ocupipe import Ellipse, Finding, Measurement, Measurer, Photo, Quantity


class Density(Measurer):
    """The share of the field of view that vessels cover."""

    name = "vessel-density"
    subject = "vessels"
    quantities = (Quantity("vessel_density", "Vessel density", precision=3, noise=0.02, worse="lower"),)

    def measure(self, photo: Photo, finding: Finding) -> Sequence[Measurement]:
        from ocupipe_plugins.vessels.field import field_of
        from ocupipe_plugins.vessels.pattern import density, traced

        if finding.mask is None:
            return []
        return [Measurement("vessel_density", density(traced(photo, finding.mask)[0], field_of(photo).lit))]


class FractalDimension(Measurer):
    """The box-counting dimension of the vessels' centrelines (Liew et al., 2008)."""

    name = "fractal-dimension"
    subject = "vessels"
    quantities = (
        Quantity("fractal_dimension", "Fractal dimension", noise=0.042, worse="lower", prominence="headline"),
    )

    def measure(self, photo: Photo, finding: Finding) -> Sequence[Measurement]:
        from ocupipe_plugins.vessels.pattern import fractal_dimension, traced

        if finding.mask is None:
            return []
        return [Measurement("fractal_dimension", fractal_dimension(traced(photo, finding.mask)[1]))]


class Tortuosity(Measurer):
    """The vessels' arc length over their chord length, between junctions (Hart et al., 1999)."""

    name = "tortuosity"
    subject = "vessels"
    quantities = (Quantity("tortuosity", "Tortuosity", precision=3, noise=0.016, prominence="headline"),)

    def measure(self, photo: Photo, finding: Finding) -> Sequence[Measurement]:
        from ocupipe_plugins.vessels.centrelines import segments_of
        from ocupipe_plugins.vessels.pattern import tortuosity, traced

        if finding.mask is None:
            return []
        return [Measurement("tortuosity", tortuosity(segments_of(traced(photo, finding.mask)[1])))]


class Calibre(Measurer):
    """The central retinal artery and vein equivalents and their ratio, in zone B (Knudtson et al., 2003)."""

    name = "vessel-calibre"
    subject = "vessels"
    quantities = (
        Quantity("avr", "Artery/vein ratio", noise=0.14, worse="lower"),
        Quantity("crae_disc_ratio", "Central artery/disc", "", 3, noise=0.011, worse="lower", prominence="listed"),
        Quantity("crve_disc_ratio", "Central vein/disc", "", 3, noise=0.013, prominence="listed"),
        # A noise in pixels would hold for one camera only.
        Quantity("crae_px", "Central artery equivalent", "px", 1, worse="lower", prominence="detail"),
        Quantity("crve_px", "Central vein equivalent", "px", 1, prominence="detail"),
    )

    def measure(self, photo: Photo, finding: Finding) -> Sequence[Measurement]:
        from ocupipe_plugins.vessels.calibre import calibres

        disc, mask = finding.shapes.get("disc"), finding.mask
        values = calibres(photo, mask, disc) if mask is not None and isinstance(disc, Ellipse) else {}
        return [Measurement(quantity.name, values.get(quantity.name)) for quantity in self.quantities]
