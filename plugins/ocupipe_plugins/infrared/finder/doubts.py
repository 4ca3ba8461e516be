"""Whether a spotted eye is upright, and its pupil visible. A doubt at first glance earns closer looks."""

from __future__ import annotations

import math
from pathlib import Path

from ocupipe import Array, Ellipse, Finding
from ocupipe_plugins.infrared.finder.classes import BY_QUARTER_TURNS, Seen
from ocupipe_plugins.infrared.finder.looking import Spotted, closer_chances

_NO_DOUBT = 20
_FLOOR = 0.01


def turns_to_upright(pixels: Array, eye: Spotted, model: Path, least_odds: float) -> int:
    """Quarter turns anticlockwise; 0 unless the odds against the eye being upright reach `least_odds`.

    The eye is looked at all four ways up. So whatever leaning the network has towards one answer cancels out.
    """
    if eye.chances[Seen.UPRIGHT] > _NO_DOUBT * (eye.chances[Seen.UPSIDE_DOWN] + eye.chances[Seen.ON_ITS_SIDE]):
        return 0
    looks = [closer_chances(pixels, eye.iris, model, turns) for turns in range(4)]

    def support(turns: int) -> float:
        seen = [(eye.chances, 0), *zip(looks, range(4), strict=True)]
        return sum(math.log(chances[BY_QUARTER_TURNS[(given - turns) % 4]] + _FLOOR) for chances, given in seen) / 2

    best = max(range(4), key=support)
    return best if support(best) - support(0) >= math.log(least_odds) else 0


def is_dark(pixels: Array, eye: Spotted, model: Path) -> bool:
    if eye.chances[Seen.DARK_IRIS] < 0.1:
        return False
    return bool(eye.chances[Seen.DARK_IRIS] + closer_chances(pixels, eye.iris, model)[Seen.DARK_IRIS] > 1)


def took_iris_for_pupil(finding: Finding, eye: Spotted) -> bool:
    """Whether the measured pupil is as wide as the iris that the finder saw, and the measured iris far wider."""
    pupil, iris = finding.shapes.get("pupil"), finding.shapes.get("iris")
    if not (isinstance(pupil, Ellipse) and isinstance(iris, Ellipse)):
        return False
    return pupil.major > 0.88 * eye.iris.major and iris.major > 1.25 * eye.iris.major
