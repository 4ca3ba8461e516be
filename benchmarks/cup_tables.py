"""The cup paper's Tables 1 and 2 on ORIGA's test split, with the disc found automatically."""

from common import catalogue, data_parser, print_header, print_row  # isort: skip

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ocupipe import Disc, Ellipse, Example, Photo, Ungradable
from ocupipe.geometry import moment_ellipse
from ocupipe.training.labelled import read_labelled
from ocupipe_plugins.fundus.measurements import fundus_finding
from ocupipe_plugins.fundus.scoring import FundusScorer
from ocupipe_plugins.fundus.superpixel import cup as superpixel
from ocupipe_plugins.fundus.superpixel.stages import Mean

FILTERS = (1, 5, 10, 15, 20, 25)
SUBSETS = {
    "MI + CSS": ["mean-intensity", "center-surround"],
    "MI + D": ["mean-intensity", "location"],
    "CSS + D": ["center-surround", "location"],
    "MI + CSS + D": ["mean-intensity", "center-surround", "location"],
}
COLUMNS = ("cup_overlap_error", "vcdr_error_glaucoma", "vcdr_error_healthy", "vcdr_auc")


class Case:
    """A test image, reduced to its disc crop. Masks are compared in a box around the disc, at full resolution."""

    def __init__(self, example: Example, pixels: np.ndarray, truth: np.ndarray, disc: Ellipse) -> None:
        left, top = (max(0, int(centre - 1.5 * disc.major)) for centre in (disc.x, disc.y))
        box = np.s_[top : int(disc.y + 1.5 * disc.major), left : int(disc.x + 1.5 * disc.major)]
        self.example, self.truth, self.disc = example, truth[box].copy(), replace(disc, x=disc.x - left, y=disc.y - top)
        self.window, self.view = superpixel.crop_disc(pixels[box], self.disc)
        self.photo = Photo(self.view.pixels)


def score(cases: list[Case], cup_of: Callable[[Case], Ellipse]) -> dict[str, float]:
    scorer = FundusScorer()
    for case in cases:
        try:
            cup = cup_of(case)
        except Ungradable:  # counted as a cup that misses, not left out
            cup = Ellipse(case.disc.x, case.disc.y, 1, 1)
        scorer.add(case.example, case.truth, fundus_finding(case.truth.shape, Disc(case.disc), cup, 1))
    return scorer.figures()


def trained(
    training: list[Example], cases: list[Case], filters: tuple[int, ...], **choices: object
) -> list[dict[str, float]]:
    method = catalogue(variant={"extends": "fundus-superpixel", **choices}).get("variant").method
    weights = superpixel.train(method.stages(), training, seed=0)
    decisions = {case: superpixel.decision_map(method.stages(), case.photo, case.view, weights) for case in cases}

    def cups(size: int) -> Callable[[Case], Ellipse]:
        smoothed = method.model_copy(update={"smoothing": Mean(size=size)}).stages()
        return lambda case: case.window.to_image(
            superpixel.cup_from(smoothed, case.photo, case.view, decisions[case])[0]
        )

    return [score(cases, cups(size)) for size in filters]


def average_cup(training: list[Example]) -> Callable[[Case], Ellipse]:
    """The training set's mean cup, centred in the disc. It never looks at the image."""
    outlines = [(moment_ellipse(m == 2), moment_ellipse(m > 0)) for m in (e.load_mask() for e in training)]
    wide, tall = np.mean([(cup.width / disc.width, cup.height / disc.height) for cup, disc in outlines], axis=0)
    return lambda case: Ellipse(case.disc.x, case.disc.y, wide * case.disc.width, tall * case.disc.height)


def main() -> None:
    origa = data_parser(__doc__).parse_args().data / "fundus/origa"
    training, finder = list(read_labelled(origa, "train").examples), catalogue().get("fundus-superpixel").method.disc
    cases = []
    for example in read_labelled(origa, "test").examples:
        pixels, truth = example.load()
        cases.append(Case(example, pixels, truth, finder.find(Photo(pixels)).outline))
    print_header("Superpixels", *(f"{size} × {size}" if size > 1 else "no filter" for size in FILTERS))
    for count in (50, 100, 200, 400):
        row = trained(training, cases, FILTERS, superpixels={"use": "slic", "count": count})
        print_row([count, *(figures["cup_overlap_error"] for figures in row)])
    print_header("Features", *COLUMNS)
    figures = score(cases, average_cup(training))
    print_row(["the average cup", *(figures[name] for name in COLUMNS)])
    for label, features in SUBSETS.items():
        (figures,) = trained(training, cases, (20,), features=features)
        print_row([label, *(figures[name] for name in COLUMNS)])
    print_row(["the experts' ratio", None, None, None, figures["expert_vcdr_auc"]])


if __name__ == "__main__":
    main()
