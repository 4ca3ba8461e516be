import io
from functools import cache

import cv2
import numpy as np
from PIL import Image
from pydicom import Dataset, FileMetaDataset, encaps, uid
from skimage import data

from ocupipe import Ellipse
from ocupipe.geometry import paint
from ocupipe_plugins.infrared.synthetic import synthetic_eye, synthetic_mask
from support.plugins.probe import CUP

DISC = {"x": 20, "y": 20, "major": 32, "minor": 32, "angle": 0}
"""The one that the probe finds in a `cup_file`. Each of the two corrections below makes the ratio 0.5."""
HALF = {"cup": DISC | {"major": 16, "minor": 16}}
SMALLER = {"disc": DISC, "cup": DISC | {"major": 12, "minor": 16}}


@cache
def retina(side=700):
    pixels = cv2.resize(data.retina(), (side, side), interpolation=cv2.INTER_AREA)
    pixels.flags.writeable = False
    return pixels


def rgb(grey):
    return np.dstack([grey] * 3)


def encoded(picture, form, **options):
    stream = io.BytesIO()
    (picture if isinstance(picture, Image.Image) else Image.fromarray(picture)).save(stream, form, **options)
    return stream.getvalue()


def probe_pixels(serial, order=0):
    pixels = np.random.default_rng(serial).integers(30, 255, (40, 40, 3), np.uint8)
    pixels[0, 0, 0], pixels[0, 1, :2] = order, divmod(serial, 256)
    return pixels


def probe_file(serial, order=0, form="PNG"):
    """An image for which the probe plugin reports `serial`, after following `order`."""
    return encoded(probe_pixels(serial, order), form)


def cup_pixels(serial, vcdr, confidence=0.8):
    """An image in which the probe plugin finds a cup of this ratio."""
    pixels = probe_pixels(serial, CUP)
    pixels[0, 2, :2] = round(100 * vcdr), round(100 * confidence)
    return pixels


def cup_file(*arguments, **named):
    return encoded(cup_pixels(*arguments, **named), "PNG")


def dicom(pixels, syntax=uid.ExplicitVRLittleEndian, frame=None, photometric=None, preamble=True, **tags):
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.SOPClassUID, dataset.SOPInstanceUID = uid.OphthalmicPhotography8BitImageStorage, "1.2.3"
    photometric = photometric or ("RGB" if pixels.ndim == 3 else "MONOCHROME2")
    dataset.set_pixel_data(pixels, photometric, 8 * pixels.itemsize, generate_instance_uid=False)
    if syntax == uid.RLELossless:
        dataset.compress(syntax, encoding_plugin="pydicom")
    dataset.file_meta.TransferSyntaxUID = syntax
    if frame:
        dataset.PixelData = encaps.encapsulate([frame])
        dataset["PixelData"].VR, dataset["PixelData"].is_undefined_length = "OB", True
    dataset.update(tags)
    stream = io.BytesIO()
    if preamble:
        dataset.save_as(stream, enforce_file_format=True)
    else:
        del dataset.file_meta
        dataset.save_as(stream, implicit_vr=True, little_endian=True)
    return stream.getvalue()


def drawn_disc(seed):
    """A disc with a paler cup, on a plain retina, and its mask."""
    rng = np.random.default_rng(seed)
    mask, cup = np.zeros((160, 160), np.uint8), rng.uniform(40, 70)
    paint(mask, Ellipse(80, 80, 100, 100), 1)
    paint(mask, Ellipse(80, 80, cup, cup), 2)
    colours = np.array([(170, 70, 30), (230, 140, 70), (250, 220, 160)])[mask] + rng.normal(0, 3, (160, 160, 3))
    return cv2.GaussianBlur(colours, (0, 0), 1.5).clip(0, 255).astype(np.uint8), mask


def drawn_eye(seed):
    """The demo's synthetic eye with a pupil of its own, and its mask."""
    pupil = 60 + 6 * (seed % 8)
    return synthetic_eye(pupil=pupil, seed=seed), synthetic_mask(pupil)


def labelled_folder(folder, draw, count):
    rows = ["image,mask,split,glaucoma"]
    for part in ("images", "masks"):
        (folder / part).mkdir(parents=True)
    for seed in range(count):
        for part, picture in zip(("images", "masks"), draw(seed), strict=True):
            Image.fromarray(picture).save(folder / part / f"{seed}.png")
        rows.append(f"images/{seed}.png,masks/{seed}.png,{'test' if seed % 4 == 3 else 'train'},{seed // 4 % 2}")
    (folder / "labels.csv").write_text("\n".join(rows))
    return folder
