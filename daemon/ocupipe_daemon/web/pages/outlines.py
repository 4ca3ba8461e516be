"""What the editor is told of a result's shapes, and the figures of a draft. Its subject declares all of it."""

from __future__ import annotations

import json
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from ocupipe.records.reading import Record

from ocupipe import Array, Structure
from ocupipe.model.catalogue import Values
from ocupipe.model.quantities import with_millimetres
from ocupipe.model.shapes import SHAPE_TYPES
from ocupipe.records import Records
from ocupipe_daemon.web.pages.acting import Deed
from ocupipe_daemon.web.wording import quantity_catalogue, result_url

_BEHIND = """
SELECT r.machine_analysis_id, r.mm_per_pixel, r.subject AS likely_subject, s.mm_per_pixel AS folder_scale
FROM current_results r JOIN captures c ON c.id = r.capture_id JOIN sources s ON s.id = c.source_id
WHERE r.capture_id = ? AND r.pipeline = ? AND r.position = ?
"""
_NEIGHBOURS = """
SELECT DISTINCT subject FROM current_results
WHERE capture_id BETWEEN ?1 - 100 AND ?1 + 100 AND pipeline = ?2 AND machine_status = 'measured'
"""


@lru_cache(maxsize=3)
def pixels_of(records: Records, sha256: str) -> Array:
    """Kept, as each step of a drag is measured on them."""
    from ocupipe.records.stored_images import stored_pixels

    return stored_pixels(records, sha256)


def painted_values(records: Records, record: Record) -> dict[int, Structure]:
    """The name and colour of each value of a result's mask that its subject wants shown."""
    subject = records.declared.registry.subjects.get(record["subject"])
    if not (subject and "mask" in record["artifacts"]):
        return {}
    return {value: Structure(subject.mask_values[value], colour=rgb) for value, rgb in subject.mask_colours.items()}


class Outlines:
    def __init__(self, records: Records, record: Record) -> None:
        self._records, self._record = records, record
        (self._behind,) = records.query(_BEHIND, [record["capture_id"], record["pipeline"], record["position"] or ""])

    def for_editor(self, history: Sequence[Deed], *, editable: bool) -> dict[str, Any] | None:
        """None for a file that is no picture."""
        record, machine = self._record, self._behind["machine_analysis_id"]
        if not (size := self._records.image_size(record["sha256"])):
            return None
        likely = self._behind["likely_subject"] or self._usual_subject()
        # Only of a refusal may the grader say what it shows.
        fixed = likely if "measured" in (record["status"], record["machine_status"]) else None
        subjects = {
            name: {"label": subject.label, "structures": list(map(_described, subject.structures))}
            for name, subject in self._records.declared.registry.subjects.items()
            if subject.structures and fixed in (None, name)
        }
        corrections = [deed.analysis_id for deed in history if deed.kind == "corrected"]
        return {
            "size": size,
            "editable": editable and bool(machine and subjects),
            "subjects": subjects,
            "subject": likely if likely in subjects else next(iter(subjects)) if len(subjects) == 1 else None,
            "shapes": record["shapes"],
            "machine": self._drawn_in(machine),
            "corrections": {each: self._drawn_in(each) for each in corrections},
            "figures": result_url(record, "result.figures"),
        }

    def _usual_subject(self) -> str | None:
        """What this pipeline measured in the pictures that came before and after, if that was always the same."""
        rows = list(self._records.query(_NEIGHBOURS, [self._record["capture_id"], self._record["pipeline"]]))
        return rows[0]["subject"] if len(rows) == 1 else None

    def _drawn_in(self, analysis_id: int | None) -> dict[str, Any] | None:
        sql = "SELECT subject, shapes FROM analyses WHERE id = ? AND status = 'measured'"
        rows = list(self._records.query(sql, [analysis_id]))
        return {"subject": rows[0]["subject"], "shapes": json.loads(rows[0]["shapes"])} if rows else None

    def machine_values(self) -> Values:
        """If a review has put others in their place."""
        if self._behind["machine_analysis_id"] == self._record["analysis_id"]:
            return {}
        sql, machine = "SELECT name, value FROM measurements WHERE analysis_id = ?", self._behind["machine_analysis_id"]
        values = {row["name"]: row["value"] for row in self._records.query(sql, [machine])}
        return with_millimetres(values, self._behind["mm_per_pixel"])

    def measure(self, drawn: Any, subject: str | None) -> tuple[Values, float | None]:
        """A draft's values, and the scale that they would be given."""
        from ocupipe.records.corrections import corrected_finding

        pixels = pixels_of(self._records, self._record["sha256"])
        finding = corrected_finding(self._records, self._record, drawn, pixels, subject)
        scales = self._behind["folder_scale"], self._behind["mm_per_pixel"]
        return finding.values, quantity_catalogue().scale(finding.subject, finding.values, *scales)[0]


def _described(structure: Structure) -> dict[str, Any]:
    return {
        "name": structure.name,
        "label": structure.label,
        "type": next(tag for tag, kind in SHAPE_TYPES.items() if issubclass(structure.shape, kind)),
        "colour": "#{:02x}{:02x}{:02x}".format(*structure.colour),
        "inside": structure.inside,
        "optional": structure.optional,
    }
