"""Reads claims from a DICOM header."""

from __future__ import annotations

import math
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from pydicom.multival import MultiValue
from pydicom.valuerep import DT

from ocupipe import Claim, identity
from ocupipe.imaging.dicom import open_dicom, pixel_aspect
from ocupipe_plugins.identity.times import capture_time, parse_utc_offset

_EYES = identity.EYE_WORDS | {"b": identity.BOTH_EYES}
# The codes of CID 244 (Laterality) in SNOMED CT and in the retired SNOMED RT, then those for each eye as a structure.
_EYE_CODES = (
    dict.fromkeys(("24028007", "G-A100", "18944008", "1290032005"), "OD")
    | dict.fromkeys(("7771000", "G-A101", "8966001", "1290031003"), "OS")
    | dict.fromkeys(("51440002", "G-A102", "40638003", "T-AA180"), identity.BOTH_EYES)
)


def read_header(content: bytes) -> list[Claim]:
    """Return no claims if the header cannot be read. Decoding reports what is wrong with such a file."""
    with warnings.catch_warnings(action="ignore"), suppress(Exception):  # both quote the header's values
        dataset = open_dicom(content, header_only=True)
        if "BitsAllocated" not in dataset:  # it may be cut, and its last value with it: 08 is another patient than 0819
            del dataset[max(dataset.keys())]
        return [Claim(field, value, identity.HEADER) for field, value in _values(dataset) if value]
    return []


def _values(dataset: Any) -> Iterator[tuple[str, str | None]]:
    yield "patient", _text(dataset, "PatientID")
    yield "issuer", _text(dataset, "IssuerOfPatientID")
    yield "person_name", _family_and_given(_text(dataset, "PatientName"))
    yield "birth_date", _parse_time(_text(dataset, "PatientBirthDate")).get("captured_at")
    for eye in dict.fromkeys(_eyes(dataset)):
        yield "eye", eye
    yield from _capture_time(dataset).items()
    yield "operator", _operators(_text(dataset, "OperatorsName"))
    yield "accession_number", _text(dataset, "AccessionNumber")
    yield "study_uid", _text(dataset, "StudyInstanceUID")
    # Not the software's version, which changes while the optics stay.
    model = [_text(dataset, "Manufacturer"), _text(dataset, "ManufacturerModelName")]
    unit = _text(dataset, "DeviceSerialNumber") or _text(dataset, "StationName")
    yield "device", " ".join(filter(None, [*model, unit]))
    yield "mm_per_pixel", _spacing(dataset)


def _eyes(dataset: Any) -> Iterator[str | None]:
    """Yield the eye from every place that can state it. Two that disagree make a conflict."""
    groups = _items(dataset, "SharedFunctionalGroupsSequence") + _items(dataset, "PerFrameFunctionalGroupsSequence")[:1]
    frame_anatomies = [anatomy for group in groups for anatomy in _items(group, "FrameAnatomySequence")]
    for owner in (dataset, *frame_anatomies):
        for keyword in ("ImageLaterality", "Laterality", "FrameLaterality"):
            yield _EYES.get(_text(owner, keyword).lower())
        for kind in ("AnatomicRegion", "PrimaryAnatomicStructure"):
            for region in _items(owner, f"{kind}Sequence"):
                for code in (region, *_items(region, f"{kind}ModifierSequence")):
                    yield _EYE_CODES.get(_text(code, "CodeValue"))


def _capture_time(dataset: Any) -> dict[str, str]:
    candidates = [_parse_time(_text(dataset, "AcquisitionDateTime"))]
    for event in ("Acquisition", "Content", "Study"):
        candidates.append(_parse_time(_text(dataset, f"{event}Date"), _text(dataset, f"{event}Time")))
    values = next(filter(None, candidates), {})
    offset = parse_utc_offset(_text(dataset, "TimezoneOffsetFromUTC"))
    if offset and "T" in values.get("captured_at", ""):
        values.setdefault("utc_offset", offset)  # the standard lets a DT's own suffix take precedence
    return values


def _items(dataset: Any, keyword: str) -> list[Any]:
    with suppress(Exception):
        return list(dataset.get(keyword) or ())
    return []


def _operators(names: str) -> str:
    """Write each of the names as "Given Family"."""
    people = []
    for name in names.split("\\"):
        family, _, rest = next(filter(None, name.split("=")), "").partition("^")
        people.append(f"{rest.partition('^')[0]} {family}".strip())
    return ", ".join(filter(None, people))


def _text(dataset: Any, keyword: str) -> str:
    """Return a value as it was typed. A value that cannot be read does not affect the others."""
    with suppress(Exception):
        value = dataset.get(keyword) or ""
        return ("\\".join(map(str, value)) if isinstance(value, MultiValue) else str(value)).strip()
    return ""


def _spacing(dataset: Any) -> str | None:
    """Return the size of a pixel after decoding has made it square. Devices that know no spacing write 1."""
    with suppress(ValueError):
        height, width = map(float, _text(dataset, "PixelSpacing").split("\\"))
        is_known = 0 < height < math.inf and 0 < width < math.inf and 1 not in (height, width)
        if is_known and math.isclose(width / height, pixel_aspect(dataset), rel_tol=0.011):
            return str(min(height, width))
    return None


def _family_and_given(name: str) -> str:
    """Remove what two devices may write differently for one person: case, accents, order, titles and middle names."""
    written = next(filter(None, name.split("=")), "")
    return identity.comparable_name(" ".join(written.split("^")[:2]))


def _parse_time(day: str, clock: str = "") -> dict[str, str]:
    """`day` is a DT, or a DA with `clock` as its TM. The day is kept if only its time cannot be read."""
    day = re.sub(r"^(\d{4})[.-](\d\d)[.-](\d\d)", r"\1\2\3", day)
    if not re.match(r"\d{8}", day):  # a DT may be as little as a year
        return {}
    with suppress(ValueError):
        if re.match(r"\d{10}", whole := day + clock.replace(":", "")):
            return capture_time(DT(whole), with_time=True)
    with suppress(ValueError):
        return capture_time(DT(day[:8]), with_time=False)
    return {}
