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

    def recipe(self) -> dict[str, Any]: ...


class Locator(Named, Protocol):
    def locate(self, photo: Photo) -> Sighting:
        """Tell what a whole image shows, and roughly where."""


class Splitter(Named, Protocol):
    def split(self, photo: Photo) -> Sequence[Box]:
        """The left and the right part of an image of two eyes; none for any other. It may raise Ungradable."""


class Assessor(Named, Protocol):
    """Adds what is known of an image to its result, whether the image was measured or refused."""

    def complete(self, photo: Photo, finding: Finding) -> Finding:
        """Return the finding with its quality and any further observations, or raise Ungradable."""

    def explain(self, photo: Photo, refusal: Ungradable) -> Ungradable:
        """Return the refusal with its quality, its true cause and any values that are valid all the same."""


class DiscFinder(Named, Protocol):
    def find(self, photo: Photo) -> Disc:
        """Outline the optic disc in a whole photograph or a crop, or raise Ungradable."""


class Superpixels(Named, Protocol):
    def segment(self, pixels: Array) -> Array:
        """Map (rows, columns, 3) RGB to (rows, columns) integer labels."""


class Features(Named, Protocol):
    with_context: ClassVar[bool]
    """Whether the four neighbours' values are added to each superpixel's own."""

    def describe(self, view: DiscView, labels: Array) -> Array:
        """Give (superpixels, values) for `labels` that run from 0 without a gap."""


class Classifier(Named, Protocol):
    def fit(self, features: Array, is_cup: Array, seed: int) -> Weights:
        """Learn from standardised (samples, values) with both classes equally many. Return plain arrays."""

    def decide(self, weights: Weights, features: Array) -> Array:
        """Give (samples,) decision values, positive for the cup."""


class Smoothing(Named, Protocol):
    def smooth(self, values: Array) -> Array:
        """Map a (rows, columns) float32 image of decision values to another."""


class EllipseFitter(Named, Protocol):
    def fit(self, points: Array) -> Ellipse | None:
        """Fit (n, 2) points of x and y. None if they describe no ellipse."""


class Channels(Named, Protocol):
    def compute(self, grey: Array) -> Array:
        """Map (rows, columns) float32 from 0 to 1 to (rows, columns) or (rows, columns, k), in any range."""


class Edges(Named, Protocol):
    learns: ClassVar[bool]
    """Whether `fit` must run before `detect` can."""

    def fit(
        self, views: Sequence[Callable[[], tuple[Array, Array]]], channels: Sequence[Channels], seed: int
    ) -> Weights:
        """Learn from views that each give a grey image, as `Channels` takes it, and its infrared mask."""

    def detect(self, grey: Array, channels: Sequence[Channels], weights: Weights) -> EdgeMaps:
        """Give maps of the grey image's size."""


class Gate(Named, Protocol):
    def before(self, photo: Photo) -> None:
        """Raise Ungradable if the image is not worth analysing."""

    def after(self, photo: Photo, finding: Finding) -> None:
        """Raise Ungradable if the finding is not reliable."""
