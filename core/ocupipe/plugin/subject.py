"""The plugin that describes a modality, and the plugins that measure its shapes."""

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
# RGB. These colours do not occur in a retina, and people with red-green colour blindness can tell them apart.
GREEN, BLUE, AMBER = (70, 240, 130), (60, 140, 255), (255, 200, 60)


@dataclass(frozen=True)
class Structure:
    """A part of the eye that a modality's findings have a shape for, and how a grader may draw it.

    Attributes
    ----------
    name : str
        Its key in `Finding.shapes`.
    shape : type
        Ellipse, Outline, Curve or Point. A structure that is an Outline may also be drawn as an Ellipse.
    colour : (red, green, blue)
        From 0 to 255.
    inside : str, optional
        The name of the structure that it must lie within.
    optional : bool
        Whether a finding may lack it.
    caliper : bool
        Whether the overlay marks its height.
    """

    name: str
    shape: type[Shape] = Ellipse
    colour: Colour = AMBER
    inside: str | None = None
    optional: bool = False
    caliper: bool = False

    @property
    def label(self) -> str:
        """The name, as people read it."""
        return self.name.replace("_", " ")


class Measurer(Plugin):
    """A plugin that adds measurements to findings. It runs again whenever a grader corrects the shapes.

    Attributes
    ----------
    subject : str
        The modality whose findings it measures.
    """

    kind = "measurer"
    subject: ClassVar[str]

    def measure(self, photo: Photo, finding: Finding) -> Sequence[Measurement]:
        """Return measurements from the pixels and the finding. A value that the image does not show is None."""
        raise NotImplementedError(f"the measurer {self.name} has no measure()")


class Subject(Plugin):
    """A plugin that describes a modality to the engine, the record, the pages and the reports.

    Attributes
    ----------
    label : str
        A heading for its results.
    supplementary : bool
        Whether it is measured on another modality's images. Its results never close a retake that another pipeline
        asked for.
    structures : sequence of Structure
        What its findings have shapes for, with the outermost first.
    mask_values : mapping of int to str
        The name of each value in its masks.
    mask_colours : mapping of int to (red, green, blue)
        The mask values that the overlay paints, for things that no shape can show.
    own_measurers : sequence of Measurer
        Those that compute its quantities from its shapes, whoever drew them.
    scale_from_header : bool
        Whether the pixel spacing in a file's header is reliable for such images.
    side_by_side : bool
        Whether a patient's report shows two visits beside each other, such as before and after surgery.
    rulers : sequence of str
        What a folder may name as its `ruler`. Measurers find the choice in `photo.setup`.
    """

    kind = "subject"
    label: ClassVar[str]
    supplementary: ClassVar[bool] = False
    structures: ClassVar[Sequence[Structure]] = ()
    mask_values: ClassVar[Mapping[int, str]] = {}
    mask_colours: ClassVar[Mapping[int, Colour]] = {}
    own_measurers: ClassVar[Sequence[Measurer]] = ()
    scale_from_header: ClassVar[bool] = False
    fixed_size: ClassVar[bool] = False
    """Whether a camera gives all such images one size. A black image of another size is then of another modality."""
    side_by_side: ClassVar[bool] = False
    rulers: ClassVar[Sequence[str]] = ()

    def structure(self, name: str) -> Structure:
        """Return the structure of this name, or one with default settings if none is declared."""
        return next((each for each in self.structures if each.name == name), Structure(name))

    def shapes_fault(self, shapes: Mapping[str, Shape | None]) -> str | None:
        """Return why a grader's shapes are impossible together, or None. They are given upright."""
        return None

    def paint(self, size: tuple[int, ...], shapes: Mapping[str, Shape | None], earlier: Finding | None) -> Array | None:
        """Return the mask of these shapes, of `size` (rows, columns). `earlier` is the finding being corrected."""
        return earlier.mask if earlier else None

    def finding(self, photo: Photo, shapes: Mapping[str, Shape | None], earlier: Finding | None = None) -> Finding:
        """Return a finding with these shapes, and the mask and measurements that follow from them."""
        finding = Finding(self.name, [], shapes, self.paint(photo.pixels.shape[:2], shapes, earlier))
        return measured(photo, finding, self.own_measurers)

    def owns(self, mask: Array) -> bool:
        """Return whether a labelled mask looks like one of this modality's."""
        return False

    def scorer(self) -> Scorer:
        """Return the scorer by which `ocupipe evaluate` and `compare` judge its findings."""
        raise UsageError(f"the modality {self.name} has no scorer")

    def sample(self) -> tuple[Photo, Finding] | None:
        """Return an easy image and its approximate finding, on which `ocupipe.testing` tries plugins."""
        return None


def measured(photo: Photo, finding: Finding, measurers: Iterable[Measurer]) -> Finding:
    """Return the finding with the measurements of those `measurers` that are for its modality."""
    for measurer in measurers:
        if measurer.subject == finding.subject:
            finding = finding.with_measurements(measurer.measure(photo, finding))
    return finding
