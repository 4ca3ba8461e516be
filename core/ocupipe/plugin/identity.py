"""The plugins that say whose eye a picture shows. They alone see names and headers."""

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
    BOTH_EYES,
    DETAILS,
    DOUBT,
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
    """Every one that is installed is asked about every file, apart from its analysis. Override any member."""

    kind = "identity"

    def from_name(self, path: str, folder: Folder) -> Iterable[Claim]:
        """`path` is below the folder, with `/`. It is asked again when the name or the folder's naming changes."""
        return ()

    def from_content(self, content: bytes) -> Iterable[Claim]:
        return ()

    def from_sidecar(self, content: bytes, folder: Folder) -> Iterable[Claim]:
        """`content` is the file beside the picture that the folder's `sidecar` names."""
        return ()


@dataclass(frozen=True)
class SidecarReading:
    """What lies beside a picture now. `digest` and `saved_at` tell one writing of it from the next."""

    claims: Sequence[Claim]
    digest: str = ""
    saved_at: float = 0

    @property
    def says_something(self) -> bool:
        return any(claim.field != DOUBT for claim in self.claims)


@dataclass(frozen=True)
class IdentityReaders:
    """All the readers as one. A reader that fails leaves a doubt, and stops no file."""

    readers: Sequence[IdentityReader]

    def from_name(self, path: str, folder: Folder) -> list[Claim]:
        return self._ask(NAME, lambda reader: reader.from_name(path, folder))

    def from_content(self, content: bytes) -> list[Claim]:
        return self._ask(HEADER, lambda reader: reader.from_content(content))

    def from_sidecar(self, path: str, folder: Folder) -> SidecarReading | None:
        """Reads the sidecar of the picture at `path`. None if it is not meant to have one."""
        if not folder.sidecar or is_sidecar(path, folder.sidecar.suffix):
            return None
        file = read_sidecar(folder.path, path, folder.sidecar.suffix)
        if file.problem:
            return SidecarReading([Claim(DOUBT, file.problem, SIDECAR)])
        claims = self._ask(SIDECAR, lambda reader: reader.from_sidecar(file.content, folder))
        return SidecarReading(claims, file.digest, file.saved_at)

    def from_place(self, path: str, folder: Folder, *, is_picture: bool = True) -> list[Claim]:
        """From a file's name and its sidecar, as they are now."""
        sidecar = self.from_sidecar(path, folder) if is_picture else None
        return [*self.from_name(path, folder), *(sidecar.claims if sidecar else ())]

    def _ask(self, origin: str, question: Callable[[IdentityReader], Iterable[Claim]]) -> list[Claim]:
        claims = []
        for reader in self.readers:
            try:
                claims += [_checked(claim) for claim in question(reader) if claim.value and claim.value.strip()]
            except Exception as error:
                claims.append(Claim(DOUBT, f"the identity plugin {reader.name} raised {type(error).__name__}", origin))
        return claims


def _checked(claim: Claim) -> Claim:
    value = plain_text(claim.value or "")[:_LONGEST_VALUE]
    if claim.field == "captured_at":
        value = datetime.fromisoformat(value).replace(tzinfo=None).isoformat()[: 10 if len(value) <= 10 else 19]
    is_valid = claim.field in (*MAIN_FIELDS, *PERSON_FIELDS, *DETAILS, DOUBT, "operator")
    if claim.field in ("eye", "left_of_frame"):
        is_valid = value in EYES or (claim.field, value) == ("eye", BOTH_EYES)
    elif claim.field == "mm_per_pixel":
        is_valid = 0 < float(value) < math.inf
    elif claim.field == "utc_offset":
        is_valid = bool(re.fullmatch(r"[+-](0\d|1[0-4]):[0-5]\d", value))
    if claim.origin not in ORIGINS or claim.origin in (REVIEW, EARLIER_NAME) or not is_valid:
        raise WrongAnswer(f"a claim of {claim.field} from the {claim.origin} cannot be used")
    return claim._replace(value=value)
