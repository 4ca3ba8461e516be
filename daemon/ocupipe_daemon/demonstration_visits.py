"""A morning's patients for the demo, all made from two sample pictures. They show no real patient."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from datetime import date, datetime, time, timedelta
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

from ocupipe import Array, Ellipse, Subject

_NO_PATIENT = "IMG"
_ROOMS = {"fundus": 1, "ir": 2}
_ROOM = """  - path: incoming/room-{number}
    camera: Room {number}
    pipeline: {subject}
    name_template: '{{patient:digits}}_{{date:%Y%m%d}}_{{time}}_{{eye}}*'

"""


class _Shot(NamedTuple):
    """`inner` is how many times its size in the sample the innermost shape is drawn. `days_ago` dates it."""

    subject: str
    patient: str
    eye: str
    inner: float = 1
    days_ago: int = 0
    blurred: bool = False


_SHOTS = (
    *(_Shot("fundus", "1001", eye, 1, days_ago=370) for eye in ("OD", "OS")),
    *(_Shot("fundus", "1001", eye, inner) for eye, inner in (("OD", 2.1), ("OS", 1.05))),
    *(_Shot("fundus", "1002", eye, inner) for eye, inner in (("OD", 0.9), ("OS", 0.9), ("OS", 1.9))),
    _Shot("fundus", "1003", "OD", 1.1),
    _Shot("fundus", "1003", "OS", blurred=True),
    *(_Shot("fundus", "1004", eye, 0.85) for eye in ("OD", "OS")),
    *(_Shot("ir", "1005", eye, inner) for eye, inner in (("OD", 1.4), ("OS", 0.9))),
    _Shot("fundus", _NO_PATIENT, "OS"),
)


def add_rooms(config_file: Path) -> None:
    """Give the config a folder for each subject, whose files are named with their dates."""
    rooms = "".join(_ROOM.format(subject=subject, number=number) for subject, number in _ROOMS.items())
    written = config_file.read_text("utf-8").replace("\nfolders:\n", f"\nfolders:\n{rooms}", 1)
    config_file.write_text(written, "utf-8")
    for number in _ROOMS.values():
        (config_file.parent / f"incoming/room-{number}").mkdir(0o700)


def drop_visits(subjects: Mapping[str, Subject], base: Path) -> int:
    """Returns how many files it wrote."""
    for number, (shot, pixels) in enumerate(_pictures(subjects), 1):
        morning = datetime.combine(date.today() - timedelta(days=1 + shot.days_ago), time(9))
        name = f"{shot.patient}_{morning + timedelta(minutes=4 * number):%Y%m%d_%H%M%S}_{shot.eye}.jpg"
        Image.fromarray(pixels).save(base / f"incoming/room-{_ROOMS[shot.subject]}" / name, quality=95)
    return len(_SHOTS)


def _pictures(subjects: Mapping[str, Subject]) -> Iterator[tuple[_Shot, Array]]:
    samples = {name: subjects[name].sample() for name in {shot.subject for shot in _SHOTS}}
    for number, shot in enumerate(_SHOTS):
        sample = samples[shot.subject]
        assert sample is not None
        photo, finding = sample
        nested = next(each for each in subjects[shot.subject].structures if each.inside)
        inner, outer = finding.shapes[nested.name], finding.shapes[nested.inside or ""]
        assert isinstance(inner, Ellipse)
        assert isinstance(outer, Ellipse)
        pixels = _swollen(photo.pixels, inner, outer, shot.inner)
        pixels = cv2.blur(pixels, (41, 41)) if shot.blurred else pixels
        # No two are the same picture, which would be a conflict of identity.
        pixels = cv2.convertScaleAbs(pixels, alpha=1 - number / 200)
        yield shot, np.ascontiguousarray(pixels[:, ::-1] if shot.eye == "OD" else pixels)


def _swollen(pixels: Array, inner: Ellipse, outer: Ellipse, factor: float) -> Array:
    """The inner shape grows or shrinks, and the ring between it and the outer one gives way."""
    down, across = np.indices(pixels.shape[:2], np.float32) - np.array([inner.y, inner.x], np.float32)[:, None, None]
    radius, near, far = np.hypot(across, down) + 1e-6, inner.diameter / 2, outer.diameter / 2
    scale = np.interp(radius, [0, min(near * factor, 0.9 * far), far, 1e6], [0, near, far, 1e6]) / radius
    source = np.dstack([inner.x + across * scale, inner.y + down * scale]).astype(np.float32)
    return cv2.remap(pixels, source[..., 0], source[..., 1], cv2.INTER_CUBIC)
