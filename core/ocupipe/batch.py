"""Measures files once, in a pool, and gives a record for each in the order of the files."""

from __future__ import annotations

import hashlib
import os
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ocupipe.analysis import Job, Outcome, with_millimetres
from ocupipe.config import Config, lies_in
from ocupipe.errors import Rejected, Skipped, UsageError
from ocupipe.files import named_as_image, read_file, walk, write_private
from ocupipe.identity import printable, read_name, reconcile
from ocupipe.journal import Journal
from ocupipe.pipelines import Pipeline
from ocupipe.pool import Pool
from ocupipe.progress import track

_MOST_AHEAD = 64  # results kept waiting behind a slow file, besides a few for each job in the pool


@dataclass(eq=False)
class Entry:
    """A file on its way through a pool. `below` is its path under the folder in which it was found."""

    file: Path
    below: str = ""
    sha256: str | None = None
    outcomes: dict[int, Outcome] = field(default_factory=dict)
    """By the position of their pipelines."""
    earlier: dict[str, Any] | None = None
    """Its record from an interrupted run, if it needs no analysis."""


class Listing:
    """The files at some paths. Pictures that an earlier run drew into `out` are left alone."""

    def __init__(self, paths: Sequence[Path], out: Path | None = None) -> None:
        self._names = [(path, _names_in(path, out)) for path in paths]

    def __len__(self) -> int:
        return sum(len(names) for _, names in self._names)

    def __iter__(self) -> Iterator[Entry]:
        return (Entry(path / below, below) for path, names in self._names for below in names)


def _names_in(path: Path, out: Path | None) -> list[str]:
    def unreadable(below: str, error: OSError) -> None:
        raise UsageError(f"{path / below} cannot be read: {error.strerror}")

    if not path.exists():
        raise UsageError(f"there is no file or folder {path}")
    if not path.is_dir():
        return [""]
    if out and os.path.realpath(out) == os.path.realpath(path):
        raise UsageError(
            f"--out {out} is the folder being measured; name another, or the overlays would be measured next"
        )
    nested = out if out and lies_in(out, path) else None
    return sorted(below for below, _ in walk(path, unreadable) if not (nested and lies_in(path / below, nested)))


def measure_files(
    files: Listing,
    pipeline: Pipeline,
    pool: Pool[tuple[Entry, int]],
    config: Config,
    *,
    out: Path | None = None,
    explain: bool = False,
    journal: Journal | None = None,
) -> Iterator[dict[str, Any]]:
    """The records of `ocupipe run --json`."""

    def entries() -> Iterator[Entry]:
        for entry in files:
            entry.earlier = journal.recall(entry.file) if journal else None
            yield entry

    ended = in_order(entries(), [pipeline], pool, config, draw=out is not None, explain=explain)
    for entry in track(ended, "Measuring", len(files)):
        record = entry.earlier or record_of(entry, entry.outcomes[0], pipeline, config, out)
        if journal and not entry.earlier:
            journal.note(entry.file, record)
        yield record


def in_order(
    entries: Iterable[Entry],
    pipelines: Sequence[Pipeline],
    pool: Pool[tuple[Entry, int]],
    config: Config,
    *,
    draw: bool,
    explain: bool = False,
) -> Iterator[Entry]:
    """Each entry, once it has an outcome under every pipeline."""
    queue: deque[Entry] = deque()

    def advance() -> Iterator[Entry]:
        for (entry, position), outcome in pool.collect(0.5):
            entry.outcomes[position] = outcome
        yield from complete()

    def complete() -> Iterator[Entry]:
        while queue and (queue[0].earlier or len(queue[0].outcomes) == len(pipelines)):
            yield queue.popleft()

    for entry in entries:
        while pool.room <= 0 or len(queue) >= _MOST_AHEAD + 4 * pool.unfinished:
            yield from advance()
        queue.append(entry)
        try:
            if not entry.earlier:
                data = read_file(entry.file, entry.below, config.limits)
                for position, pipeline in enumerate(pipelines):
                    job = Job(
                        data, pipeline.name, draw, named_as_image=named_as_image(entry.file.name), explain=explain
                    )
                    pool.submit((entry, position), job)
                entry.sha256 = hashlib.sha256(data).hexdigest()
        except (Rejected, Skipped) as error:
            entry.outcomes = dict.fromkeys(range(len(pipelines)), Outcome.refusal(error))
        yield from complete()
    while queue:
        yield from advance()


def record_of(entry: Entry, outcome: Outcome, pipeline: Pipeline, config: Config, out: Path | None) -> dict[str, Any]:
    """With `out`, the outcome's pictures are written there."""
    file, sha256 = entry.file, entry.sha256
    folder, below = config.folder_of(file) or (None, "")
    header = outcome.picture.claims if outcome.picture else ()
    identity = reconcile([*header, *(read_name(folder, below) if folder else ())])
    conflicts = [identity.conflict]
    if identity.eye and outcome.apparent_eye not in (None, identity.eye):
        conflicts.append(
            f"eye is {identity.eye} in the {identity.eye_source}, but the picture looks like {outcome.apparent_eye}"
        )
    artifacts = {}
    for name, artifact in outcome.artifacts.items() if out else ():
        assert out is not None
        unique = hashlib.sha256(os.fsencode(f"{file.absolute()}{sha256}{pipeline.fingerprint}")).hexdigest()[:12]
        target = (
            out / f"{file.stem.encode(errors='replace')[:150].decode(errors='ignore')}-{unique}-{name}{artifact.suffix}"
        )
        write_private(target, artifact.content)
        artifacts[name] = printable(str(target))
    return {
        "file": printable(str(file)),
        "sha256": sha256,
        "pipeline": pipeline.name,
        "status": outcome.status,
        "reason": outcome.reason,
        "patient": identity.patient,
        "eye": identity.eye,
        "captured_at": identity.captured_at,
        "conflict": "; ".join(filter(None, conflicts)) or None,
        "apparent_eye": outcome.apparent_eye,
        "confidence": outcome.confidence,
        "fingerprint": pipeline.fingerprint,
        "measurements": with_millimetres(outcome.measurements, folder.mm_per_pixel if folder else None),
        "shapes": outcome.shapes,
        "artifacts": artifacts,
    }
