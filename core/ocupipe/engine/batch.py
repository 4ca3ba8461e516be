"""Measures files once, in a pool, and gives their records in the order of the files."""

from __future__ import annotations

import hashlib
import os
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from pathlib import Path
from typing import Any

from ocupipe.config import Config
from ocupipe.engine.journal import Journal
from ocupipe.engine.outcome import EyeOutcome, Job, Outcome
from ocupipe.engine.pool.interface import Pool
from ocupipe.engine.reading import read_for_job, sha256_of_whole
from ocupipe.errors import Skipped, Unreadable, UsageError
from ocupipe.files import lies_in, real_path, walk, write_private
from ocupipe.imaging.files import named_as_image
from ocupipe.model.catalogue import QuantityCatalogue
from ocupipe.model.identity import Claim, in_words, printable, reconcile
from ocupipe.model.quantities import with_millimetres
from ocupipe.model.setup import Setup
from ocupipe.model.visits import Shot, flag_pictures
from ocupipe.plugin.pipelines import Pipeline
from ocupipe.plugin.thresholds import configured_quantities
from ocupipe.progress import track

Record = dict[str, Any]
_MOST_AHEAD = 64  # results kept waiting behind a slow file, besides a few for each job in the pool


@dataclass(eq=False)
class Entry:
    """A file on its way through a pool. `below` is its path under the folder in which it was found."""

    file: Path
    below: str = ""
    sha256: str | None = None
    claims: Sequence[Claim] = ()
    """Those that its content makes."""
    outcomes: dict[int, Outcome] = field(default_factory=dict)
    """By the place of their pipelines."""
    earlier: list[Record] | None = None
    """Its records from an interrupted run, if it needs no analysis."""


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
    nested = f"{real_path(out).relative_to(real_path(path)).as_posix()}/" if out and lies_in(out, path) else ()
    return sorted(below for below, _ in walk(path, unreadable) if not below.startswith(nested))


def measure_files(
    files: Listing,
    pipeline: Pipeline,
    pool: Pool[tuple[Entry, int]],
    config: Config,
    *,
    out: Path | None = None,
    explain: bool = False,
    journal: Journal | None = None,
) -> Iterator[Record]:
    """The records of `ocupipe run --json`."""

    def entries() -> Iterator[Entry]:
        for entry in files:
            entry.earlier = journal.recall(entry.file, _claims_of_place(entry, pipeline, config)) if journal else None
            yield entry

    ended = in_order(entries(), [pipeline], pool, config, draw=out is not None, explain=explain)
    for entry in track(ended, "Measuring", len(files)):
        records = entry.earlier or records_of(entry, entry.outcomes[0], pipeline, config, out)
        if journal and not entry.earlier:
            journal.note(entry.file, records)
        yield from records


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
        for (entry, place), outcome in pool.collect(0.5):
            entry.outcomes[place] = outcome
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
                job = job_of(entry, pipelines[0], config)
                for place, pipeline in enumerate(pipelines):
                    pool.submit((entry, place), replace(job, pipeline=pipeline.name, draw=draw, explain=explain))
        except (Unreadable, Skipped) as error:
            entry.outcomes = dict.fromkeys(range(len(pipelines)), Outcome.refusal(error))
        yield from complete()
    while queue:
        yield from advance()


def job_of(entry: Entry, pipeline: Pipeline, config: Config) -> Job:
    """Reads the file, and notes its hash and its claims in the entry."""
    data, streamed = read_for_job(entry.file, entry.below, config.limits)
    entry.sha256 = sha256_of_whole(data, streamed)
    entry.claims = pipeline.registry.identity.from_content(data)
    folder, _ = config.folder_of(entry.file)
    setup = folder.setup if folder else Setup()
    return Job(data, pipeline.name, named_as_image=named_as_image(entry.file.name), setup=setup, streamed=streamed)


def _claims_of_place(entry: Entry, pipeline: Pipeline, config: Config, *, is_picture: bool = True) -> list[Claim]:
    folder, below = config.folder_of(entry.file)
    return pipeline.registry.identity.from_place(below, folder, is_picture=is_picture) if folder else []


def records_of(entry: Entry, outcome: Outcome, pipeline: Pipeline, config: Config, out: Path | None) -> list[Record]:
    """One for each eye. With `out`, their pictures are written there."""
    folder, _ = config.folder_of(entry.file)
    pipeline = pipeline.under(folder.setup) if folder else pipeline
    named = _claims_of_place(entry, pipeline, config, is_picture=outcome.status != "skipped")
    whole, records = reconcile([*entry.claims, *named], date.today()), []
    for eye in outcome.eyes:
        identity = whole.of_finding(eye.position, eye.apparent_eye, folder.left_of_frame if folder else None)
        scale, doubt = pipeline.registry.quantity_catalogue.scale(
            eye.subject, eye.measurements, folder.mm_per_pixel if folder else None, identity.mm_per_pixel
        )
        records.append(
            {
                "file": printable(str(entry.file)),
                "sha256": entry.sha256,
                "pipeline": pipeline.name,
                "status": eye.status,
                "reason": eye.reason,
                "patient": identity.patient,
                "eye": identity.eye,
                "position": eye.position,
                "captured_at": identity.captured_at,
                "conflict": in_words([*identity.conflicts, doubt]),
                "apparent_eye": eye.apparent_eye,
                "subject": eye.subject,
                "confidence": eye.confidence,
                "fingerprint": pipeline.fingerprint,
                "measurements": with_millimetres(eye.measurements, scale),
                "shapes": eye.shapes,
                "artifacts": _write_artifacts(entry, eye, pipeline, out) if out else {},
            }
        )
    _add_flags(records, configured_quantities(config, pipeline.registry))
    return records


def _add_flags(records: Sequence[Record], quantity_catalogue: QuantityCatalogue) -> None:
    """Those that need nothing but this file."""
    shots = [Shot(each, "", each["subject"], each["eye"], each["measurements"], "", picture=0) for each in records]
    flag_pictures(shots, quantity_catalogue)
    for shot in shots:
        shot.key.update(flagged=bool(shot.raised), flags=", ".join(shot.flags(quantity_catalogue)) or None)


def _write_artifacts(entry: Entry, eye: EyeOutcome, pipeline: Pipeline, out: Path) -> dict[str, str]:
    origin = os.fsencode(f"{entry.file.absolute()}{entry.sha256}{pipeline.fingerprint}")
    unique = hashlib.sha256(origin).hexdigest()[:12]
    stem = entry.file.stem.encode(errors="replace")[:150].decode(errors="ignore")
    written = {}
    for name, artifact in eye.artifacts.items():
        target = out / ("-".join(filter(None, [stem, unique, eye.position, name])) + artifact.suffix)
        write_private(target, artifact.content)
        written[name] = printable(str(target))
    return written
