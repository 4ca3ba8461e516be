"""The plugins that read whose eye an image shows. No other plugin sees file names or headers."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING

from ocupipe.errors import WrongAnswer
from ocupipe.imaging.sidecars import is_sidecar, read_sidecar
from ocupipe.model.identity import (
    AMBIGUITY,
    BOTH_EYES,
    DETAILS,
    EARLIER_NAME,
    EYES,
    HEADER,
    MAIN_FIELDS,
    NAME,
    ORIGINS,
    PERSON_FIELDS,
    REVIEW,
    SIDECAR,
    Claim,
    plain_text,
)
from ocupipe.plugin.base import Plugin

if TYPE_CHECKING:
    from ocupipe.config import Folder

_LONGEST_VALUE = 500


class IdentityReader(Plugin):
    """A plugin that reads the patient, eye, capture time and other details of an image.

    Every installed reader is called for every file, separately from its analysis. Override any of the three
    methods. Each returns `Claim` values; claims that disagree make a conflict, which a person must resolve.
    """

    kind = "identity"

    def from_name(self, path: str, folder: Folder) -> Iterable[Claim]:
        """Return claims from a file's path, which is relative to `folder` and uses ``/``.

        It is called again when the file is renamed or the folder's naming settings change.
        """
        return ()

    def from_content(self, content: bytes) -> Iterable[Claim]:
        """Return claims from a file's bytes. For a long video, `content` is only the start of the file."""
        return ()

    def from_sidecar(self, content: bytes, folder: Folder) -> Iterable[Claim]:
        """Return claims from the bytes of the sidecar file that the folder's `sidecar` setting names."""
        return ()


@dataclass(frozen=True)
class SidecarReading:
    """The current content of an image's sidecar. `digest` and `saved_at` identify this version of the file."""

    claims: Sequence[Claim]
    digest: str = ""
    saved_at: float = 0

    @property
    def says_something(self) -> bool:
        return any(claim.field != AMBIGUITY for claim in self.claims)


@dataclass(frozen=True)
class IdentityReaders:
    """Calls all the readers. A reader that fails causes a conflict, but the file is still measured."""

    readers: Sequence[IdentityReader]

    def from_name(self, path: str, folder: Folder) -> list[Claim]:
        return self._ask(NAME, lambda reader: reader.from_name(path, folder))

    def from_content(self, content: bytes) -> list[Claim]:
        return self._ask(HEADER, lambda reader: reader.from_content(content))

    def from_sidecar(self, path: str, folder: Folder) -> SidecarReading | None:
        """Read the sidecar of the image at `path`. Return None if it is not expected to have one."""
        if not folder.sidecar or is_sidecar(path, folder.sidecar.suffix):
            return None
        file = read_sidecar(folder.path, path, folder.sidecar.suffix)
        if file.problem:
            return SidecarReading([Claim(AMBIGUITY, file.problem, SIDECAR)])
        claims = self._ask(SIDECAR, lambda reader: reader.from_sidecar(file.content, folder))
        return SidecarReading(claims, file.digest, file.saved_at)

    def from_place(self, path: str, folder: Folder, *, is_image: bool = True) -> list[Claim]:
        """Return the claims of a file's current name and sidecar."""
        sidecar = self.from_sidecar(path, folder) if is_image else None
        return [*self.from_name(path, folder), *(sidecar.claims if sidecar else ())]

    def _ask(self, origin: str, question: Callable[[IdentityReader], Iterable[Claim]]) -> list[Claim]:
        claims = []
        for reader in self.readers:
            try:
                claims += [_checked(claim) for claim in question(reader) if claim.value and claim.value.strip()]
            except Exception as error:
                claims.append(
                    Claim(AMBIGUITY, f"the identity plugin {reader.name} raised {type(error).__name__}", origin)
                )
        return claims


def _checked(claim: Claim) -> Claim:
    value = plain_text(claim.value or "")[:_LONGEST_VALUE]
    if claim.field == "captured_at":
        value = datetime.fromisoformat(value).replace(tzinfo=None).isoformat()[: 10 if len(value) <= 10 else 19]
    is_valid = claim.field in (*MAIN_FIELDS, *PERSON_FIELDS, *DETAILS, AMBIGUITY, "operator")
    if claim.field in ("eye", "left_of_frame"):
        is_valid = value in EYES or (claim.field, value) == ("eye", BOTH_EYES)
    elif claim.field == "mm_per_pixel":
        is_valid = 0 < float(value) < math.inf
    elif claim.field == "utc_offset":
        is_valid = bool(re.fullmatch(r"[+-](0\d|1[0-4]):[0-5]\d", value))
    if claim.origin not in ORIGINS or claim.origin in (REVIEW, EARLIER_NAME) or not is_valid:
        raise WrongAnswer(f"a claim of {claim.field} from the {claim.origin} cannot be used")
    return claim._replace(value=value)
