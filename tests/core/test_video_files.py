"""Videos are decoded as a player shows them, whatever their container."""

import io
import struct

import cv2
import numpy as np
import pytest

from ocupipe.config import Limits
from ocupipe.errors import Unreadable
from ocupipe.imaging.decoding import decode
from ocupipe.imaging.video import is_video, open_video
from support.images import dicom
from support.recordings import cine, eye

FRAME, COUNT = eye()[:, 40:], 30


def written(tmp_path, name, codec, frames=None, options=()):
    writer = cv2.VideoWriter(
        str(tmp_path / name), cv2.CAP_FFMPEG, cv2.VideoWriter.fourcc(*codec), 25, (280, 240), options
    )
    for frame in frames or [np.dstack([np.roll(FRAME, 3 * index, 1)] * 3) for index in range(COUNT)]:
        writer.write(frame)
    writer.release()
    return (tmp_path / name).read_bytes()


def frames_of(data):
    assert is_video(data)
    with open_video(io.BytesIO(data), Limits()) as video:
        return list(video.frames)


def patched(data, box, offset, content):
    at = data.rindex(box) + 4 + offset
    return data[:at] + content + data[at + len(content) :]


def shows(frame, expected):
    return frame.pixels.shape[:2] == expected.shape and np.abs(frame.pixels[..., 1] - expected.astype(int)).mean() < 4


@pytest.mark.parametrize(
    ("name", "codec"), [("a.mkv", "mp4v"), ("a.wmv", "WMV2"), ("a.mpg", "PIM1"), ("a.ts", "mpg2"), ("a.mov", "mp4v")]
)
def test_each_container_is_read_and_is_rejected_if_it_is_incomplete(tmp_path, name, codec):
    data = written(tmp_path, name, codec)
    frames = frames_of(data)
    assert [frame.time_s for frame in frames] == pytest.approx(np.arange(COUNT) / 25, abs=0.002)
    assert shows(frames[0], FRAME)
    start = data[: len(data) * 3 // 4 | 1]
    for incomplete in (start, start.ljust(len(data), b"\0")):
        with pytest.raises(Unreadable, match="incomplete"):
            frames_of(incomplete)


def test_an_edit_list_trims_the_video(tmp_path):
    data = written(tmp_path, "a.mp4", "mp4v")
    ticks_a_second = int.from_bytes(data[data.rindex(b"mdhd") + 16 :][:4])
    trimmed = patched(data, b"elst", 8, struct.pack(">ii", 600, ticks_a_second * 6 // 10))
    frames = frames_of(patched(trimmed, b"tkhd", 20, struct.pack(">i", 600)))
    assert len(frames) == 15
    assert shows(frames[0], np.roll(FRAME, 45, 1))


@pytest.mark.parametrize(
    ("matrix", "expected"),
    [
        ((-1, 0, 0, 1), FRAME[:, ::-1]),
        ((1, 0, 0, -1), FRAME[::-1]),
        ((-1, 0, 0, -1), FRAME[::-1, ::-1]),
        ((0, 1, -1, 0), np.rot90(FRAME, -1)),
        ((0, 1, 1, 0), FRAME.T),
    ],
)
def test_the_display_matrix_is_applied(tmp_path, matrix, expected):
    content = struct.pack(">ii4xii", *(65536 * entry for entry in matrix))
    assert shows(frames_of(patched(written(tmp_path, "a.mp4", "mp4v"), b"tkhd", 40, content))[0], expected)


def test_pixels_are_made_square(tmp_path):
    wide = cv2.resize(FRAME, (420, 240))
    shown_wider = patched(written(tmp_path, "a.mp4", "mp4v"), b"tkhd", 76, struct.pack(">i", 420 << 16))
    assert shows(frames_of(shown_wider)[0], wide)
    assert shows(frames_of(cine([FRAME] * 10, PixelAspectRatio=[2, 3]))[0], wide)
    assert decode(dicom(FRAME, PixelSpacing=[0.2, 0.1]), Limits()).shape == (480, 280, 3)
    with pytest.raises(Unreadable, match="aspect ratio"):
        decode(dicom(FRAME, PixelAspectRatio=[1, 500]), Limits())


def test_ten_bits_in_sixteen_keep_their_brightness_in_every_frame(tmp_path):
    options = [cv2.VIDEOWRITER_PROP_DEPTH, cv2.CV_16U, cv2.VIDEOWRITER_PROP_IS_COLOR, 0]
    bright, dark = frames_of(
        written(tmp_path, "a.avi", "FFV1", [FRAME * np.uint16(4), FRAME.astype(np.uint16)], options)
    )
    assert shows(bright, FRAME)
    assert shows(dark, FRAME // 4)


def test_frame_times_that_are_too_long_for_their_dicom_type_are_read():
    with pytest.warns(UserWarning, match="UN"):
        data = cine([FRAME[:4, :4]] * 12_000, FrameTimeVector=[0] + [8.3333] * 11_999)
    with open_video(io.BytesIO(data), Limits(video_minutes=2)) as video:
        assert [next(video.frames).time_s for _ in range(2)] == pytest.approx([0, 0.0083333])


@pytest.mark.parametrize("start", [b"The free text of a note", b"G" * 4000, b"\0\0\0\x18ftypheic"])
def test_other_files_are_not_taken_for_videos(start):
    assert not is_video(start)
