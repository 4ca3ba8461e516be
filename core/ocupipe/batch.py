"""Measures files once, in worker processes, and gives a record for each in the order of the files."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ocupipe.analysis import Job, Outcome, with_millimetres
from ocupipe.config import Config, lies_in
from ocupipe.errors import Rejected, Skipped, UsageError
from ocupipe.files import named_as_image, read_file, walk, write_private
from ocupipe.identity import printable, read_name, reconcile
from ocupipe.pipelines import Catalogue, Pipeline
from ocupipe.pool import Pool
from ocupipe.progress import track

_MOST_AHEAD = 64  # results kept waiting behind a slow file


def measure_paths(
    paths: Sequence[Path], pipeline: str, config: Config, *, out: Path | None = None, workers: int | None = None
) -> Iterator[dict[str, Any]]:
    """The records of `ocupipe run --json`."""
    chosen = Catalogue(config).ready(pipeline)
    if out and any(lies_in(out, folder.path) for folder in config.folders):
        raise UsageError(f"--out {out} is inside a watched folder, where the overlays would be taken for photographs")
    files = [found for path in paths for found in _files_in(path, out)]
    if out:
        out.mkdir(0o700, parents=True, exist_ok=True)
    with Pool[int](config, [chosen], workers) as pool:
        ended = track(_in_order(files, pool, pipeline, config, draw=out is not None), "Measuring", len(files))
        for (sha256, outcome), (file, _) in zip(ended, files, strict=True):
            yield _record(file, sha256, outcome, chosen, config, out)


def _files_in(path: Path, out: Path | None) -> list[tuple[Path, str]]:
    """Each file, with its path below `path`. Pictures that an earlier run drew into `out` are left alone."""

    def unreadable(below: str, error: OSError) -> None:
        raise UsageError(f"{path / below} cannot be read: {error.strerror}")

    if not path.exists():
        raise UsageError(f"there is no file or folder {path}")
    if not path.is_dir():
        return [(path, "")]
    if out and os.path.realpath(out) == os.path.realpath(path):
        raise UsageError(
            f"--out {out} is the folder being measured; name another, or the overlays would be measured next"
        )
    nested = out if out and lies_in(out, path) else None
    names = sorted(below for below, _ in walk(path, unreadable))
    return [(path / below, below) for below in names if not (nested and lies_in(path / below, nested))]


def _in_order(
    files: Sequence[tuple[Path, str]], pool: Pool[int], pipeline: str, config: Config, *, draw: bool
) -> Iterator[tuple[str | None, Outcome]]:
    hashes: dict[int, str] = {}
    outcomes: dict[int, Outcome] = {}
    started = 0
    for wanted in range(len(files)):
        while wanted not in outcomes:
            while pool.room > 0 and started < min(len(files), wanted + _MOST_AHEAD):
                file, below = files[started]
                try:
                    data = read_file(file, below, config.limits)
                    hashes[started] = hashlib.sha256(data).hexdigest()
                    pool.submit(started, Job(data, pipeline, draw, named_as_image=named_as_image(file.name)))
                except (Rejected, Skipped) as error:
                    outcomes[started] = Outcome.refusal(error)
                started += 1
            outcomes.update(pool.collect(0.5 if pool.unfinished else 0))
        yield hashes.pop(wanted, None), outcomes.pop(wanted)


def _record(
    file: Path, sha256: str | None, outcome: Outcome, pipeline: Pipeline, config: Config, out: Path | None
) -> dict[str, Any]:
    folder, below = config.folder_of(file) or (None, "")
    header = outcome.picture.claims if outcome.picture else ()
    identity = reconcile([*header, *(read_name(folder, below) if folder else ())])
    conflicts = [identity.conflict]
    if identity.eye and outcome.apparent_eye not in (None, identity.eye):
        conflicts.append(
            f"eye is {identity.eye} in the {identity.eye_source}, but the picture looks like {outcome.apparent_eye}"
        )
    artifacts = {}
    for name, artifact in outcome.artifacts.items():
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
