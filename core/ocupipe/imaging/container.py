"""Decodes a video file: MediaInfo reads the container, and the FFmpeg in OpenCV decodes the frames.

PyAV would do both, but its wheels include x264 and x265, which are under the GPL.
"""

from __future__ import annotations

import json
import os
import re
import struct
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

import cv2
import numpy as np
from pymediainfo import MediaInfo

from ocupipe.errors import Skipped, Unreadable
from ocupipe.imaging.pixels import depth_used, to_rgb, with_square_pixels
from ocupipe.model.image import Array
from ocupipe.model.recording import Frame

_DAMAGED = "The video is damaged or incomplete"
_GREY_16_BIT = int.from_bytes(b"Y1\0\x10", "little")
_MP4, _MATROSKA = ("MPEG-4", "QuickTime"), ("Matroska", "WebM")
_OVERRUN = re.compile(r"size (\d+) is more than maximal permitted size (\d+) \([^)]*offset (0x\w+)")
_UNKNOWN_SIZE = 2**56 - 1  # what a live recorder writes in Matroska
_MATROSKA_HEADER_BYTES = 65_536
_PROJECTION = re.compile(
    rb"\x76\x70(?:[\x80-\xff]|\x01\0{6}.)((?:\x76[\x71\x73-\x75](?:\x81.|\x84.{4}|\x88.{8}))+)", re.S
)


class _Box(NamedTuple):
    """A box of an MP4 file, with the offsets of its content."""

    kind: bytes
    start: int
    end: int


