"""The reports that the record gives to an output."""

import io
import json

import pytest
from fhir.resources.R4B.bundle import Bundle
from pypdf import PdfReader

from ocupipe.clinic.reporting import export
from ocupipe_plugins.outputs.encapsulated_pdf import encapsulate
from support.images import cup_file
from support.network import Office, Recorder, dataset_of, photograph

RIGHT = photograph(1, 0.4, IssuerOfPatientID="HOSP")


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """One visit's versions: not reviewed, signed, and withdrawn. Then one of a patient who has no DICOM."""
    office, out = (
        Office(tmp_path_factory.mktemp("office"), outputs=[{"use": "folder", "path": "o", "when": "measured"}]),
        Recorder(),
    )
    for act in (
        lambda: office.drop_all({"a.dcm": RIGHT, "b.dcm": photograph(2, 0.75, eye="L", IssuerOfPatientID="HOSP")}),
        lambda: office.sign(decision="refer", note="Größe"),
        lambda: [office.review("correct_identity", name, "") for name in ("a.dcm", "b.dcm")],
        lambda: office.drop("Ж 7,|&_20260301_OS.png", cup_file(3, 0.3)),
    ):
        act()
        office.send(out)
        out.arrived[-1].pdf()
    yield office, *out.arrived
    office.stop()


def text_of(pdf):
    return " ".join(" ".join(page.extract_text() for page in PdfReader(io.BytesIO(pdf)).pages).split())


def resources(bundle, kind):
    return [entry["resource"] for entry in bundle["entry"] if entry["resource"]["resourceType"] == kind]


def test_the_pdf_says_how_it_stands(history):
    unreviewed, signed, withdrawn = (text_of(each.pdf()) for each in history[1:4])
    assert all(words in unreviewed for words in ("NOT REVIEWED", "0819", "0.40", "0.75"))
    assert ("NOT REVIEWED" in signed, "Version 2 replaces" in signed) == (False, True)
    assert ("WITHDRAWN" in withdrawn, "0.75" in withdrawn) == (True, False)


def test_each_version_is_filed_in_the_study_of_its_images(history):
    one, two, three, other = (encapsulate(each) for each in history[1:])
    camera = dataset_of(RIGHT)
    for name in ("PatientID", "PatientName", "PatientBirthDate", "StudyInstanceUID", "AccessionNumber", "StudyTime"):
        assert one[name].value == two[name].value == three[name].value == camera[name].value
    assert [each.standing for each in history[1:]] == ["preliminary", "final", "withdrawn", "preliminary"]
    assert history[2].replaces == history[1].identifier
    assert len({each.visit_identifier for each in history[1:4]}) == 1
    assert {each.eye for each in history[3].retracted} == {"OD", "OS"}
    assert (other.PatientID, other.PatientName, other.StudyDate) == ("Ж 7,|&", "", "20260301")
    assert other.StudyInstanceUID != camera.StudyInstanceUID


def test_the_export_is_valid_fhir_and_says_what_it_leaves_out(history, tmp_path):
    exported = export(history[0].clinic, tmp_path / "all.json", "fhir")
    assert exported.count == 1
    bundle = json.loads((tmp_path / "all.json").read_bytes())
    Bundle.model_validate(bundle)
    (report,) = resources(bundle, "DiagnosticReport")
    assert (report["id"], report["subject"]["identifier"]) == (history[4].visit_identifier, {"value": "Ж 7,|&"})
    assert exported.left_out == {"result(s) of no known patient or day": 2}
