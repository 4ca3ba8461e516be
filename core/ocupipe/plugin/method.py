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
from ocupipe.stages import Gate, Splitter


class PipelineName:
    """In `Annotated[Method, PipelineName()]`: the parameter names another pipeline, and holds its method."""

    def __get_pydantic_core_schema__(self, source: Any, handler: GetCoreSchemaHandler) -> core_schema.CoreSchema:
        return core_schema.with_info_plain_validator_function(lambda name, info: info.context["method_of"](name))


class Method(Plugin):
    """A recipe from an image to a finding. Its parameters name the stages that it uses."""

    kind = "method"
    adapts_to: ClassVar[str | None] = None
    """The subject whose outlines `adapt` learns from, if the method has one."""

    splitter: Annotated[Splitter, Stage("splitter")] | None = None
    gates: tuple[Annotated[Gate, Stage("gate")], ...] = ()
    measurers: tuple[Annotated[Measurer, Stage("measurer")], ...] = ()

    def recipe(self) -> dict[str, Any]:
        # Naming none of these is no choice, so it leaves the fingerprint alone.
        return {
            name: value for name, value in super().recipe().items() if value or name not in ("measurers", "splitter")
        }

    def analyse(self, photo: Photo) -> Answer:
        """Give a Finding, or for two eyes a Finding or Refusal for each; or raise Ungradable."""
        raise NotImplementedError(f"the method {self.name} has no analyse()")

    def analyse_recording(self, recording: Recording) -> Answer:
        """As `analyse`, for a video. By default it goes to the first pipeline in the parameters that takes videos."""
        for part in self.parts():
            if isinstance(part, Method) and unwrap(type(part).analyse_recording) is not Method.analyse_recording:
                return part.measure_recording(recording)
        raise Ungradable("The file is a video, but this pipeline measures only still pictures.")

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
        """What `ocupipe evaluate` judges this method by, if not by the scorer of the set's subject."""
        return None

    def measure(self, photo: Photo) -> Answer:
        """`analyse` and the measurers, guarded by the gates. Two eyes are told apart first, and each goes by itself."""
        if self.splitter and not photo.is_part and (boxes := self.splitter.split(photo)):
            return [self._measure_part(photo, boxes[0], "left"), self._measure_part(photo, boxes[1], "right")]
        for gate in self.gates:
            gate.before(photo)
        answer = self.analyse(photo)
        if isinstance(answer, Finding):
            return self._completed(photo, answer)
        return [self._completed_or_refused(photo, eye) if isinstance(eye, Finding) else eye for eye in answer]

    def measure_recording(self, recording: Recording) -> Answer:
        """`analyse_recording`, and the measurers on each finding's frame. Gates are for stills."""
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
            return Refusal(position, str(error), error.subject, error.cause, error.quality, error.measurements)
        if others:
            raise Ungradable("The picture holds more than two eyes.")
        return replace(from_part(eye, box, photo.pixels.shape) if isinstance(eye, Finding) else eye, position=position)

    def all_measurers(self) -> list[Measurer]:
        """In the order in which they run: those of the pipelines that it hands images to, then its own."""
        return [each for part in list(self.parts())[::-1] if isinstance(part, Method) for each in part.measurers]

    def _completed(self, photo: Photo, finding: Finding) -> Finding:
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
            return Refusal(
                finding.position, str(error), finding.subject, error.cause, error.quality, error.measurements
            )
