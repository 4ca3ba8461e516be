"""What the editor is given of a result's shapes, and the figures of a draft. The modality declares all of it."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from ocupipe import Array, Structure
from ocupipe.clinic import Clinic
from ocupipe.clinic.corrections import drawable_modalities, likely_modality, measure_outlines
from ocupipe.clinic.reviewing import scale_for, stored_analyses
from ocupipe.model.quantities import with_millimetres
from ocupipe.model.results import Analysis, Result, StoredImage
from ocupipe.model.shapes import SHAPE_TYPES
from ocupipe.reports.images import image_pixels
from ocupipe_daemon.web.pages.actions import HistoryEntry
from ocupipe_daemon.web.wording import catalogue, figure_rows, result_url


def painted_values(clinic: Clinic, result: Result) -> dict[int, Structure]:
    """Return the name and colour of each value of a result's mask that its modality wants shown."""
    subject = clinic.registry.subjects.get(result.modality or "")
    if not (subject and result.analysis and "mask" in result.analysis.artifacts):
        return {}
    return {value: Structure(subject.mask_values[value], colour=rgb) for value, rgb in subject.mask_colours.items()}


def editor_data(
    clinic: Clinic, shown: Result, history: Sequence[HistoryEntry], *, may_edit: bool
) -> dict[str, Any] | None:
    """Return what scripts/editor/ works from, or None for a file that is not an image."""
    if (image := shown.capture.image) is None:
        return None
    drawable = drawable_modalities(clinic, shown)
    proposed = next(iter(drawable)) if len(drawable) == 1 else likely_modality(clinic, shown)
    corrections = stored_analyses(clinic, [entry.analysis_id for entry in history if entry.action == "corrected"])
    # The browser loads an image again only if its address changes.
    version = {"analysis": shown.analysis_id}
    has_frame = shown.analysis is not None and "frame" in shown.analysis.artifacts
    has_mask = bool(painted_values(clinic, shown))
    return {
        "size": [image.width, image.height],
        "image": result_url(shown, "images.whole", **(version if has_frame else {})),
        "mask": result_url(shown, "images.artifact", name="mask", painted=1, **version) if has_mask else None,
        "editable": may_edit and bool(drawable),
        "modalities": {
            name: {"label": subject.label, "structures": [_described(each) for each in subject.structures]}
            for name, subject in drawable.items()
        },
        "modality": proposed if proposed in drawable else None,
        "shapes": shown.analysis.shapes if shown.analysis else {},
        "machine": _drawn_in(shown.machine),
        "corrections": {analysis_id: _drawn_in(analysis) for analysis_id, analysis in corrections.items()},
        "figures": result_url(shown, "result.figures"),
    }


def draft_figures(clinic: Clinic, shown: Result, drawn: Any, modality: str | None) -> dict[str, Any]:
    """Return the figures that saving these shapes would give, beside those shown, and the flags that they raise."""
    finding = measure_outlines(clinic, shown, drawn, _pixels(clinic, shown.capture.image), modality)
    values = with_millimetres(finding.values, scale_for(clinic, shown, finding.subject, finding.values))
    flags = (rule.label for rule in catalogue().rules if rule.is_raised_by(values, finding.categories))
    return {"rows": figure_rows([values, shown.values]), "flags": ", ".join(dict.fromkeys(flags))}


@lru_cache(maxsize=3)
def _pixels(clinic: Clinic, image: StoredImage | None) -> Array:
    """Cached, because each step of a drag is measured on them."""
    return image_pixels(image, clinic.files)


def _drawn_in(analysis: Analysis | None) -> dict[str, Any] | None:
    return {"modality": analysis.modality, "shapes": analysis.shapes} if analysis and analysis.shapes else None


def _described(structure: Structure) -> dict[str, Any]:
    return {
        "name": structure.name,
        "label": structure.label,
        "type": next(tag for tag, kind in SHAPE_TYPES.items() if issubclass(structure.shape, kind)),
        "colour": "#{:02x}{:02x}{:02x}".format(*structure.colour),
        "inside": structure.inside,
        "optional": structure.optional,
    }
