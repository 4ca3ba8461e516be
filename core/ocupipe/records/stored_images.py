"""A stored image's bytes and pixels, which outlast the camera's file."""

from __future__ import annotations

import hashlib
from functools import partial
from itertools import chain
from pathlib import Path

from PIL import Image

from ocupipe.config import Limits
from ocupipe.errors import Skipped, Unreadable, UsageError
from ocupipe.files import within_seconds
from ocupipe.imaging.files import read_file
from ocupipe.model.image import Array
from ocupipe.records.reading import Record, Records

_SECONDS_FOR_A_FILE = 20


def stored_pixels(records: Records, sha256: str, original: bytes | None = None) -> Array:
    """RGB at the image's own size, so that its shapes and masks fit. A preview is enlarged to that."""
    import cv2

    from ocupipe.imaging.decoding import decode
    from ocupipe.imaging.video import first_frame, is_video

    for image in records.query("SELECT * FROM images WHERE sha256 = ?", [sha256]):
        stored = (records.vault.read(name) for name in (image["original"], image["preview"]) if name)
        for data in filter(None, chain([original], stored)):
            # It passed the limits of its day.
            limits = Limits(megapixels=image["width"] * image["height"] / 1e6 + 1, video_minutes=1e6)
            pixels = first_frame(data, limits) if is_video(data) else decode(data, limits, only_to_show=True)
            return cv2.resize(pixels, (image["width"], image["height"]), interpolation=cv2.INTER_CUBIC)
    raise UsageError("the store holds no sound picture of this capture; `ocupipe verify` may repair that")


def picture_of(records: Records, record: Record) -> Array:
    """The pixels that a result's shapes lie on: its image's, or those of the frame chosen from its video."""
    from ocupipe.imaging.decoding import read_pixels

    if "frame" not in record["artifacts"]:
        return stored_pixels(records, record["sha256"])
    try:
        return read_pixels(Path(record["artifacts"]["frame"]))
    except (OSError, Unreadable):
        raise UsageError("the store has lost this video's frame; `ocupipe verify` can draw it again") from None


class CameraFiles:
    """Finds an image's bytes in the watched folders. One that does not answer is asked only once."""

    def __init__(self, records: Records) -> None:
        self._records, self._hung = records, set[str]()

    def read(self, sha256: str) -> bytes | None:
        places = "SELECT s.path AS folder, c.path FROM captures c JOIN folders s ON s.id = c.source_id WHERE sha256 = ?"
        for place in list(self._records.query(places, [sha256])):
            if place["folder"] in self._hung:
                continue
            read = partial(read_file, Path(place["folder"], place["path"]), "", self._records.config.limits)
            try:
                data = within_seconds(_SECONDS_FOR_A_FILE, read)
            except TimeoutError:
                self._hung.add(place["folder"])
                continue
            except (Unreadable, Skipped):
                continue
            if hashlib.sha256(data).hexdigest() == sha256:
                return data
        return None


def close_up(record: Record) -> Image.Image | None:
    """The square half of a result's overlay that has the outlines."""
    if not Path(record["artifacts"].get("overlay", "")).is_file():
        return None
    with Image.open(record["artifacts"]["overlay"]) as overlay:
        side = overlay.width // 2
        return overlay.crop((side, 0, 2 * side, side))
