"""Drawn recordings of an eye whose pupil follows a known course."""

import io
from functools import cache

import cv2
import numpy as np
from pydicom import dcmread

from ocupipe_plugins.infrared.synthetic import synthetic_eye
from support.images import dicom, rgb

RATE, LIGHT_AT, LATENCY = 20, 1.0, 0.25
WIDEST, NARROWEST = 50, 32


def reflex(times, widest=WIDEST, narrowest=NARROWEST):
    """Falls for 0.75 s along a quarter of a sine, and recovers in a straight line over 2 s. So T75 is 1.5 s."""
    since = np.asarray(times) - LIGHT_AT - LATENCY
    share = np.where(since < 0.75, np.sin(np.clip(since, 0, None) / 0.75 * np.pi / 2), 1 - (since - 0.75) / 2)
    return widest - (widest - narrowest) * np.clip(share, 0, 1)


def swinging(times, lights_s, shares):
    """The diameter under several flashes, each with the shape of `reflex` and its own share of the baseline."""
    return WIDEST * (
        1
        - sum(share * (1 - reflex(times - at_s + LIGHT_AT, 1, 0)) for at_s, share in zip(lights_s, shares, strict=True))
    )


@cache
def _half_size(**drawn):
    return cv2.resize(synthetic_eye(**drawn), None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)


def eye(pupil=38, x=0, **drawn):
    """320 × 240 and grey, with an iris of 105 px; shut if `pupil` is NaN. The lids are in pixels of twice that size."""
    if np.isnan(pupil):
        return _half_size(upper=-60, lower=60, x=330, y=245).copy()
    image = _half_size(pupil=30, **drawn).astype(np.float32)
    down, across = np.indices(image.shape) - np.array([122.25, 164.75])[:, None, None]
    image += np.clip(pupil / 2 - np.hypot(across, down) + 0.5, 0, 1) * (20 - image)
    return np.roll(image.round().astype(np.uint8), x, axis=1)


def write_video(file, frames, rate=RATE):
    frames = [frame if frame.ndim == 3 else rgb(frame) for frame in frames]
    codec = cv2.VideoWriter.fourcc(*("MJPG" if file.suffix == ".avi" else "mp4v"))
    writer = cv2.VideoWriter(str(file), cv2.CAP_FFMPEG, codec, rate, frames[0].shape[1::-1])
    for frame in frames:
        writer.write(frame)
    writer.release()
    return file


def cine(frames, **tags):
    """Uncompressed, with a FrameTime unless the tags give other timing."""
    dataset = dcmread(io.BytesIO(dicom(frames[0])))
    dataset.update({"NumberOfFrames": len(frames), "PixelData": np.stack(frames).tobytes(), "FrameTime": 1000 / RATE})
    dataset.update(tags)
    dataset.save_as(stream := io.BytesIO())
    return stream.getvalue()
