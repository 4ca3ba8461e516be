"""Recordings, a frame at a time: MP4, AVI and cine DICOM. The format is told by content."""

from __future__ import annotations

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, BinaryIO

from ocupipe.config import Limits
from ocupipe.errors import Unreadable
from ocupipe.imaging import cine
from ocupipe.imaging.files import decoding, is_dicom
from ocupipe.model.image import Array
from ocupipe.model.recording import Frame

if TYPE_CHECKING:
    import cv2

MOST_FRAMES, MOST_MEGAPIXELS = 200_000, 9
_STILL_BRANDS = {b"heic", b"heix", b"hevc", b"mif1", b"msf1", b"avif", b"avis", b"crx ", b"M4A "}
"""Photographs and sound that come in MP4's container."""
_CUT_SHORT = "The video is damaged or incomplete"


@dataclass(frozen=True)
class Video:
    """`frame_count` is the header's. Going through `frames` raises Unreadable if the file proves damaged."""

    frame_count: int
    frames: Iterator[Frame]


def is_video(start: bytes) -> bool:
    """From a file's first bytes, which for DICOM must hold its header."""
    return _is_avi(start) or _is_mp4(start) or (is_dicom(start) and cine.is_cine(start))


def _is_avi(start: bytes) -> bool:
    return start[:4] == b"RIFF" and start[8:12] == b"AVI "


def _is_mp4(start: bytes) -> bool:
    return start[4:8] == b"ftyp" and start[8:12] not in _STILL_BRANDS


@contextmanager
def open_video(stream: BinaryIO, limits: Limits) -> Iterator[Video]:
    """Refuses at once what the header shows to be past a limit."""
    with decoding("video"):
        stream.seek(0)
        if not is_dicom(stream.read(132)):
            video, capture = _open_container(stream, limits)
        elif (loop := cine.Cine(stream)).holds_a_container:
            # OpenCV crashes if it drops the last reference to a stream, so this one must outlive the capture.
            stream = loop.container()
            video, capture = _open_container(stream, limits)
        else:
            _check_limits(loop.frame_count, loop.seconds, loop.columns * loop.rows, limits)
            video, capture = Video(loop.frame_count, loop.frames()), None
    try:
        yield Video(video.frame_count, _checked(video.frames, limits))
    finally:
        if capture:
            capture.release()


def first_frame(data: bytes, limits: Limits) -> Array:
    with open_video(io.BytesIO(data), limits) as video:
        return next(video.frames).pixels


def content_hash(stream: BinaryIO) -> str:
    """Equal for DICOM files that differ only in their headers."""
    import xxhash

    stream.seek(0)
    with decoding("video"):
        stream.seek(cine.Cine(stream).pixels_at if is_dicom(stream.read(132)) else 0)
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
    """Counted from the first frame, in order of time, and held to the limits whatever the header said."""
    with decoding("video"):
        first = frame = next(frames, None)
    if first is None:
        raise Unreadable(f"{_CUT_SHORT}: none of its frames can be decoded.")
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


def _open_container(stream: BinaryIO, limits: Limits) -> tuple[Video, cv2.VideoCapture]:
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")  # what matters is raised here, in a sentence
    import cv2

    _check_whole(stream)
    source: Any = stream
    level = cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    try:  # never by its path, which may not be UTF-8
        capture = cv2.VideoCapture(source, cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, max(cv2.getNumThreads(), 1)])
    finally:
        cv2.utils.logging.setLogLevel(level)
    try:
        if not capture.isOpened():
            raise Unreadable(f"{_CUT_SHORT}, or has no image in a known codec; export it as H.264 or Motion JPEG.")
        count, rate = max(int(capture.get(cv2.CAP_PROP_FRAME_COUNT)), 0), capture.get(cv2.CAP_PROP_FPS)
        pixels = int(capture.get(cv2.CAP_PROP_FRAME_WIDTH) * capture.get(cv2.CAP_PROP_FRAME_HEIGHT))
        _check_limits(count, count / rate if rate > 0 else 0, pixels, limits)
    except Unreadable:
        capture.release()
        raise
    return Video(count, _decoded(capture, count, rate)), capture


def _decoded(capture: cv2.VideoCapture, declared: int, rate: float) -> Iterator[Frame]:
    import cv2

    count, time_s = 0, 0.0
    while (read := capture.read())[0]:
        stamp = capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
        # AVI gives no timestamp to the last frames of a stream that is decoded out of order.
        count, time_s = count + 1, time_s + 1 / rate if count and not stamp and rate > 0 else stamp
        yield Frame(time_s, cv2.cvtColor(read[1], cv2.COLOR_BGR2RGB, read[1]))
    # A header also counts frames that the camera dropped, or that an editor trimmed away.
    if max(count, time_s * rate + 1) < 0.9 * declared - 1:
        raise Unreadable(f"{_CUT_SHORT}: only {count} of its {declared} frames can be decoded.")


def _check_whole(stream: BinaryIO) -> None:
    """FFmpeg plays as much as there is. But both containers are rows of parts that state their lengths."""
    size, place = stream.seek(0, os.SEEK_END), stream.seek(0)
    start = stream.read(12)
    while (_is_avi(start) or _is_mp4(start)) and place + 8 <= size:
        stream.seek(place)
        head = stream.read(16)
        if _is_avi(start):
            if head[:4] != b"RIFF":
                break
            length = 8 + int.from_bytes(head[4:8], "little")
        elif not head[4:8].replace(b" ", b"").isalnum():
            break
        elif (length := int.from_bytes(head[:4]) or size - place) == 1:
            length = int.from_bytes(head[8:])
        place += max(length, 8)
    stream.seek(max(min(place, size) - 4096, 0))
    # Windows sets a file's size before filling it. An AVI ends with its index.
    if place > size or (_is_avi(start) and not stream.read(4096).strip(b"\0")):
        raise Unreadable(f"{_CUT_SHORT}: it was not written to its end.")
    stream.seek(0)
