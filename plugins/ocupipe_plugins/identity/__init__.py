"""The built-in readers of an image's patient, eye and capture time."""

from __future__ import annotations

from collections.abc import Iterable

from ocupipe import Claim, IdentityReader, Plugin
from ocupipe.config import Folder
from ocupipe.imaging.files import format_of
from ocupipe_plugins.identity.names import read_name


class FileName(IdentityReader):
    """Reads the path below the watched folder."""

    name = "file-name"

    def from_name(self, path: str, folder: Folder) -> Iterable[Claim]:
        return read_name(folder, path)


class SidecarValues(IdentityReader):
    """Reads the XML or JSON file beside an image."""

    name = "sidecar"

    def from_sidecar(self, content: bytes, folder: Folder) -> Iterable[Claim]:
        from ocupipe_plugins.identity.sidecar import read_values

        return read_values(content, folder)


class DicomHeader(IdentityReader):
    """Reads the header of a DICOM file, even if its pixels cannot be decoded."""

    name = "dicom-header"

    def from_content(self, content: bytes) -> Iterable[Claim]:
        if format_of(content) != "DICOM":
            return []
        from ocupipe_plugins.identity.dicom_header import read_header

        return read_header(content)


class ExifTime(IdentityReader):
    """Reads when the shutter was released. It counts only where nothing else gives a time."""

    name = "exif"

    def from_content(self, content: bytes) -> Iterable[Claim]:
        if (form := format_of(content)) not in ("JPEG", "TIFF", "PNG", "WEBP"):
            return []
        from ocupipe_plugins.identity.exif import read_time

        return read_time(content, form)


PLUGINS: list[type[Plugin]] = [FileName, SidecarValues, DicomHeader, ExifTime]
