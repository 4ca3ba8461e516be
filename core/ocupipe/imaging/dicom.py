"""DICOM photographs: their pixels, and what their headers say of patient, eye and time."""

from __future__ import annotations

import io
import logging
from datetime import datetime
from typing import Any

import numpy as np

from ocupipe.config import Limits
from ocupipe.errors import Rejected, Skipped
from ocupipe.identity import BOTH_EYES, HEADER, Claim, Field, iso_moment
from ocupipe.imaging.damage import check_jpeg_2000, check_lossless_jpeg, check_uncompressed, read_whole_jpeg
from ocupipe.imaging.pixels import Decoded, check_size, to_rgb
from ocupipe.values import Array

# Ophthalmic photography in 8 and 16 bits, visible-light photography, and secondary capture.
_PHOTOGRAPHS = {
    f"1.2.840.10008.5.1.4.1.1.{end}" for end in ("77.1.5.1", "77.1.5.2", "77.1.4", "7", "7.2", "7.3", "7.4")
}
_EYES = {"R": "OD", "L": "OS", "B": BOTH_EYES}
logging.getLogger("pydicom").disabled = True  # its messages quote header values


def is_dicom(data: bytes) -> bool:
    # Without the preamble, a file opens with a low-numbered element of group 0002 or 0008.
    return data[128:132] == b"DICM" or data[:4] == b"DICM" or (data[:2] in (b"\2\0", b"\x08\0") and data[3:4] == b"\0")


def read_dicom(data: bytes, limits: Limits) -> Decoded:
    import pydicom  # slow to import, and most clinics never need it

    dataset = pydicom.dcmread(io.BytesIO(bytes(128) + data if data[:4] == b"DICM" else data), force=True)
    kind = dataset.get("SOPClassUID") or dataset.file_meta.get("MediaStorageSOPClassUID")
    if not kind or not (dataset.get("SOPInstanceUID") or "DirectoryRecordSequence" in dataset):
        raise Rejected("The DICOM file is damaged or incomplete: its header does not say what it holds.")
    if kind not in _PHOTOGRAPHS:
        raise Skipped(f"The DICOM object is not a photograph ({kind.name}).")
    if "PixelData" not in dataset:
        raise Rejected("The DICOM photograph is incomplete: it has no pixel data.")
    if (frames := int(dataset.get("NumberOfFrames") or 1)) > 1:
        raise Rejected(f"The DICOM file holds {frames} frames; export one picture per file.")
    check_size(dataset.Columns, dataset.Rows, limits)
    if "TransferSyntaxUID" not in dataset.file_meta:
        implicit, _ = dataset.original_encoding
        syntax = pydicom.uid.ImplicitVRLittleEndian if implicit else pydicom.uid.ExplicitVRLittleEndian
        dataset.file_meta.TransferSyntaxUID = syntax
    return Decoded(_pixels(dataset), _claims(dataset))


def _pixels(dataset: Any) -> Array:
    from pydicom import encaps, pixels, uid

    syntax = dataset.file_meta.TransferSyntaxUID
    if not syntax.is_compressed:
        stored = pixels.pixel_array(dataset, raw=True)
        check_uncompressed(stored, planar=dataset.get("PlanarConfiguration") == 1)
    elif syntax != uid.RLELossless:
        frame = encaps.get_frame(dataset.PixelData, 0, number_of_frames=1)
        if syntax == uid.JPEGBaseline8Bit:
            read_whole_jpeg(frame)
        elif syntax in uid.JPEG2000TransferSyntaxes:
            check_jpeg_2000(frame)
        else:
            check_lossless_jpeg(frame, dataset.Columns * dataset.SamplesPerPixel)
    # GDCM aborts the process on some damaged data, so it gets only what Pillow cannot decode.
    by_pillow = syntax in (uid.JPEGBaseline8Bit, uid.JPEG2000, uid.JPEG2000Lossless) and (
        dataset.BitsAllocated == 8 or dataset.SamplesPerPixel == 1
    )
    decoder = "pillow" if by_pillow else "pydicom" if syntax == uid.RLELossless else ""
    samples = pixels.pixel_array(dataset, decoding_plugin=decoder)
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        samples = pixels.apply_color_lut(samples, dataset)
    rgb = to_rgb(samples)
    return to_rgb(np.invert(rgb)) if dataset.PhotometricInterpretation == "MONOCHROME1" else rgb


def _claims(dataset: Any) -> list[Claim]:
    def text(keyword: str) -> str:
        return str(dataset.get(keyword) or "").strip()

    moments = [text("AcquisitionDateTime")]
    moments += [
        text(f"{of}Date") and text(f"{of}Date") + text(f"{of}Time") for of in ("Acquisition", "Content", "Study")
    ]
    values: dict[Field, str | None] = {
        "patient": text("PatientID"),
        "eye": _EYES.get(text("ImageLaterality").upper()) or _EYES.get(text("Laterality").upper()),
        "captured_at": next(filter(None, map(_moment, moments)), None),
    }
    return [Claim(field, value, HEADER) for field, value in values.items() if value]


def _moment(text: str) -> str | None:
    """From YYYYMMDDHHMMSS.FFFFFF&ZZXX, of which all after the day is optional."""
    digits = text.replace(":", "").replace("+", ".").replace("-", ".").partition(".")[0]
    if len(digits) < 8:
        return None
    try:
        return iso_moment(datetime.strptime(digits.ljust(14, "0"), "%Y%m%d%H%M%S"), with_time=len(digits) > 8)
    except ValueError:
        return None
