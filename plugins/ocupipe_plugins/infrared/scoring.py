"""Overlap of the classes and, for a method with an edge detector, precision and recall of each boundary."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from ocupipe import Array, EdgeMaps, Example, Finding, Tally, UsageError, plot_curves
from ocupipe.geometry import overlap
from ocupipe_plugins.infrared.edge_matching import average_precision, edge_counts, precision_and_recall
from ocupipe_plugins.infrared.mask import IrClass, boundary


class InfraredScorer:
    def __init__(self) -> None:
        self._tally = Tally()
        self._counts: dict[str, Array] = {}

    def add(self, example: Example, truth: Array, finding: Finding) -> None:
        if finding.mask is None:
            raise UsageError("an infrared method must give a mask to be scored, or bring its own scorer")
        known, lids_marked = truth != IrClass.UNKNOWN, not (truth == IrClass.SKIN_OR_SCLERA).any()
        figures = {
            f"{code.name.lower()}_iou": overlap(truth == code, (finding.mask == code) & known)
            for code in (IrClass.IRIS, IrClass.PUPIL)
        }
        if lids_marked:
            figures["opening_iou"] = overlap((truth != IrClass.SKIN) & known, (finding.mask != IrClass.SKIN) & known)
        self._tally.add(figures, finding.confidence, 1 - figures["iris_iou"])
        if finding.edges:
            self.add_edges(truth, finding.edges)

    def add_edges(self, truth: Array, maps: EdgeMaps) -> None:
        pupil, limbus = boundary(truth, "pupil"), boundary(truth, "limbus")
        wanted = {
            "pupil": (pupil, maps.pupil),
            "limbus": (limbus, maps.limbus),
            "pupil_and_limbus": (pupil | limbus, np.maximum(maps.pupil, maps.limbus)),
        }
        if not (truth == IrClass.SKIN_OR_SCLERA).any():
            wanted |= {name: (boundary(truth, name), getattr(maps, name)) for name in ("eyelid", "combined")}
        for name, (edge, strength) in wanted.items():
            self._counts[name] = self._counts.get(name, 0) + edge_counts(edge, strength * (truth != IrClass.UNKNOWN))

    def figures(self) -> dict[str, float]:
        return self._tally.figures() | {
            "edge_ap" if name == "combined" else f"{name}_ap": average_precision(counts)
            for name, counts in self._counts.items()
        }

    def plot(self, stem: Path) -> list[Path]:
        curves = {
            f"{name.replace('_', ' ')}, AP {average_precision(counts):.2f}": precision_and_recall(counts)[::-1]
            for name, counts in self._counts.items()
        }
        file = stem.with_name(f"{stem.name}-precision-recall.png")
        return [plot_curves(file, curves, "recall", "precision")] if curves else []
