"""A result's image, whole and close up, and the files that its pipeline made. All come from the store."""

from __future__ import annotations

import io
from pathlib import Path

import cv2
from flask import Blueprint, Response, abort, request, send_file
from PIL import Image

from ocupipe import Array, Structure
from ocupipe.clinic.reviewing import before_rejection
from ocupipe.clinic.stored_images import result_pixels
from ocupipe.drawing.canvas import preview
from ocupipe.errors import UsageError
from ocupipe.model.accounts import VIEWER
from ocupipe.model.audit import Concerning
from ocupipe.model.results import Result
from ocupipe.reports import images
from ocupipe_daemon.web.guard import needs
from ocupipe_daemon.web.pages.addressing import RESULT, result_at
from ocupipe_daemon.web.pages.outlines import painted_values
from ocupipe_daemon.web.site import actor, site

pages = Blueprint("images", __name__)
_LONGEST_SIDE, _LONGEST_SIDE_ON_A_PAGE, _LONGEST_SIDE_IN_A_LIST = 4096, 1200, 560


def _seen(capture_id: int, pipeline: str) -> Result:
    result = result_at(capture_id, pipeline)
    site().saw("an image", [Concerning.result(result)], as_part=True)
    return result


@pages.get(f"{RESULT}/image.jpg")
@needs(VIEWER, is_activity=False)
def whole(capture_id: int, pipeline: str) -> Response:
    clinic = site().clinic
    pixels = result_pixels(clinic, before_rejection(clinic, _seen(capture_id, pipeline)))
    if "small" in request.args:
        pixels = images.without_side_margins(pixels)
    if "red-free" in request.args:
        pixels = pixels[..., [1, 1, 1]]
    if "contrast" in request.args:
        pixels = _with_contrast(pixels)
    longest = _LONGEST_SIDE_ON_A_PAGE if "small" in request.args else _LONGEST_SIDE
    return Response(preview(pixels, longest), mimetype="image/jpeg")


def _with_contrast(rgb: Array) -> Array:
    """Equalise the lightness region by region, and leave the hues."""
    lightness, *colour = cv2.split(cv2.cvtColor(rgb, cv2.COLOR_RGB2LAB))
    return cv2.cvtColor(cv2.merge([cv2.createCLAHE(4, (6, 6)).apply(lightness), *colour]), cv2.COLOR_LAB2RGB)


@pages.get(f"{RESULT}/close-up.jpg")
@needs(VIEWER, is_activity=False)
def close_up(capture_id: int, pipeline: str) -> Response:
    """The outlined part; for a refused image, all of it; and for a file that is no image, a sign that says so."""
    clinic, result = site().clinic, _seen(capture_id, pipeline)
    if crop := images.close_up(result, clinic.files):
        crop.save(stream := io.BytesIO(), "JPEG", quality=85)
        return Response(stream.getvalue(), mimetype="image/jpeg")
    try:
        return Response(preview(result_pixels(clinic, result), _LONGEST_SIDE_IN_A_LIST), mimetype="image/jpeg")
    except UsageError:
        return send_file("static/no-image.svg")


@pages.get(f"{RESULT}/files/<name>")
@needs(VIEWER)
def artifact(capture_id: int, pipeline: str, name: str) -> Response:
    clinic = site().clinic
    result = before_rejection(clinic, _seen(capture_id, pipeline))
    file = images.artifact_file(result, name, clinic.files) or abort(404, "The store has no such file for this result.")
    if name == "mask" and "painted" in request.args:
        return Response(_painted(file, painted_values(clinic, result)), mimetype="image/png")
    if is_download := file.suffix not in (".jpg", ".png"):
        clinic.audit(actor(), "exported", f"the {name} of a result", [Concerning.result(result)])
    download_name = f"{name}-{capture_id}{file.suffix}"
    return send_file(file, as_attachment=is_download, download_name=download_name, conditional=False)


def _painted(file: Path, values: dict[int, Structure]) -> bytes:
    """Return a mask with these values in their colours, and transparent elsewhere."""
    with Image.open(file) as mask:
        mask.putpalette(
            [level for each in range(256) for level in (values[each].colour if each in values else [0] * 3)]
        )
        opacities = bytes(255 * (each in values) for each in range(256))
        mask.save(stream := io.BytesIO(), "PNG", transparency=opacities, compress_level=1)
    return stream.getvalue()
