"""A DICOM file that holds a recording, read a frame at a time."""

from __future__ import annotations

import io
import os
import warnings
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import accumulate
from typing import Any, BinaryIO, cast

from ocupipe.errors import Unreadable
from ocupipe.model.recording import Frame

_FEWEST_FRAMES = 10  # a few frames are a burst or a stereo pair, whatever their timing says
_PIXEL_DATA, _UNDEFINED_LENGTH = b"\xe0\x7f\x10\0", 0xFFFFFFFF
_MPEG = "1.2.840.10008.1.2.4.10"
"""How the transfer syntaxes of MPEG-2, H.264 and H.265 begin."""


def is_cine(start: bytes) -> bool:
    with warnings.catch_warnings(action="ignore"), suppress(Exception):  # decoding it as a still will name the fault
        cine = Cine(io.BytesIO(start))
        return cine.holds_a_container or (cine.frame_count >= _FEWEST_FRAMES and cine.seconds > 0)
    return False


class Cine:
    def __init__(self, stream: BinaryIO) -> None:
        import pydicom  # slow to import, and most clinics never need it

        stream.seek(0)
        self._stream, self._header = stream, pydicom.dcmread(stream, force=True, stop_before_pixels=True)
        self.pixels_at = stream.tell()
        self.frame_count = int(self._header.get("NumberOfFrames") or 1)
        self.columns, self.rows = int(self._header.Columns), int(self._header.Rows)
        self.holds_a_container = str(self._header.file_meta.get("TransferSyntaxUID")).startswith(_MPEG)

    @property
    def seconds(self) -> float:
        """0 if the header gives no timing."""
        return sum(self._listed_steps()) or self._even_step() * (self.frame_count - 1)

    def _listed_steps(self) -> list[float]:
        vector = self._header.get("FrameTimeVector")
        if isinstance(vector, bytes):  # a value over 64 kB is stored with the VR UN, which pydicom does not parse
            vector = vector.strip(b"\0 ").split(b"\\")
        return [float(step) / 1000 for step in vector] if isinstance(vector, Sequence) else []

    def _even_step(self) -> float:
        # RecommendedDisplayFrameRate is left out: it may be slow motion.
        rate = float(self._header.get("CineRate") or 0)
        return float(self._header.get("FrameTime") or 0) / 1000 or (1 / rate if rate else 0)

    def frames(self) -> Iterator[Frame]:
        from ocupipe.imaging.dicom import check_photograph
        from ocupipe.imaging.dicom_pixels import frame_pixels

        check_photograph(self._header)
        steps = self._listed_steps() or [self._even_step()] * self.frame_count
        if len(steps) != self.frame_count:
            raise Unreadable(f"The DICOM file gives {len(steps)} times for its {self.frame_count} frames.")
        count, self._header.NumberOfFrames = 0, 1
        for time_s, stored in zip(accumulate(steps), self._stored_frames(), strict=False):
            self._header.add_new("PixelData", "OB", stored)
            count += 1
            yield Frame(time_s, frame_pixels(self._header, 0))
        if count < self.frame_count:
            raise Unreadable(f"The DICOM file is incomplete: it has {count} of its {self.frame_count} frames.")

    def _stored_frames(self) -> Iterator[bytes]:
        """Yield each frame as the pixel data of a file that holds only that frame."""
        from pydicom import encaps
        from pydicom.pixels.utils import get_expected_length

        if (length := self._enter_pixel_data()) == _UNDEFINED_LENGTH:
            frames = encaps.generate_frames(self._stream, number_of_frames=self.frame_count)
            yield from (encaps.encapsulate([frame]) for frame in frames)
            return
        size = get_expected_length(self._header)
        for _ in range(length // size):
            if len(stored := self._stream.read(size)) == size:
                yield stored

    def _enter_pixel_data(self) -> int:
        """Seek to the value of the element PixelData, and return its length."""
        self._stream.seek(self.pixels_at)
        if self._stream.read(4) != _PIXEL_DATA:
            raise Unreadable("The DICOM recording has no pixel data, or has it deflated or big-endian.")
        implicit, _ = self._header.original_encoding
        return int.from_bytes(self._stream.read(4 if implicit else 8)[-4:], "little")

    def container(self) -> BinaryIO:
        """The MPEG stream that the fragments of the pixel data make up."""
        from pydicom import encaps

        self._enter_pixel_data()
        encaps.parse_basic_offsets(self._stream)
        fragments = []
        for start in encaps.parse_fragments(self._stream)[1]:
            self._stream.seek(start + 4)
            fragments.append((start + 8, int.from_bytes(self._stream.read(4), "little")))
        return cast("BinaryIO", io.BufferedReader(_Joined(self._stream, fragments)))


class _Joined(io.RawIOBase):
    """Reads several parts of a stream as one. Each part is given by its start and its length."""

    def __init__(self, stream: BinaryIO, stretches: Sequence[tuple[int, int]]) -> None:
        self._stream, self._stretches, self._place = stream, stretches, 0
        self._ends = list(accumulate(length for _, length in stretches))

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._place = offset + (0, self._place, self._ends[-1])[whence]
        return self._place

    def readinto(self, buffer: Any) -> int:
        if (index := bisect_right(self._ends, self._place)) == len(self._ends):
            return 0
        left = self._ends[index] - self._place
        self._stream.seek(sum(self._stretches[index]) - left)
        part = self._stream.read(min(len(buffer), left))
        buffer[: len(part)], self._place = part, self._place + len(part)
        return len(part)
