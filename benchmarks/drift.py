"""How often the drift warning is false, and how often it finds a real change, in simulated clinics.

Each camera has twelve months of history and one month that is tested. Every patient has two eyes that are alike, and
days and months differ a little by chance. The month is tested after each of its days, as by somebody who looks at the
dashboard daily, and a warning on any day and for any of the three measures counts.
"""

from common import print_header, print_row  # isort: skip

import argparse
from collections import defaultdict
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from ocupipe.model.drift import MEASURES, MONTHS_OF_HISTORY, Sample, has_drifted


class Camera(NamedTuple):
    description: str
    days_a_month: int
    patients_a_day: float
    months_of_history: int = MONTHS_OF_HISTORY
    ungradable: float = 0.08
    unsteadiness: float = 1
    """Scales the chance differences between days and between months."""


class Change(NamedTuple):
    measure: str = ""
    size: float = 0


CAMERAS = (
    Camera("40 images a month", 4, 5),
    Camera("200 images a month", 20, 5),
    Camera("1,600 images a month", 20, 40),
    Camera("200 a month, two months of history", 20, 5, months_of_history=2),
    Camera("200 a month, hand-held (25% ungradable)", 20, 5, ungradable=0.25),
    Camera("200 a month, twice as unsteady", 20, 5, unsteadiness=2),
    Camera("1,600 a month, twice as unsteady", 20, 40, unsteadiness=2),
)
CHANGES = {
    "ratio +0.05": Change("vcdr", 0.05),
    "ratio +0.10": Change("vcdr", 0.10),
    "quality -0.10": Change("quality", -0.10),
    "ungradable +15 points": Change("ungradable", 0.15),
}


def month_of(camera: Camera, change: Change, random: np.random.Generator) -> dict[str, list[Sample]]:
    """Return a sample of each measure for each day."""
    patients = np.maximum(random.poisson(camera.patients_a_day, camera.days_a_month), 1)
    day = np.repeat(np.arange(len(patients)), 2 * patients)
    shift = defaultdict(float, {change.measure: change.size})

    def noise(of_month: float, of_day: float, of_patient: float, of_eye: float) -> np.ndarray:
        shared = random.normal(0, of_month) + random.normal(0, of_day, len(patients))[day]
        own = random.normal(0, of_patient, patients.sum()).repeat(2) + random.normal(0, of_eye, len(day))
        return camera.unsteadiness * shared + own

    risk = expit(logit(camera.ungradable + shift["ungradable"]) + noise(0.05, 0.3, 1, 0))
    ungradable = random.random(len(day)) < risk
    ratio = 0.45 + shift["vcdr"] + noise(0.004, 0.015, 0.11, 0.06)
    quality = np.clip(0.78 + shift["quality"] + noise(0.007, 0.03, 0.12, 0.1), 0, 1)
    return {
        "vcdr": daily_samples(ratio[~ungradable], day[~ungradable]),
        "quality": daily_samples(quality, day),
        "ungradable": daily_samples(ungradable.astype(float), day),
    }


def daily_samples(values: np.ndarray, day: np.ndarray) -> list[Sample]:
    sums = zip(*(np.bincount(day, each).tolist() for each in (None, values, values**2)), strict=True)
    return [Sample.of_group(size, total, squares) for size, total, squares in sums if size]


def warns(days: list[Sample], history: list[Sample], measure: str) -> bool:
    month = Sample.joined([])
    for day in days:
        month = Sample.joined([month, day])
        if has_drifted(month, history, MEASURES[measure]):
            return True
    return False


def warning_rates(camera: Camera, trials: int, seed: int) -> list[float]:
    """Return the share of months with a warning: first if nothing has changed, and then for each of `CHANGES`."""
    random = np.random.default_rng(seed)
    counts = np.zeros(1 + len(CHANGES))
    for _ in range(trials):
        past = [month_of(camera, Change(), random) for _ in range(camera.months_of_history)]
        history = {name: [Sample.joined(month[name]) for month in past] for name in past[0]}
        for place, change in enumerate([Change(), *CHANGES.values()]):
            month = month_of(camera, change, random)
            tested = [change.measure] if change.measure else month
            counts[place] += any(warns(month[name], history[name], name) for name in tested)
    return list(counts / trials)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    print_header("Camera", "False warning", *(f"Found: {name}" for name in CHANGES))
    for camera in CAMERAS:
        rates = warning_rates(camera, arguments.trials, arguments.seed)
        print_row([camera.description, *(f"{rate:.1%}" for rate in rates)])


if __name__ == "__main__":
    main()
