"""Label the vessels of clear photographs from many cameras with a trained network, for self-training.

    python scripts/model_label_vessels.py DATA MODEL FOLDER

The labellers of the public sets drew vessels at different widths, and a network copies whichever set an image
resembles. So these labels put each vessel's edge at a fixed share of its depth, whatever the camera. They also
hold fine vessels that the network finds only in an enlarged copy, or below its usual threshold.
"""

import argparse
import csv
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import cv2
import numpy as np
from PIL import Image
from public_images import is_wide_field, train_images
from scipy.ndimage import distance_transform_edt
from skimage.filters import apply_hysteresis_threshold
from skimage.morphology import skeletonize

from ocupipe import Photo
from ocupipe_plugins.fundus.field import clarity_of
from ocupipe_plugins.vessels.artery_vein import pooled_odds
from ocupipe_plugins.vessels.contrast import local_contrast
from ocupipe_plugins.vessels.field import Field, find_field
from ocupipe_plugins.vessels.inference import predict_once, predict_vessels
from ocupipe_plugins.vessels.mask import VesselClass
from ocupipe_plugins.vessels.rim import rim_arcs

COUNTS = {"origa": 26, "drishti": 16, "refuge-canon": 20, "odir": 36, "mexico": 26, "idrid-fovea": 26}
LEAST_QUALITY = 0.6
FAINT, CERTAIN = 0.22, 0.6
ZOOM, GAIN = 1.4, 1.3
EDGE_DEPTH = 0.45
"""Between the edges of HRF's labels and those of DRIVE's, and close to the usual width at half the depth."""
NEIGHBOURS = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))


def clear_images(data: Path) -> Iterator[np.ndarray]:
    for name, count in COUNTS.items():
        images = train_images(data / "fundus" / name, every=1 if name == "drishti" else 7)
        usable = (each.pixels for each in images if not (name == "mexico" and is_wide_field(each) is not False))
        yield from islice((each for each in usable if clarity_of(Photo(each)).quality >= LEAST_QUALITY), count)


def with_standard_edges(vessels: np.ndarray, green_contrast: np.ndarray) -> np.ndarray:
    depth = -cv2.GaussianBlur(green_contrast, (0, 0), 0.8)
    background = (cv2.dilate(vessels.astype(np.uint8), np.ones((5, 5))) == 0).astype(np.float32)
    depth -= cv2.GaussianBlur(depth * background, (0, 0), 6) / (cv2.GaussianBlur(background, (0, 0), 6) + 1e-4)
    distance, (rows, columns) = distance_transform_edt(~skeletonize(vessels), return_indices=True)
    is_deep = depth > EDGE_DEPTH * cv2.dilate(depth, np.ones((5, 5)))[rows, columns]
    # The edge moves by two pixels inwards or one outwards, so that a vessel's bright centre leaves no hole.
    core = cv2.erode(vessels.astype(np.uint8), NEIGHBOURS, iterations=2) > 0
    reach = cv2.dilate(vessels.astype(np.uint8), NEIGHBOURS) > 0
    edges = core | (reach & is_deep) | (distance <= 1)
    return (cv2.GaussianBlur(edges.astype(np.float32), (0, 0), 0.7) > 0.5) | (distance == 0)


def labels(model: Path, view: np.ndarray, field: Field) -> np.ndarray:
    contrast = local_contrast(view, field.lit)
    prediction = predict_vessels(model, contrast, field)
    enlarged = GAIN * cv2.resize(contrast, None, fx=ZOOM, fy=ZOOM, interpolation=cv2.INTER_CUBIC)
    fine = cv2.resize(predict_once(model, enlarged, turned=False)[0], view.shape[1::-1], interpolation=cv2.INTER_AREA)
    vessels = apply_hysteresis_threshold((prediction.probability + fine * field.lit) / 2, FAINT, CERTAIN)
    vessels[rim_arcs(vessels, field.point(*field.centre))] = False
    is_artery = pooled_odds(vessels, prediction.artery_odds) > 0
    kinds = np.where(is_artery, VesselClass.ARTERY, VesselClass.VEIN)
    return (kinds * with_standard_edges(vessels, contrast[..., 1])).astype(np.uint8)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder that holds the public sets")
    parser.add_argument("model", type=Path, help="a model that the pipeline fundus-vessels trained")
    parser.add_argument("folder", type=Path, help="the labelled folder to write")
    options = parser.parse_args()
    for part in ("images", "masks"):
        (options.folder / part).mkdir(0o700, parents=True)
    with (options.folder / "labels.csv").open("w", newline="", encoding="utf-8") as table:
        rows = csv.writer(table)
        rows.writerow(["image", "mask", "split"])
        for number, pixels in enumerate(clear_images(options.data)):
            field = find_field(pixels)
            view = field.view(pixels)
            image, mask = f"images/{number}.png", f"masks/{number}.png"
            Image.fromarray(view).save(options.folder / image, compress_level=1)
            Image.fromarray(labels(options.model, view, field)).save(options.folder / mask)
            rows.writerow([image, mask, "train"])


if __name__ == "__main__":
    main()
