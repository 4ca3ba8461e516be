"""What the header of a JPEG 2000 codestream says, the high-throughput kind included (ITU-T T.800, annex A)."""

from __future__ import annotations

import struct

import imagecodecs

from ocupipe.errors import Unreadable
from ocupipe.imaging.damage import UNWRITTEN
from ocupipe.model.image import Array

_START, _CODING_STYLE, _END = b"\xff\x4f\xff\x51", b"\xff\x52", b"\xff\xd9"


class Jpeg2000:
    """Refuses a codestream with a part missing, which a decoder would only blur."""

    def __init__(self, data: bytes) -> None:
        start, end = data.find(_START), data.rfind(_END)
        if start < 0 or end < start or data.find(bytes(512), start, end) >= 0:
            raise Unreadable(UNWRITTEN)
        self._data = data
        length, _, right, bottom, left, top = struct.unpack_from(">HHIIII", data, start + 4)
        self.columns, self.rows = right - left, bottom - top
        self.bits = (data[start + 42] & 0x7F) + 1
        self.transforms_colours = bool(data[data.index(_CODING_STYLE, start + 4 + length) + 8])
        """If so, the decoder gives RGB, whatever a container's tag says."""

    def samples(self) -> Array:
        return imagecodecs.jpeg2k_decode(self._data)
