"""Measures files in a pool of workers, and yields their result lines in the order of the files."""

from __future__ import annotations

import hashlib
import os
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from pathlib import Path

from ocupipe.config import Config
from ocupipe.engine.flagging import flags_within_image
from ocupipe.engine.journal import Journal
from ocupipe.engine.lines import ResultLine
from ocupipe.engine.outcome import EyeOutcome, Job, Outcome
from ocupipe.engine.pool.interface import Pool
from ocupipe.engine.reading import read_for_job, sha256_of_whole
from ocupipe.errors import Skipped, Unreadable, UsageError
from ocupipe.files import lies_in, real_path, walk, write_private
from ocupipe.imaging.files import named_as_image
from ocupipe.model.identity import Claim, in_words, printable, reconcile
from ocupipe.model.quantities import with_millimetres
from ocupipe.model.setup import Setup
from ocupipe.plugin.pipelines import Pipeline
from ocupipe.progress import track

_MOST_AHEAD = 64  # results that may wait behind a slow file, in addition to a few for each job in the pool


@dataclass(eq=False)
class Entry:
    """A file that is being measured."""

    file: Path
    below: str = ""
    """Its path under the folder in which it was found."""
    mm_per_pixel: float | None = None
    """A scale that the user gave for this image. It overrides the folder's and the header's."""
    sha256: str | None = None
    claims: Sequence[Claim] = ()
    """The identity claims in its content."""
    outcomes: dict[int, Outcome] = field(default_factory=dict)
    """By the index of the pipeline."""
    resumed_lines: list[ResultLine] | None = None
    """Its results from an interrupted run, if it needs no analysis."""


class Listing:
    """The files at some paths, without the overlays that an earlier run wrote into `out`."""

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
    names = sorted(below for below, _ in walk(path, unreadable))
    if out and lies_in(out, path):
        out_prefix = real_path(out).relative_to(real_path(path)).as_posix() + "/"
        return [name for name in names if not name.startswith(out_prefix)]
    return names


def measure_files(
    files: Listing,
    pipelines: Sequence[Pipeline],
    pool: Pool[tuple[Entry, int]],
    config: Config,
    *,
    scales: Mapping[Path, float] | None = None,
    out: Path | None = None,
    explain: bool = False,
    journal: Journal | None = None,
) -> Iterator[ResultLine]:
    """Yield each file's lines under each pipeline in turn. `scales` gives millimetres per pixel, by file."""

    def entries() -> Iterator[Entry]:
        for entry in files:
            entry.mm_per_pixel = (scales or {}).get(entry.file)
            if journal:
                claims = _claims_of_path(entry, pipelines[0], config)
                entry.resumed_lines = journal.recall(entry.file, [claims, entry.mm_per_pixel])
            yield entry

    finished = in_order(entries(), pipelines, pool, config, draw=out is not None, explain=explain)
    for entry in track(finished, "Measuring", len(files)):
        if entry.resumed_lines:
            yield from entry.resumed_lines
            continue
        lines = []
        for index, pipeline in enumerate(pipelines):
            lines += result_lines(entry, entry.outcomes[index], pipeline, config, out)
        if journal:
            journal.note(entry.file, lines)
        yield from lines


def in_order(
    entries: Iterable[Entry],
    pipelines: Sequence[Pipeline],
    pool: Pool[tuple[Entry, int]],
    config: Config,
    *,
    draw: bool,
    explain: bool = False,
) -> Iterator[Entry]:
    """Yield each entry once it has an outcome under every pipeline."""
    queue: deque[Entry] = deque()

    def advance() -> Iterator[Entry]:
        for (entry, index), outcome in pool.collect(0.5):
            entry.outcomes[index] = outcome
        yield from complete()

    def complete() -> Iterator[Entry]:
        while queue and (queue[0].resumed_lines or len(queue[0].outcomes) == len(pipelines)):
            yield queue.popleft()

    for entry in entries:
        while pool.room <= 0 or len(queue) >= _MOST_AHEAD + 4 * pool.unfinished:
            yield from advance()
        queue.append(entry)
        try:
            if not entry.resumed_lines:
                job = job_of(entry, pipelines[0], config)
                for index, pipeline in enumerate(pipelines):
                    pool.submit((entry, index), replace(job, pipeline=pipeline.name, draw=draw, explain=explain))
        except (Unreadable, Skipped) as error:
            entry.outcomes = dict.fromkeys(range(len(pipelines)), Outcome.refusal(error))
        yield from complete()
    while queue:
        yield from advance()


def job_of(entry: Entry, pipeline: Pipeline, config: Config) -> Job:
    """Read the file, and store its hash and its identity claims in the entry."""
    data, streamed = read_for_job(entry.file, entry.below, config.limits)
    entry.sha256 = sha256_of_whole(data, streamed)
    entry.claims = pipeline.registry.identity.from_content(data)
    folder, _ = config.folder_of(entry.file)
    setup = folder.setup if folder else Setup()
    return Job(data, pipeline.name, named_as_image=named_as_image(entry.file.name), setup=setup, streamed=streamed)


def _claims_of_path(entry: Entry, pipeline: Pipeline, config: Config, *, is_image: bool = True) -> list[Claim]:
    """The claims of the file's name and sidecar, if it is in a watched folder."""
    folder, below = config.folder_of(entry.file)
    return pipeline.registry.identity.from_place(below, folder, is_image=is_image) if folder else []


def result_lines(
    entry: Entry, outcome: Outcome, pipeline: Pipeline, config: Config, out: Path | None = None
) -> list[ResultLine]:
    """Return a line for each eye. With `out`, write their overlays and masks into that folder."""
    folder, _ = config.folder_of(entry.file)
    pipeline = pipeline.under(folder.setup) if folder else pipeline
    path_claims = _claims_of_path(entry, pipeline, config, is_image=outcome.status != "skipped")
    image_identity = reconcile([*entry.claims, *path_claims], date.today())
    given_scale = entry.mm_per_pixel or (folder.mm_per_pixel if folder else None)
    lines = []
    for eye in outcome.eyes:
        identity = image_identity.of_finding(eye.position, eye.apparent_eye, folder.left_of_frame if folder else None)
        scale, scale_conflict = pipeline.quantity_catalogue.scale(
            eye.subject, eye.measurements, given_scale, identity.mm_per_pixel
        )
        line = ResultLine(
            file=printable(str(entry.file)),
            sha256=entry.sha256,
            pipeline=pipeline.name,
            status=eye.status,
            reason=eye.reason,
            patient=identity.patient,
            eye=identity.eye,
            position=eye.position,
            captured_at=identity.captured_at,
            conflict=in_words([*identity.conflicts, scale_conflict]),
            apparent_eye=eye.apparent_eye,
            subject=eye.subject,
            confidence=eye.confidence,
            quality=None if eye.quality is None else float(eye.quality),
            fingerprint=pipeline.fingerprint,
            measurements={**eye.categories, **with_millimetres(eye.measurements, scale)},
            shapes=eye.shapes,
            artifacts=_write_artifacts(entry, eye, pipeline, out) if out else {},
            flagged=False,
            flags=None,
        )
        lines.append(line)
    for line, flags in zip(lines, flags_within_image(lines, pipeline.quantity_catalogue), strict=True):
        line["flagged"] = bool(flags)
        line["flags"] = ", ".join(flags) or None
    return lines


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
