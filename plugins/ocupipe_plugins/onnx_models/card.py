"""The schema of `model.yaml`, which says what a network takes and what it gives. docs/onnx.md describes each key."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from pathlib import Path, PureWindowsPath
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import Field, PositiveFloat, field_validator, model_validator

from ocupipe import Quantity, UsageError
from ocupipe.config import Settings, read_settings

CARD_FILE = "model.yaml"
Layout = Literal["channels_first", "channels_last"]
Side = Annotated[int, Field(ge=8, le=4096)]


class MaskValues(NamedTuple):
    """The values that a kind of mask may hold besides 0, and those without which it cannot be measured."""

    names: Mapping[int, str]
    """In the order in which sigmoid channels are painted: each covers those before it."""
    required: Sequence[int]


MASK_VALUES = {
    "fundus": MaskValues({1: "rim", 2: "cup"}, required=(1, 2)),
    "ir": MaskValues({1: "sclera", 2: "iris", 3: "pupil"}, required=(2, 3)),
    "vessels": MaskValues({3: "vessel of either kind", 1: "artery", 2: "vein"}, required=()),
}
_MODALITY_OF_REGION = {"field": "fundus", "disc": "fundus", "iris": "ir"}


class Input(Settings):
    region: Literal["frame", "field", "disc", "iris"]
    span: float = Field(default=2, ge=1, le=20)
    size: tuple[Side, Side]
    mean: tuple[float, ...] = (0,)
    std: tuple[PositiveFloat, ...] = (1,)
    channels: Literal["rgb", "bgr", "grey"] = "rgb"
    layout: Layout = "channels_first"
    resize: Literal["stretch", "pad"] = "stretch"

    @property
    def channel_count(self) -> int:
        return 1 if self.channels == "grey" else 3

    @property
    def shape(self) -> tuple[int, ...]:
        if self.layout == "channels_last":
            return (1, *self.size, self.channel_count)
        return (1, self.channel_count, *self.size)

    @model_validator(mode="after")
    def _has_a_value_for_each_channel(self) -> Self:
        for name, values in (("mean", self.mean), ("std", self.std)):
            if len(values) not in (1, self.channel_count):
                raise ValueError(f"{name} has {len(values)} values, but the input has {self.channel_count} channel(s)")
        return self


class Output(Settings):
    mask: Literal["fundus", "ir", "vessels"] | None = None
    classes: tuple[int, ...] = ()
    category: str | None = None
    labels: tuple[str, ...] = ()
    title: str | None = None
    activation: Literal["softmax", "sigmoid", "none"] = "softmax"
    threshold: float = Field(default=0.5, gt=0, lt=1)
    layout: Layout | None = None
    name: str | None = None

    @property
    def has_independent_channels(self) -> bool:
        """For a mask: whether each channel is a probability by itself, and not one of several that sum to 1."""
        return self.activation == "sigmoid" or 0 not in self.classes

    @model_validator(mode="after")
    def _is_a_mask_or_a_category(self) -> Self:
        if self.mask and self.classes and not (self.category or self.labels):
            self._check_classes(self.mask)
            uses_threshold = self.has_independent_channels
        elif self.category and self.labels and not (self.mask or self.classes):
            self._check_labels(self.category)
            uses_threshold = len(self.labels) == 2
        else:
            raise ValueError("give either `mask` with `classes`, or `category` with `labels`")
        if "threshold" in self.model_fields_set and not uses_threshold:
            raise ValueError("`threshold` applies only to a mask with sigmoid channels, or to a category of two labels")
        return self

    def _check_classes(self, mask: str) -> None:
        values = MASK_VALUES[mask]
        legend = ", ".join(f"{value} for {name}" for value, name in sorted(values.names.items()))
        for value in self.classes:
            if value and value not in values.names:
                raise ValueError(f"`classes` has {value}, but a {mask} mask has 0 for the background, {legend}")
        for value in values.required:
            if value not in self.classes:
                raise ValueError(f"`classes` needs {value}, for the {values.names[value]}, to measure a {mask} mask")
        if not any(self.classes):
            raise ValueError(f"`classes` has only the background; a {mask} mask also has {legend}")
        if self.activation == "softmax" and 0 not in self.classes:
            raise ValueError("`classes` has no 0 for the background; add it, or set `activation: sigmoid`")

    def _check_labels(self, category: str) -> None:
        if not re.fullmatch(r"[a-z][a-z0-9_]*", category) or category.endswith(("_px", "_mm")):
            raise ValueError(
                f"the category {category!r} must be lower-case letters, digits and underscores, without _px or _mm"
            )
        if not all(label.strip() and label.isprintable() for label in self.labels):
            raise ValueError("every label must be printable text, and not empty")
        if len({label.casefold() for label in self.labels}) < max(len(self.labels), 2):
            raise ValueError("`labels` needs at least two labels, all different")

    def probability_names(self) -> list[str]:
        """The name of the measurement that holds each label's probability."""
        endings = [re.sub(r"[^a-z0-9]+", "_", label.lower()).strip("_") for label in self.labels]
        if not all(endings) or len(set(endings)) < len(endings):
            endings = [str(index) for index in range(len(self.labels))]
        return [f"{self.category}_probability_{ending}" for ending in endings]

    def quantities(self) -> list[Quantity]:
        if self.category is None:
            return []
        title = self.title or Quantity.undeclared(self.category).label
        quantities = [
            Quantity(self.category, title, categories=self.labels),
            Quantity(f"{self.category}_probability", f"{title}, probability", prominence="headline"),
        ]
        for name, label in zip(self.probability_names(), self.labels, strict=True):
            quantities.append(Quantity(name, f"{title}, probability of {label}", prominence="detail"))
        return quantities


class Card(Settings):
    file: str
    input: Input
    output: Output
    modality: Literal["fundus", "ir"] | None = None
    version: str | None = None
    licence: str | None = None
    intended_use: str | None = None

    @property
    def image_modality(self) -> str | None:
        """The modality of the images that it takes, or None if the card does not say."""
        return next(iter(self._stated_modalities().values()), None)

    def _stated_modalities(self) -> dict[str, str]:
        stated = {}
        if self.modality:
            stated[f"modality: {self.modality}"] = str(self.modality)
        if self.output.mask:
            stated[f"mask: {self.output.mask}"] = "ir" if self.output.mask == "ir" else "fundus"
        if self.input.region in _MODALITY_OF_REGION:
            stated[f"region: {self.input.region}"] = _MODALITY_OF_REGION[self.input.region]
        return stated

    @field_validator("file")
    @classmethod
    def _is_in_the_folder(cls, file: str) -> str:
        # The fingerprint covers only the model's folder, and only that is sent to a cluster.
        if PureWindowsPath(file).anchor or ".." in PureWindowsPath(file).parts:
            raise ValueError(f"the network must be inside the folder of {CARD_FILE}; give its name there")
        return file

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        stated = self._stated_modalities()
        if len(set(stated.values())) > 1:
            raise ValueError(f"{' and '.join(stated)} are for different kinds of image")
        if self.output.mask == "vessels" and self.input.region == "disc":
            raise ValueError("vessels are measured over the whole field of view; use the region field or frame")
        return self


def read_card(folder: Path) -> Card:
    if folder.is_file():
        raise UsageError(f"`model` is the file {folder}; name the folder that holds the network and its {CARD_FILE}")
    if not (folder / CARD_FILE).is_file():
        raise UsageError(f"there is no {folder / CARD_FILE} to describe the network; see docs/onnx.md")
    return read_settings(folder / CARD_FILE, Card)
