"""The quantities and flags of an infrared eye."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace

from ocupipe import FlagRule, Measurement, Quantity, Setup

IRIS_MM = 11.7
"""The width of the visible iris, give or take 0.4 (Rüfer et al., 2005)."""
_BY_IRIS = ("iris_diameter_px", IRIS_MM)
# From a severe microcornea to a severe buphthalmos. A scale that puts the iris outside these bounds is wrong.
_IRIS = Quantity("iris_diameter_px", "Iris diameter", "px", 1, prominence="headline", plausible_mm=(6, 18))


def _with_estimates(*quantities: Quantity) -> tuple[Quantity, ...]:
    return tuple(each for one in quantities for each in ([one, one.estimated()] if _has_estimate(one) else [one]))


def _has_estimate(quantity: Quantity) -> bool:
    return quantity.name.endswith("_px") and quantity is not _IRIS


OF_A_STILL = _with_estimates(
    Quantity("pupil_iris_ratio", "Pupil/iris"),
    Quantity("pupil_diameter_px", "Pupil diameter", "px", 1),
    _IRIS,
    Quantity("mrd1_px", "MRD1", "px", 1, worse="lower"),
    Quantity("mrd2_px", "MRD2", "px", 1, prominence="listed"),
    Quantity("fissure_height_px", "Fissure height", "px", 1, worse="lower"),
    Quantity("mrd1_from_pupil_px", "MRD1, from pupil centre", "px", 1, worse="lower"),
    Quantity("mrd2_from_pupil_px", "MRD2, from pupil centre", "px", 1, prominence="listed"),
    Quantity("pupil_decentration_px", "Pupil decentration", "px", 1, prominence="listed"),
    Quantity("iris_visible_share", "Visible share of iris", worse="lower", prominence="listed"),
)
_OF_EACH_FLASH = (
    Quantity("constriction_share", "constriction, share of baseline", worse="lower", prominence="listed"),
    Quantity("latency_s", "latency", "s", prominence="listed"),
    Quantity("baseline_diameter_px", "baseline diameter", "px", 1, prominence="detail"),
    Quantity("peak_constriction_speed_px", "peak constriction speed", "px/s", 1, worse="lower", prominence="detail"),
)
OF_A_RECORDING = _with_estimates(
    Quantity("light_reflex", "Light reflex", precision=0, prominence="headline", words=("none seen", "seen")),
    Quantity("constriction_share", "Constriction, share of baseline", worse="lower"),
    Quantity("rapd_score", "RAPD score", prominence="headline"),
    Quantity("response_count", "Responses seen", precision=0, prominence="listed"),
    Quantity("blink_count", "Blinks", precision=0, prominence="headline"),
    Quantity("baseline_diameter_px", "Baseline diameter", "px", 1),
    Quantity("least_diameter_px", "Least diameter", "px", 1, prominence="listed"),
    Quantity("latency_s", "Latency", "s", prominence="headline"),
    Quantity("mean_constriction_speed_px", "Mean constriction speed", "px/s", 1, worse="lower", prominence="listed"),
    Quantity("peak_constriction_speed_px", "Peak constriction speed", "px/s", 1, worse="lower", prominence="listed"),
    Quantity("dilation_speed_px", "Dilation speed", "px/s", 1, worse="lower", prominence="listed"),
    Quantity("t75_s", "T75", "s", prominence="headline"),
    Quantity("median_diameter_px", "Median pupil diameter", "px", 1, prominence="listed"),
    Quantity("traced_share", "Share of frames with a pupil", worse="lower", prominence="listed"),
    Quantity("duration_s", "Duration", "s", 1, prominence="listed"),
    Quantity("frame_diameter_px", "Pupil diameter in the frame shown", "px", 1, prominence="listed"),
    Quantity("frame_time_s", "Time of the frame shown", "s", prominence="detail"),
    *(
        replace(quantity, name=f"flash_{number}_{quantity.name}", label=f"Flash {number}: {quantity.label}")
        for number in range(1, Setup.MOST_FLASHES + 1)
        for quantity in _OF_EACH_FLASH
    ),
)

FLAGS_OF_A_STILL = (
    FlagRule("ptosis", "ptosis", "mrd1_mm", "below", 2, (-5, 6), ("mrd1_from_pupil_mm",), _BY_IRIS),
    FlagRule("unequal_lids", "unequal lids", "mrd1_mm", "asymmetry", 1.5, (0, 10), ("mrd1_from_pupil_mm",), _BY_IRIS),
    FlagRule(
        "unequal_pupils", "unequal pupils", "pupil_diameter_mm", "unequal", 1, (0, 10), ("frame_diameter_mm",), _BY_IRIS
    ),
)
FLAGS_OF_A_RECORDING = (
    FlagRule("no_reaction", "pupil does not react", "constriction_share", "below", 0.05, (0, 1)),
    # Either pupil shows a defect of either eye, so the flag itself must name the eye.
    FlagRule("rapd_os", "relative afferent defect in OS", "rapd_score", "above", 0.5, (0, 20)),
    FlagRule("rapd_od", "relative afferent defect in OD", "rapd_score", "below", -0.5, (-20, 0)),
)


def measurements_of(values: Mapping[str, float | None], setup: Setup) -> Iterable[Measurement]:
    """With an estimate in millimetres beside each length, if the folder takes the iris as its ruler."""
    yield from (Measurement(*named) for named in values.items())
    iris = values[_IRIS.name]
    for quantity in (*OF_A_STILL, *OF_A_RECORDING) if setup.ruler == "iris" else ():
        if quantity.name in values and _has_estimate(quantity):
            length = values[quantity.name]
            yield Measurement(
                quantity.estimated().name, None if length is None or not iris else length * IRIS_MM / iris
            )
