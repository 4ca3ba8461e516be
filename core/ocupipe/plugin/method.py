"""The plugin that a pipeline is built on."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from inspect import unwrap
from typing import Annotated, Any, ClassVar

from pydantic import GetCoreSchemaHandler
from pydantic_core import core_schema

from ocupipe.errors import Ungradable, UsageError
from ocupipe.model.findings import Answer, Finding, Position, Refusal, each_eye
from ocupipe.model.image import Box, Photo
from ocupipe.model.recording import Recording
from ocupipe.plugin.base import Plugin, Stage
from ocupipe.plugin.subject import Measurer, measured
from ocupipe.plugin.training_data import Adaptation, LabelledSet, Scorer, TrainingRun
from ocupipe.stages import Assessor, Gate, Splitter


class PipelineName:
    """Marks a parameter that names another pipeline, as in ``inner: Annotated[Method, PipelineName()]``.

    The config gives the pipeline's name, and the parameter then holds that pipeline's method.
    """

    def __get_pydantic_core_schema__(self, source: Any, handler: GetCoreSchemaHandler) -> core_schema.CoreSchema:
        return core_schema.with_info_plain_validator_function(lambda name, info: info.context["method_of"](name))


class Method(Plugin):
    """A plugin that turns an image into a finding. A pipeline is a method with values for its parameters.

    A subclass implements `analyse`. Callers use `measure`, which runs the stages below around it.

    Parameters
    ----------
    splitter : Splitter, optional
        Divides an image of two eyes, so that each is measured separately.
    assessor : Assessor, optional
        Adds the image's quality and similar observations to each finding and each refusal.
    gates : sequence of Gate
        Refuse an image before it is analysed, or a finding afterwards.
    measurers : sequence of Measurer
        Add measurements to each finding.

    Attributes
    ----------
    adapts_to : str or None
        The modality whose outlines `adapt` learns from, if the method implements it.
    """

    kind = "method"
    adapts_to: ClassVar[str | None] = None

    splitter: Annotated[Splitter, Stage("splitter")] | None = None
    assessor: Annotated[Assessor, Stage("assessor")] | None = None
    gates: tuple[Annotated[Gate, Stage("gate")], ...] = ()
    measurers: tuple[Annotated[Measurer, Stage("measurer")], ...] = ()

    def recipe(self) -> dict[str, Any]:
        # An optional stage that is not used leaves the fingerprint unchanged.
        optional = ("splitter", "assessor", "measurers")
        return {name: value for name, value in super().recipe().items() if value or name not in optional}

    def analyse(self, photo: Photo) -> Answer:
        """Return a Finding, or a Finding or Refusal for each of two eyes; or raise Ungradable."""
        raise NotImplementedError(f"the method {self.name} has no analyse()")

    def analyse_recording(self, recording: Recording) -> Answer:
        """As `analyse`, for a video. By default it goes to the first pipeline in the parameters that takes videos."""
        for part in self.parts():
            if isinstance(part, Method) and unwrap(type(part).analyse_recording) is not Method.analyse_recording:
                return part.measure_recording(recording)
        raise Ungradable("The file is a video, but this pipeline measures only still images.", cause="modality")

    def model_inputs(self) -> Mapping[str, Any] | None:
        """The recipes of the stages that the parameter `model` must have been trained with; None if untrained."""
        return None

    def train(self, sets: Sequence[LabelledSet], run: TrainingRun) -> Mapping[str, Any]:
        """Write a model's files into `run.folder`, and return facts about the training to keep with them."""
        raise UsageError(f"the method {self.name} has nothing to train")

    def adapt(self, sets: Sequence[LabelledSet], run: TrainingRun) -> Adaptation:
        """Fit its own model to these outlines in seconds, and write the result into `run.folder`."""
        raise NotImplementedError(f"the method {self.name} has no adapt()")

    def scorer(self, labelled: LabelledSet) -> Scorer | None:
        """Return the scorer that `ocupipe evaluate` uses for this method, or None for the modality's own."""
        return None

    def measure(self, photo: Photo) -> Answer:
        """Return the result of `analyse` with all stages applied, or raise Ungradable."""
        try:
            return self._measure(photo)
        except Ungradable as refusal:
            raise self._explained(photo, refusal) from None

    def _measure(self, photo: Photo) -> Answer:
        if self.splitter and not photo.is_part and (boxes := self.splitter.split(photo)):
            return [self._measure_part(photo, boxes[0], "left"), self._measure_part(photo, boxes[1], "right")]
        for gate in self.gates:
            gate.before(photo)
        answer = self.analyse(photo)
        if isinstance(answer, Finding):
            return self._completed(photo, answer)
        return [self._completed_or_refused(photo, eye) if isinstance(eye, Finding) else eye for eye in answer]

    def measure_recording(self, recording: Recording) -> Answer:
        """Return the result of `analyse_recording`, with the measurers run on each frame. Gates do not run."""
        return [
            measured(Photo(eye.frame, setup=recording.setup), eye, self.measurers)
            if isinstance(eye, Finding) and eye.frame is not None
            else eye
            for eye in each_eye(self.analyse_recording(recording))
        ]

    def _measure_part(self, photo: Photo, box: Box, position: Position) -> Finding | Refusal:
        from ocupipe.geometry.placing import from_part

        try:
            eye, *others = each_eye(self.measure(photo.part(box)))
        except Ungradable as error:
            return Refusal.from_error(error, position)
        if others:
            raise Ungradable("The image holds more than two eyes.")
        return replace(from_part(eye, box, photo.pixels.shape) if isinstance(eye, Finding) else eye, position=position)

    def all_measurers(self) -> list[Measurer]:
        """Return the measurers of the pipelines that it passes images to, and then its own."""
        return [each for part in list(self.parts())[::-1] if isinstance(part, Method) for each in part.measurers]

    def _completed(self, photo: Photo, finding: Finding) -> Finding:
        if self.assessor:
            finding = self.assessor.complete(photo, finding)
        finding = measured(photo, finding, self.measurers)
        for gate in self.gates:
            gate.after(photo, finding)
        return finding

    def _completed_or_refused(self, photo: Photo, finding: Finding) -> Finding | Refusal:
        try:
            return self._completed(photo, finding)
        except Ungradable as error:
            if finding.position is None:
                raise
            refusal = Refusal.from_error(self._explained(photo, error), finding.position)
            return replace(refusal, subject=finding.subject)

    def _explained(self, photo: Photo, refusal: Ungradable) -> Ungradable:
        return self.assessor.explain(photo, refusal) if self.assessor else refusal
