"""What each kind of stage must do. A plugin of a kind is any `Plugin` with these members."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Protocol

from ocupipe.errors import Ungradable
from ocupipe.model.findings import Finding
from ocupipe.model.image import Array, Box, Photo, Weights
from ocupipe.model.shapes import Ellipse
from ocupipe.model.stage_values import Disc, DiscView, EdgeMaps, Sighting


class Named(Protocol):
    """What every stage has from `Plugin`."""

    name: ClassVar[str]

    def recipe(self) -> dict[str, Any]:
        """Return the name, version and parameters, from which the fingerprint is made."""

    def __hash__(self) -> int:
        """A plugin is frozen, so it can be a key of `Photo.remember`."""


class Locator(Named, Protocol):
    """The kind `locator`: it finds the modality of an image, and the approximate place of the disc or iris."""

    def locate(self, photo: Photo) -> Sighting:
        """Return what the whole image shows, and approximately where."""


class Splitter(Named, Protocol):
    """The kind `splitter`: it divides an image of two eyes."""

    def split(self, photo: Photo) -> Sequence[Box]:
        """Find the two parts of an image of two eyes. It may raise Ungradable.

        Parameters
        ----------
        photo : Photo
            The whole image.

        Returns
        -------
        sequence of Box
            The left and the right part in pixels, or no box if the image is not of two eyes.
        """


class Assessor(Named, Protocol):
    """Adds what is known of an image to its result, whether the image was measured or refused."""

    def complete(self, photo: Photo, finding: Finding) -> Finding:
        """Return the finding with its quality and any further observations, or raise Ungradable."""

    def explain(self, photo: Photo, refusal: Ungradable) -> Ungradable:
        """Return the refusal with its quality, its true cause and any values that are valid all the same."""


class DiscFinder(Named, Protocol):
    """The kind `disc`: it outlines the optic disc."""

    def find(self, photo: Photo) -> Disc:
        """Outline the optic disc in a whole photograph or a crop, or raise Ungradable."""


class Superpixels(Named, Protocol):
    """The kind `superpixels`: it divides the view of a disc into small regions of similar colour."""

    def segment(self, pixels: Array) -> Array:
        """Divide an image into superpixels.

        Parameters
        ----------
        pixels : (rows, columns, 3) ndarray of uint8
            RGB.

        Returns
        -------
        (rows, columns) ndarray of int
            The label of the superpixel that each pixel belongs to.
        """


class Features(Named, Protocol):
    """The kind `features`: it describes each superpixel by a row of numbers."""

    with_context: ClassVar[bool]
    """Whether the four neighbours' values are added to each superpixel's own."""

    def describe(self, view: DiscView, labels: Array) -> Array:
        """Compute the features of each superpixel.

        Parameters
        ----------
        view : DiscView
            The crop around the disc.
        labels : (rows, columns) ndarray of int
            The superpixels, numbered from 0 without a gap.

        Returns
        -------
        (superpixels, features) ndarray
        """


class Classifier(Named, Protocol):
    """The kind `classifier`: it learns which superpixels belong to the cup."""

    def fit(self, features: Array, is_cup: Array, seed: int) -> Weights:
        """Train the classifier.

        Parameters
        ----------
        features : (samples, features) ndarray
            They are standardised, and both classes have the same number of samples.
        is_cup : (samples,) ndarray of bool
        seed : int
            The same seed and samples must give the same weights.

        Returns
        -------
        dict of str to ndarray
            The weights. They are saved without pickling, so they must be plain arrays.
        """

    def decide(self, weights: Weights, features: Array) -> Array:
        """Classify superpixels.

        Parameters
        ----------
        weights : dict of str to ndarray
            What `fit` returned.
        features : (samples, features) ndarray

        Returns
        -------
        (samples,) ndarray of float
            The decision values, which are positive for the cup.
        """


class Smoothing(Named, Protocol):
    """The kind `smoothing`: it smooths the decision values before the cup is outlined."""

    def smooth(self, values: Array) -> Array:
        """Return a smoothed copy of a (rows, columns) float32 image of decision values."""


class EllipseFitter(Named, Protocol):
    """The kind `ellipse`: it fits an ellipse to the points of a boundary."""

    def fit(self, points: Array) -> Ellipse | None:
        """Fit an ellipse.

        Parameters
        ----------
        points : (n, 2) ndarray of float
            x and y, in pixels.

        Returns
        -------
        Ellipse or None
            None if the points do not describe an ellipse.
        """


class Channels(Named, Protocol):
    """The kind `channels`: it computes the images from which an edge detector takes its features."""

    def compute(self, grey: Array) -> Array:
        """Compute one or more channels.

        Parameters
        ----------
        grey : (rows, columns) ndarray of float32
            From 0 to 1.

        Returns
        -------
        (rows, columns) or (rows, columns, channels) ndarray
            The values may have any range.
        """


class Edges(Named, Protocol):
    """The kind `edges`: it detects the boundaries of the pupil, the iris and the eyelids."""

    learns: ClassVar[bool]
    """Whether `fit` must run before `detect` can."""

    def fit(
        self, views: Sequence[Callable[[], tuple[Array, Array]]], channels: Sequence[Channels], seed: int
    ) -> Weights:
        """Train the detector.

        Parameters
        ----------
        views : sequence of callable
            Each returns a grey image, as `Channels.compute` takes it, and its (rows, columns) infrared mask.
        channels : sequence of Channels
        seed : int
            The same seed and views must give the same weights.

        Returns
        -------
        dict of str to ndarray
            The weights, as plain arrays.
        """

    def detect(self, grey: Array, channels: Sequence[Channels], weights: Weights) -> EdgeMaps:
        """Return edge maps of the size of `grey`, a (rows, columns) float32 image from 0 to 1."""


class Gate(Named, Protocol):
    """The kind `gate`: it refuses an image before or after the analysis."""

    def before(self, photo: Photo) -> None:
        """Raise Ungradable if the image is not worth analysing."""

    def after(self, photo: Photo, finding: Finding) -> None:
        """Raise Ungradable if the finding is not reliable."""
