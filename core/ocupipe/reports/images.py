"""A result's pixels, mask and close-up, read from the file store."""

from __future__ import annotations

import io
from pathlib import Path

import numpy as np
from PIL import Image

from ocupipe.config import Limits
from ocupipe.errors import Unreadable, UsageError
from ocupipe.model.findings import Finding
from ocupipe.model.image import Array
from ocupipe.model.quantities import Measurement
from ocupipe.model.results import Analysis, Result, StoredImage
from ocupipe.model.shapes import shape_from_json
from ocupipe.store.file_store import FileStore

_JPEG_STEPS = ((1200, 85), (1000, 78), (800, 72), (560, 70), (440, 62), (320, 55))
"""The longest side and the quality of a JPEG in a PDF, from the best to the smallest."""
_BLACK_SHARE = 0.08
"""A pixel counts as black below this share of the brightness of the image's brightest parts."""
_SAMPLING_STEP = 4


def artifact_file(result: Result, name: str, files: FileStore) -> Path | None:
    """Return the path of a result's `overlay`, `mask` or other drawn file, or None if it has none."""
    stored = result.analysis.artifacts.get(name) if result.analysis else None
    return files.root / stored if stored and (files.root / stored).is_file() else None


def image_pixels(image: StoredImage | None, files: FileStore, original: bytes | None = None) -> Array:
    """Return RGB at the image's own size, so that its shapes and masks fit. A preview is enlarged to that size."""
    import cv2

    from ocupipe.imaging.decoding import decode
    from ocupipe.imaging.video import first_frame, is_video

    stored = (files.read(name) for name in (image.original, image.preview) if name) if image else ()
    data = original or next(filter(None, stored), None)
    if image is None or data is None:
        raise UsageError("the store holds no valid image of this capture; `ocupipe verify` may repair that")
    limits = Limits(megapixels=image.width * image.height / 1e6 + 1, video_minutes=1e6)  # it passed the limits once
    pixels = first_frame(data, limits) if is_video(data) else decode(data, limits, only_to_show=True)
    return cv2.resize(pixels, (image.width, image.height), interpolation=cv2.INTER_CUBIC)


def pixels_of(result: Result, files: FileStore) -> Array:
    """Return the pixels that a result's shapes lie on: those of its image, or of the frame chosen from its video."""
    from ocupipe.imaging.decoding import read_pixels

    if result.analysis is None or "frame" not in result.analysis.artifacts:
        return image_pixels(result.capture.image, files)
    try:
        return read_pixels(files.root / result.analysis.artifacts["frame"])
    except (OSError, Unreadable):
        raise UsageError("the store has lost this video's frame; `ocupipe verify` can draw it again") from None


def drawing(result: Result, name: str, files: FileStore) -> Image.Image | None:
    """Return a result's `overlay` or `plot`, or None if it has none or the store has no valid copy."""
    stored = result.analysis.artifacts.get(name) if result.analysis else None
    content = files.read(stored) if stored else None
    return Image.open(io.BytesIO(content)) if content else None


def close_up(result: Result, files: FileStore) -> Image.Image | None:
    """Return the square half of a result's overlay that shows the outlines."""
    if (overlay := drawing(result, "overlay", files)) is None:
        return None
    side = overlay.width // 2
    return overlay.crop((side, 0, 2 * side, side))


def without_side_margins(pixels: Array) -> Array:
    """Remove the black at the left and right of a photograph, so that the eye can be shown larger.

    What remains is never narrower than it is high, so a part of the retina that is in shadow is kept.
    """
    height, width = pixels.shape[:2]
    brightness = pixels[::_SAMPLING_STEP, ::_SAMPLING_STEP].max(axis=2)
    is_lit = brightness > _BLACK_SHARE * np.percentile(brightness, 99)
    columns = _SAMPLING_STEP * np.flatnonzero(is_lit.any(axis=0))
    if not columns.size:
        return pixels
    padding = width // 50 + _SAMPLING_STEP
    left = min(columns[0] - padding, (width - height) // 2)
    right = max(columns[-1] + padding, (width + height) // 2)
    return pixels[:, max(left, 0) : right]


def whole_image(result: Result, files: FileStore) -> Image.Image | None:
    """Return a result's image without outlines, or None if the store has no valid copy."""
    try:
        return Image.fromarray(without_side_margins(pixels_of(result, files)))
    except (UsageError, Unreadable):
        return None


def small_jpeg(image: Image.Image, most_bytes: int) -> bytes:
    """Return the best JPEG of this size, or else the smallest one that is still of use."""
    image = image.convert("RGB")
    for longest_side, quality in _JPEG_STEPS:
        image.thumbnail((longest_side, longest_side))
        stream = io.BytesIO()
        image.save(stream, "JPEG", quality=quality, subsampling="4:4:4", optimize=True)  # or thin outlines would fade
        if stream.tell() <= most_bytes:
            break
    return stream.getvalue()


def stored_finding(analysis: Analysis, files: FileStore) -> Finding:
    """Return a measured analysis as its method gave it. It has no mask if the store has lost that."""
    import cv2

    mask = files.read(analysis.artifacts["mask"]) if "mask" in analysis.artifacts else None
    return Finding(
        subject=analysis.modality or "",
        measurements=[Measurement(name, value) for name, value in analysis.values.items()],
        shapes={name: shape and shape_from_json(shape) for name, shape in analysis.shapes.items()},
        mask=cv2.imdecode(np.frombuffer(mask, np.uint8), cv2.IMREAD_GRAYSCALE) if mask else None,
        confidence=analysis.confidence,
        apparent_eye=analysis.apparent_eye,
        position=analysis.position or None,
        categories=analysis.categories,
        quality=analysis.quality,
    )
