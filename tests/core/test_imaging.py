import io
import struct
import zlib
from contextlib import suppress

import cv2
import imagecodecs as codecs
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps
from pydicom import uid

from ocupipe.config import Limits
from ocupipe.errors import Skipped, Unreadable
from ocupipe.imaging.decoding import decode
from ocupipe.imaging.files import read_file
from ocupipe.imaging.pixels import pixel_hash
from support.camera_files import (
    CLEAN,
    COLOUR,
    CROP,
    FORMS,
    GREY,
    JPEG,
    TWELVE_BITS,
    deep,
    exif_turn,
    jpeg_12,
    near,
    read,
    saved,
    tiff,
)
from support.images import dicom, encoded, rgb


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("padding", [b"", bytes(4000)], ids=["exact", "padded"])
def test_every_way_of_saving_gives_the_clean_image(form, padding):
    pixels, clean = read(saved(form) + padding), CLEAN if form in COLOUR else rgb(GREY)
    assert (pixels.shape, pixels.dtype) == (clean.shape, np.uint8)
    assert np.abs(pixels.astype(int) - clean).mean() < 1.5


def test_a_small_file_that_declares_a_huge_image_is_refused_by_its_header():
    size = JPEG.index(b"\xff\xc0") + 5
    with pytest.raises(Unreadable, match="20000 x 20000 pixels, past the limit of 100 megapixels"):
        read(JPEG[:size] + struct.pack(">HH", 20000, 20000) + JPEG[size + 4 :])
    with pytest.raises(Unreadable, match="past the limit"):
        read(dicom(CLEAN, Rows=20000, Columns=20000))


def test_several_images_in_one_file_are_not_chosen_among():
    both = np.stack([CLEAN, CLEAN[::-1]])
    files = [tiff(*both), dicom(both, photometric="RGB"), dicom(both, photometric="RGB", NumberOfFrames=None)]
    files += [
        encoded(CLEAN, form, save_all=True, append_images=[Image.fromarray(both[1])]) for form in ("MPO", "PNG", "WEBP")
    ]
    for data in files:
        with pytest.raises(Unreadable, match="one image per file"):
            read(data)


def test_what_is_not_meant_for_us_is_skipped():
    with pytest.raises(Skipped, match="not an image"):
        read(b"<report/>", named_as_image=False)
    with pytest.raises(Skipped, match="Ophthalmic Tomography"):
        read(dicom(GREY, SOPClassUID=uid.OphthalmicTomographyImageStorage))


def test_the_same_image_under_two_headers_has_one_hash():
    assert (
        pixel_hash(read(dicom(CLEAN, PatientID="1")))
        == pixel_hash(read(dicom(CLEAN, PatientID="2")))
        != pixel_hash(read(JPEG))
    )


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("form", ["PNG", "TIFF"])
def test_every_orientation_is_turned_as_a_viewer_does(form, orientation):
    shown = ImageOps.exif_transpose(Image.open(io.BytesIO(encoded(CROP, "PNG", exif=exif_turn(orientation)))))
    assert np.array_equal(read(encoded(CROP, form, exif=exif_turn(orientation))), shown)


def test_a_preview_or_a_repeat_beside_the_image_is_no_second_image():
    for other in (CLEAN[::2, ::2], CLEAN):
        data = encoded(CLEAN, "MPO", save_all=True, append_images=[Image.fromarray(other)], quality=95)
        assert np.array_equal(read(data), read(JPEG))


def test_a_jpeg_with_unusual_subsampling_is_read():
    """A flat image is the same run of empty blocks however they are laid out."""
    flat = bytearray(encoded(np.full((32, 48, 3), 128, np.uint8), "JPEG", keep_rgb=True))
    frame = flat.index(b"\xff\xc0")
    flat[frame + 6], flat[frame + 14] = 48, 0x21
    assert np.array_equal(read(bytes(flat)), np.full((48, 48, 3), 128))
    with pytest.raises(Unreadable):
        read(bytes(flat[:-20]))


