"""Measure eye images with swappable plugins. This module holds `measure`, and what a plugin needs to register."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ocupipe import telemetry
from ocupipe.errors import Ungradable, UsageError
from ocupipe.model.findings import Answer, Finding, Refusal
from ocupipe.model.flags import FlagRule
from ocupipe.model.identity import Claim, Eye
from ocupipe.model.image import Array, Box, Photo, Weights
from ocupipe.model.messages import Alert, Report
from ocupipe.model.quantities import Measurement, Quantity
from ocupipe.model.recording import Frame, Recording, Trace
from ocupipe.model.setup import Setup
from ocupipe.model.shapes import Curve, Ellipse, Outline, Point, Shape
from ocupipe.model.stage_values import Disc, DiscView, EdgeMaps, Lid, Sighting
from ocupipe.plugin import contracts, model_folder
from ocupipe.plugin.base import ModelFolder, Plugin, Stage
from ocupipe.plugin.hookspecs import hookimpl
from ocupipe.plugin.identity import IdentityReader
from ocupipe.plugin.kinds import Kind
from ocupipe.plugin.method import Method, PipelineName
from ocupipe.plugin.output import Output, Refused, TryLater, Unreachable
from ocupipe.plugin.subject import AMBER, BLUE, GREEN, Measurer, Structure, Subject
from ocupipe.plugin.training_data import Adaptation, Example, LabelledSet, Scorer, TrainingRun

if TYPE_CHECKING:
    from ocupipe.engine.measuring import Result, measure
    from ocupipe.engine.tables import to_dataframe

telemetry.turn_off()

__all__ = [
    "AMBER",
    "BLUE",
    "GREEN",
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
    "Finding",
    "FlagRule",
    "Frame",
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
    "Recording",
    "Refusal",
    "Refused",
    "Report",
    "Result",
    "Scorer",
    "Setup",
    "Shape",
    "Sighting",
    "Stage",
    "Structure",
    "Subject",
    "Trace",
    "TrainingRun",
    "TryLater",
    "Ungradable",
    "Unreachable",
    "UsageError",
    "Weights",
    "contracts",
    "hookimpl",
    "measure",
    "model_folder",
    "to_dataframe",
]
_LOADED_WHEN_WANTED = {"measure": "measuring", "Result": "measuring", "to_dataframe": "tables"}


def __getattr__(name: str) -> Any:
    if name not in _LOADED_WHEN_WANTED:
        raise AttributeError(f"module 'ocupipe' has no attribute {name!r}")
    return getattr(import_module(f"ocupipe.engine.{_LOADED_WHEN_WANTED[name]}"), name)
