"""How well `fundus-vessels` agrees with the labels' measurements and with itself, and how long it takes.

`ocupipe evaluate fundus-vessels FOLDER...` gives the overlap. The time is a ratio within this run.
"""

from common import catalogue, data_parser, enlarged, print_header, print_row  # isort: skip

import csv
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from ocupipe import Photo, Ungradable
from ocupipe.imaging.decoding import read_pixels
from ocupipe.plugin.pipelines import Pipeline
from ocupipe.training.labelled import read_labelled
from ocupipe_plugins.vessels.subject import Vessels
from speed import multiple_of_a_run

NAMES = ("vessel_density", "fractal_dimension", "tortuosity", "avr", "crae_disc_ratio", "crve_disc_ratio")
LIMIT_99 = 2.576
Pairs = list[tuple[dict, dict]]


def both_given(pairs: Pairs, name: str) -> np.ndarray:
    return np.array([(one[name], other[name]) for one, other in pairs if None not in (one[name], other[name])])


def repeats(pipeline: Pipeline, folder: Path) -> None:
    eyes = defaultdict(list)
    with open(folder / "labels.csv", newline="") as file:
        rows = list(csv.DictReader(file))
    for row in rows:
        with suppress(Ungradable):
            finding = pipeline.method.measure(Photo(read_pixels(folder / row["image"])))
            eyes[row["subject"], row["eye"]].append(finding.values)
    print(f"\nThe same eye twice: {sum(map(len, eyes.values()))} of {len(rows)} photographs were measured.")
    print_header("Measurement", "Eyes", "Mean", "SD of the difference", "99% limit", "Intraclass correlation")
    for name in [quantity.name for measurer in Vessels.own_measurers for quantity in measurer.quantities]:
        values = both_given([images[:2] for images in eyes.values() if len(images) > 1], name)
        if len(values) > 2:
            within, between = np.mean(np.diff(values) ** 2) / 2, 2 * values.mean(axis=1).var(ddof=1)
            spread, correlation = np.sqrt(2 * within), (between - within) / (between + within)
            figures = [f"{each:.4g}" for each in (values.mean(), spread, LIMIT_99 * spread)]
            print_row([name, len(values), *figures, correlation])


def against_labels(pipeline: Pipeline, folders: list[Path]) -> None:
    """The same measurers and the same disc, on the network's mask and on the labelled one."""
    print_header("Set", "Measurement", "Images", "Labelled mean", "Bias", "SD of the difference", "Correlation")
    for folder in folders:
        pairs = []
        for example in read_labelled(folder, "test").examples:
            pixels, truth = example.load()
            with suppress(Ungradable):
                found = pipeline.method.measure(photo := Photo(pixels))
                pairs.append((Vessels().finding(photo, found.shapes, replace(found, mask=truth)).values, found.values))
        for name in NAMES:
            if len(values := both_given(pairs, name)) > 2:
                errors, correlation = np.diff(values), np.corrcoef(values.T)[0, 1]
                print_row(
                    [
                        folder.name,
                        name,
                        len(values),
                        values[:, 0].mean(),
                        errors.mean(),
                        errors.std(ddof=1),
                        correlation,
                    ]
                )


def speed(folder: Path) -> None:
    files = [enlarged(file, (3000, 2000)) for file in sorted((folder / "images").iterdir())[:14]]
    print_header("6-megapixel JPEG", "Multiple of its decoding")
    for label, draw in (("measured", False), ("with the overlay and the mask", True)):
        print_row([label, round(multiple_of_a_run("fundus-vessels", files, draw))])


if __name__ == "__main__":
    parser = data_parser(__doc__)
    parser.add_argument("--only", choices=("repeats", "labels", "speed"))
    options, vessels = parser.parse_args(), catalogue().ready("fundus-vessels")
    if options.only in (None, "repeats"):
        repeats(vessels, options.data / "fundus/repeats")
    if options.only in (None, "labels"):
        against_labels(vessels, [options.data / "vessels" / name for name in ("drive", "hrf", "chase")])
    if options.only in (None, "speed"):
        speed(options.data / "vessels/hrf")
