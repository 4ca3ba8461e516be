"""A result's picture, whole and small, and the files that its pipeline made. All come from the store."""

from __future__ import annotations

import io
from pathlib import Path

import cv2
from flask import Blueprint, Response, abort, request, send_file
from ocupipe.records.auditing import enter, whom
from ocupipe.records.reading import Record
from ocupipe.records.stored_images import close_up, picture_of
from PIL import Image

from ocupipe import Array, Structure
from ocupipe.drawing.canvas import preview
from ocupipe.errors import UsageError
from ocupipe_daemon.web.accounts import VIEWER
from ocupipe_daemon.web.guard import needs
from ocupipe_daemon.web.pages.addressing import RESULT, result_at
from ocupipe_daemon.web.pages.outlines import painted_values, pixels_of
from ocupipe_daemon.web.site import actor, site

pages = Blueprint("pictures", __name__)
_LARGEST, _SMALL = 4096, 560


def _seen(capture_id: int, pipeline: str) -> Record:
    record = result_at(capture_id, pipeline)
    site().saw("a picture", [whom(record)], as_part=True)
    return record


@pages.get(f"{RESULT}/picture.jpg")
@needs(VIEWER, is_activity=False)
def whole(capture_id: int, pipeline: str) -> Response:
    records, record = site().records, _seen(capture_id, pipeline)
    pixels = picture_of(records, record) if "frame" in record["artifacts"] else pixels_of(records, record["sha256"])
    if "red-free" in request.args:
        pixels = pixels[..., [1, 1, 1]]
    if "contrast" in request.args:
        pixels = _with_contrast(pixels)
    return Response(preview(pixels, longest=_LARGEST), mimetype="image/jpeg")


def _with_contrast(rgb: Array) -> Array:
    """Equalises the lightness region by region, and leaves the hues."""
    lightness, *colour = cv2.split(cv2.cvtColor(rgb, cv2.COLOR_RGB2LAB))
    return cv2.cvtColor(cv2.merge([cv2.createCLAHE(4, (6, 6)).apply(lightness), *colour]), cv2.COLOR_LAB2RGB)


@pages.get(f"{RESULT}/close-up.jpg")
@needs(VIEWER, is_activity=False)
def small(capture_id: int, pipeline: str) -> Response:
    """The outlined part; for a refusal, the whole picture; for a file that is none, a sign that says so."""
    record = _seen(capture_id, pipeline)
    if crop := close_up(record):
        crop.save(stream := io.BytesIO(), "JPEG", quality=85)
        return Response(stream.getvalue(), mimetype="image/jpeg")
    try:
        return Response(preview(picture_of(site().records, record), _SMALL), mimetype="image/jpeg")
    except UsageError:
        return send_file("static/no-picture.svg")


@pages.get(f"{RESULT}/files/<name>")
@needs(VIEWER)
def artifact(capture_id: int, pipeline: str, name: str) -> Response:
    record = _seen(capture_id, pipeline)
    file = Path(record["artifacts"].get(name, ""))
    if not file.is_file():
        abort(404, "The store holds no such file for this result.")
    if name == "mask" and "painted" in request.args:
        return Response(_painted(file, painted_values(site().records, record)), mimetype="image/png")
    if saved := file.suffix not in (".jpg", ".png"):
        enter(site().records, actor(), "exported", f"the {name} of a result", [whom(record)])
    return send_file(file, as_attachment=saved, download_name=f"{name}-{capture_id}{file.suffix}", conditional=False)


def _painted(file: Path, values: dict[int, Structure]) -> bytes:
    """A mask with these values in their colours, and transparent elsewhere."""
    with Image.open(file) as mask:
        mask.putpalette(
            [level for each in range(256) for level in (values[each].colour if each in values else [0] * 3)]
        )
        opacities = bytes(255 * (each in values) for each in range(256))
        mask.save(stream := io.BytesIO(), "PNG", transparency=opacities, compress_level=1)
    return stream.getvalue()
