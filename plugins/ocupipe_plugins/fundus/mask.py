"""The values of a fundus mask, and what is read from one."""

from __future__ import annotations

from enum import IntEnum

from ocupipe import Array


class FundusClass(IntEnum):
    """Values in a fundus mask. The last two occur in labels only; WHOLE_DISC is a disc whose cup is not marked."""

    OUTSIDE = 0
    RIM = 1
    CUP = 2
    WHOLE_DISC = 3
    UNKNOWN = 255


def whole_disc(mask: Array) -> Array:
    inside: Array = (mask > FundusClass.OUTSIDE) & (mask <= FundusClass.WHOLE_DISC)
    return inside


def marked_ratio(mask: Array) -> float | None:
    """Return the vertical ratio of a labelled mask, which is 0 for a disc that is marked entirely as rim.

    Returns None if the mask marks no disc, does not mark its cup, or has unknown pixels that may hide a part of either.
    """
    disc = whole_disc(mask)
    if not disc.any() or FundusClass.WHOLE_DISC in mask:
        return None
    rows, columns = disc.nonzero()
    around_disc = mask[max(rows.min() - 1, 0) : rows.max() + 2, max(columns.min() - 1, 0) : columns.max() + 2]
    if FundusClass.UNKNOWN in around_disc:
        return None
    return float((mask == FundusClass.CUP).any(axis=1).sum() / disc.any(axis=1).sum())


def where_known(mask: Array, truth: Array) -> Array:
    """Return `mask` without the pixels that the labelled mask `truth` leaves unknown, so that they are not scored."""
    known: Array = mask * (truth != FundusClass.UNKNOWN)
    return known


def dice(first: Array, second: Array) -> float:
    """Return the Dice score of two boolean masks. It is 1 if both are empty."""
    total = int(first.sum() + second.sum())
    return 2 * int((first & second).sum()) / total if total else 1
