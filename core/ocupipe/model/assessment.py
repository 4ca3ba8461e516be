"""Applies the flag rules to a patient's stored results, and keeps the flags that can no longer be checked."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ocupipe.model.clinic_settings import ClinicSettings
from ocupipe.model.comparisons import (
    ANOTHER_FINGERPRINT,
    Comparison,
    EyeImage,
    Measured,
    assess,
    obstacle_between,
    tested_difference,
)
from ocupipe.model.flags import FlagRule
from ocupipe.model.quantities import px_name, with_millimetres
from ocupipe.model.results import IDENTITY_IN_CONFLICT, Analysis, Flag, Result, ResultKey

NO_LONGER_MEASURED = "an image can no longer be measured"


def assess_results(
    results: Sequence[Result], analyses: Mapping[ResultKey, Sequence[Analysis]], settings: ClinicSettings
) -> tuple[list[Result], list[Comparison]]:
    """Return the results with their selection, disagreement and flags brought up to date, and the comparisons.

    `results` are those of one patient, with the flags that they had until now. `analyses` holds every analysis that
    each result's pipeline has made of its image, with the newest first.
    """
    images = [
        eye_image(result, settings, analyses[result.key]) for result in results if result.analysis and not result.shadow
    ]
    assessment = assess(images, settings.catalogue)
    by_key = {result.key: result for result in results}
    rules = {rule.key: rule for rule in settings.catalogue.rules}
    for result in results:
        for flag in result.flags:
            rule = rules.get(flag.rule)
            if (
                rule
                and rule.key not in assessment.flags[result.key]
                and _evidence_stands(flag, result, by_key, analyses)
            ):
                obstacle = _obstacle_to_checking(rule, flag, result, by_key, assessment.comparisons)
                if obstacle and _still_past_threshold(rule, flag, settings):
                    assessment.raise_flag(result.key, replace(flag, label=rule.label, obstacle=obstacle))
    assessed = [
        replace(
            result,
            selected=result.key in assessment.selected,
            disagreement=assessment.disagreements.get(result.key),
            flags=assessment.flags_of(result.key, settings.catalogue),
        )
        for result in results
    ]
    return assessed, assessment.comparisons


def eye_image(result: Result, settings: ClinicSettings, analyses: Sequence[Analysis] = ()) -> EyeImage:
    capture, analysis = result.capture, result.analysis
    drawn_by_hand = analysis is not None and analysis.corrected == "outlines"
    reprocessed = None
    if (machine := result.machine) and machine.fingerprint != result.fingerprint:
        reprocessed = Measured(with_millimetres(machine.values, result.mm_per_pixel), machine.fingerprint, machine.id)
    return EyeImage(
        key=result.key,
        shown=Measured(result.values, result.fingerprint, result.analysis_id),
        modality=result.modality,
        eye=result.eye,
        day=result.day,
        categories=result.categories,
        machine=[
            Measured(with_millimetres(each.values, result.mm_per_pixel), each.fingerprint, each.id)
            for each in analyses
            if (each.status, each.modality, each.position) == ("measured", result.modality, result.key.position)
        ],
        reprocessed=reprocessed,
        drawn_by_hand=settings.outline_quantities.get(result.modality or "", ()) if drawn_by_hand else (),
        selectable=result.measured and result.counts and result.patient is not None,
        in_visit=result.visit_id is not None,
        dated=result.dated,
        moment=result.time if result.dated and "T" in result.time else None,
        camera=capture.camera,
        device=settings.camera_aliases.get(capture.device or "", capture.device),
        in_conflict=result.conflict is not None,
        merit=(result.verdict.number if result.verdict else 0, (analysis and analysis.confidence) or 0, capture.id),
        selection=result.selection,
    )


def obstacle_to_change(
    before: Result, after: Result, settings: ClinicSettings, quantity: str | None = None
) -> str | None:
    """Return why the difference between the values shown for two visits is not a change, or None if it is one.

    Without a `quantity`, it is enough that some of the values can be compared.
    """
    earlier, later = eye_image(before, settings), eye_image(after, settings)
    drawn_by_hand = {*earlier.drawn_by_hand, *later.drawn_by_hand}
    if quantity:
        drawn_by_hand &= {quantity, px_name(quantity)}
    comparable = before.fingerprint == after.fingerprint or drawn_by_hand
    return obstacle_between(earlier, later, over_time=True) or (None if comparable else ANOTHER_FINGERPRINT)


def _evidence_stands(
    flag: Flag, result: Result, results: Mapping[ResultKey, Result], analyses: Mapping[ResultKey, Sequence[Analysis]]
) -> bool:
    """Whether the flag's images are still of the same eyes and days, and no grader has replaced their values."""

    def stands(source: Result | None, eye: str | None, analysis_id: int | None) -> bool:
        if source is None or source.analysis is None or source.eye != eye or source.shadow:
            return False
        if source.analysis.corrected:
            return source.analysis.id == analysis_id
        return any(each.id == analysis_id for each in analyses[source.key])

    if not stands(result, flag.eye, flag.analysis_id):
        return False
    if flag.other is None:
        return True
    other = results.get(flag.other)
    if other is None or other.day != flag.other_day or other.patient != result.patient:
        return False
    same_eye = flag.eye == flag.other_eye
    in_order = result.day > other.day if same_eye else result.day == other.day
    return in_order and result.counts and stands(other, flag.other_eye, flag.other_analysis_id)


def _obstacle_to_checking(
    rule: FlagRule,
    flag: Flag,
    result: Result,
    results: Mapping[ResultKey, Result],
    comparisons: Sequence[Comparison],
) -> str | None:
    """Why the rule could not be applied this time, or None if it was applied and did not raise the flag."""
    if flag.other is None:
        return NO_LONGER_MEASURED if _has_lost_value(rule, result, flag.analysis_id) else None
    other = results[flag.other]
    repeated = [
        each
        for each in comparisons
        if (each.test, each.pipeline, each.day, each.other_day) == (rule.test, result.pipeline, result.day, other.day)
        and each.eye in (None, result.eye)
        and each.quantity in rule.needs
    ]
    if any(each.obstacle is None for each in repeated):
        return None
    if result.conflict or other.conflict:  # even if other images of these days were compared instead
        return IDENTITY_IN_CONFLICT
    if repeated:
        return repeated[0].obstacle
    is_lost = _has_lost_value(rule, result, flag.analysis_id) or _has_lost_value(rule, other, flag.other_analysis_id)
    return NO_LONGER_MEASURED if is_lost or not (result.measured and other.measured) else None


def _has_lost_value(rule: FlagRule, result: Result, flagged_analysis_id: int | None) -> bool:
    """Whether a new analysis lacks the value that the rule tests: it refused the image, or measured something else."""
    has_value = rule.read(result.values) is not None or rule.quantity in result.categories
    return not has_value and result.analysis_id != flagged_analysis_id


def _still_past_threshold(rule: FlagRule, flag: Flag, settings: ClinicSettings) -> bool:
    if flag.value is None:
        return rule.test == "category"
    if flag.other_value is None:
        return rule.holds(flag.value)
    return rule.holds(tested_difference(rule, settings.catalogue, flag.value, flag.other_value))
