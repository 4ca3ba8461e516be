"""The settings that derived results depend on. The database keeps a copy, so that every program derives the same."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from ocupipe.model.catalogue import QuantityCatalogue


@dataclass(frozen=True)
class ClinicSettings:
    catalogue: QuantityCatalogue = field(default_factory=QuantityCatalogue)
    camera_aliases: Mapping[str, str] = field(default_factory=dict)
    """Each other name of a camera or device, with the camera's main name."""
    outline_quantities: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """For each modality, the quantities that follow from its outlines, whoever drew them."""

    def is_supplementary(self, modality: str | None) -> bool:
        return modality is not None and self.catalogue.subject(modality).supplementary

    def main_quantities(self, modality: str) -> list[str]:
        """Return the quantities that an examination of this modality is for."""
        names = self.outline_quantities.get(modality, ())
        return [name for name in names if self.catalogue.quantity(name).prominence == "lead"] or list(names)
