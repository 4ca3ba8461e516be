"""The values of an infrared mask, and the boundaries that follow from one."""

from __future__ import annotations

from enum import IntEnum

from ocupipe import Array


class IrClass(IntEnum):
    """Values in an infrared mask. The last two occur in labels only."""

    SKIN = 0
    SCLERA = 1
    IRIS = 2
    PUPIL = 3
    SKIN_OR_SCLERA = 4
    UNKNOWN = 255


_SIDES = {
    "pupil": ([IrClass.PUPIL], [IrClass.IRIS]),
    "limbus": ([IrClass.IRIS], [IrClass.SCLERA, IrClass.SKIN_OR_SCLERA]),
    "eyelid": ([IrClass.SKIN], [IrClass.SCLERA, IrClass.IRIS, IrClass.PUPIL]),
}
BOUNDARIES = (*_SIDES, "combined")


def within_limbus(mask: Array) -> Array:
    """Return the visible part of the iris and the pupil."""
    import numpy as np

    return np.isin(mask, (IrClass.IRIS, IrClass.PUPIL))


def boundary(mask: Array, name: str, *, both_sides: bool = False) -> Array:
    """The pixels just below or right of a boundary; with `both_sides`, those above and left of it too."""
    import numpy as np

    meets = np.zeros((256, 256), bool)
    for one, other in _SIDES.values() if name == "combined" else [_SIDES[name]]:
        meets[np.ix_(one, other)] = meets[np.ix_(other, one)] = True
    across, down = meets[mask[:, 1:], mask[:, :-1]], meets[mask[1:], mask[:-1]]
    found = np.zeros(mask.shape, bool)
    found[:, 1:] |= across
    found[1:] |= down
    if both_sides:
        found[:, :-1] |= across
        found[:-1] |= down
    return found
