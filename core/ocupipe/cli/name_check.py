"""For `ocupipe check`: shows the patient, eye and time that would be read for each file in a folder."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import date
from typing import NamedTuple

from ocupipe.cli.name_proposals import Proposal, propose, suggest_eye_names
from ocupipe.config import Folder
from ocupipe.console import say
from ocupipe.files import walk
from ocupipe.imaging.files import begins_image, format_of, is_clutter, named_as_image
from ocupipe.imaging.sidecars import is_sidecar
from ocupipe.model.identity import Claim, Identity, in_words, reconcile
from ocupipe.plugin.identity import IdentityReaders

_MOST_TO_LEARN_FROM, _HEADER_BYTES, _EXAMPLES = 500, 64_000, 3


class _Lacks(NamedTuple):
    patient: bool
    eye: bool
    time: bool
    agreement: bool


def show_identities(folder: Folder, most: int, readers: IdentityReaders) -> None:
    def unreadable(below: str, error: OSError) -> None:
        say(f"  Warning: {folder.path / below} cannot be read: {error.strerror}")

    def identity(path: str) -> Identity:
        is_image = folder.sidecar is not None and (named_as_image(path) or begins_image(_start(folder, path)))
        return _reconciled(readers.from_place(path, folder, is_image=is_image))

    # Grouped by what the name lacks, so that one odd name among thousands is still shown.
    groups: dict[_Lacks, list[str]] = {}
    for path, _ in walk(folder.path, unreadable):
        if not is_clutter(path) and not (folder.sidecar and is_sidecar(path, folder.sidecar.suffix)):
            read = identity(path)
            lacks = _Lacks(read.patient is None, read.eye is None, read.captured_at is None, bool(read.conflicts))
            groups.setdefault(lacks, []).append(path)
    for _, paths in sorted(groups.items()):
        _show_first(paths, most, identity)
    if not (folder.sidecar and folder.sidecar.eye) and any(lacks.eye for lacks in groups):
        images = sorted(path for paths in groups.values() for path in paths if named_as_image(path))
        folder = _with_suggested_eye_names(folder, images)
    if not (folder.sidecar and folder.sidecar.patient):
        nameless = sorted(path for lacks, paths in groups.items() if lacks.patient for path in paths)
        _propose_templates(folder, [path for path in nameless if not identity(path).patient], readers)


def _show_first(paths: Sequence[str], most: int, identity: Callable[[str], Identity]) -> None:
    for path in heapq.nsmallest(most, paths):
        say(f"  {_line(path, identity(path))}")
    if len(paths) > most:
        say(f"  ... and {len(paths) - most} more that give the same fields")


def _with_suggested_eye_names(folder: Folder, paths: Sequence[str]) -> Folder:
    """Show any suggestion, and return the folder as it would be with it."""
    suggested = suggest_eye_names(paths, folder.eyes)
    if not suggested:
        return folder
    eye_names = {**folder.eye_names, **suggested}
    say("  Some names seem to use another word for an eye. If this is right, put it under the folder in the config:")
    say(f"    eye_names: {{{', '.join(f'{word}: {eye}' for word, eye in eye_names.items())}}}")
    return folder.model_copy(update={"eye_names": eye_names})


def _propose_templates(folder: Folder, nameless: Sequence[str], readers: IdentityReaders) -> None:
    unread, by_header = [], False
    for path in nameless[:: len(nameless) // _MOST_TO_LEARN_FROM + 1]:
        start = _start(folder, path)
        if format_of(start) == "DICOM" and _reconciled(readers.from_content(start)).patient:
            by_header = True
        elif named_as_image(path) or begins_image(start):
            unread.append(path)
    if by_header:
        say("  DICOM files here give the patient in their headers, and need no template.")
    proposals = propose(unread, folder.eyes)
    for proposal in proposals:
        _show_proposal(folder, proposal, readers)
    if unread and not proposals:
        say(f"  No patient can be seen in names such as {unread[0]}; write a name_template, or name a sidecar.")
    elif len(proposals) > 1 or (proposals and folder.name_template):
        say("  To use several templates, list them: name_template: ['...', '...']")
    elif proposals and folder.name_pattern:
        say("  A template takes the place of name_pattern.")


def _show_proposal(folder: Folder, proposal: Proposal, readers: IdentityReaders) -> None:
    if len(proposal.templates) == 1:
        say("  Some names are not read. If this reads them correctly, put it under the folder in the config:")
        comments = [""]
    else:
        comments = ["  # day first", "  # month first"]
        say(
            "  Some names are not read, and only you know whether their dates are day-first or month-first. Choose one:"
        )
    for text, comment in zip(proposal.templates, comments, strict=True):
        say(f"    name_template: '{text}'{comment}")
        trial = folder.model_copy(update={"name_template": (text,), "name_pattern": None})
        for path in proposal.paths[:_EXAMPLES]:
            say(f"      would read {_line(path, _reconciled(readers.from_name(path, trial)))}")


def _reconciled(claims: Sequence[Claim]) -> Identity:
    return reconcile(claims, date.today())


def _line(path: str, read: Identity) -> str:
    conflict = f"  CONFLICT: {in_words(read.conflicts)}" if read.conflicts else ""
    return f"{path}  patient={read.patient or '-'}  eye={read.eye or '-'}  time={read.captured_at or '-'}{conflict}"


def _start(folder: Folder, path: str) -> bytes:
    with suppress(OSError):
        if (folder.path / path).is_file():
            with (folder.path / path).open("rb") as stream:
                return stream.read(_HEADER_BYTES)
    return b""
