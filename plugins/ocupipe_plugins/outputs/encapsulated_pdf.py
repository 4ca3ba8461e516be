"""A report as a DICOM Encapsulated PDF (PS3.3, A.45.1)."""

from __future__ import annotations

from contextlib import suppress
from datetime import datetime
from importlib.metadata import version
from typing import Any
from uuid import UUID, uuid5

from pydicom import Dataset, FileMetaDataset, uid
from pydicom.multival import MultiValue

from ocupipe import Refused, Report
from ocupipe.imaging.dicom import open_dicom

_OF_PATIENT = ("PatientID", "IssuerOfPatientID", "PatientName", "PatientBirthDate", "PatientSex")
_OF_STUDY = ("StudyDate", "StudyTime", "StudyID", "AccessionNumber", "ReferringPhysicianName", "StudyDescription")
_MAY_BE_ABSENT = ("IssuerOfPatientID", "StudyDescription")
_SERIES_NUMBER = 9001  # after any camera's


def encapsulate(report: Report) -> Dataset:
    dataset = Dataset()
    dataset.SpecificCharacterSet = "ISO_IR 192"
    dataset.SOPClassUID, dataset.SOPInstanceUID = uid.EncapsulatedPDFStorage, _uid(UUID(report.identifier))
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    _file_under_patient(dataset, report)

    dataset.SeriesInstanceUID = _uid(uuid5(UUID(report.visit_identifier), dataset.StudyInstanceUID))
    dataset.Modality, dataset.SeriesNumber, dataset.SeriesDescription = "DOC", _SERIES_NUMBER, "ocupipe report"
    dataset.Manufacturer, dataset.SoftwareVersions, dataset.ConversionType = "ocupipe", version("ocupipe"), "WSD"

    made = datetime.fromisoformat(report.made_at).astimezone()
    dataset.InstanceNumber = report.edition
    dataset.ContentDate, dataset.ContentTime = f"{made:%Y%m%d}", f"{made:%H%M%S}"
    dataset.AcquisitionDateTime = report.day.replace("-", "")
    dataset.DocumentTitle, dataset.BurnedInAnnotation = report.title, "YES"
    dataset.VerificationFlag = "VERIFIED" if report.signature else "UNVERIFIED"
    dataset.ConceptNameCodeSequence = [
        _item(CodeValue="18748-4", CodingSchemeDesignator="LN", CodeMeaning="Diagnostic Imaging Report")
    ]
    if report.replaces:
        instance = _item(
            ReferencedSOPClassUID=dataset.SOPClassUID, ReferencedSOPInstanceUID=_uid(UUID(report.replaces))
        )
        series = _item(SeriesInstanceUID=dataset.SeriesInstanceUID, ReferencedSOPSequence=[instance])
        dataset.PredecessorDocumentsSequence = [
            _item(StudyInstanceUID=dataset.StudyInstanceUID, ReferencedSeriesSequence=[series])
        ]
    dataset.MIMETypeOfEncapsulatedDocument = "application/pdf"
    return dataset


def attach(dataset: Dataset, pdf: bytes) -> None:
    dataset.EncapsulatedDocument, dataset.EncapsulatedDocumentLength = pdf + bytes(len(pdf) % 2), len(pdf)


def _file_under_patient(dataset: Dataset, report: Report) -> None:
    """Spelt as the camera did, since a PACS may part or overwrite a study whose details differ."""
    filing, header = report.filing, _header(report)
    values = dict.fromkeys((*_OF_PATIENT, *_OF_STUDY), "") | {
        "PatientID": report.patient,
        "IssuerOfPatientID": filing.issuer or "",
        "AccessionNumber": filing.accession_number or "",
        "StudyDate": report.day.replace("-", ""),
    }
    own_study = filing.study_uid and filing.study_uid == header.get("StudyInstanceUID")
    copied = {name: header[name] for name in (*_OF_PATIENT, *(_OF_STUDY if own_study else ())) if header.get(name)}
    # Cut short, it would be another patient's or another order's.
    for name, longest in (("PatientID", 64), ("IssuerOfPatientID", 64), ("AccessionNumber", 16)):
        if name not in copied and (
            len(values[name]) > longest or "\\" in values[name] or not values[name].isprintable()
        ):
            raise Refused(f"DICOM's {name} takes at most {longest} printable characters, and no backslash")
    for name, value in (values | copied).items():
        if value or name not in _MAY_BE_ABSENT:
            setattr(dataset, name, value)
    dataset.StudyInstanceUID = filing.study_uid or _uid(UUID(report.visit_identifier))


def _header(report: Report) -> dict[str, str]:
    """As text, whichever character set it was written in."""
    found = {}
    if content := report.header():
        header = open_dicom(content, header_only=True)
        for name in (*_OF_PATIENT, *_OF_STUDY, "StudyInstanceUID"):
            with suppress(Exception):  # pydicom parses an element when it is asked for, and raises anything
                value = header.get(name) or ""
                found[name] = "\\".join(map(str, value)) if isinstance(value, MultiValue) else str(value)
    return found


def _uid(identifier: UUID) -> str:
    """PS3.5, B.2."""
    return f"2.25.{identifier.int}"


def _item(**elements: Any) -> Dataset:
    item = Dataset()
    for name, value in elements.items():
        setattr(item, name, value)
    return item
