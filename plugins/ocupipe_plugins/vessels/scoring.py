"""The overlap of vessels, and how often those that were found are named rightly."""

from __future__ import annotations

from pathlib import Path

from ocupipe import Array, Example, Finding, Tally, UsageError
from ocupipe_plugins.vessels.mask import VesselClass


class VesselScorer:
    def __init__(self) -> None:
        self._tally = Tally()

    def add(self, example: Example, truth: Array, finding: Finding) -> None:
        if finding.mask is None:
            raise UsageError("a method for vessels must give a mask to be scored, or bring its own scorer")
        labelled, found = truth > 0, finding.mask > 0
        shared = (labelled & found).sum()
        dice = 2 * shared / max(labelled.sum() + found.sum(), 1)
        figures = {
            "vessel_dice": dice,
            "vessel_sensitivity": shared / max(labelled.sum(), 1),
            "vessel_precision": shared / max(found.sum(), 1),
        }
        named = labelled & found & (truth != VesselClass.UNNAMED) & (finding.mask != VesselClass.UNNAMED)
        if named.any():
            figures["artery_vein_accuracy"] = (truth[named] == finding.mask[named]).mean()
        self._tally.add(figures, finding.confidence, 1 - dice)

    def figures(self) -> dict[str, float]:
        return self._tally.figures()

    def plot(self, stem: Path) -> list[Path]:
        return []
