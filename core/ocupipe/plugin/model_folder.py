"""A trained model is a folder of data files with a `model.json` that says what it was trained for."""

from __future__ import annotations

import hashlib
import json
import stat
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from ocupipe.errors import UsageError
from ocupipe.files import sha256_of, signature, walk
from ocupipe.imaging.files import is_clutter
from ocupipe.model.image import Weights

FORMAT = 2
"""In format 1 a network had no weights beside it, and the ocupipe that wrote it would silently ignore them."""
MANIFEST = "model.json"
_WEIGHTS = "weights.npz"


def write_manifest(folder: Path, method: str, inputs: Mapping[str, Any], training: Mapping[str, Any]) -> None:
    """Write `model.json`, with a checksum of every file in the folder.

    Parameters
    ----------
    folder : Path
        The model's folder.
    method : str
        The name of the method that can run it.
    inputs : mapping
        The recipes of the stages that it was trained with. See `Method.model_inputs`.
    training : mapping
        Facts about the training, as JSON values.
    """
    files = {
        file.name: sha256_of(file) for file in sorted(folder.iterdir()) if file.is_file() and file.name != MANIFEST
    }
    manifest = {"format": FORMAT, "method": method, "inputs": inputs, "files": files, "training": training}
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=2) + "\n", encoding="utf-8")


def read_manifest(folder: Path) -> dict[str, Any]:
    """Return the `method`, `inputs` and `files` of `model.json`. Raises UsageError if it is missing or damaged."""
    try:
        manifest: dict[str, Any] = json.loads((folder / MANIFEST).read_bytes())
        if manifest["format"] > FORMAT:
            raise UsageError(f"the model in {folder} was written by a later ocupipe; upgrade this one")
        return {key: manifest[key] for key in ("method", "inputs", "files")}
    except FileNotFoundError:
        raise UsageError(f"there is no trained model in {folder}") from None
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UsageError(f"{folder / MANIFEST} is damaged: {error!r}") from None


def verify(folder: Path, method: str, inputs: Mapping[str, Any]) -> None:
    """Raise UsageError unless `folder` holds a whole model that `method` trained on these inputs."""
    manifest = read_manifest(folder)
    if manifest["method"] != method:
        raise UsageError(f"the model in {folder} is for the method {manifest['method']}, not {method}")
    if differing := [stage for stage in inputs if inputs[stage] != manifest["inputs"].get(stage)]:
        raise UsageError(f"the model in {folder} was trained with other {' and '.join(differing)}")
    for name, expected in manifest["files"].items():
        if not (folder / name).is_file() or sha256_of(folder / name) != expected:
            raise UsageError(f"{folder / name} is missing or damaged")


def files_in(folder: Path) -> dict[str, str]:
    """The signature of each file that a method might read, by its path below the folder."""
    found = walk(folder, lambda *_: None) if folder.is_dir() else [("", folder.stat())] if folder.exists() else []
    return {
        name: signature(facts)
        for name, facts in sorted(found)
        if not is_clutter(name) and not stat.S_ISDIR(facts.st_mode)
    }


def digest(folder: Path) -> str | None:
    """A short hash of a model's files as they are now, listed in a manifest or not; None if there are none."""
    files = files_in(folder)
    return _digest(folder, tuple(files.items())) if files else None


@cache
def _digest(folder: Path, signatures: tuple[tuple[str, str], ...]) -> str:
    hashes = {name: sha256_of(folder / name) for name, _ in signatures if name != MANIFEST}
    return hashlib.sha256(json.dumps(hashes, sort_keys=True).encode()).hexdigest()[:16]


def save_weights(folder: Path, weights: Weights) -> None:
    """Write plain arrays to the model's `weights.npz`."""
    import numpy as np

    np.savez_compressed(folder / _WEIGHTS, allow_pickle=False, **weights)


def load_weights(folder: Path) -> Weights:
    """Return the arrays in the model's `weights.npz`, or none if it has no such file. The result is cached."""
    return _load_weights(folder, digest(folder))


@cache
def _load_weights(folder: Path, _version: str | None) -> Weights:
    import numpy as np

    if not (folder / _WEIGHTS).exists():
        return {}
    with np.load(folder / _WEIGHTS, allow_pickle=False) as stored:
        return dict(stored)
