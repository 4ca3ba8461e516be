"""The pixels of a DICOM photograph. Where its tags and a compressed stream differ, the stream counts (PS3.5 8.2)."""

from __future__ import annotations

from contextlib import nullcontext, suppress
from typing import Any

import numpy as np
from pydicom import encaps, pixels, uid

from ocupipe.config import Limits
from ocupipe.errors import Ungradable, Unreadable
from ocupipe.imaging import dicom
from ocupipe.imaging.damage import check_uncompressed
from ocupipe.imaging.jpeg import Jpeg
from ocupipe.imaging.jpeg2000 import Jpeg2000
from ocupipe.imaging.pixels import check_size, to_rgb, with_square_pixels
from ocupipe.model.image import Array

_YCC = ("YBR_FULL", "YBR_FULL_422")
_ONE_SAMPLE = ("MONOCHROME1", "MONOCHROME2", "PALETTE COLOR")
_ONLY_IN_JPEG_2000 = ("YBR_ICT", "YBR_RCT")


def read_dicom(data: bytes, limits: Limits, *, only_to_show: bool = False) -> Array:
    with suppress(Ungradable) if only_to_show else nullcontext():
        dicom.check_photograph(dicom.open_dicom(data, header_only=True))
    dataset = dicom.open_dicom(data, limits=limits)
    if not dataset.get("PixelData"):
        raise Unreadable("The DICOM photograph is incomplete: it has no pixel data.")
    if missing := [name for name in ("Rows", "Columns", "BitsAllocated") if not dataset.get(name)]:
        raise Unreadable(f"The DICOM file is damaged or incomplete: its header gives no {missing[0]}.")
    check_size(dataset.Columns, dataset.Rows, limits)
    if (frames := max(int(dataset.get("NumberOfFrames") or 1), _frames_stored(dataset))) > 1 and not only_to_show:
        raise Unreadable(f"The DICOM file holds {frames} frames; export one image per file.")
    return frame_pixels(dataset, 0, limits)


def frame_pixels(dataset: Any, index: int, limits: Limits | None = None) -> Array:
    """Return one frame as RGB, with square pixels."""
    syntax, colours = _syntax(dataset), str(dataset.get("PhotometricInterpretation") or "none").upper()
    known = (*_ONE_SAMPLE, "RGB", *_YCC, *(_ONLY_IN_JPEG_2000 if syntax in dicom.JPEG_2000_SYNTAXES else ()))
    if colours not in known:
        raise Unreadable(f"The DICOM file's photometric interpretation ({colours}) is not supported; export it as RGB.")
    bits, is_ycc = int(dataset.get("BitsStored") or dataset.BitsAllocated), colours in _YCC
    if syntax in (*dicom.NATIVE_SYNTAXES, dicom.RLE_SYNTAX):
        samples = _by_pydicom(dataset, index, colours, bits)
    else:
        frame = encaps.get_frame(dataset.PixelData, index, number_of_frames=int(dataset.get("NumberOfFrames") or 1))
        stream = Jpeg(frame) if frame.startswith(b"\xff\xd8") else Jpeg2000(frame)
        check_size(stream.columns, stream.rows, limits or Limits())
        samples = stream.samples()
        is_ycc = (
            stream.holds_ycc(tagged=is_ycc) if isinstance(stream, Jpeg) else is_ycc and not stream.transforms_colours
        )
        # A stream may declare more bits than its samples use.
        bits = bits if bits < stream.bits and samples.max() < 2**bits else stream.bits
        if dataset.get("PixelRepresentation") == 1 and samples.dtype.kind == "u":
            spare = 8 * samples.itemsize - stream.bits
            samples = (samples << spare).view(f"i{samples.itemsize}") >> spare
    if samples.shape[2:] not in ((), (3,)):
        raise Unreadable(f"The DICOM file has {samples.shape[2]} samples to a pixel, which is not supported.")
    if colours == "PALETTE COLOR" and samples.ndim == 2:
        samples = pixels.apply_color_lut(samples, dataset)[..., :3]
        bits = 8 * samples.itemsize
    rgb = to_rgb(samples, _depth(samples, bits), inverted=colours == "MONOCHROME1")
    if is_ycc and samples.ndim == 3:
        rgb = to_rgb(pixels.convert_color_space(rgb, "YBR_FULL", "RGB"))
    return with_square_pixels(rgb, dicom.pixel_aspect(dataset))


def _syntax(dataset: Any) -> str:
    if not dataset.file_meta.get("TransferSyntaxUID"):
        implicit, little_endian = dataset.original_encoding
        explicit = uid.ExplicitVRLittleEndian if little_endian else uid.ExplicitVRBigEndian
        dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if implicit else explicit
    syntax = dataset.file_meta.TransferSyntaxUID
    if syntax not in dicom.READ_SYNTAXES:
        raise Unreadable(f"The DICOM file's compression ({syntax.name}) is not supported; export it uncompressed.")
    return str(syntax)


def _frames_stored(dataset: Any) -> int:
    """Count the frames in the pixel data, because a header may leave out their number."""
    if _syntax(dataset) not in dicom.NATIVE_SYNTAXES:
        return len(encaps.parse_basic_offsets(dataset.PixelData))
    frame = dataset.Rows * dataset.Columns * (dataset.get("SamplesPerPixel") or 1) * dataset.BitsAllocated
    return int(8 * len(dataset.PixelData) // frame)


def _by_pydicom(dataset: Any, index: int, colours: str, bits: int) -> Array:
    planar = dataset.get("PlanarConfiguration") == 1
    decoder: Any = pixels.get_decoder(dataset.file_meta.TransferSyntaxUID)
    samples: Array = decoder.as_array(
        dataset,
        index=index,
        raw=True,
        decoding_plugin="" if decoder.is_native else "pydicom",
        photometric_interpretation=colours,
        bits_stored=bits,
        planar_configuration=int(planar),
        pixel_representation=dataset.get("PixelRepresentation") or 0,
        # pydicom takes the low bits for the sample, as the standard now has it; older devices used the high ones.
        correct_unused_bits=decoder.is_native and not _is_shifted(dataset, bits),
    )[0]
    if decoder.is_native:
        check_uncompressed(samples, planar=planar)
    return samples >> (dataset.HighBit + 1 - bits) if _is_shifted(dataset, bits) else samples


def _is_shifted(dataset: Any, bits: int) -> bool:
    return bool(bits <= (dataset.get("HighBit") or 0) < dataset.BitsAllocated)


def _depth(samples: Array, stated: int) -> int | None:
    """Return the bit depth that the header states, or None if the samples must decide it.

    The 16-bit class of photographs must state 16 for any sensor (PS3.3 A.42). So 16 is believed only if 8 bits were
    stretched to 16, which leaves a fixed step between the levels.
    """
    return stated if stated < 16 or np.gcd.reduce(samples[::8, ::8], axis=None) in (256, 257) else None
