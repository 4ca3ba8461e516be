"""What a finding of vessels holds: the values of its mask, and the ring around the disc."""

from enum import IntEnum

RING = (1.0, 1.5)
"""Zone B, in disc diameters from the disc's centre: from half a diameter to a whole one beyond its margin."""


class VesselClass(IntEnum):
    NO_VESSEL = 0
    ARTERY = 1
    VEIN = 2
    UNNAMED = 3
