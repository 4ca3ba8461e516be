"""Opens a DICOM file, and decides from its header whether it holds an image that can be measured."""

from __future__ import annotations

import io
import logging
import math
import re
import warnings
import zlib
from contextlib import suppress
from typing import Any

from ocupipe.config import Limits
from ocupipe.errors import Skipped, Ungradable, Unreadable
from ocupipe.imaging import HEADER_BYTES

_STORAGE, _SYNTAX = "1.2.840.10008.5.1.4.1.1.", "1.2.840.10008.1.2"
# Ophthalmic photography in 8 and 16 bits, visible-light photography and video, and secondary capture.
_PHOTOGRAPHS = tuple(_STORAGE + end for end in ("77.1.5.1", "77.1.5.2", "77.1.4", "77.1.4.1", "7", "7.2", "7.3", "7.4"))
_TOMOGRAPHY = _STORAGE + "77.1.5.4"
_WIDE_FIELD = "a wide-field image"
_SCANNING_LASER = "a scanning-laser image"
_OTHER_CLASSES = {
    _STORAGE + "77.1.5.5": _WIDE_FIELD,
    _STORAGE + "77.1.5.6": _WIDE_FIELD,
    _STORAGE + "77.1.5.7": "an en-face OCT image or an OCT angiogram",
}
# FA, ICG and MONTAGE are the standard's (PS3.3 C.8.17.2.1.4); the others are makers' own.
_OTHER_IMAGE_TYPES = {
    r"OCTA": "an OCT angiogram",
    r"FA|FFA|FAG|FLUORESCEIN|ICGA?|ANGIO\w*": "an angiogram",
    r"AF|[BG]AF|IRAF|FAF\w*|AUTOFLUO\w*": "an autofluorescence image (scanning-laser or similar)",
    r"MONTAGE|OPTOMAP\w*|UWF|(ULTRA ?)?WIDE ?FIELD": _WIDE_FIELD,
    r"C?SLO": _SCANNING_LASER,
}
_WIDEST_DEGREES = 100

READ_CLASSES = (*_PHOTOGRAPHS, *_OTHER_CLASSES)
"""The SOP classes that end as a result, if only an ungradable one."""
NATIVE_SYNTAXES = tuple(_SYNTAX + end for end in (".1", "", ".1.99", ".2"))
RLE_SYNTAX = _SYNTAX + ".5"
JPEG_SYNTAXES = tuple(f"{_SYNTAX}.4.{end}" for end in (70, 57, 80, 81, 50, 51))
JPEG_2000_SYNTAXES = tuple(f"{_SYNTAX}.4.{end}" for end in (90, 201, 202, 91, 203))
READ_SYNTAXES = (*NATIVE_SYNTAXES, RLE_SYNTAX, *JPEG_SYNTAXES, *JPEG_2000_SYNTAXES)

logging.getLogger("pydicom").disabled = True  # its messages quote header values


def open_dicom(data: bytes, *, header_only: bool = False, limits: Limits | None = None) -> Any:
    from pydicom import FileMetaDataset, dcmread, filereader, uid

    stream = io.BytesIO(bytes(128) + data if data[:4] == b"DICM" else data)
    filereader.read_preamble(stream, force=True)
    meta = filereader.read_dataset(stream, False, True, stop_when=lambda tag, *_: tag.group != 2)
    if meta.get("TransferSyntaxUID") != uid.DeflatedExplicitVRLittleEndian:
        stream.seek(0)
        return dcmread(stream, force=True, stop_before_pixels=header_only)
    # pydicom would inflate it all, whatever its size, and read nothing of a file that is cut.
    megabytes, inflater = (limits or Limits()).megabytes, zlib.decompressobj(-zlib.MAX_WBITS)
    deflated = stream.read().rstrip(b"\0" * header_only)  # an unwritten tail would inflate to nonsense
    plain = inflater.decompress(deflated, HEADER_BYTES if header_only else int(megabytes * 1e6))
    if not header_only and inflater.unconsumed_tail and not inflater.eof:
        raise Unreadable(f"The DICOM file inflates past the limit of {megabytes:g} MB.")
    dataset = dcmread(io.BytesIO(plain), force=True, stop_before_pixels=header_only)
    # There is no checksum. Zeros may stand for black, but if they are a hole the pixels do not end where the data do.
    has_hole = bytes(128) in deflated.rstrip(b"\0") and not plain.endswith(dataset.get("PixelData") or b"")
    if not header_only and (has_hole or not inflater.eof):
        raise Unreadable("The DICOM file is damaged or incomplete: it cannot be inflated.")
    dataset.file_meta = FileMetaDataset(meta)
    return dataset


def check_photograph(dataset: Any) -> None:
    """Raise Skipped for an object that is not a photograph, and Ungradable for an image of another modality."""
    kind = dataset.get("SOPClassUID") or dataset.file_meta.get("MediaStorageSOPClassUID")
    if not kind or not (dataset.get("SOPInstanceUID") or "DirectoryRecordSequence" in dataset):
        raise Unreadable("The DICOM file is damaged or incomplete: its header does not say what it holds.")
    if kind not in READ_CLASSES and not (kind == _TOMOGRAPHY and _is_misfiled_photograph(dataset)):
        raise Skipped(f"The DICOM object is not a photograph ({kind.name}).")
    if other := _OTHER_CLASSES.get(kind) or _other_modality(dataset):
        raise Ungradable(f"The DICOM header says that this is {other}, which ocupipe cannot measure.", cause="modality")


def pixel_aspect(dataset: Any) -> float:
    """Return a pixel's width over its height, from the first attribute that says that it is not square."""
    for keyword in ("PixelSpacing", "PixelAspectRatio"):
        with suppress(TypeError, ValueError):
            height, width = map(float, dataset.get(keyword))
            if 0 < height < math.inf and 0 < width < math.inf and abs(width / height - 1) > 0.01:
                return width / height
    return 1


def skip_by_header(start: bytes) -> None:
    """Raises Skipped if a file's first bytes show that it is not a photograph. All else is left to decoding."""
    with warnings.catch_warnings(action="ignore"):
        try:
            check_photograph(open_dicom(start, header_only=True))
        except Skipped:
            raise
        except Exception:
            return


def _is_misfiled_photograph(dataset: Any) -> bool:
    """Some OCT devices save the fundus photograph under the class of their scans, which are grey."""
    single = int(dataset.get("NumberOfFrames") or 1) == 1
    return single and (dataset.get("SamplesPerPixel") == 3 or dataset.get("Modality") == "OP")


def _other_modality(dataset: Any) -> str | None:
    image_type = re.sub(r"[^A-Z0-9]+", " ", str(dataset.get("ImageType", "")).upper())
    for words, kind in _OTHER_IMAGE_TYPES.items():
        if re.search(rf"\b({words})\b", image_type):
            return kind
    with suppress(TypeError, ValueError):
        if float(dataset.get("HorizontalFieldOfView")) >= _WIDEST_DEGREES:
            return _WIDE_FIELD
    return None
