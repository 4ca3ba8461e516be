"""Finds the parts of a file that were never written. Decoders paint them grey or black and say nothing."""

from __future__ import annotations

import re
from functools import reduce

import numpy as np
import simplejpeg

from ocupipe.errors import Rejected
from ocupipe.values import Array

_UNWRITTEN = "The image is incomplete: part of the file is missing or still zeros."
_END_MARKER = b"\xff\xd9"
_READ_AHEAD = 16  # bytes that a JPEG decoder may hold beyond those it used


def read_whole_jpeg(data: bytes, colours: str = "RGB") -> Array:
    """Decode strictly, allowing only the padding that cameras leave before the end marker."""
    try:
        return np.asarray(simplejpeg.decode_jpeg(data, colours, strict=True))
    except ValueError as error:
        surplus = re.search(r"(\d+) extraneous bytes before marker 0xd9", str(error))
        if not surplus:
            raise
    # A hole leaves a surplus too. Zeros are padding only if the decoder used none of them as picture.
    scan = data[data.rfind(b"\xff\xda") : data.rfind(_END_MARKER)]
    picture = scan.rstrip(b"\0")
    zeros = len(scan) - len(picture)
    if zeros > int(surplus[1]) + _READ_AHEAD or (bytes(128) in picture and zeros < int(surplus[1])):
        raise Rejected(_UNWRITTEN)
    return np.asarray(simplejpeg.decode_jpeg(data, colours, strict=False))


def check_codestream(data: bytes, *, holes: bool = True) -> None:
    """For JPEG 2000 and lossless JPEG: the end marker must be there. With `holes`, so must all before it."""
    end = data.rfind(_END_MARKER)
    if end < 0 or (holes and bytes(512) in data[max(data.find(b"\xff\x4f\xff\x51"), 0) : end]):
        raise Rejected(_UNWRITTEN)


def check_uncompressed(samples: Array, *, planar: bool = False) -> None:
    """Refuse samples, with rows in the order stored, in which a stretch was left as zeros.

    Black borders are normal, so zeros alone prove nothing. Unwritten ones cut through a lit picture, stop it
    in the middle of a row, or stop it along a straight line with no border to match at its other end.
    """
    if planar and samples.ndim == 3:
        # One colour follows another, so the last is the one left unwritten. It may be dark, but not empty.
        if samples[..., 0].any() and not samples[..., -1].any():
            raise Rejected(_UNWRITTEN)
        samples = samples[..., -1]
    level = samples if samples.ndim == 2 else reduce(np.maximum, np.moveaxis(samples, 2, 0))
    rows = np.flatnonzero(level.any(axis=1))
    if len(rows) < 8:
        return
    lit = level > 0.06 * level[rows[:: max(1, len(rows) // 64)]].max()
    thin_hole = ((level[2:-2] == 0) & lit[:-4] & lit[4:]).sum(axis=1).max() >= 128
    gaps = np.flatnonzero(np.diff(rows[1:-1]) > 1) + 1
    wide_hole = any((lit[rows[gap - 1]] & lit[rows[gap + 2]]).mean() > 0.15 for gap in gaps)
    last, whole_row = rows[-1], lit[rows[-2]]
    above, below = rows[0], len(level) - 1 - last
    mid_row = whole_row[np.flatnonzero(level[last])[-1] + 1 :].sum() > 0.2 * len(whole_row)
    straight = whole_row.sum() > max(0.85 * lit[rows[-max(6, len(rows) // 50)]].sum(), 0.1 * len(whole_row))
    if thin_hole or wide_hole or (below and mid_row) or (straight and below > 1.5 * above + 2):
        raise Rejected(_UNWRITTEN)
