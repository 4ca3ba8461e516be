"""A kind of image, and the plugins that measure its shapes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, TypeAlias

from ocupipe.errors import UsageError
from ocupipe.model.findings import Finding
from ocupipe.model.image import Array, Photo
from ocupipe.model.quantities import Measurement
from ocupipe.model.shapes import Ellipse, Shape
from ocupipe.plugin.base import Plugin
from ocupipe.plugin.training_data import Scorer

Colour: TypeAlias = tuple[int, int, int]
# RGB. None occurs in a retina, and they differ for red-green blind eyes too.
GREEN, BLUE, AMBER = (70, 240, 130), (60, 140, 255), (255, 200, 60)


@dataclass(frozen=True)
class Structure:
    """Something that a subject's findings have a shape for, and how a reviewer may draw it."""

    name: str
    shape: type[Shape] = Ellipse
    """An Outline may be an Ellipse too."""
    colour: Colour = AMBER
    inside: str | None = None
    """The structure that it must lie within."""
    optional: bool = False
    caliper: bool = False
    """Whether the overlay marks its height."""

    @property
    def label(self) -> str:
        return self.name.replace("_", " ")


class Measurer(Plugin):
    """Adds measurements to the findings of one `subject`. A pipeline lists it, and a correction runs it again."""

    kind = "measurer"
    subject: ClassVar[str]

    def measure(self, photo: Photo, finding: Finding) -> Sequence[Measurement]:
        """From the pixels and the finding's shapes and mask. A value that they do not show is None."""
        raise NotImplementedError(f"the measurer {self.name} has no measure()")


class Subject(Plugin):
    """Tells the engine, the store, the pages and the reports all that they know of a kind of image."""

    kind = "subject"
    label: ClassVar[str]
    """A heading for its results."""
    supplementary: ClassVar[bool] = False
    """Whether it is measured on another subject's pictures. Its results then spare no other pipeline a retake."""
    structures: ClassVar[Sequence[Structure]] = ()
    """The outermost first."""
    mask_values: ClassVar[Mapping[int, str]] = {}
    mask_colours: ClassVar[Mapping[int, Colour]] = {}
    """For what no shape can show: the overlay paints these values of the mask, over the whole picture."""
    own_measurers: ClassVar[Sequence[Measurer]] = ()
    """Those that give its quantities from its shapes, whoever drew them."""
    scale_from_header: ClassVar[bool] = False
    """Whether a header's pixel spacing can be believed for such images."""
    side_by_side: ClassVar[bool] = False
    """Whether a patient's page and report set two visits beside each other, as before and after surgery."""
    rulers: ClassVar[Sequence[str]] = ()
    """What a folder may name as its `ruler`. Measurers find the choice in `photo.setup`."""

    def structure(self, name: str) -> Structure:
        return next((each for each in self.structures if each.name == name), Structure(name))

    def shapes_fault(self, shapes: Mapping[str, Shape | None]) -> str | None:
        """Return why a grader's shapes are impossible together, or None. They are given upright."""
        return None

    def paint(self, size: tuple[int, ...], shapes: Mapping[str, Shape | None], earlier: Finding | None) -> Array | None:
        """The mask of these shapes, on (rows, columns). `earlier` is the finding that a reviewer is correcting."""
        return earlier.mask if earlier else None

    def finding(self, photo: Photo, shapes: Mapping[str, Shape | None], earlier: Finding | None = None) -> Finding:
        """The mask and the measurements that follow from a shape for each structure."""
        finding = Finding(self.name, [], shapes, self.paint(photo.pixels.shape[:2], shapes, earlier))
        return measured(photo, finding, self.own_measurers)

    def owns(self, mask: Array) -> bool:
        """Whether a labelled mask looks like one of this subject's."""
        return False

    def scorer(self) -> Scorer:
        """What `ocupipe evaluate` and `compare` judge its findings by."""
        raise UsageError(f"the subject {self.name} has no scorer")

    def sample(self) -> tuple[Photo, Finding] | None:
        """An easy image and its rough truth, on which `ocupipe.testing` tries plugins."""
        return None


def measured(photo: Photo, finding: Finding, measurers: Iterable[Measurer]) -> Finding:
    for measurer in measurers:
        if measurer.subject == finding.subject:
            finding = finding.with_measurements(measurer.measure(photo, finding))
    return finding
