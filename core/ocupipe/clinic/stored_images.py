"""A stored image's bytes and pixels, which outlast the camera's file."""

from __future__ import annotations

import hashlib
from functools import partial
from pathlib import Path

from ocupipe.clinic.session import Clinic
from ocupipe.errors import Skipped, Unreadable
from ocupipe.files import within_seconds
from ocupipe.imaging.files import read_file
from ocupipe.model.image import Array
from ocupipe.model.results import Result
from ocupipe.reports.images import pixels_of
from ocupipe.store.captures import places_of_content

_SECONDS_FOR_A_FILE = 20


def result_pixels(clinic: Clinic, result: Result) -> Array:
    """Return the RGB pixels that a result's shapes lie on. Raises UsageError if the store has no valid copy."""
    return pixels_of(result, clinic.files)


class CameraFiles:
    """Finds an image's bytes in the watched folders. A folder that does not answer is asked only once."""

    def __init__(self, clinic: Clinic) -> None:
        self._clinic, self._hung = clinic, set[str]()

    def read(self, sha256: str) -> bytes | None:
        with self._clinic.reading() as transaction:
            places = places_of_content(transaction, sha256)
        for folder, path in places:
            if folder in self._hung:
                continue
            try:
                data = within_seconds(
                    _SECONDS_FOR_A_FILE, partial(read_file, Path(folder, path), "", self._clinic.config.limits)
                )
            except TimeoutError:
                self._hung.add(folder)
                continue
            except (Unreadable, Skipped):
                continue
            if hashlib.sha256(data).hexdigest() == sha256:
                return data
        return None
