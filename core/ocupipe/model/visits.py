"""What follows from one patient's shots: which speaks for each eye, what may be compared, and the flags.

The database and `ocupipe compare` both ask here.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations, groupby
from typing import Any

from ocupipe.model.catalogue import QuantityCatalogue, Values
from ocupipe.model.flags import FlagRule, Reading
from ocupipe.model.quantities import Quantity


@dataclass(eq=False)
class Shot:
    """A measured finding, as it stands after review. `assess` fills in the fields from `chosen` on."""

    key: Any
    pipeline: str
    subject: str
    eye: str | None
    values: Values
    day: str
    in_visit: bool = True
    """False if nothing shows that it was taken with the day's others."""
    dated: bool = True
    camera: str = ""
    device: str | None = None
    fingerprint: str | None = None
    in_conflict: bool = False
    merit: tuple[float, ...] = ()
    """Of shots that agree, the greatest speaks."""
    analysis_id: int = 0
    choice: tuple[int, Sequence[int]] | None = None
    """If a person has chosen it: the number of that review, and the analyses that they chose among."""
    picture: Hashable = None
    """Equal for the two eyes of one picture."""
    moment: str | None = None
    """The capture time, if it is known to the second."""
    categories: Mapping[str, str] = field(default_factory=dict)
    chosen: bool = False
    disagreement: str | None = None
    raised: set[FlagRule] = field(default_factory=set)

    def flags(self, quantity_catalogue: QuantityCatalogue) -> list[str]:
        return list(dict.fromkeys(rule.label for rule in quantity_catalogue.rules if rule in self.raised))


@dataclass(frozen=True)
class Comparison:
    """For an asymmetry, `shot` is the right eye and `other` the left. For a rise, `other` is the earlier."""

    rule: FlagRule
    shot: Shot
    other: Shot
    reading: Reading
    obstacle: str | None
    flagged: bool


def _flag_alone(shot: Shot, quantity_catalogue: QuantityCatalogue) -> None:
    """Raise the flags that need no other shot."""
    shot.raised.update(rule for rule in quantity_catalogue.rules if rule.is_raised_by(shot.values, shot.categories))


def flag_pictures(shots: Sequence[Shot], quantity_catalogue: QuantityCatalogue) -> None:
    """Raise the flags that need nothing but each picture. Two eyes in one are compared, named or not."""
    pictures = defaultdict(list)
    for shot in shots:
        _flag_alone(shot, quantity_catalogue)
        if shot.picture is not None:
            pictures[shot.picture, shot.pipeline, shot.subject].append(shot)
    for one, other in (pair for eyes in pictures.values() for pair in combinations(eyes, 2)):
        for rule in quantity_catalogue.rules:
            if rule.test in ("asymmetry", "unequal") and (reading := rule.read(one.values, other.values)):
                _raise_if_apart(rule, quantity_catalogue, one, other, reading)


def assess(shots: Sequence[Shot], quantity_catalogue: QuantityCatalogue) -> list[Comparison]:
    """`shots` are all of one patient, with no copy among them."""
    eyes = defaultdict(list)
    flag_pictures(shots, quantity_catalogue)
    for rule in (rule for rule in quantity_catalogue.rules if rule.test == "unequal"):
        for shot, other in _at_one_moment(shots):
            _compare(rule, quantity_catalogue, shot, other)
    for shot in shots:
        if shot.eye:
            eyes[shot.pipeline, shot.subject, shot.eye, shot.day, None if shot.in_visit else id(shot)].append(shot)
    speakers = sorted((_choose(rivals, quantity_catalogue) for rivals in eyes.values()), key=lambda shot: shot.day)
    comparisons: list[Comparison] = []
    for rule in (rule for rule in quantity_catalogue.rules if rule.test in ("asymmetry", "rise")):
        having = [shot for shot in speakers if rule.read(shot.values)]
        for shot, other in (_fellow_eyes if rule.test == "asymmetry" else _later_and_earlier)(having):
            comparisons += filter(None, [_compare(rule, quantity_catalogue, shot, other)])
    return comparisons


def _worry(shot: Shot, quantity: Quantity) -> float:
    value = shot.values.get(quantity.name)
    return -math.inf if value is None else value if quantity.worse == "higher" else -value


