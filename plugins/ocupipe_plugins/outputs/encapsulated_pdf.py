"""Converts a report to a DICOM Encapsulated PDF (PS3.3, A.45.1)."""

from __future__ import annotations

from contextlib import suppress
from datetime import datetime
from importlib.metadata import version
from typing import Any
from uuid import UUID, uuid5

from pydicom import Dataset, FileMetaDataset, uid
from pydicom.multival import MultiValue

from ocupipe import Refused, Report, Study
from ocupipe.imaging.dicom import open_dicom

_OF_PATIENT = ("PatientID", "IssuerOfPatientID", "PatientName", "PatientBirthDate", "PatientSex")
_OF_STUDY = ("StudyDate", "StudyTime", "StudyID", "AccessionNumber", "ReferringPhysicianName", "StudyDescription")
_MAY_BE_ABSENT = ("IssuerOfPatientID", "StudyDescription")
_SERIES_NUMBER = 9001  # higher than the series numbers of cameras


def encapsulate(report: Report, other_study: Study | None = None) -> Dataset:
    """The instance, without the PDF, for the report's first study or for one of its `other_studies`."""
    study = other_study or Study(report.filing, report.replaces, report.header)
    study_uid = study.filing.study_uid or _uid(UUID(report.visit_identifier))

    def instance_uid(version_identifier: str) -> str:
        version_uuid = UUID(version_identifier)
        return _uid(uuid5(version_uuid, study_uid) if other_study else version_uuid)

    dataset = Dataset()
    dataset.SpecificCharacterSet = "ISO_IR 192"
    dataset.SOPClassUID, dataset.SOPInstanceUID = uid.EncapsulatedPDFStorage, instance_uid(report.identifier)
    dataset.StudyInstanceUID = study_uid
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    _add_patient_and_study(dataset, report, study)

    dataset.SeriesInstanceUID = _uid(uuid5(UUID(report.visit_identifier), dataset.StudyInstanceUID))
    dataset.Modality, dataset.SeriesNumber, dataset.SeriesDescription = "DOC", _SERIES_NUMBER, "ocupipe report"
    dataset.Manufacturer, dataset.SoftwareVersions, dataset.ConversionType = "ocupipe", version("ocupipe"), "WSD"

    made = datetime.fromisoformat(report.made_at).astimezone()
    dataset.InstanceNumber = report.edition
    dataset.ContentDate, dataset.ContentTime = f"{made:%Y%m%d}", f"{made:%H%M%S}"
    dataset.AcquisitionDateTime = report.day.replace("-", "")
    dataset.DocumentTitle, dataset.BurnedInAnnotation = report.title, "YES"
    dataset.VerificationFlag = "VERIFIED" if report.reviewed else "UNVERIFIED"
    dataset.ConceptNameCodeSequence = [
        _item(CodeValue="18748-4", CodingSchemeDesignator="LN", CodeMeaning="Diagnostic Imaging Report")
    ]
    if study.replaces:
        instance = _item(
            ReferencedSOPClassUID=dataset.SOPClassUID, ReferencedSOPInstanceUID=instance_uid(study.replaces)
        )
        series = _item(SeriesInstanceUID=dataset.SeriesInstanceUID, ReferencedSOPSequence=[instance])
        dataset.PredecessorDocumentsSequence = [
            _item(StudyInstanceUID=dataset.StudyInstanceUID, ReferencedSeriesSequence=[series])
        ]
    dataset.MIMETypeOfEncapsulatedDocument = "application/pdf"
    return dataset


def attach(dataset: Dataset, pdf: bytes) -> None:
    dataset.EncapsulatedDocument, dataset.EncapsulatedDocumentLength = pdf + bytes(len(pdf) % 2), len(pdf)


def _add_patient_and_study(dataset: Dataset, report: Report, study: Study) -> None:
    """Copies the camera's spelling, because a PACS may split or overwrite a study whose details differ.

    The name and the birth date come only from the header. Without a header, they are empty.
    """
    filing, header = study.filing, _read_header(study)
    values = dict.fromkeys((*_OF_PATIENT, *_OF_STUDY), "") | {
        "PatientID": report.patient,
        "IssuerOfPatientID": filing.issuer or "",
        "AccessionNumber": filing.accession_number or "",
        "StudyDate": report.day.replace("-", ""),
    }
    names = list(_OF_PATIENT)
    if filing.study_uid and filing.study_uid == header.get("StudyInstanceUID"):
        names += _OF_STUDY
    copied = {name: header[name] for name in names if header.get(name)}
    # A truncated value could identify another patient or order.
    for name, longest in (("PatientID", 64), ("IssuerOfPatientID", 64), ("AccessionNumber", 16)):
        if name not in copied and (
            len(values[name]) > longest or "\\" in values[name] or not values[name].isprintable()
        ):
            raise Refused(f"DICOM's {name} takes at most {longest} printable characters, and no backslash")
    for name, value in (values | copied).items():
        if value or name not in _MAY_BE_ABSENT:
            setattr(dataset, name, value)


def _read_header(study: Study) -> dict[str, str]:
    """The values as text, whatever the character set of the file is."""
    found = {}
    if content := study.header():
        header = open_dicom(content, header_only=True)
        for name in (*_OF_PATIENT, *_OF_STUDY, "StudyInstanceUID"):
            with suppress(Exception):  # pydicom parses an element on first use, and may raise any exception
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
