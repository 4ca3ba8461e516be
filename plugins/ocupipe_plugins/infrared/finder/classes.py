"""What the eye finder tells apart, and how much it is shown."""

from __future__ import annotations

from enum import IntEnum

VIEW_SIZE = (96, 80)
"""Columns and rows in training."""
MODEL_METHOD = "eye-finder"


class Seen(IntEnum):
    """What a pixel belongs to."""

    NOTHING = 0
    UPRIGHT = 1
    UPSIDE_DOWN = 2
    ON_ITS_SIDE = 3
    DARK_IRIS = 4
    """An iris as dark as its pupil, as brown ones are in visible light."""


BY_QUARTER_TURNS = (Seen.UPRIGHT, Seen.ON_ITS_SIDE, Seen.UPSIDE_DOWN, Seen.ON_ITS_SIDE)
