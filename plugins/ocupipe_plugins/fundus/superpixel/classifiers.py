"""Fits scikit-learn's classifiers and converts them to plain arrays, so that no model is ever a pickle."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.svm import SVC, LinearSVC

from ocupipe import Array, Weights


def _tuned(estimator: Any, grid: dict[str, Sequence[float]], features: Array, is_cup: Array) -> Any:
    # Unshuffled folds: samples come image by image, so no image is in both folds.
    return GridSearchCV(estimator, grid, cv=2).fit(features, is_cup).best_estimator_


def fit_linear_svm(features: Array, is_cup: Array, costs: Sequence[float], seed: int) -> Weights:
    svm = _tuned(LinearSVC(dual=False, random_state=seed), {"C": costs}, features, is_cup)
    return {"normal": svm.coef_[0], "offset": svm.intercept_[0], "cost": np.array(svm.C)}


def fit_rbf_svm(features: Array, is_cup: Array, costs: Sequence[float], samples: int, seed: int) -> Weights:
    kept = np.sort(np.random.default_rng(seed).permutation(len(features))[:samples])
    gammas = [share / features.shape[1] for share in (0.25, 1)]
    svm = _tuned(SVC(), {"C": costs, "gamma": gammas}, features[kept], is_cup[kept])
    return {
        "vectors": svm.support_vectors_.astype(np.float32),
        "duals": svm.dual_coef_[0],
        "offset": svm.intercept_[0],
        "gamma": np.array(svm.gamma),
    }


def fit_random_forest(features: Array, is_cup: Array, trees: int, smallest_leaf: int, seed: int) -> Weights:
    """Return the nodes of all trees in one list. A leaf is its own child, so all trees can be walked equally deep."""
    forest = RandomForestClassifier(trees, min_samples_leaf=smallest_leaf, random_state=seed).fit(features, is_cup)
    grown = [estimator.tree_ for estimator in forest.estimators_]
    roots = np.cumsum([0] + [tree.node_count for tree in grown[:-1]])
    children = []
    for root, tree in zip(roots, grown, strict=True):
        pairs = np.column_stack([tree.children_left, tree.children_right])
        children.append(root + np.where(pairs < 0, np.arange(tree.node_count)[:, None], pairs))
    return {
        "roots": roots,
        "depth": np.array(max(tree.max_depth for tree in grown)),
        "children": np.concatenate(children),
        "feature": np.concatenate([np.maximum(tree.feature, 0) for tree in grown]),
        "threshold": np.concatenate([tree.threshold for tree in grown]),
        "cup_share": np.concatenate([tree.value[:, 0, 1] for tree in grown]),
    }
