"""A video as a method receives it, and the values that a method traces through it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ocupipe.model.image import Array
from ocupipe.model.setup import Setup


class Frame(NamedTuple):
    """One frame of a video.

    Attributes
    ----------
    time_s
        The time in seconds from the first frame, by the file's own timestamps.
    pixels : (rows, columns, 3) array of uint8
        The upright RGB image. It is read-only.
    """

    time_s: float
    pixels: Array


@dataclass(frozen=True)
class Recording:
    """A video, as `Method.analyse_recording` receives it.

    Attributes
    ----------
    frames
        The frames in order of time. They can be iterated only once. Keep few of them, because a video need not fit
        in memory.
    setup
        The settings of the camera's folder, including the times of its lights.
    """

    frames: Iterator[Frame]
    setup: Setup = field(default_factory=Setup)


@dataclass(frozen=True)
class Trace:
    """Values for each frame of a video. They are stored as a CSV file and as a plot.

    Attributes
    ----------
    times_s : (frames,) array
        The time of each frame, in seconds.
    columns
        A (frames,) array for each quantity, by its name, with NaN where a frame has no value. The first is plotted.
    title
        The title of the plot.
    moments
        Times in seconds to mark on the plot, by their labels.
    spans
        Periods to shade on the plot, by their labels. Each is a start and an end in seconds.
    fits
        Fitted curves to draw over the first column. Each is an array of times and an array of values.
    """

    times_s: Array
    columns: Mapping[str, Array]
    title: str = ""
    moments: Mapping[str, float] = field(default_factory=dict)
    spans: Mapping[str, Sequence[tuple[float, float]]] = field(default_factory=dict)
    fits: Sequence[tuple[Array, Array]] = ()
