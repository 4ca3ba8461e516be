"""A JPEG stream, whether it is a file or lies in a DICOM or TIFF (ITU-T T.81, annex B).

Decoders fill missing data with grey and give at most a warning, so warnings are treated as errors. Harmless faults in
the header cause warnings too, and are therefore removed first.
"""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

import imagecodecs
import numpy as np
import simplejpeg

from ocupipe.errors import Unreadable
from ocupipe.imaging.damage import BAD_HEADER, UNWRITTEN
from ocupipe.model.image import Array

_START, _END = b"\xff\xd8", b"\xff\xd9"
_MARKER = re.compile(rb"\xff[\xc0-\xcf\xd9-\xfe]")  # restart markers belong to the scan
_JFIF, _EXIF, _MULTI_PICTURE, _ADOBE = 0xE0, 0xE1, 0xE2, 0xEE
_SCAN, _QUANTISATION, _RESTART_INTERVAL = 0xDA, 0xDB, 0xDD
_SEQUENTIAL, _PROGRESSIVE, _LOSSLESS, _JPEG_LS = (0xC0, 0xC1, 0xC9), (0xC2, 0xCA), 0xC3, 0xF7
_FRAMES = (*_SEQUENTIAL, *_PROGRESSIVE, _LOSSLESS, _JPEG_LS)
_PLAIN_JFIF = b"JFIF\0\1\1\0\0\1\0\1\0\0"
_READ_AHEAD = 16  # bytes that a decoder may hold beyond those it used


class Component(NamedTuple):
    name: int
    sampling: int
    table: int


