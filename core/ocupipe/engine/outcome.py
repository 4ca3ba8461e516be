"""The job that a worker receives, and its outcome. Plain data only, so that it can cross between processes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pickle import PickleBuffer
from typing import Any, SupportsIndex

from ocupipe.engine.reading import Streamed
from ocupipe.errors import RefusalCause, Skipped, Ungradable, Unreadable
from ocupipe.model.findings import Position, Status
from ocupipe.model.identity import Eye
from ocupipe.model.setup import Setup


@dataclass(frozen=True)
class Job:
    data: bytes = field(repr=False)  # a header may name the patient
    pipeline: str
    draw: bool = False
    preview: bool = False
    named_as_image: bool = True
    explain: bool = False
    setup: Setup = field(default_factory=Setup)
    streamed: Streamed | None = field(default=None, repr=False)
    """If given, `data` is only the file's start."""

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        """Let Dask send `data` from where it is in memory. Otherwise Dask would copy it, and then search the copy."""
        if int(protocol) < 5:
            return super().__reduce_ex__(protocol)
        others = {name: value for name, value in vars(self).items() if name != "data"}
        return _unpickle_job, (PickleBuffer(self.data), others)


def _unpickle_job(data: bytes | memoryview, others: dict[str, Any]) -> Job:
    return Job(bytes(data), **others)


@dataclass(frozen=True)
class Artifact:
    content: bytes
    suffix: str


@dataclass(frozen=True)
class ImageFacts:
    """What decoding showed, whatever the pipeline then made of it."""

    pixel_hash: str
    width: int
    height: int
    preview: Artifact | None = None


@dataclass(frozen=True)
class EyeOutcome:
    """A finding with its shapes as JSON and its images encoded, or the reason why there is none."""

    status: Status
    reason: str | None = None
    position: Position | None = None
    subject: str | None = None
    measurements: Mapping[str, float | None] = field(default_factory=dict)
    shapes: Mapping[str, Any] = field(default_factory=dict)
    confidence: float | None = None
    apparent_eye: Eye | None = None
    artifacts: Mapping[str, Artifact] = field(default_factory=dict)
    categories: Mapping[str, str] = field(default_factory=dict)
    quality: float | None = None
    cause: RefusalCause | None = None
    """Set only if the status is `ungradable`."""


@dataclass(frozen=True)
class Outcome:
    eyes: Sequence[EyeOutcome]
    """Never empty: a file without a finding has one, which says why."""
    image: ImageFacts | None = None
    seconds: float = 0.0

    @property
    def status(self) -> Status:
        return "measured" if any(eye.status == "measured" for eye in self.eyes) else self.eyes[0].status

    @property
    def reason(self) -> str | None:
        return None if self.status == "measured" else self.eyes[0].reason

    @classmethod
    def failure(cls, reason: str) -> Outcome:
        return cls([EyeOutcome("failed", reason)])

    @classmethod
    def refusal(cls, error: Unreadable | Skipped | Ungradable) -> Outcome:
        if not isinstance(error, Ungradable):
            return cls([EyeOutcome("rejected" if isinstance(error, Unreadable) else "skipped", str(error))])
        refused = EyeOutcome(
            "ungradable",
            str(error),
            subject=error.subject,
            measurements=error.measurements,
            quality=error.quality,
            cause=error.cause,
        )
        return cls([refused])