class Container:
    """An open video file. Its frames are as a player shows them: trimmed, upright and with square pixels."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream  # OpenCV crashes if it drops the last reference to a stream
        self._size = stream.seek(0, os.SEEK_END)
        general, *tracks = json.loads(MediaInfo.parse(stream, output="JSON", full=False))["media"]["track"]
        video: dict[str, str] = next((track for track in tracks if track["@type"] == "Video"), {})
        has_audio = any(track["@type"] == "Audio" for track in tracks)
        container_format = general.get("Format")
        if self._is_cut_short(general) or self._ends_unwritten(container_format, has_audio):
            raise Unreadable(f"{_DAMAGED}: it was not written to its end.")
        if has_audio and not video:
            raise Skipped("The file holds audio, but no video.")
        self._mirrored = self._is_mirrored(container_format)
        self._capture = _open_capture(stream)
        self._rate = self._capture.get(cv2.CAP_PROP_FPS)
        self.columns = int(self._capture.get(cv2.CAP_PROP_FRAME_WIDTH))
        self.rows = int(self._capture.get(cv2.CAP_PROP_FRAME_HEIGHT))
        # OpenCV's own count includes trimmed frames, or is estimated from the length of the audio track.
        self.seconds = float(video.get("Duration", 0))
        self.frame_count = int(video.get("FrameCount", self.seconds * self._rate))
        self._states_length = not (container_format == "Windows Media" and has_audio)  # it gives the longer track's

    def close(self) -> None:
        self._capture.release()

    def frames(self) -> Iterator[Frame]:
        capture = self._capture
        width, height = capture.get(cv2.CAP_PROP_SAR_NUM), capture.get(cv2.CAP_PROP_SAR_DEN)
        aspect = width / height if width > 0 and height > 0 else 1
        quarter_turns = round(capture.get(cv2.CAP_PROP_ORIENTATION_META) / 90)
        count, time_s = 0, 0.0
        for pixels in self._decoded():
            stamp = capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
            # AVI and MPEG give no timestamp to the last frames of a stream that is decoded out of order.
            lacks_stamp = count > 0 and not stamp and self._rate > 0
            time_s = time_s + 1 / self._rate if lacks_stamp else stamp
            count += 1
            pixels = with_square_pixels(pixels, aspect)
            # The rotation is that of the x axis, so a mirror image differs from it in the y axis.
            upright = np.rot90(pixels[::-1] if self._mirrored else pixels, -quarter_turns)
            yield Frame(time_s, np.ascontiguousarray(upright))
        # A header also counts frames that the camera dropped, so either figure is enough.
        end_s = time_s * (1 + 1 / max(count - 1, 1))
        if self._states_length and count < 0.9 * self.frame_count - 1 and end_s < 0.9 * self.seconds:
            raise Unreadable(f"{_DAMAGED}: only {count} of its {self.frame_count} frames can be decoded.")

    def _decoded(self) -> Iterator[Array]:
        # OpenCV would keep only the top 8 of 16 bits, but cameras store 10 or 12 bits at the bottom.
        is_deep = self._capture.get(cv2.CAP_PROP_CODEC_PIXEL_FORMAT) == _GREY_16_BIT
        if is_deep:
            self._capture.set(cv2.CAP_PROP_CONVERT_RGB, 0)
        bits = 8
        while True:
            found, samples = self._capture.read()
            if not found:
                return
            if not is_deep:
                yield cv2.cvtColor(samples, cv2.COLOR_BGR2RGB, samples)
                continue
            if samples.max() >= 2**bits:  # the depth never falls, or a dark frame would be made bright
                bits = max(bits, depth_used(samples))
            yield to_rgb(samples, bits)

    def _is_cut_short(self, general: dict[str, Any]) -> bool:
        """FFmpeg plays as much as there is, so the container must show whether that is all."""
        # Devices append data of their own to MP4 and AVI files, which MediaInfo takes for a cut.
        if general.get("Format") in _MP4:
            *_, last = self._boxes(0, self._size)
            return last.end > self._size and last.kind.replace(b" ", b"").isalnum()
        if general.get("Format") == "AVI":
            end = 0
            while (head := self._read(end, 8)).startswith(b"RIFF"):
                end += 8 + int.from_bytes(head[4:], "little")
            return end > self._size
        errors = str(general.get("extra", {}).get("ConformanceErrors"))
        return any(
            int(size) != _UNKNOWN_SIZE and int(offset, 16) + int(room) >= self._size
            for size, room, offset in _OVERRUN.findall(errors)
        )

    def _ends_unwritten(self, container_format: str | None, has_audio: bool) -> bool:
        """Windows sets a file's size before filling it. But padding and silence are zeros too."""
        if container_format in _MP4:
            *_, last = self._boxes(0, self._size)
            if last.kind != bytes(4) and (last.kind != b"mdat" or has_audio):
                return False
        count = 4096 if container_format == "AVI" else 512
        return not self._read(max(self._size - count, 0), count).strip(b"\0")

    def _is_mirrored(self, container_format: str | None) -> bool:
        """Both libraries report a display matrix only as an angle, which cannot express a mirror image."""
        if container_format in _MATROSKA:
            projection = _PROJECTION.search(self._read(0, _MATROSKA_HEADER_BYTES))
            yaw = projection and re.search(rb"\x76\x73(?:\x84(.{4})|\x88(.{8}))", projection[1], re.S)
            return bool(yaw and abs(struct.unpack(">f" if yaw[1] else ">d", yaw[1] or yaw[2])[0]) == 180)
        if container_format not in _MP4:
            return False
        whole = _Box(b"", 0, self._size)
        for movie in self._find(whole, b"moov"):
            for track in self._find(movie, b"trak"):
                handlers = self._find(track, b"mdia", b"hdlr")
                if any(self._read(handler.start + 8, 4) == b"vide" for handler in handlers):
                    # Both matrices apply. Each is at a fixed offset from the end of its box, in every version.
                    offsets = [header.end - 64 for header in self._find(movie, b"mvhd")]
                    offsets += [header.end - 44 for header in self._find(track, b"tkhd")]
                    matrices = [struct.unpack(">ii4xii", self._read(offset, 20)) for offset in offsets]
                    return sum(a * d < b * c for a, b, c, d in matrices) == 1
        return False

    def _find(self, parent: _Box, *path: bytes) -> list[_Box]:
        found = [parent]
        for kind in path:
            found = [
                box
                for outer in found
                for box in self._boxes(outer.start, min(outer.end, self._size))
                if box.kind == kind
            ]
        return found

    def _boxes(self, start: int, end: int) -> Iterator[_Box]:
        while start + 8 <= end:
            head = self._read(start, 16)
            length, header_length = int.from_bytes(head[:4]) or end - start, 8
            if length == 1:
                length, header_length = int.from_bytes(head[8:]), 16
            yield _Box(head[4:8], start + header_length, start + length)
            start += max(length, 8)

    def _read(self, offset: int, count: int) -> bytes:
        self._stream.seek(offset)
        return self._stream.read(count)


def _open_capture(stream: Any) -> cv2.VideoCapture:
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")  # errors are raised here, with a clear message
    stream.seek(0)
    level = cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    try:  # never by its path, which may not be UTF-8
        capture = cv2.VideoCapture(stream, cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, max(cv2.getNumThreads(), 1)])
    finally:
        cv2.utils.logging.setLogLevel(level)
    if not capture.isOpened():
        capture.release()
        raise Unreadable(f"{_DAMAGED}, or its codec is not supported; export it as H.264 or Motion JPEG.")
    capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 0)
    return capture
