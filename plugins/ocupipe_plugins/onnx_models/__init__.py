"""The method `onnx`, which runs anyone's ONNX network as its `model.yaml` describes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import Field, ModelWrapValidatorHandler, ValidationInfo, model_validator

from ocupipe import Eye, Finding, Measurement, Method, ModelFolder, Photo, Quantity, Stage, Ungradable, UsageError
from ocupipe.stages import DiscFinder, EllipseFitter, Gate, Locator
from ocupipe_plugins.ellipses import Direct
from ocupipe_plugins.fundus.methods import DiscNetwork
from ocupipe_plugins.gates import NOT_AN_EYE
from ocupipe_plugins.networks import LocatorNetwork
from ocupipe_plugins.onnx_models.card import MASK_VALUES, Card, read_card
from ocupipe_plugins.vessels.method import vessel_finding

if TYPE_CHECKING:
    from ocupipe import Array
    from ocupipe_plugins.onnx_models.cropping import Crop
    from ocupipe_plugins.onnx_models.network import Network

_PIPELINE_OF_MASK = {"fundus": "fundus", "ir": "ir", "vessels": "fundus-vessels"}
_PIPELINE_OF_REGION = {"disc": "fundus", "iris": "ir"}
_PIPELINE_OF_MODALITY = {"fundus": "fundus-vessels", "ir": "ir"}
_INHERITED_STAGES = ("splitter", "assessor", "gates", "locator", "disc_gates")


class OnnxModel(Method):
    """Runs a segmentation network or a classifier. `model` is a folder with the network and its `model.yaml`.

    Stages that the config does not name are those of the shipped pipeline for the same kind of image.
    """

    name = "onnx"

    model: ModelFolder
    providers: tuple[str, ...] = Field(default=("CPUExecutionProvider",), min_length=1)
    """ONNX Runtime's execution providers, in order of preference."""
    locator: Annotated[Locator, Stage("locator")] = LocatorNetwork()
    disc: Annotated[DiscFinder, Stage("disc")] = DiscNetwork()
    ellipse: Annotated[EllipseFitter, Stage("ellipse")] = Direct()
    disc_gates: tuple[Annotated[Gate, Stage("gate")], ...] = ()
    least_disc_confidence: float = Field(default=0.6, ge=0, le=1)

    @model_validator(mode="wrap")
    @classmethod
    def _add_default_stages(cls, given: Any, validate: ModelWrapValidatorHandler[Self], info: ValidationInfo) -> Self:
        method = validate(given)
        if info.context and isinstance(given, dict):
            # An invalid card must stop only this pipeline, so it is reported by `check` and not here.
            with suppress(UsageError):
                return validate(_default_stages(read_card(method.model), info.context["registry"].pipelines) | given)
        return method

    @cached_property
    def card(self) -> Card:
        return read_card(self.model)

    @cached_property
    def network(self) -> Network:
        from ocupipe_plugins.onnx_models.network import Network

        return Network(self.model / self.card.file, self.card, self.providers)

    def declared_quantities(self) -> Sequence[Quantity]:
        return self.card.output.quantities()

    def declared_modalities(self) -> Sequence[str]:
        try:
            modality = self.card.output.mask or self.card.image_modality
        except UsageError:
            return ()
        return (modality,) if modality else ("fundus", "ir")

    def check(self) -> None:
        self.network.check()

    def notes(self) -> Sequence[str]:
        card = self.card
        facts = {"version": card.version, "licence": card.licence, "intended use": card.intended_use}
        stated = [f"{name}: {value}" for name, value in facts.items() if value]
        return [f"{card.file} ran on {self.providers[0]} and fits its card", *stated]

    def analyse(self, photo: Photo) -> Finding:
        from ocupipe_plugins.onnx_models import cropping, masks

        card, disc = self.card, None
        modality = card.image_modality or self.locator.locate(photo).subject
        if modality is None:
            raise Ungradable(NOT_AN_EYE)
        if card.input.region == "disc":
            disc = self.disc.find(photo)
        crop = cropping.choose_crop(photo, card.input, self.locator, disc)
        pixels = crop.cut(photo.pixels, card.input.size)
        photo.sketch("network input", pixels)
        probabilities = self.network.predict(pixels)
        if card.output.mask is None:
            return self._classified(probabilities, modality, disc.apparent_eye if disc else None)
        by_value = masks.by_mask_value(probabilities, card.output)
        for value, name in MASK_VALUES[card.output.mask].names.items():
            if value in card.output.classes:
                photo.sketch(f"probability of {name}", by_value[value])
        return self._segmented(photo, by_value, crop)

    def _segmented(self, photo: Photo, by_value: Array, crop: Crop) -> Finding:
        from ocupipe_plugins.onnx_models import masks

        if self.card.output.mask == "fundus":
            return masks.disc_and_cup(photo, by_value, crop, self._apparent_eye(photo))
        if self.card.output.mask == "ir":
            return masks.iris_and_pupil(photo, by_value, crop, self.ellipse, self.card.output.classes)
        mask, confidence = masks.vessel_mask(photo, by_value, crop)
        return vessel_finding(photo, mask, confidence, self.disc, self.disc_gates, self.least_disc_confidence)

    def _apparent_eye(self, photo: Photo) -> Eye | None:
        try:
            return self.disc.find(photo).apparent_eye
        except Ungradable:
            return None

    def _classified(self, probabilities: Array, modality: str, apparent_eye: Eye | None) -> Finding:
        output = self.card.output
        assert output.category is not None
        index = int(probabilities.argmax())
        if "threshold" in output.model_fields_set:
            index = 1 if probabilities[1] >= output.threshold else 0
        measurements = [Measurement(f"{output.category}_probability", probabilities[index])]
        measurements += map(Measurement, output.probability_names(), probabilities)
        categories = {output.category: output.labels[index]}
        confidence = float(probabilities[index])
        return Finding(modality, measurements, categories=categories, confidence=confidence, apparent_eye=apparent_eye)


def _default_stages(card: Card, pipelines: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    if card.image_modality is None:
        shared = {name: choice for name, choice in pipelines["fundus"].items() if name in ("splitter", "assessor")}
        return shared | {"gates": ["blank", "quality"]}
    # The limit of the gate `confidence` is tuned to the shipped network, so it means nothing for another.
    unsuited_gates = {"confidence"}
    if card.output.mask:
        shipped = pipelines[_PIPELINE_OF_MASK[card.output.mask]]
    else:
        shipped = pipelines[_PIPELINE_OF_REGION.get(card.input.region) or _PIPELINE_OF_MODALITY[card.image_modality]]
        unsuited_gates.add("vessel-view")
    stages = {name: shipped[name] for name in _INHERITED_STAGES if name in shipped}
    stages["gates"] = [gate for gate in stages["gates"] if _name_of(gate) not in unsuited_gates]
    return stages


def _name_of(choice: str | Mapping[str, Any]) -> str:
    return choice if isinstance(choice, str) else choice["use"]
