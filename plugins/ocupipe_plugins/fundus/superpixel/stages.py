"""The stages of the superpixel method: superpixels, features, classifiers and smoothing.

Sizes are in pixels of the disc crop. scikit-learn fits the classifiers, which are stored and applied as plain arrays.
"""

from __future__ import annotations

from typing import ClassVar

from pydantic import Field, PositiveFloat

from ocupipe import Array, DiscView, Plugin, Weights


class Slic(Plugin):
    """Simple linear iterative clustering (Achanta et al., 2012)."""

    kind = "superpixels"
    name = "slic"

    count: int = Field(default=100, ge=4, le=10_000)
    compactness: float = Field(default=10, gt=0)

    def segment(self, pixels: Array) -> Array:
        from skimage.segmentation import slic

        labels: Array = slic(
            pixels.astype("float32"), n_segments=self.count, compactness=self.compactness, start_label=0
        )
        return labels


class Felzenszwalb(Plugin):
    """Graph-based merging (Felzenszwalb and Huttenlocher, 2004). A larger `scale` gives larger pieces."""

    kind = "superpixels"
    name = "felzenszwalb"

    scale: float = Field(default=5, gt=0)
    sigma: float = Field(default=0.8, ge=0)
    min_size: int = Field(default=200, ge=1)

    def segment(self, pixels: Array) -> Array:
        from skimage.segmentation import felzenszwalb

        labels: Array = felzenszwalb(pixels, scale=self.scale, sigma=self.sigma, min_size=self.min_size)
        return labels


class Watershed(Plugin):
    """Compact watershed of the green channel's gradient, from a grid of seeds."""

    kind = "superpixels"
    name = "watershed"

    count: int = Field(default=100, ge=4, le=10_000)
    compactness: float = Field(default=0.001, ge=0)

    def segment(self, pixels: Array) -> Array:
        from skimage.filters import sobel
        from skimage.segmentation import watershed

        labels: Array = watershed(sobel(pixels[..., 1]), markers=self.count, compactness=self.compactness)
        return labels


class MeanIntensity(Plugin):
    """The means of the equalised and the mean-removed red, green and blue: 6 values."""

    kind = "features"
    name = "mean-intensity"
    with_context: ClassVar[bool] = True

    def describe(self, view: DiscView, labels: Array) -> Array:
        from ocupipe_plugins.fundus.superpixel.features import intensity_maps, region_means

        return region_means(intensity_maps(view.pixels), labels)


class CenterSurround(Plugin):
    """The means and variances of 18 centre-surround maps: 36 values."""

    kind = "features"
    name = "center-surround"
    with_context: ClassVar[bool] = True

    def describe(self, view: DiscView, labels: Array) -> Array:
        from ocupipe_plugins.fundus.superpixel.features import center_surround_maps, region_means_and_variances

        return region_means_and_variances(center_surround_maps(view.pixels), labels)


class Location(Plugin):
    """The distance from the disc's centre: 1 value."""

    kind = "features"
    name = "location"
    with_context: ClassVar[bool] = False

    def describe(self, view: DiscView, labels: Array) -> Array:
        from ocupipe_plugins.fundus.superpixel.features import distances_from_centre

        return distances_from_centre(labels, view.disc)


class LinearSvm(Plugin):
    """A linear support vector machine. Two-fold cross-validation picks one of `costs`."""

    kind = "classifier"
    name = "linear-svm"

    costs: tuple[PositiveFloat, ...] = Field(default=(0.0001, 0.001, 0.01, 0.1, 1.0), min_length=1)

    def fit(self, features: Array, is_cup: Array, seed: int) -> Weights:
        from ocupipe_plugins.fundus.superpixel.classifiers import fit_linear_svm

        return fit_linear_svm(features, is_cup, self.costs, seed)

    def decide(self, weights: Weights, features: Array) -> Array:
        values: Array = features @ weights["normal"] + weights["offset"]
        return values


class RbfSvm(Plugin):
    """A support vector machine with a Gaussian kernel, on `samples` superpixels at most, tuned as the linear one."""

    kind = "classifier"
    name = "rbf-svm"

    costs: tuple[PositiveFloat, ...] = Field(default=(0.3, 1.0, 3.0), min_length=1)
    samples: int = Field(default=6000, ge=10)

    def fit(self, features: Array, is_cup: Array, seed: int) -> Weights:
        from ocupipe_plugins.fundus.superpixel.classifiers import fit_rbf_svm

        return fit_rbf_svm(features, is_cup, self.costs, self.samples, seed)

    def decide(self, weights: Weights, features: Array) -> Array:
        import numpy as np
        from scipy.spatial.distance import cdist

        kernel = np.exp(-weights["gamma"] * cdist(features, weights["vectors"], "sqeuclidean"))
        return np.asarray(kernel @ weights["duals"] + weights["offset"])


class RandomForest(Plugin):
    """A random forest. Its decision value is the cup's share of the vote, stretched to run from -1 to 1."""

    kind = "classifier"
    name = "random-forest"

    trees: int = Field(default=60, ge=1)
    smallest_leaf: int = Field(default=8, ge=1)

    def fit(self, features: Array, is_cup: Array, seed: int) -> Weights:
        from ocupipe_plugins.fundus.superpixel.classifiers import fit_random_forest

        return fit_random_forest(features, is_cup, self.trees, self.smallest_leaf, seed)

    def decide(self, weights: Weights, features: Array) -> Array:
        import numpy as np

        nodes, samples = np.tile(weights["roots"], (len(features), 1)), np.arange(len(features))[:, None]
        for _ in range(int(weights["depth"])):
            above = features[samples, weights["feature"][nodes]].astype(np.float32) > weights["threshold"][nodes]
            nodes = weights["children"][nodes, above.astype(int)]
        return np.asarray(2 * weights["cup_share"][nodes].mean(axis=1) - 1)


class Mean(Plugin):
    """The mean over a square."""

    kind = "smoothing"
    name = "mean"

    size: int = Field(default=20, ge=1, le=256)

    def smooth(self, values: Array) -> Array:
        import cv2

        return cv2.blur(values, (self.size, self.size))


class Gaussian(Plugin):
    """A Gaussian blur."""

    kind = "smoothing"
    name = "gaussian"

    sigma: float = Field(default=6, gt=0, le=64)

    def smooth(self, values: Array) -> Array:
        import cv2

        return cv2.GaussianBlur(values, (0, 0), self.sigma)


class NoSmoothing(Plugin):
    """Leaves the values as they are."""

    kind = "smoothing"
    name = "none"

    def smooth(self, values: Array) -> Array:
        return values


PLUGINS: list[type[Plugin]] = [
    *(Slic, Felzenszwalb, Watershed),
    *(MeanIntensity, CenterSurround, Location),
    *(LinearSvm, RbfSvm, RandomForest),
    *(Mean, Gaussian, NoSmoothing),
]
