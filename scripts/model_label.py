"""Turn the results of `ocupipe run --json --out` into a model-labelled folder, for self-training.

    ocupipe run IMAGES --pipeline ir --json --out DRAWN > run.jsonl
    python scripts/model_label.py run.jsonl FOLDER

The least confident results are left out, since their masks would teach the model its own mistakes.
"""

import argparse
import csv
import json
import shutil
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from ocupipe.imaging.decoding import read_pixels
from ocupipe_plugins.fundus.mask import FundusClass, marked_ratio


def with_wider_rim(mask: np.ndarray, factor: float) -> np.ndarray:
    """The cup shrunk about its centre, until the rim's share of the disc's height has grown by `factor`."""
    cup = mask == FundusClass.CUP
    if not (ratio := marked_ratio(mask)):
        return mask
    scale = max(1 - factor * (1 - ratio), 0.01) / ratio
    matrix = cv2.getRotationMatrix2D(np.argwhere(cup).mean(axis=0)[::-1], 0, scale)
    shrunk = cv2.warpAffine(cv2.GaussianBlur(np.float32(cup), (0, 0), 0.7), matrix, cup.shape[::-1]) > 0.5
    return np.where(cup & ~shrunk, FundusClass.RIM, mask).astype(np.uint8)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("results", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--keep", type=float, default=0.8, help="the share of measured images to keep")
    parser.add_argument(
        "--refused", action="store_true", help="add the refused images, with masks that say nothing, for the locator"
    )
    parser.add_argument("--widen-rim", type=float, metavar="FACTOR", help="draw the optic cups smaller")
    options = parser.parse_args()
    records = [json.loads(line) for line in options.results.read_text(encoding="utf-8").splitlines()]
    records = [
        r for r in records if r["position"] is None
    ]  # the mask of one of two eyes would leave the other unmarked
    measured = sorted((r for r in records if r["status"] == "measured"), key=lambda r: -r["confidence"])
    kept = measured[: round(options.keep * len(measured))]
    refused = [r for r in records if options.refused and r["status"] == "ungradable"]
    for part in ("images", "masks"):
        (options.folder / part).mkdir(0o700, parents=True)
    with (options.folder / "labels.csv").open("w", newline="", encoding="utf-8") as table:
        rows = csv.writer(table)
        rows.writerow(["image", "mask", "split"])
        for record in sorted(kept + refused, key=lambda r: r["sha256"]):
            image, mask = f"images/{record['sha256']}{Path(record['file']).suffix}", f"masks/{record['sha256']}.png"
            shutil.copyfile(record["file"], options.folder / image)
            if record["status"] == "measured":
                drawn = np.asarray(Image.open(record["artifacts"]["mask"]))
                drawn = with_wider_rim(drawn, options.widen_rim) if options.widen_rim else drawn
                Image.fromarray(drawn).save(options.folder / mask)
            else:
                size = read_pixels(Path(record["file"])).shape[1::-1]
                Image.new("L", size, FundusClass.UNKNOWN).save(options.folder / mask)
            rows.writerow([image, mask, "train"])
    print(f"Kept {len(kept)} of {len(measured)} measured images, and {len(refused)} refused ones")


if __name__ == "__main__":
    main()
