import cv2
import imagecodecs as codecs
import numpy as np
import pytest
from PIL import Image
from pydicom import uid

from ocupipe.errors import Unreadable
from support.camera_files import CLEAN, CROP, FORMS, JPEG, QUIRKS, jpeg_12, read, saved, tiff
from support.images import dicom, encoded, retina


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("damage", ["cut", "zero tail", "hole"])
def test_a_half_written_file_is_rejected(form, damage):
    whole = saved(form)
    for share in (0.3, 0.5, 0.71, 0.85):
        at, hole = int(share * len(whole)), len(whole) // 20
        rest = {"cut": b"", "zero tail": bytes(len(whole) - at), "hole": bytes(hole) + whole[at + hole :]}[damage]
        with pytest.raises(Unreadable):
            read(whole[:at] + rest)


@pytest.mark.parametrize("form", ["jpeg", "png", "tiff", "bmp", "jpeg 2000", "dicom", "rle dicom"])
def test_a_file_cut_in_its_header_is_rejected_and_never_skipped(form):
    for length in range(1, 700, 7):
        with pytest.raises(Unreadable):
            read(saved(form)[:length])


@pytest.mark.parametrize("padding", [b"\0" * 3, b"\0" * 3000, b"\xff" * 100, bytes(range(1, 200))])
def test_padding_before_the_jpeg_end_marker_is_harmless(padding):
    assert np.array_equal(read(JPEG[:-2] + padding + JPEG[-2:]), read(JPEG))


@pytest.mark.parametrize("form", ["jpeg", "optimised jpeg"])
def test_zeros_up_to_the_end_marker_are_not_taken_for_padding(form):
    whole = saved(form)
    with pytest.raises(Unreadable):
        read(whole[:-8002] + bytes(8000) + whole[-2:])


@pytest.mark.parametrize("form", ["BMP", "TIFF"])
@pytest.mark.parametrize(
    "image",
    [np.pad(retina(300), ((10, 90), (40, 0), (0, 0))), np.pad(CLEAN, ((40, 40), (0, 0), (0, 0)))],
    ids=["round field off centre", "letterbox"],
)
def test_black_borders_are_not_damage(form, image):
    assert np.array_equal(read(encoded(image, form)), image)


def captioned(image, rows=40, text="0819 OD 2026-03-01 glyph", at=None):
    band = np.zeros((rows, *image.shape[1:]), np.uint8)
    cv2.putText(band, text, (8, rows - 14), cv2.FONT_HERSHEY_SIMPLEX, 0.55, (255, 255, 255), 2, cv2.LINE_AA)
    at = len(image) if at is None else at
    return np.vstack([image[:at], band, image[at:]])


def blacked(image, *where):
    image = image.copy()
    image[where] = 0
    return image


BLACK_BY_DESIGN = {
    "caption": lambda: captioned(CROP),
    "caption on top": lambda: captioned(CROP, at=0),
    "caption near the bottom": lambda: captioned(CROP, at=-12),
    "caption under a round field": lambda: captioned(CLEAN),
    "caption over a round field": lambda: captioned(CLEAN[:-40]),
    "blank band": lambda: captioned(CROP, text=""),
    "blank band on top": lambda: captioned(CROP, text="", at=0),
    "blank band under a round field": lambda: captioned(CLEAN, text=""),
    "line": lambda: blacked(CROP, 120),
    "thick line": lambda: blacked(CLEAN, np.s_[250:253]),
    "scale bar": lambda: blacked(CROP, np.s_[180:182], np.s_[20:220]),
    "hairline": lambda: blacked(CROP, 180, np.s_[20:220]),
    "name blacked out": lambda: blacked(CROP, np.s_[-30:], np.s_[100:]),
    "turned a little": lambda: np.asarray(Image.fromarray(CROP).rotate(2, expand=True)),
}
LOSSLESS = {
    "bmp": lambda image: encoded(image, "BMP"),
    "tiff": tiff,
    "planar tiff": lambda image: tiff(np.moveaxis(image, 2, 0), photometric="rgb", planarconfig="separate"),
    "dicom": dicom,
    "lossless jpeg": lambda image: dicom(image, uid.JPEGLosslessSV1, codecs.jpeg8_encode(image, lossless=True)),
}


@pytest.mark.parametrize("form", LOSSLESS)
@pytest.mark.parametrize("design", BLACK_BY_DESIGN)
def test_black_that_is_meant_is_not_damage(design, form):
    image = BLACK_BY_DESIGN[design]()
    assert np.array_equal(read(LOSSLESS[form](image)), image)


@pytest.mark.parametrize("form", LOSSLESS)
@pytest.mark.parametrize("design", ["caption", "caption under a round field", "blank band"])
def test_a_caption_does_not_hide_that_a_file_is_half_written(design, form):
    whole = LOSSLESS[form](BLACK_BY_DESIGN[design]())
    for at in range(len(whole) // 4, len(whole) * 3 // 4, 9 * 4096):
        for rest in (bytes(len(whole) - at), bytes(16384) + whole[at + 16384 :]):
            with pytest.raises(Unreadable):
                read(whole[:at] + rest)


@pytest.mark.parametrize("length", [512, 700, 1024, 4096])
def test_a_few_unwritten_sectors_are_not_a_ruled_line(length):
    whole = dicom(CROP)
    for at in range(50 * 512, 100 * 512, 7 * 512):
        with pytest.raises(Unreadable, match="incomplete"):
            read(whole[:at] + bytes(length) + whole[at + length :])


def test_whole_rows_of_zeros_are_damage_when_no_caption_would_be_there():
    for rows in (np.s_[120:], np.s_[90:120]):
        with pytest.raises(Unreadable, match="incomplete"):
            read(dicom(blacked(CROP, rows)))


@pytest.mark.parametrize("quirk", QUIRKS)
def test_a_quirk_in_a_jpeg_is_harmless_and_hides_no_damage(quirk):
    data = QUIRKS[quirk]
    assert np.array_equal(read(data), read(JPEG))
    for damaged in (data[:-3000], data[:-9000] + bytes(2000) + data[-7000:]):
        with pytest.raises(Unreadable):
            read(damaged)


@pytest.mark.parametrize(
    "whole", [JPEG, jpeg_12(CROP), codecs.jpeg8_encode(CROP, lossless=True)], ids=["8", "12", "lossless"]
)
def test_an_end_marker_does_not_make_a_cut_jpeg_whole(whole):
    with pytest.raises(Unreadable):
        read(whole[: len(whole) * 9 // 10] + b"\xff\xd9")


@pytest.mark.parametrize("paper", [255, 240])
def test_a_screenshots_margin_turns_black_and_nothing_moves(paper):
    margins = ((90, 120), (150, 60), (0, 0))
    screen = np.pad(CLEAN, margins, constant_values=paper)
    cv2.putText(screen, "0819 OD", (20, 40), cv2.FONT_HERSHEY_SIMPLEX, 0.6, (0, 0, 90))
    assert np.array_equal(read(encoded(screen, "PNG")), np.pad(CLEAN, margins))
    assert np.abs(read(encoded(screen, "JPEG", quality=85)).astype(int) - np.pad(CLEAN, margins)).mean() < 4