class Jpeg:
    """`stream` is the image without metadata, thumbnails, stray bytes or whatever follows its end."""

    def __init__(self, data: bytes) -> None:
        self._header: list[tuple[int, bytes]] = []
        self._scans = 0
        body: list[bytes] = []
        for marker, content, coded in _segments(data):
            if marker == _SCAN:
                self._scans += 1
                # Some phones leave zeros in the three fields that only a progressive image uses.
                content = content[:-3] + b"\0\x3f\0" if self._frame()[0] in _SEQUENTIAL else content
            if self._scans:
                body += [_segment(marker, content) if marker != _END[1] else _END, coded]
            else:
                self._header.append((marker, content))
        if not self._scans or any(bytes(32) in table for table in self._all(_QUANTISATION)):
            raise Unreadable(BAD_HEADER)
        self.process, frame = self._frame()
        self.is_lossy = self.process not in (_LOSSLESS, _JPEG_LS)
        self.bits, self.rows, self.columns = struct.unpack_from(">BHH", frame)
        self.components = [Component(*frame[at : at + 3]) for at in range(6, 6 + 3 * frame[5], 3)]
        self.ends = body[-2] == _END
        self._last_scan = body[-3] if self.ends else body[-1].rstrip(b"\0")
        self._before_last_scan = b"".join([_START, *self._tidy_header(), *body[: -3 if self.ends else -1]])
        self.stream = self._ending_in(self._last_scan)

    @property
    def is_ordinary(self) -> bool:
        """Whether it is of a kind that the strict decoder takes."""
        try:
            simplejpeg.decode_jpeg_header(self.stream)
        except (ValueError, KeyError):  # it knows only the usual ways of subsampling the colours
            return False
        return self.bits == 8 and self.is_lossy

    @property
    def has_metadata(self) -> bool:
        """Whether the header has a segment that may give an orientation or list further images."""
        return any(marker in (_EXIF, _MULTI_PICTURE) for marker, _ in self._header)

    def holds_ycc(self, *, tagged: bool) -> bool:
        """Whether the samples are luminance and chrominance. What the stream shows overrules the container's tag."""
        if len(self.components) != 3 or bytes(each.name for each in self.components).upper() == b"RGB":
            return False
        if not self.is_lossy:
            return tagged
        if (transform := self._adobe_transform()) is not None:
            return transform != 0
        # If the first two components are sampled or quantised differently, they are not red and green.
        return tagged or self._is_jfif() or self.components[0][1:] != self.components[1][1:]

    def colours(self) -> Array:
        """Decode an ordinary stream to (rows, columns, components): grey, RGB or CMYK."""
        space = {1: "GRAY", 4: "CMYK"}.get(len(self.components), "RGB")
        # Some cameras write no end marker. That is harmless if the only scan turns out to be whole.
        if not self.ends and (self.process not in _SEQUENTIAL or self._scans > 1):
            raise Unreadable(UNWRITTEN)
        try:
            return np.asarray(simplejpeg.decode_jpeg(self.stream, space, strict=True))
        except ValueError as error:
            if not self.ends:
                raise Unreadable(UNWRITTEN) from None
            if not (surplus := re.search(r"(\d+) extraneous bytes before marker 0xd9", str(error))):
                raise
        # Cameras pad the end, but a hole leaves a surplus too. Zeros are padding only if none was decoded as pixels.
        coded = self._last_scan.rstrip(b"\0")
        zeros = len(self._last_scan) - len(coded)
        if zeros > int(surplus[1]) + _READ_AHEAD or (bytes(128) in coded and zeros < int(surplus[1])):
            raise Unreadable(UNWRITTEN)
        return np.asarray(simplejpeg.decode_jpeg(self.stream, space, strict=False))

    def samples(self) -> Array:
        """Decode a stream of any depth, without converting its colour space."""
        if self.is_ordinary:
            self.colours()  # the only decoder that reports damage gives nothing but converted colours
            return self._decode(self.stream)
        if self.bits not in (8, 12) and self.is_lossy:  # some libraries write 16
            raise Unreadable(
                f"The compression (JPEG Extended with {self.bits}-bit samples, where 8-bit or 12-bit is the standard) "
                "is not supported; export it uncompressed."
            )
        if not self.ends:
            raise Unreadable(UNWRITTEN)
        samples = self._decode(self.stream)
        if self._has_hole(samples):
            raise Unreadable(UNWRITTEN)
        return samples

    def _has_hole(self, samples: Array) -> bool:
        """Black may be coded as zeros. Zeros that are a hole make the image end before its data do, or after."""
        if self.process == _JPEG_LS:
            return bytes(512) in self.stream
        if self._scans > 1 or any(map(any, self._all(_RESTART_INTERVAL))):  # the decoder resynchronises after a hole
            return bytes(max(512, self.columns * len(self.components) // 2)) in self.stream
        filler = bytes(range(1, 2 * _READ_AHEAD))

        def differs(last_scan: bytes) -> bool:
            return not np.array_equal(samples, self._decode(self._ending_in(last_scan)))

        runs_out = differs(self._last_scan + filler)
        return runs_out or (bytes(128) in self._last_scan and not differs(self._last_scan[: -len(filler)] + filler))

    def _decode(self, stream: bytes) -> Array:
        if self.process == _JPEG_LS:
            return imagecodecs.jpegls_decode(stream)
        space = "RGB" if len(self.components) == 3 else None  # the same in and out, so that nothing is converted
        return imagecodecs.jpeg8_decode(stream, colorspace=space, outcolorspace=space)

    def _ending_in(self, last_scan: bytes) -> bytes:
        return b"".join([self._before_last_scan, last_scan, _END])

    def _tidy_header(self) -> Iterator[bytes]:
        if self._is_jfif():
            yield _segment(_JFIF, _PLAIN_JFIF)
        if (transform := self._adobe_transform()) is not None:
            known = transform and (2 if len(self.components) == 4 else 1)
            yield _segment(_ADOBE, b"Adobe\0\x64\0\0\0\0" + bytes([known]))
        for marker, content in self._header:
            # Application segments are dropped, except in JPEG-LS, which stores its colour transform in one.
            if not 0xE0 <= marker <= 0xEF or self.process == _JPEG_LS:
                yield _segment(marker, content)

    def _all(self, wanted: int) -> list[bytes]:
        return [content for marker, content in self._header if marker == wanted]

    def _is_jfif(self) -> bool:
        return any(segment.startswith(b"JFIF\0") for segment in self._all(_JFIF))

    def _adobe_transform(self) -> int | None:
        return next((each[11] for each in self._all(_ADOBE) if each.startswith(b"Adobe") and len(each) > 11), None)

    def _frame(self) -> tuple[int, bytes]:
        for marker, content in self._header:
            if marker in _FRAMES:
                return marker, content
        raise Unreadable("The JPEG is damaged, or uses hierarchical coding, which is not supported.")


def _segments(data: bytes) -> Iterator[tuple[int, bytes, bytes]]:
    """Each marker up to the end marker, with its content and the bytes between that and the next."""
    found = _MARKER.search(data)
    while found:
        marker, start = found[0][1], found.end()
        if found[0] == _END:
            yield marker, b"", b""
            return
        end = start + max(2, int.from_bytes(data[start : start + 2]))
        found = _MARKER.search(data, end)
        yield marker, data[start + 2 : end], data[end : found.start() if found else None]


def _segment(marker: int, content: bytes) -> bytes:
    return struct.pack(">BBH", 0xFF, marker, len(content) + 2) + content
