"""The vessel measurements, generated from the tables of measures, vessels and zones below.

Each noise is the 99% limit of agreement that `benchmarks/vessels.py` gives.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import ClassVar, NamedTuple

from ocupipe import Array, Ellipse, Finding, Measurement, Measurer, Photo, Quantity
from ocupipe_plugins.vessels.mask import RING, VesselClass


class Measure(NamedTuple):
    name: str
    """Also the name of the function in `pattern` that computes it."""
    measurer: str
    precision: int
    unit: str = ""


class Zone(NamedTuple):
    name: str
    label: str
    radii: tuple[float, float] | None
    """The inner and outer radius, in disc diameters from the disc's centre. None for the whole field."""


MEASURES = (
    Measure("density", "vessel-density", 3),
    Measure("fractal_dimension", "fractal-dimension", 2),
    Measure("tortuosity", "tortuosity", 3),
    Measure("curvature_tortuosity", "tortuosity", 0),
    Measure("tortuosity_density", "tortuosity", 2),
    Measure("mean_width", "vessel-calibre", 1, "px"),
)
VESSELS = {"": None, "artery": VesselClass.ARTERY, "vein": VesselClass.VEIN}
"""By the prefix of their measurements' names. None is all the vessels."""
ZONE_B, ZONE_C = Zone("zone_b", "zone B", RING), Zone("zone_c", "zone C", (1.0, 2.5))
ZONES = (Zone("", "", None), ZONE_B, ZONE_C)
FORMULAS = ("knudtson", "hubbard")

_SHOWN = {
    quantity.name: quantity
    for quantity in (
        Quantity("vessel_density", "Vessel density", precision=3, noise=0.018, worse="lower"),
        Quantity("fractal_dimension", "Fractal dimension", noise=0.045, worse="lower", prominence="headline"),
        Quantity("tortuosity", "Tortuosity", precision=3, noise=0.016, prominence="headline"),
        Quantity("avr", "Artery/vein ratio", noise=0.088, worse="lower"),
        Quantity("crae_disc_ratio", "Central artery/disc", "", 3, noise=0.012, worse="lower", prominence="listed"),
        Quantity("crve_disc_ratio", "Central vein/disc", "", 3, noise=0.013, prominence="listed"),
    )
}
"""The measurements that the clinic's pages show. All the others are only exported."""


def _joined(*parts: str) -> str:
    return "_".join(part for part in parts if part)


def _detail(name: str, words: Sequence[str], precision: int, unit: str = "") -> Quantity:
    label = ", ".join(word for word in words if word)
    return _SHOWN.get(name) or Quantity(name, label[0].upper() + label[1:], unit, precision, prominence="detail")


class _Cell(NamedTuple):
    """One measure of one kind of vessel in one zone."""

    quantity: Quantity
    measure: Measure
    kind: VesselClass | None
    zone: Zone


def _cells(measurer: str) -> Iterator[_Cell]:
    for measure, zone, (prefix, kind) in product(MEASURES, ZONES, VESSELS.items()):
        if measure.measurer == measurer:
            stem = _joined(prefix or ("vessel" if measure.name == "density" else ""), measure.name)
            name = _joined(stem, zone.name, measure.unit)
            quantity = _detail(name, (stem.replace("_", " "), zone.label), measure.precision, measure.unit)
            yield _Cell(quantity, measure, kind, zone)


def _quantities(measurer: str) -> tuple[Quantity, ...]:
    return tuple(cell.quantity for cell in _cells(measurer))


def _equivalent_name(stem: str, formula: str, zone: Zone, unit: str = "") -> str:
    """Knudtson's formula and zone B are the standard, so their names do not mention them."""
    return _joined(stem, "" if formula == "knudtson" else formula, "" if zone == ZONE_B else zone.name, unit)


