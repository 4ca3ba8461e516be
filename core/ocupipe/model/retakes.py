"""Finds the eyes that have no usable image, and decides which good image can replace an unusable one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ocupipe.model.clinic_settings import ClinicSettings
from ocupipe.model.identity import EYES
from ocupipe.model.results import Result


@dataclass(frozen=True)
class RetakeTarget:
    """One examination of one eye. If its modality is unknown, the camera, pipeline and size stand for it."""

    eye: str | None
    modality: str | None
    pipeline: str
    camera: str
    pixel_count: int | None = None

    @classmethod
    def of(cls, result: Result, eye: str | None = None) -> RetakeTarget:
        pixel_count = None if result.modality else result.capture.pixel_count
        return cls(eye or result.eye, result.modality, result.pipeline, result.capture.camera, pixel_count)

    @property
    def examination(self) -> str:
        return self.modality or self.camera


@dataclass(frozen=True)
class Gap:
    """An eye that a visit should have measured, and did not."""

    target: RetakeTarget
    result: Result | None
    """The unusable result, or None if the eye has no image."""
    modality: str | None
    """That of the target or, if that is unknown, the likely one."""


def is_main_result(result: Result, settings: ClinicSettings) -> bool:
    """Whether a measured result has what its modality is examined for. A plugin's extra measurement does not."""
    if result.analysis is None or result.modality is None or settings.is_supplementary(result.modality):
        return False
    wanted = settings.main_quantities(result.modality)
    return not wanted or any(name in result.analysis.values for name in wanted)


def is_extra_of_refused_image(result: Result, results: Sequence[Result], settings: ClinicSettings) -> bool:
    """Whether this is only an extra measurement, of an image that another pipeline could not measure."""
    return not is_main_result(result, settings) and any(
        each.counts and not each.measured and not settings.is_supplementary(each.modality)
        for each in results
        if (each.capture.id, each.position) == (result.capture.id, result.position)
    )


def likely_modality(target: RetakeTarget, day: str, results: Sequence[Result], settings: ClinicSettings) -> str | None:
    """Return the target's modality, or else the one that the same camera and pipeline found in the other eye."""
    if target.modality:
        return target.modality
    other_eye = [
        each
        for each in results
        if each.measured
        and each.eye != target.eye
        and (each.day, each.pipeline) == (day, target.pipeline)
        and _may_be_of_one_modality(each, target, settings)
    ]
    same_size = [each for each in other_eye if each.capture.pixel_count == target.pixel_count]
    found = {each.modality for each in same_size or other_eye}
    return found.pop() if len(found) == 1 else None


def _may_be_of_one_modality(good: Result, target: RetakeTarget, settings: ClinicSettings) -> bool:
    """For a target whose modality is unknown. One folder may get the images of two cameras."""
    size_differs = target.pixel_count not in (None, good.capture.pixel_count)
    is_ruled_out = size_differs and settings.catalogue.subject(good.modality or "").fixed_size
    return good.capture.camera == target.camera and not is_ruled_out


def satisfies(good: Result, target: RetakeTarget, modality: str | None, settings: ClinicSettings) -> bool:
    """Whether a measured result is of the examination that `target` asks for. The caller compares the eyes."""
    main = is_main_result(good, settings)
    if settings.is_supplementary(modality):
        return good.modality == modality or (main and good.capture.camera == target.camera)
    if modality:
        return good.modality == modality and (main or good.pipeline == target.pipeline)
    # A plugin's own modality that outlines nothing is no evidence that the image can be used.
    has_outlines = main and bool(settings.main_quantities(good.modality or ""))
    return _may_be_of_one_modality(good, target, settings) and (has_outlines or good.pipeline == target.pipeline)


def replacement_for(unusable: Result, results: Sequence[Result], settings: ClinicSettings) -> Result | None:
    """Return a good result that makes a retake of an unusable one unnecessary: of the same image, or of another."""
    target = RetakeTarget.of(unusable)
    modality = likely_modality(target, unusable.day, results, settings)
    for good in (each for each in results if each.measured and each.counts):
        if (good.capture.id, good.position) == (unusable.capture.id, unusable.position):
            # A grader who rejects the main result of an image is not overruled by a second pipeline.
            relevant = unusable.review != "rejected" or _is_extra(unusable, settings)
        else:
            relevant = _is_later_image_of_eye(good, unusable)
        if relevant and (unusable.refusal_cause == "modality" or satisfies(good, target, modality, settings)):
            return good
    return None


