"""The boundaries that follow from an infrared mask."""

from __future__ import annotations

import numpy as np

from ocupipe.values import Array, IrClass

_SIDES = {
    "pupil": ([IrClass.PUPIL], [IrClass.IRIS]),
    "limbus": ([IrClass.IRIS], [IrClass.SCLERA, IrClass.SKIN_OR_SCLERA]),
    "eyelid": ([IrClass.SKIN], [IrClass.SCLERA, IrClass.IRIS, IrClass.PUPIL]),
}
BOUNDARIES = (*_SIDES, "combined")


def boundary(mask: Array, name: str, *, both_sides: bool = False) -> Array:
    """The pixels just below or right of a boundary; with `both_sides`, those above and left of it too."""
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
