"""Detectors of the pupil's, the limbus's and the eyelids' edges."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import ClassVar, Literal

from pydantic import Field

from ocupipe import Array, EdgeMaps, Plugin, Weights
from ocupipe.stages import Channels


class StructuredForest(Plugin):
    """A structured random forest for each boundary, and one for all three (Dollár and Zitnick, 2013)."""

    kind = "edges"
    name = "structured-forest"
    learns: ClassVar[bool] = True

    # Used in training only.
    trees: int = Field(default=8, ge=1, le=64)
    patches_per_tree: int = Field(default=200_000, ge=100, le=2_000_000)
    feature_share: float = Field(default=0.25, gt=0, le=1)
    smallest_leaf: int = Field(default=8, ge=1)
    # Used in detection only.
    trees_per_location: int = Field(default=4, ge=1, le=64)
    stride: int = Field(default=2, ge=2, le=16, multiple_of=2)
    combine: Literal["average", "medoid"] = "average"

    def fit(
        self, views: Sequence[Callable[[], tuple[Array, Array]]], channels: Sequence[Channels], seed: int
    ) -> Weights:
        from ocupipe_plugins.infrared.edges.training import train_forests

        return train_forests(
            views,
            channels,
            seed,
            trees=self.trees,
            patches_per_tree=self.patches_per_tree,
            feature_share=self.feature_share,
            smallest_leaf=self.smallest_leaf,
        )

    def detect(self, grey: Array, channels: Sequence[Channels], weights: Weights) -> EdgeMaps:
        from ocupipe_plugins.infrared.edges.detection import detect_edges

        return detect_edges(
            grey,
            channels,
            weights,
            stride=self.stride,
            trees_per_location=self.trees_per_location,
            medoid=self.combine == "medoid",
        )


class CannyEdges(Plugin):
    """The paper's baseline. A pixel's strength is the highest low threshold at which Canny still marks it."""

    kind = "edges"
    name = "canny"
    learns: ClassVar[bool] = False

    def fit(
        self, views: Sequence[Callable[[], tuple[Array, Array]]], channels: Sequence[Channels], seed: int
    ) -> Weights:
        return {}

    def detect(self, grey: Array, channels: Sequence[Channels], weights: Weights) -> EdgeMaps:
        import numpy as np

        from ocupipe_plugins.infrared.channels.filters import canny

        strength = (10 * np.sum(canny(grey, np.geomspace(0.4, 16, 25)), axis=0)).astype(np.uint8)
        return EdgeMaps(strength, strength, strength, strength)
