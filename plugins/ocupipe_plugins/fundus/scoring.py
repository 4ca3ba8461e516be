"""Overlap, cup-to-disc error and glaucoma screening, as the cup paper judges them."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from scipy.stats import rankdata
from sklearn.metrics import roc_curve

from ocupipe import Array, Example, Finding, Tally, UsageError, plot_curves
from ocupipe.geometry import overlap
from ocupipe_plugins.fundus.mask import FundusClass, dice, marked_ratio, where_known, whole_disc

_LARGE_CUP = 0.7
_BOOTSTRAP_SAMPLES = 2000


def _auc(ill: Array, well: Array) -> Array:
    """The area under the ROC curve along the last axis, by ranks."""
    count = ill.shape[-1]
    ranks = rankdata(np.concatenate([ill, well], axis=-1), axis=-1)[..., :count]
    return np.asarray((ranks.mean(axis=-1) - (count + 1) / 2) / well.shape[-1])


class FundusScorer:
    def __init__(self) -> None:
        self._tally = Tally()
        self._ratios: dict[bool, list[tuple[float, float]]] = {True: [], False: []}
        """The measured and the labelled ratio of each image, by whether the eye has glaucoma."""

    def add(self, example: Example, truth: Array, finding: Finding) -> None:
        vcdr = finding.values.get("vcdr")
        if finding.mask is None or vcdr is None:
            raise UsageError("a fundus method must give a mask and a vcdr to be scored, or bring its own scorer")
        mask = where_known(finding.mask, truth)
        disc = overlap(whole_disc(truth), mask > 0)
        figures = {"disc_dice": 2 * disc / (1 + disc), "disc_found": float(disc > 0.5)}
        main_error = 1 - disc
        if (expert := marked_ratio(truth)) is not None:
            cup = dice(truth == FundusClass.CUP, mask == FundusClass.CUP)
            error, main_error = vcdr - expert, 1 - cup / (2 - cup)
            figures |= {"cup_dice": cup, "cup_overlap_error": main_error, "vcdr_error": abs(error), "vcdr_bias": error}
            low, high = map(finding.values.get, ("vcdr_low", "vcdr_high"))
            if low is not None and high is not None:
                figures |= {"interval_covers": low <= expert <= high, "interval_width": high - low}
            if expert >= _LARGE_CUP:
                figures["large_cup_bias"] = error
            if example.glaucoma is not None:
                figures["vcdr_error_glaucoma" if example.glaucoma else "vcdr_error_healthy"] = abs(error)
                self._ratios[example.glaucoma].append((vcdr, expert))
        if example.eye:
            figures["side_given"] = finding.apparent_eye is not None
            if finding.apparent_eye:
                figures["side_correct"] = finding.apparent_eye == example.eye
        self._tally.add(figures, finding.confidence, main_error)

    def figures(self) -> dict[str, float]:
        figures = self._tally.figures()
        if all(self._ratios.values()):
            ill, well = np.array(self._ratios[True]).T, np.array(self._ratios[False]).T
            ours, experts = _auc(ill, well).tolist()
            rng = np.random.default_rng(0)
            resampled = _auc(
                *(g[:, rng.integers(g.shape[1], size=(_BOOTSTRAP_SAMPLES, g.shape[1]))] for g in (ill, well))
            )
            low, high = np.percentile(resampled[1] - resampled[0], [2.5, 97.5]).tolist()
            figures |= {"vcdr_auc": ours, "expert_vcdr_auc": experts, "auc_shortfall": experts - ours}
            figures |= {"auc_shortfall_low": low, "auc_shortfall_high": high}
        return figures

    def plot(self, stem: Path) -> list[Path]:
        if not all(self._ratios.values()):
            return []
        ill, well = np.array(self._ratios[True]).T, np.array(self._ratios[False]).T
        curves = {}
        for name, with_glaucoma, without in zip(("measured", "labelled"), ill, well, strict=True):
            truth = np.r_[np.ones_like(with_glaucoma), np.zeros_like(without)]
            label = f"{name} vCDR, AUC {_auc(with_glaucoma, without):.3f}"
            curves[label] = roc_curve(truth, np.r_[with_glaucoma, without])[:2]
        return [plot_curves(stem.with_name(f"{stem.name}-roc.png"), curves, "1 - specificity", "sensitivity")]
