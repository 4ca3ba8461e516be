"""Reads a camera's file, unless its name, size or first bytes show that it cannot be measured."""

from __future__ import annotations

import io
import re
import stat
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePath
from typing import TYPE_CHECKING

from ocupipe.errors import Skipped, Ungradable, Unreadable
from ocupipe.imaging import HEADER_BYTES

if TYPE_CHECKING:
    from ocupipe.config import Limits

_IMAGE_SUFFIXES = {
    ".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".tif", ".tiff", ".bmp", ".jp2", ".j2k", ".jpx", ".dcm", ".dicom",
    ".gif", ".webp", ".heic", ".avif", ".jxl", ".ppm", ".pgm", ".cr2", ".cr3", ".nef", ".dng",
}  # fmt: skip

_CLUTTER_FOLDERS = {
    "@eadir",
    "@recycle",
    "@recently-snapshot",
    "#recycle",
    "$recycle.bin",
    "recycler",
    "#snapshot",
    "~snapshot",
    "__macosx",
    "system volume information",
}

_CLUTTER_FILES = {"thumbs.db", "desktop.ini", ".ds_store"}
_TEMPORARY_SUFFIXES = (".tmp", ".part", ".partial", ".filepart", ".crdownload")

_SIGNATURES = {
    "JPEG": rb"\xff\xd8\xff",
    "PNG": rb"\x89PNG",
    "TIFF": rb"II[*+]\0|MM\0[*+]",
    "BMP": rb"BM",
    "WEBP": rb"RIFF....WEBP",
    "JPEG2000": rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51",
}
_UNSUPPORTED = {
    "HEIC": rb"....ftyp(hei[cxms]|hev[cx]|m[is]f1)",
    "AVIF": rb"....ftypavi[fs]",
    "Canon raw": rb"....ftypcrx ",
    "JPEG XL": rb"\xff\x0a|\0\0\0\x0cJXL ",
    "GIF": rb"GIF8[79]a",
}
_VIDEO_SIGNATURES = {
    "MP4": rb"....ftyp(?!M4A )|\0...(moov|mdat|wide|free)",
    "AVI": rb"RIFF....AVI ",
    "Matroska": rb"\x1a\x45\xdf\xa3",
    "WMV": rb"\x30\x26\xb2\x75\x8e\x66\xcf\x11",
    "MPEG": rb"\0\0\x01[\xba\xb3]",
    "MPEG-TS": rb"(?=.{0,400}\0)((G.{187}){8}|(....G.{187}){8})",
    "FLV": rb"FLV\x01",
}


def named_as_image(path: str) -> bool:
    return PurePath(path).suffix.lower() in _IMAGE_SUFFIXES


def is_clutter(below: str) -> bool:
    """Whether a path below a folder, written with `/`, is a thumbnail, an old version or a copy in progress."""
    *folders, name = below.lower().split("/")
    return (
        name in _CLUTTER_FILES
        or name.startswith("._")
        or name.endswith(_TEMPORARY_SUFFIXES)
        or any(folder.startswith(".") or folder in _CLUTTER_FOLDERS for folder in folders)
    )


def is_dicom(data: bytes) -> bool:
    # Without the preamble, a file opens with a low-numbered element of group 0002 or 0008.
    return data[128:132] == b"DICM" or bool(re.match(rb"DICM|[\2\x08]\0.\0|\0\x08\0", data, re.DOTALL))


def format_of(data: bytes) -> str | None:
    """Name the format by the first bytes. DICOM is tested first, because its preamble may be a TIFF header."""
    return "DICOM" if is_dicom(data) else _matching_format(data, _SIGNATURES)


def begins_image(start: bytes) -> bool:
    """Return whether these bytes are the start of an image or a video."""
    return bool(format_of(start)) or is_video_container(start)


def is_video_container(start: bytes) -> bool:
    is_still = format_of(start) or _matching_format(start, _UNSUPPORTED)
    return not is_still and _matching_format(start, _VIDEO_SIGNATURES) is not None


def _matching_format(data: bytes, signatures: dict[str, bytes]) -> str | None:
    return next((form for form, signature in signatures.items() if re.match(signature, data, re.DOTALL)), None)


def not_an_image(start: bytes, named_as_image: bool) -> Unreadable | Skipped:
    """Return the error for content that is in no supported format."""
    if form := _matching_format(start, _UNSUPPORTED):
        return Unreadable(f"The image is in the {form} format, which is not supported; export it as JPEG, PNG or TIFF.")
    if named_as_image:
        return Unreadable("The file is damaged, or is not a JPEG, PNG, TIFF, BMP, WebP, JPEG 2000 or DICOM image.")
    return Skipped("The file is not an image.")


@contextmanager
def decoding(what: str) -> Iterator[None]:
    """Decoders raise every kind of error on damaged input, and their warnings quote patients' header values."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except (Unreadable, Skipped, Ungradable, MemoryError):
        raise
    except Exception as error:
        detail = " ".join(str(error).split()).rstrip(".") or type(error).__name__
        raise Unreadable(f"The {what} is damaged or incomplete: {detail}.") from None


def read_file(file: Path, below: str, limits: Limits, alive: Callable[[], object] = lambda: None) -> bytes:
    """The file's bytes, or Skipped or Unreadable. `below` is its path under the folder in which it was found.

    `alive` is called as each part comes in, so that a slow share can be distinguished from a hung one.
    """
    if is_clutter(below):
        raise Skipped("The file is a temporary file or a file manager's own.")
    try:
        facts = file.stat()
        if not stat.S_ISREG(facts.st_mode):
            raise Skipped("This is a link to a folder, or a special file; it is not followed.")
        with file.open("rb") as stream:
            start = stream.read(min(HEADER_BYTES, facts.st_size + 1))
            if start:
                _check_start(start, facts.st_size, below or file.name, limits)
            alive()
            content = io.BytesIO(start)  # it copies `start` only if more is written
            content.seek(0, io.SEEK_END)
            while stream.peek(1):
                content.write(stream.read(HEADER_BYTES))
                alive()
            return content.getvalue()
    except OSError as error:
        raise Unreadable(f"The file cannot be read: {error.strerror}.") from None
    except MemoryError:
        raise Unreadable("The file is too large for this computer's memory.") from None


def _check_start(start: bytes, size: int, name: str, limits: Limits) -> None:
    if size > len(start) and is_dicom(start):
        from ocupipe.imaging.dicom import skip_by_header

        skip_by_header(start)
    if size > limits.megabytes * 1e6:
        raise Unreadable(f"The file has {size / 1e6:.0f} MB, past the limit of {limits.megabytes:g} MB.")
    if size <= HEADER_BYTES:
        return
    if not start.strip(b"\0"):
        raise Unreadable("The file starts with nothing but zeros; it was not written completely.")
    if not begins_image(start):
        raise not_an_image(start, named_as_image(name))
