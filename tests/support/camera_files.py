"""One image, in each of the ways that cameras save it."""

import io
import struct
from functools import cache

import cv2
import imagecodecs as codecs
import numpy as np
import tifffile
from PIL import Image
from pydicom import uid
from pydicom.pixels import convert_color_space

from ocupipe.config import Limits
from ocupipe.imaging.decoding import decode
from support.images import dicom, encoded, retina

CLEAN = retina(400)[30:370]  # its round field is cut flat above and below, as many cameras' is
CROP = np.ascontiguousarray(retina()[230:470, 100:420])  # lit from edge to edge
GREY = np.ascontiguousarray(CLEAN[..., 1])
JPEG = encoded(CLEAN, "JPEG", quality=95)
TWELVE_BITS = {"BitsStored": 12, "HighBit": 11}


def tiff(*pages, byteorder="<", **options):
    stream = io.BytesIO()
    with tifffile.TiffWriter(stream, byteorder=byteorder) as writer:
        for page in pages:
            writer.write(page, **options)
    return stream.getvalue()


def exif_turn(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


def turned(form, **options):
    return encoded(np.rot90(CLEAN), form, exif=exif_turn(6), **options)


def jpeg_12(pixels):
    return codecs.jpeg8_encode(deep(pixels, 12), 98, bitspersample=12)


def deep(pixels, bits):
    return (pixels * ((2**bits - 1) / 255)).round().astype(np.uint16)


def by_opencv(suffix, pixels, *options):
    return cv2.imencode(suffix, pixels[..., ::-1], options)[1].tobytes()


COLOUR = {
    "jpeg": lambda: JPEG,
    "progressive jpeg": lambda: encoded(CLEAN, "JPEG", quality=95, progressive=True),
    "optimised jpeg": lambda: encoded(CLEAN, "JPEG", quality=95, optimize=True),
    "cmyk jpeg": lambda: encoded(Image.fromarray(CLEAN).convert("CMYK"), "JPEG", quality=95),
    "turned jpeg": lambda: turned("JPEG", quality=95),
    "png": lambda: encoded(CLEAN, "PNG"),
    "turned png": lambda: turned("PNG"),
    "alpha png": lambda: encoded(Image.fromarray(CLEAN).convert("RGBA"), "PNG"),
    "palette png": lambda: encoded(Image.fromarray(CLEAN).quantize(), "PNG"),
    "12-bit png": lambda: by_opencv(".png", deep(CLEAN, 12)),
    "16-bit png": lambda: by_opencv(".png", deep(CLEAN, 16)),
    "bmp": lambda: encoded(CLEAN, "BMP"),
    "tiff": lambda: encoded(CLEAN, "TIFF"),
    "turned tiff": lambda: turned("TIFF"),
    "lzw tiff": lambda: encoded(CLEAN, "TIFF", compression="tiff_lzw"),
    "deflate tiff": lambda: tiff(CLEAN, compression="zlib"),
    "cmyk tiff": lambda: encoded(Image.fromarray(CLEAN).convert("CMYK"), "TIFF"),
    "planar tiff": lambda: tiff(np.moveaxis(CLEAN, 2, 0), photometric="rgb", planarconfig="separate"),
    "12-bit tiff": lambda: tiff(deep(CLEAN, 12)),
    "tiff after a thumbnail": lambda: tiff(CLEAN[::8, ::8], CLEAN),
    "16-bit tiff after a thumbnail": lambda: tiff(CLEAN[::8, ::8], deep(CLEAN, 16)),
    "jpeg 2000": lambda: encoded(CLEAN, "JPEG2000"),
    "bare jpeg 2000": lambda: encoded(CLEAN, "JPEG2000", no_jp2=True),
    "12-bit jpeg 2000": lambda: by_opencv(".jp2", deep(CLEAN, 12), cv2.IMWRITE_JPEG2000_COMPRESSION_X1000, 1000),
    "dicom": lambda: dicom(CLEAN),
    "dicom without a preamble": lambda: dicom(CLEAN, preamble=False),
    "ybr dicom": lambda: dicom(convert_color_space(CLEAN, "RGB", "YBR_FULL"), photometric="YBR_FULL"),
    "rle dicom": lambda: dicom(CLEAN, uid.RLELossless),
    "jpeg dicom": lambda: dicom(CLEAN, uid.JPEGBaseline8Bit, JPEG, PhotometricInterpretation="YBR_FULL_422"),
    "lossless jpeg dicom": lambda: dicom(CLEAN, uid.JPEGLosslessSV1, codecs.jpeg8_encode(CLEAN, lossless=True)),
    "jpeg-ls dicom": lambda: dicom(CLEAN, uid.JPEGLSLossless, codecs.jpegls_encode(CLEAN)),
    "htj2k dicom": lambda: dicom(CLEAN, uid.HTJ2KLossless, codecs.htj2k_encode(CLEAN, reversible=True)),
    "12-bit jpeg": lambda: jpeg_12(CLEAN),
    "12-bit jpeg dicom": lambda: dicom(
        deep(CLEAN, 12), uid.JPEGExtended12Bit, jpeg_12(CLEAN), **TWELVE_BITS, PhotometricInterpretation="YBR_FULL_422"
    ),
    "deflated dicom": lambda: dicom(CLEAN, uid.DeflatedExplicitVRLittleEndian),
    "planar dicom": lambda: dicom(CLEAN, PlanarConfiguration=1, PixelData=np.moveaxis(CLEAN, 2, 0).tobytes()),
    "16-bit planar tiff": lambda: tiff(np.moveaxis(deep(CLEAN, 16), 2, 0), photometric="rgb", planarconfig="separate"),
    "big-endian tiff": lambda: tiff(deep(CLEAN, 16), byteorder=">"),
    "tiled tiff": lambda: tiff(CLEAN, tile=(64, 64)),
    "packbits tiff": lambda: encoded(CLEAN, "TIFF", compression="packbits"),
    "jpeg tiff": lambda: encoded(CLEAN, "TIFF", compression="jpeg", quality=95),
    "ycc jpeg tiff": lambda: tiff(CLEAN, compression="jpeg", compressionargs={"level": 95}),
    "palette tiff": lambda: encoded(Image.fromarray(CLEAN).quantize(), "TIFF"),
    "turned cmyk tiff": lambda: encoded(Image.fromarray(np.rot90(CLEAN)).convert("CMYK"), "TIFF", exif=exif_turn(6)),
    "webp": lambda: encoded(CLEAN, "WEBP", quality=98),
    "lossless webp": lambda: turned("WEBP", lossless=True, method=0),
    "jpeg 2000 dicom": lambda: dicom(CLEAN, uid.JPEG2000Lossless, encoded(CLEAN, "JPEG2000", no_jp2=True)),
}
MONOCHROME = {
    "grey jpeg": lambda: encoded(GREY, "JPEG", quality=95),
    "grey and alpha png": lambda: encoded(Image.fromarray(GREY).convert("LA"), "PNG"),
    "16-bit grey png": lambda: encoded(deep(GREY, 16), "PNG"),
    "12-bit grey tiff": lambda: tiff(deep(GREY, 12)),
    "float tiff": lambda: tiff(GREY.astype(np.float32) / 255),
    "white-is-zero tiff": lambda: tiff(255 - GREY, photometric="miniswhite"),
    "white-is-zero 16-bit tiff": lambda: tiff(65535 - deep(GREY, 16), photometric="miniswhite"),
    "white-is-zero 12-bit tiff": lambda: tiff(65535 - deep(GREY, 12), photometric="miniswhite"),
    "12-bit lossless jpeg dicom": lambda: dicom(
        deep(GREY, 12),
        uid.JPEGLossless,
        codecs.jpeg8_encode(deep(GREY, 12), lossless=True, bitspersample=16),
        **TWELVE_BITS,
    ),
    "12 high bits dicom": lambda: dicom(deep(GREY, 12) << 4, BitsStored=12),
    "signed dicom": lambda: dicom(deep(GREY, 12).astype(np.int16) - 2048, **TWELVE_BITS),
    "grey bmp": lambda: encoded(GREY, "BMP"),
    "12-bit dicom": lambda: dicom(deep(GREY, 12)),
    "inverted dicom": lambda: dicom(255 - GREY, photometric="MONOCHROME1"),
    "inverted 12-bit dicom": lambda: dicom(4095 - deep(GREY, 12), photometric="MONOCHROME1"),
}
FORMS = [*COLOUR, *MONOCHROME]


@cache
def saved(form):
    return (COLOUR | MONOCHROME)[form]()


def read(data, **options):
    return decode(data, Limits(), **options)


def near(pixels, clean):
    return pixels.shape == clean.shape and np.abs(pixels.astype(int) - clean).mean() < 1.5


def with_note(marker, content):
    return JPEG[:2] + struct.pack(">BBH", 0xFF, marker, len(content) + 2) + content + JPEG[2:]


SCAN_FIELDS = JPEG.index(b"\xff\xda") + 11
QUIRKS = {
    "zeroed scan fields": JPEG[:SCAN_FIELDS] + bytes(3) + JPEG[SCAN_FIELDS + 3 :],
    "unknown JFIF version": JPEG.replace(b"JFIF\0\1", b"JFIF\0\2", 1),
    "stray bytes between segments": JPEG.replace(b"\xff\xdb", b"\0\0\0\xff\xdb", 1),
    "unknown Adobe transform": with_note(0xEE, b"Adobe\0\x64\0\0\0\0\x07").replace(b"JFIF", b"none", 1),
    "broken colour profile": with_note(0xE2, b"ICC_PROFILE\0\5\2junk"),
    "broken EXIF": with_note(0xE1, b"Exif\0\0junk"),
    "a thumbnail": with_note(0xE1, b"Exif\0\0II*\0\x08" + bytes(9) + encoded(CROP, "JPEG")),
    "a film after the end": JPEG[:-2] + bytes(40) + JPEG[-2:] + b"ftyp\xff\xda" + bytes(900) + b"\xff\xd9",
    "no end marker": JPEG[:-2],
}