def test_other_things_that_are_not_read_are_named():
    for data, words in [
        (dicom(CROP, PixelData=b""), "it has no pixel data"),
        (b"\0\0\0\x18ftypheic" + bytes(range(200)), "HEIC format"),
        (encoded(CROP, "GIF"), "GIF format"),
        (tiff(deep(GREY, 12), photometric="cfa"), "CFA"),
        (jpeg_12(CROP).replace(b"\xff\xc1\0\x11\x0c", b"\xff\xc1\0\x11\x10"), "JPEG Extended with 16-bit"),
        (tiff(CROP).replace(b"\x15\1\3\0\1\0\0\0\3", b"\x15\1\3\0\1\0\0\0\1"), "header cannot be read"),
    ]:
        with pytest.raises(Unreadable, match=words):
            read(data, named_as_image=False)


def test_a_dark_image_is_as_dark_as_its_header_says():
    dark = GREY // 5
    png = encoded(deep(dark, 12), "PNG")
    sbit = struct.pack(">I4sBI", 1, b"sBIT", 12, zlib.crc32(b"sBIT\x0c"))
    for data in (
        dicom(deep(dark, 12), **TWELVE_BITS),
        dicom(4095 - deep(dark, 12), photometric="MONOCHROME1", **TWELVE_BITS),
        dicom(deep(dark, 16)),
        tiff(deep(dark, 12), extratags=[(281, "H", 1, 4095, True)]),
        png[:33] + sbit + png[33:],
        codecs.jpeg2k_encode(deep(dark, 12), bitspersample=12),
    ):
        assert near(read(data), rgb(dark))


@pytest.mark.parametrize("bits", [10, 12, 14, 16])
@pytest.mark.parametrize("save", [dicom, tiff, codecs.png_encode], ids=["dicom", "tiff", "png"])
def test_a_sensors_depth_is_found_though_the_file_says_16_bits_and_nothing_saturates(save, bits):
    unsaturated = (GREY * 0.9).astype(np.uint8)
    assert near(read(save(deep(unsaturated, bits))), rgb(unsaturated))


@pytest.mark.parametrize("level", [5000 * 3, 65535])
@pytest.mark.parametrize("save", [dicom, tiff, codecs.png_encode], ids=["dicom", "tiff", "png"])
def test_a_hot_pixel_does_not_darken_the_image(save, level):
    samples = deep(GREY, 12)
    samples[100, 100] = level
    assert near(read(save(samples)), rgb(GREY))


def test_white_that_is_no_margin_stays():
    ball = cv2.circle(np.full((300, 400, 3), 255, np.uint8), (200, 150), 100, (200, 60, 30), -1)
    for image in (ball, np.full_like(ball, 255), np.pad(CROP, ((2, 2), (2, 2), (0, 0)), constant_values=255)):
        assert np.array_equal(read(encoded(image, "PNG")), image)


@pytest.mark.parametrize("start", [b"\0\0\0\x18ftypmp42", b"RIFF\n\0\0\0AVI ", b"RIFF\n\0\0\0WEBP", dicom(CROP)[:900]])
def test_a_long_video_or_image_is_read_whole(tmp_path, start):
    (tmp_path / "long").write_bytes(data := start + bytes(4_100_000))
    assert read_file(tmp_path / "long", "long", Limits()) == data


@given(st.sampled_from(FORMS), st.lists(st.tuples(st.integers(0, 700), st.integers(0, 255)), min_size=1, max_size=4))
def test_a_garbled_header_gives_pixels_or_a_sentence(form, changes):
    data = bytearray(saved(form))
    for at, value in changes:
        data[at] = value
    with suppress(Unreadable, Skipped):
        pixels = decode(bytes(data), Limits(megapixels=1))
        assert (pixels.dtype, pixels.shape[2:]) == (np.uint8, (3,))
