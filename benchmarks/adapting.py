"""What `ocupipe adapt` learns of a grader's convention from 30 images, scored on other people's.

Each convention redraws the labels of the held-out tenth of ORIGA and REFUGE Canon.
"""

from common import catalogue, data_parser, print_header, print_row  # isort: skip

import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from ocupipe import Example, LabelledSet
from ocupipe.training import evaluation, fitting
from ocupipe.training.labelled import read_labelled

FIGURES = ("disc_dice", "cup_dice", "vcdr_error", "interval_covers", "interval_width")


def scaled(region: np.ndarray, factor: float) -> np.ndarray:
    y, x = np.argwhere(region).mean(axis=0)
    return cv2.warpAffine(region.astype(np.uint8), cv2.getRotationMatrix2D((x, y), 0, factor), region.shape[::-1]) > 0


def sparing(disc: np.ndarray, cup: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Draws within the scleral ring, and leaves the nasal vessels out of the cup."""
    columns = np.flatnonzero(cup.any(axis=0))
    nasal = int(0.2 * len(columns) * np.sign(columns.mean() - cup.shape[1] / 2))
    return scaled(disc, 0.93), scaled(cup & np.roll(cup, -nasal, axis=1), 0.87)


CONVENTIONS: dict[str, Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]] = {
    "the sets' own": lambda disc, cup: (disc, cup),
    "smaller, without the nasal vessels": sparing,
    "cups a fifth wider": lambda disc, cup: (disc, scaled(cup, 1.2)),
}


def redrawn(example: Example, convention: str, folder: Path) -> Example:
    mask, file = example.load_mask(), folder / f"{example.image.stem}.png"
    disc, cup = CONVENTIONS[convention](mask > 0, mask == 2)
    file.write_bytes(cv2.imencode(".png", disc * (1 + cup.astype(np.uint8)))[1].tobytes())
    return replace(example, mask=file)


def main() -> None:
    data = data_parser(__doc__).parse_args().data
    sets = [
        read_labelled(data / "fundus" / name, "train").part(0.1, held_out=True) for name in ("origa", "refuge-canon")
    ]
    examples = [example for labelled in sets for example in labelled.examples]
    order = np.random.default_rng(0).permutation(len(examples))
    print_header("Convention", "Model", *FIGURES, "Adapting, over measuring as many")
    for convention in CONVENTIONS:
        with tempfile.TemporaryDirectory() as scratch:
            drawn = [redrawn(examples[index], convention, Path(scratch)) for index in order]
            taught, tried = LabelledSet(convention, "fundus", drawn[:30]), LabelledSet(convention, "fundus", drawn[30:])
            ours = {"extends": "fundus", "model": Path(scratch, "model")}
            started = time.process_time()
            before = evaluation.evaluate(catalogue().ready("fundus"), tried)[0]
            measuring, started = (time.process_time() - started) / len(tried.examples), time.process_time()
            objection = fitting.adapt(catalogue(ours=ours), "ours", [taught]).objection
            ratio = (time.process_time() - started) / 30 / measuring
            print_row([convention, "shipped", *map(before.get, FIGURES), None])
            after = {} if objection else evaluation.evaluate(catalogue(ours=ours).ready("ours"), tried)[0]
            print_row([convention, objection or "adapted", *map(after.get, FIGURES), ratio])


if __name__ == "__main__":
    main()
