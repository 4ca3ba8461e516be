"""Reads the capture time from EXIF."""

from __future__ import annotations

import io
import warnings
from contextlib import suppress
from datetime import datetime

from PIL import ExifTags, Image

from ocupipe import Claim, identity
from ocupipe_plugins.identity.times import capture_time, parse_utc_offset

# Each time with its UTC offset. DateTime is not among them, because it is when an editor last saved the file.
_TAGS = (
    (ExifTags.Base.DateTimeOriginal, ExifTags.Base.OffsetTimeOriginal),
    (ExifTags.Base.DateTimeDigitized, ExifTags.Base.OffsetTimeDigitized),
)


def read_time(content: bytes, form: str) -> list[Claim]:
    for text, offset_text in _times(content, form):
        with suppress(ValueError):  # a clock that was never set gives blanks or zeros
            taken = datetime.strptime(text[:19].replace("-", ":").replace("T", " "), "%Y:%m:%d %H:%M:%S")
            if values := capture_time(taken, with_time=True):
                if offset := parse_utc_offset(offset_text):
                    values["utc_offset"] = offset
                return [Claim(field, value, identity.EXIF) for field, value in values.items()]
    return []


def _times(content: bytes, form: str) -> list[tuple[str, str]]:
    """Read only the header. If it is damaged, decoding reports that."""
    with warnings.catch_warnings(action="ignore"), suppress(Exception):
        exif = Image.Exif()
        exif.load(content if form == "TIFF" else Image.open(io.BytesIO(content), formats=[form]).info.get("exif", b""))
        tags = {**exif, **exif.get_ifd(ExifTags.IFD.Exif)}
        return [(tags[time], str(tags.get(offset, ""))) for time, offset in _TAGS if isinstance(tags.get(time), str)]
    return []
