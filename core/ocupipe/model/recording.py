"""A video as algorithms see it, and what they follow through one."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ocupipe.model.image import Array
from ocupipe.model.setup import Setup


class Frame(NamedTuple):
    time_s: float
    """From the first frame, by the file's own timestamps."""
    pixels: Array
    """As a Photo's."""


@dataclass(frozen=True)
class Recording:
    """`frames` can be gone through once. Keep few of them: a recording need not fit in memory."""

    frames: Iterator[Frame]
    setup: Setup = field(default_factory=Setup)


@dataclass(frozen=True)
class Trace:
    """Values for each frame of a recording, NaN where there is none. The first of `columns` is plotted."""

    times_s: Array
    columns: Mapping[str, Array]
    title: str = ""
    moments: Mapping[str, float] = field(default_factory=dict)
    """Times to mark on the plot, by their labels."""
    spans: Mapping[str, Sequence[tuple[float, float]]] = field(default_factory=dict)
    """Stretches of time to shade, by their labels."""
