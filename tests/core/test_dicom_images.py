import struct
import tracemalloc

import numpy as np
import pytest
from PIL import Image
from pydicom import uid

from ocupipe.config import Limits
from ocupipe.errors import Skipped, Ungradable, Unreadable
from ocupipe.imaging.decoding import decode
from ocupipe.imaging.dicom import READ_SYNTAXES
from ocupipe.imaging.files import read_file
from support.camera_files import CLEAN, CROP, GREY, JPEG, QUIRKS, near, read
from support.images import dicom, encoded


@pytest.mark.parametrize("planar", [0, 1])
@pytest.mark.parametrize("tag", ["RGB", "YBR_FULL", "YBR_FULL_422"])
@pytest.mark.parametrize(
    "frame",
    [
        JPEG,
        JPEG.replace(b"JFIF", b"none", 1),
        encoded(CLEAN, "JPEG", quality=95, subsampling=0).replace(b"JFIF", b"none", 1),
        QUIRKS["unknown Adobe transform"],
        QUIRKS["zeroed scan fields"],
        encoded(CLEAN, "JPEG", quality=95, keep_rgb=True),
        encoded(CLEAN, "JPEG2000", no_jp2=True, mct=1, irreversible=True),
    ],
    ids=["jfif", "bare", "bare 4:4:4", "adobe", "quirk", "rgb", "jpeg 2000"],
)
def test_the_stream_overrules_dicom_tags_that_are_at_odds_with_it(frame, tag, planar):
    data = dicom(CLEAN, uid.JPEGBaseline8Bit, frame, PhotometricInterpretation=tag, PlanarConfiguration=planar)
    assert near(read(data), CLEAN)


def test_a_palette_dicom_gets_its_colours():
    image = Image.fromarray(CLEAN).quantize()
    tags = {}
    for name, levels in zip(("Red", "Green", "Blue"), np.reshape(image.getpalette(), (-1, 3)).T, strict=True):
        tags[f"{name}PaletteColorLookupTableDescriptor"] = [len(levels), 0, 16]
        tags[f"{name}PaletteColorLookupTableData"] = (257 * levels).astype("<u2").tobytes()
    assert np.array_equal(read(dicom(np.asarray(image), photometric="PALETTE COLOR", **tags)), image.convert("RGB"))


@pytest.mark.parametrize("syntax", [each for each in uid.AllTransferSyntaxes if each not in READ_SYNTAXES], ids=str)
def test_a_compression_that_is_not_read_is_named(syntax):
    data = dicom(CROP, uid.JPEGBaseline8Bit, JPEG)
    old, new = (
        struct.pack("<H", len(u) + len(u) % 2) + u.encode() + bytes(len(u) % 2) for u in (uid.JPEGBaseline8Bit, syntax)
    )
    with pytest.raises(Unreadable, match="is not supported") as caught:
        read(data.replace(old, new))
    assert syntax.name in str(caught.value)


@pytest.mark.parametrize("colours", ["YBR_PARTIAL_420", "YBR_PARTIAL_422", "YBR_RCT", "HSV", "CMYK", "ARGB", "XYB"])
def test_a_photometric_interpretation_that_is_not_read_is_named(colours):
    with pytest.raises(Unreadable, match=rf"\({colours}\) is not supported"):
        read(dicom(CROP, PhotometricInterpretation=colours))


@pytest.mark.parametrize(
    ("tags", "kind"),
    [
        ({"SOPClassUID": uid.WideFieldOphthalmicPhotographyStereographicProjectionImageStorage}, "wide-field"),
        ({"SOPClassUID": uid.WideFieldOphthalmicPhotography3DCoordinatesImageStorage}, "wide-field"),
        ({"SOPClassUID": uid.OphthalmicOpticalCoherenceTomographyEnFaceImageStorage}, "OCT"),
        ({"ImageType": ["ORIGINAL", "PRIMARY", "", "FA"]}, "angiogram"),
        ({"ImageType": ["ORIGINAL", "PRIMARY", "", "ICG"], "NumberOfFrames": 9}, "angiogram"),
        ({"ImageType": ["ORIGINAL", "PRIMARY", "", "FAFGREEN"]}, "scanning-laser"),
        ({"ImageType": ["ORIGINAL", "PRIMARY", "", "OPTOMAPPLUS AF"]}, "scanning-laser"),
        ({"ImageType": ["ORIGINAL", "PRIMARY", "", "OPTOMAPPLUS RG"]}, "wide-field"),
        ({"ImageType": ["DERIVED", "PRIMARY", "MONTAGE"]}, "wide-field"),
        ({"HorizontalFieldOfView": 133}, "wide-field"),
    ],
)
def test_a_kind_of_image_that_we_cannot_measure_is_ungradable(tags, kind):
    with pytest.raises(Ungradable, match=kind) as refusal:
        read(dicom(CROP, **tags))
    assert refusal.value.cause == "modality"


def test_a_fundus_image_is_read_under_any_fitting_label():
    for tags in (
        {"SOPClassUID": uid.OphthalmicTomographyImageStorage},
        {"ImageType": ["ORIGINAL", "PRIMARY", "", "REDFREE"], "HorizontalFieldOfView": 45},
    ):
        assert np.array_equal(read(dicom(CROP, **tags)), CROP)
    assert np.array_equal(read(dicom(CROP, ImageType=["ORIGINAL", "PRIMARY", "", "FA"]), only_to_show=True), CROP)


@pytest.mark.parametrize("megabytes", [300, 900])
def test_an_oct_volume_is_skipped_by_its_first_bytes(tmp_path, megabytes):
    with (file := tmp_path / "volume.dcm").open("wb") as stream:
        stream.write(dicom(GREY, SOPClassUID=uid.OphthalmicTomographyImageStorage, NumberOfFrames=512))
        stream.truncate(megabytes * 10**6)
    tracemalloc.start()
    try:
        with pytest.raises(Skipped, match="Ophthalmic Tomography"):
            read_file(file, file.name, Limits())
        assert tracemalloc.get_traced_memory()[1] < 30e6
    finally:
        tracemalloc.stop()


def test_a_deflated_dicom_is_held_to_the_limit():
    data = dicom(np.zeros((2000, 2000), np.uint8), uid.DeflatedExplicitVRLittleEndian)
    with pytest.raises(Unreadable, match="inflates past the limit of 1 MB"):
        decode(data, Limits(megabytes=1))
