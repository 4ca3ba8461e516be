"""Opens a video file or a cine DICOM file, and yields its frames within the limits."""

from __future__ import annotations

import io
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import BinaryIO

from ocupipe.config import Limits
from ocupipe.errors import Unreadable
from ocupipe.imaging.cine import Cine, is_cine
from ocupipe.imaging.files import decoding, is_dicom, is_video_container
from ocupipe.model.image import Array
from ocupipe.model.recording import Frame

MOST_FRAMES, MOST_MEGAPIXELS = 200_000, 9


@dataclass(frozen=True)
class Video:
    """`frame_count` is the header's, or 0 if it has none. Iterating `frames` raises Unreadable at any damage."""

    frame_count: int
    frames: Iterator[Frame]


def is_video(start: bytes) -> bool:
    """Decide from a file's first bytes, which for DICOM must include its header."""
    return is_video_container(start) or (is_dicom(start) and is_cine(start))


@contextmanager
def open_video(stream: BinaryIO, limits: Limits) -> Iterator[Video]:
    """Raises Unreadable at once if the header shows that the video is incomplete or past a limit."""
    from ocupipe.imaging.container import Container  # OpenCV is slow to import

    with ExitStack() as cleanup:
        with decoding("video"):
            stream.seek(0)
            source: Cine | Container | None = Cine(stream) if is_dicom(stream.read(132)) else None
            if not isinstance(source, Cine) or source.holds_a_container:
                source = Container(source.container() if isinstance(source, Cine) else stream)
                cleanup.callback(source.close)
            _check_limits(source.frame_count, source.seconds, source.columns * source.rows, limits)
        yield Video(source.frame_count, _checked(source.frames(), limits))


def first_frame(file: bytes | BinaryIO, limits: Limits) -> Array:
    with open_video(io.BytesIO(file) if isinstance(file, bytes) else file, limits) as video:
        return next(video.frames).pixels


def content_hash(stream: BinaryIO) -> str:
    """Return a hash that is equal for DICOM files that differ only in their headers."""
    import xxhash

    stream.seek(0)
    with decoding("video"):
        stream.seek(Cine(stream).pixels_at if is_dicom(stream.read(132)) else 0)
    digest = xxhash.xxh3_128()
    while part := stream.read(1 << 20):
        digest.update(part)
    return digest.hexdigest()


def _check_limits(frames: int, seconds: float, pixels: int, limits: Limits) -> None:
    if seconds > 60 * limits.video_minutes:
        raise Unreadable(f"The video lasts {seconds / 60:.3g} minutes, past the limit of {limits.video_minutes:g}.")
    if frames > MOST_FRAMES:
        raise Unreadable(f"The video has {frames} frames, past the limit of {MOST_FRAMES}.")
    if pixels > 1e6 * (most := min(limits.megapixels, MOST_MEGAPIXELS)):
        raise Unreadable(f"The video's frames have {pixels / 1e6:.3g} megapixels, past the limit of {most:g}.")


def _checked(frames: Iterator[Frame], limits: Limits) -> Iterator[Frame]:
    """Count time from the first frame, and enforce the limits and the order of time whatever the header said."""
    with decoding("video"):
        first = frame = next(frames, None)
    if first is None:
        raise Unreadable("The video is damaged or incomplete: none of its frames can be decoded.")
    count, latest = 0, -1.0
    while frame:
        count, time_s = count + 1, frame.time_s - first.time_s
        _check_limits(count, time_s, frame.pixels.size // 3, limits)
        if frame.pixels.shape != first.pixels.shape:
            raise Unreadable(f"The video changes its size at frame {count}.")
        if not time_s > latest:
            raise Unreadable(f"The video's timestamps stand still or run backwards at frame {count}.")
        frame.pixels.flags.writeable, latest = False, time_s
        yield Frame(time_s, frame.pixels)
        with decoding("video"):
            frame = next(frames, None)