def _is_extra(rejected: Result, settings: ClinicSettings) -> bool:
    if rejected.machine_status != "measured":
        return settings.is_supplementary(rejected.modality)
    return not is_main_result(replace(rejected, analysis=rejected.machine), settings)


def _is_later_image_of_eye(good: Result, unusable: Result) -> bool:
    """An undated image of an archive may be years old, so it replaces only another image of an archive."""
    if unusable.patient is None or unusable.eye is None or good.eye != unusable.eye or good.conflict:
        return False
    return good.day >= unusable.day and (good.visit_id is not None or unusable.visit_id is None)


def asks_for_retake(result: Result) -> bool:
    """Whether a result is unusable for a reason that another image can cure."""
    unusable = result.counts and result.status in ("ungradable", "rejected")
    return unusable and result.refusal_cause in (None, "quality")


def one_for_each_image(unusable: Sequence[Result], settings: ClinicSettings) -> list[Result]:
    """If several pipelines refused one image, keep the result that says most about what must be taken again."""

    def precedence(result: Result) -> tuple[bool, bool, str]:
        return settings.is_supplementary(result.modality), result.modality is None, result.pipeline

    by_image: dict[tuple[int, str | None], Result] = {}
    for result in sorted(unusable, key=precedence):
        by_image.setdefault((result.capture.id, result.position), result)
    return sorted(by_image.values(), key=lambda result: result.key)


def gaps_of(results: Sequence[Result], settings: ClinicSettings) -> list[Gap]:
    """Return each eye and modality of a visit that has no measurement, whether its image is unusable or missing."""
    unusable = [each for each in results if not each.measured and not replacement_for(each, results, settings)]
    gaps: dict[tuple[str | None, str], Gap] = {}
    for result in one_for_each_image(unusable, settings):
        target = RetakeTarget.of(result)
        modality = likely_modality(target, result.day, results, settings)
        gaps[target.eye, modality or target.camera] = Gap(target, result, modality)
    measured = [each for each in results if each.measured]
    examined = {(each.eye, name) for each in measured for name in (each.modality, each.capture.camera)} | gaps.keys()
    expected = [gap.result for gap in gaps.values() if gap.result and gap.result.refusal_cause != "modality"]
    for result in [*main_results(measured, settings), *expected]:
        modality = likely_modality(RetakeTarget.of(result), result.day, results, settings)
        for eye in EYES if result.eye else ():
            if (eye, modality or result.capture.camera) not in examined:
                gaps.setdefault(
                    (eye, modality or result.capture.camera), Gap(RetakeTarget.of(result, eye), None, modality)
                )
    return sorted(gaps.values(), key=lambda gap: (gap.target.eye or "~", gap.target.examination))


def main_results(results: Sequence[Result], settings: ClinicSettings) -> list[Result]:
    """Return the results that stand for a visit's examinations. Supplements do so only if there is nothing else."""
    main = [each for each in results if is_main_result(each, settings)]
    return main or [each for each in results if not settings.is_supplementary(each.modality)] or list(results)


def retake_targets(
    results: Sequence[Result], eyes: Sequence[str], modality: str | None, settings: ClinicSettings
) -> list[RetakeTarget]:
    """Return what a grader asks for by signing a retake of these eyes.

    Without a `modality`, that is each eye's unmeasured examinations or, if it has none, all examinations of the visit.
    """
    gaps = gaps_of(results, settings)
    measured = main_results([each for each in results if each.measured], settings)
    examinations = [*gaps, *(Gap(RetakeTarget.of(each), each, each.modality) for each in measured)]
    targets: dict[tuple[str, str], RetakeTarget] = {}
    for eye in eyes:
        unmeasured = [gap for gap in gaps if gap.target.eye == eye]
        for each in unmeasured if unmeasured and modality is None else [*unmeasured, *examinations]:
            if modality in (None, each.modality):
                own = each.target if each in unmeasured else replace(each.target, eye=eye, modality=each.modality)
                targets.setdefault((eye, each.modality or own.camera), own)
    return list(targets.values())