def _equivalent_quantities() -> Iterator[Quantity]:
    for zone in (ZONE_B, ZONE_C):
        for formula in FORMULAS:
            words = (formula.capitalize(), zone.label)
            yield _detail(_equivalent_name("avr", formula, zone), ("artery/vein ratio", *words), 2)
            for stem, kind in (("crae", "artery"), ("crve", "vein")):
                name = _equivalent_name(stem, formula, zone, "px")
                quantity = _detail(name, (f"central {kind} equivalent", *words), 1, "px")
                yield replace(quantity, worse="lower" if kind == "artery" else "higher")
        for kind in ("artery", "vein"):
            yield _detail(_joined(kind, "count", zone.name), (f"{kind} count", zone.label), 0)
    yield from (_SHOWN["crae_disc_ratio"], _SHOWN["crve_disc_ratio"])


class _TableMeasurer(Measurer):
    """Gives the rows of MEASURES that name it, for each kind of vessel and each zone."""

    subject: ClassVar[str] = "vessels"
    version = "2"

    def measure(self, photo: Photo, finding: Finding) -> Sequence[Measurement]:
        from ocupipe_plugins.vessels import pattern

        if finding.mask is None:
            return []
        vasculature = pattern.vasculature_of(photo, finding.mask, _disc_of(finding))
        measurements = []
        for cell in _cells(self.name):
            part = vasculature.part(cell.kind, cell.zone.radii)
            value = None if part is None else getattr(pattern, cell.measure.name)(part)
            measurements.append(Measurement(cell.quantity.name, value))
        return measurements


class Density(_TableMeasurer):
    """The share of the field of view, or of a zone, that vessels cover."""

    name = "vessel-density"
    quantities = _quantities(name)


class FractalDimension(_TableMeasurer):
    """The box-counting dimension of the vessels' centrelines (Liew et al., 2008)."""

    name = "fractal-dimension"
    quantities = _quantities(name)


class Tortuosity(_TableMeasurer):
    """Distance and curvature tortuosity (Hart et al., 1999), and tortuosity density (Grisan et al., 2008)."""

    name = "tortuosity"
    quantities = _quantities(name)


class Calibre(_TableMeasurer):
    """The mean width, and the central artery and vein equivalents (Knudtson et al., 2003; Hubbard et al., 1999)."""

    name = "vessel-calibre"
    quantities = (*_equivalent_quantities(), *_quantities(name))

    def measure(self, photo: Photo, finding: Finding) -> Sequence[Measurement]:
        values: dict[str, float | None] = {}
        if finding.mask is not None and (disc := _disc_of(finding)):
            values = _equivalents(photo, finding.mask, disc)
        equivalents = [Measurement(quantity.name, values.get(quantity.name)) for quantity in _equivalent_quantities()]
        return [*equivalents, *super().measure(photo, finding)]


def _equivalents(photo: Photo, mask: Array, disc: Ellipse) -> dict[str, float | None]:
    from ocupipe_plugins.vessels.calibre import Crossings
    from ocupipe_plugins.vessels.pattern import vasculature_of

    values: dict[str, float | None] = {}
    vasculature = vasculature_of(photo, mask, disc)
    for zone in (ZONE_B, ZONE_C):
        assert zone.radii is not None
        arteries = Crossings.find(vasculature, VesselClass.ARTERY, zone.radii)
        veins = Crossings.find(vasculature, VesselClass.VEIN, zone.radii)
        values[_joined("artery_count", zone.name)] = arteries.count
        values[_joined("vein_count", zone.name)] = veins.count
        for formula in FORMULAS:
            artery, vein = arteries.equivalent(formula), veins.equivalent(formula)
            if artery and vein:
                values[_equivalent_name("avr", formula, zone)] = artery / vein
            if arteries.is_nearly_whole:
                values[_equivalent_name("crae", formula, zone, "px")] = artery
                values[_equivalent_name("crve", formula, zone, "px")] = vein
    for stem in ("crae", "crve"):
        if equivalent := values.get(f"{stem}_px"):
            values[f"{stem}_disc_ratio"] = equivalent / disc.diameter
    return values


def _disc_of(finding: Finding) -> Ellipse | None:
    disc = finding.shapes.get("disc")
    return disc if isinstance(disc, Ellipse) else None
