"""Measure eye images with swappable plugins. This module has `measure`, `measure_many` and all that a plugin needs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ocupipe import telemetry
from ocupipe.errors import RefusalCause, Ungradable, UsageError
from ocupipe.model import identity
from ocupipe.model.findings import DISCLAIMER, Answer, Finding, Refusal
from ocupipe.model.flags import FlagRule
from ocupipe.model.identity import Claim, Eye
from ocupipe.model.image import Array, Box, Photo, Weights
from ocupipe.model.messages import (
    Alert,
    Figure,
    Filing,
    GraderFinding,
    Reading,
    Report,
    Signature,
    Study,
    UnmeasuredEye,
)
from ocupipe.model.quantities import Measurement, Quantity
from ocupipe.model.recording import Frame, Recording, Trace
from ocupipe.model.setup import Flash, Setup
from ocupipe.model.shapes import Curve, Ellipse, Outline, Point, Shape
from ocupipe.model.stage_values import Disc, DiscView, EdgeMaps, Lid, Sighting
from ocupipe.plugin import contracts, model_folder
from ocupipe.plugin.base import ModelFolder, Plugin, Stage
from ocupipe.plugin.hookspecs import hookimpl
from ocupipe.plugin.identity import IdentityReader
from ocupipe.plugin.kinds import Kind
from ocupipe.plugin.method import Method, PipelineName
from ocupipe.plugin.output import OUTPUT_KIND, Output, Refused, TryLater, Unreachable
from ocupipe.plugin.subject import AMBER, BLUE, GREEN, Measurer, Structure, Subject
from ocupipe.plugin.training_data import Adaptation, Example, LabelledSet, Scorer, TrainingRun

if TYPE_CHECKING:
    from ocupipe.engine.measuring import Result, measure, measure_many
    from ocupipe.engine.tables import to_dataframe
    from ocupipe.training.tally import Tally, plot_curves

telemetry.turn_off()

__all__ = [
    "AMBER",
    "BLUE",
    "DISCLAIMER",
    "GREEN",
    "OUTPUT_KIND",
    "Adaptation",
    "Alert",
    "Answer",
    "Array",
    "Box",
    "Claim",
    "Curve",
    "Disc",
    "DiscView",
    "EdgeMaps",
    "Ellipse",
    "Example",
    "Eye",
    "Figure",
    "Filing",
    "Finding",
    "FlagRule",
    "Flash",
    "Frame",
    "GraderFinding",
    "IdentityReader",
    "Kind",
    "LabelledSet",
    "Lid",
    "Measurement",
    "Measurer",
    "Method",
    "ModelFolder",
    "Outline",
    "Output",
    "Photo",
    "PipelineName",
    "Plugin",
    "Point",
    "Quantity",
    "Reading",
    "Recording",
    "Refusal",
    "RefusalCause",
    "Refused",
    "Report",
    "Result",
    "Scorer",
    "Setup",
    "Shape",
    "Sighting",
    "Signature",
    "Stage",
    "Structure",
    "Study",
    "Subject",
    "Tally",
    "Trace",
    "TrainingRun",
    "TryLater",
    "Ungradable",
    "UnmeasuredEye",
    "Unreachable",
    "UsageError",
    "Weights",
    "contracts",
    "hookimpl",
    "identity",
    "measure",
    "measure_many",
    "model_folder",
    "plot_curves",
    "to_dataframe",
]
_LAZY_EXPORTS = {
    "measure": "engine.measuring",
    "measure_many": "engine.measuring",
    "Result": "engine.measuring",
    "to_dataframe": "engine.tables",
    "Tally": "training.tally",
    "plot_curves": "training.tally",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY_EXPORTS:
        raise AttributeError(f"module 'ocupipe' has no attribute {name!r}")
    return getattr(import_module(f"ocupipe.{_LAZY_EXPORTS[name]}"), name)


def __dir__() -> list[str]:
    """Include the lazy names, so that completion and the API reference find them."""
    return sorted({*globals(), *_LAZY_EXPORTS})