def _choose(shots: Sequence[Shot], quantity_catalogue: QuantityCatalogue) -> Shot:
    """A person's choice among all of them; else a flagged one, the most worrying if they differ; else the best."""
    differing, told = [], []
    for quantity in (
        each for each in quantity_catalogue.quantities.values() if len(shots) > 1 and each.noise is not None
    ):
        values = [value for shot in shots if (value := shot.values.get(quantity.name)) is not None]
        if values and round(max(values) - min(values), 9) > (quantity.noise or 0):
            differing.append(quantity)
            least, most = (
                quantity.text(end, quantity_catalogue.extra_places(quantity, end)) for end in (min(values), max(values))
            )
            told.append(f"{quantity.label.lower()} from {least} to {most}")
    present = {shot.analysis_id for shot in shots}

    def claim_to_speak(shot: Shot) -> tuple[Any, ...]:
        choice = shot.choice[0] if shot.choice and present.issubset(shot.choice[1]) else 0
        return choice, bool(shot.raised), [_worry(shot, each) for each in differing], not shot.in_conflict, shot.merit

    speaker = max(shots, key=claim_to_speak)
    speaker.chosen = True
    for shot in shots if told else ():
        shot.disagreement = f"the {len(shots)} shots of this eye differ by more than noise: {', '.join(told)}"
    return speaker


def _fellow_eyes(shots: Sequence[Shot]) -> Iterator[tuple[Shot, Shot]]:
    visits = {(shot.pipeline, shot.subject, shot.day, shot.eye): shot for shot in shots if shot.in_visit}
    for (pipeline, subject, day, eye), shot in visits.items():
        if eye == "OD" and (fellow := visits.get((pipeline, subject, day, "OS"))):
            yield shot, fellow


def _at_one_moment(shots: Sequence[Shot]) -> Iterator[tuple[Shot, Shot]]:
    """The two eyes as a camera saves them in two files."""
    moments = defaultdict(list)
    for shot in shots:
        if shot.moment and shot.eye and shot.picture is None:
            moments[shot.moment, shot.pipeline, shot.subject, shot.camera].append(shot)
    # More than two at one time means that the time is the session's, and not the exposure's.
    yield from ((pair[0], pair[1]) for pair in moments.values() if len(pair) == 2 and pair[0].eye != pair[1].eye)


def _later_and_earlier(shots: Sequence[Shot]) -> Iterator[tuple[Shot, Shot]]:
    """Each shot with its eye's on every earlier day: under its own pipeline or, if that day lacks it, under any."""
    past: dict[tuple[str, str | None], list[list[Shot]]] = defaultdict(list)
    for _, of_day in groupby(shots, lambda shot: shot.day):
        today: dict[tuple[str, str | None], list[Shot]] = defaultdict(list)
        for shot in of_day:
            eye = shot.subject, shot.eye
            # Shots of no visit cannot be put in order, so one neighbour stands for them all.
            neighbours = [] if shot.in_visit else [today[eye][-1:]]
            for earlier in (*past[eye], *neighbours):
                others = [other for other in earlier if other.pipeline == shot.pipeline][:1]
                yield from ((shot, other) for other in others or [other for other in earlier if other.day < shot.day])
            today[eye].append(shot)
        for eye, seen in today.items():
            past[eye].append(seen)


def _compare(rule: FlagRule, quantity_catalogue: QuantityCatalogue, shot: Shot, other: Shot) -> Comparison | None:
    if not (reading := rule.read(shot.values, other.values)):
        return None
    obstacle = obstacle_to(shot, other, over_time=rule.test == "rise", in_pixels=rule.quantity.endswith("_px"))
    flagged = obstacle is None and _raise_if_apart(rule, quantity_catalogue, shot, other, reading)
    return Comparison(rule, shot, other, reading, obstacle, flagged)


def _raise_if_apart(
    rule: FlagRule, quantity_catalogue: QuantityCatalogue, shot: Shot, other: Shot, reading: Reading
) -> bool:
    excess = (reading.values[0] - reading.values[1]) * (
        1 if quantity_catalogue.quantity(rule.quantity).worse == "higher" else -1
    )
    if not rule.holds(excess if rule.test == "rise" else abs(excess)):
        return False
    worse = other if rule.test == "asymmetry" and excess < 0 else shot
    for eye in (shot, other) if rule.test == "unequal" else (worse,):
        eye.raised.add(rule)
    return True


def obstacle_to(shot: Shot, other: Shot, *, over_time: bool, in_pixels: bool = False) -> str | None:
    """Why the two cannot be compared, or None if they can."""
    if shot.in_conflict or other.in_conflict:
        return "identity in conflict"
    if over_time and not (shot.dated and other.dated):
        return "no capture time"
    if (over_time or in_pixels) and (shot.camera != other.camera or len({shot.device, other.device} - {None}) > 1):
        return "another camera"
    return "another fingerprint" if shot.fingerprint != other.fingerprint else None
