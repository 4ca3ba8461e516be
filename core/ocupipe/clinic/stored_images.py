"""A stored image's bytes and pixels, which outlast the camera's file."""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from pathlib import Path

from ocupipe.clinic.session import Clinic
from ocupipe.engine.reading import Streamed, read_for_job, sha256_of_whole
from ocupipe.errors import Skipped, Unreadable
from ocupipe.files import within_seconds
from ocupipe.model.image import Array
from ocupipe.model.results import Result
from ocupipe.reports.images import pixels_of
from ocupipe.store.captures import places_of_content

Original = tuple[bytes, Streamed | None]
"""A whole file, or the start of a long video and where to stream it from."""
_SECONDS_FOR_A_FILE = 60


def result_pixels(clinic: Clinic, result: Result) -> Array:
    """Return the RGB pixels that a result's shapes lie on. Raises UsageError if the store has no valid copy."""
    return pixels_of(result, clinic.files)


class Originals:
    """Finds an undamaged copy of an image. A watched folder that does not answer is asked only once."""

    def __init__(self, clinic: Clinic) -> None:
        self._clinic, self._hung = clinic, set[str]()

    def find(self, sha256: str) -> Original | None:
        return self.in_store(sha256) or self.in_folders(sha256)

    def in_store(self, sha256: str) -> Original | None:
        file = self._clinic.files.original(sha256)
        return self._read_if_valid(file, sha256) if file else None

    def in_folders(self, sha256: str) -> Original | None:
        with self._clinic.database.reading() as transaction:
            places = places_of_content(transaction, sha256)
        return next(filter(None, (self.at(folder, path, sha256) for folder, path in places)), None)

    def at(self, folder: str, path: str, sha256: str) -> Original | None:
        if folder not in self._hung:
            try:
                return within_seconds(_SECONDS_FOR_A_FILE, partial(self._read_if_valid, Path(folder, path), sha256))
            except TimeoutError:
                self._hung.add(folder)
        return None

    def _read_if_valid(self, file: Path, sha256: str) -> Original | None:
        with suppress(Unreadable, Skipped):
            original = read_for_job(file, "", self._clinic.config.limits)
            if sha256_of_whole(*original) == sha256:
                return original
        return None
