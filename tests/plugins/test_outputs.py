"""Each output against a real program or server, on loopback."""

import io
import json
import os
import subprocess
from base64 import b64decode
from contextlib import contextmanager, nullcontext
from dataclasses import replace

import pytest
from fhir.resources.R4B.bundle import Bundle
from pydicom import dcmread, uid
from pynetdicom import AE, evt
from pypdf import PdfReader

from ocupipe import Alert, Refused, TryLater, Unreachable, UsageError
from ocupipe.config import Tls, load_config
from ocupipe.model.messages import Filing
from ocupipe.plugin.output import check_connections
from ocupipe.plugin.pipelines import PipelineCatalogue
from ocupipe.records.exporting import export
from ocupipe.records.sending.export import output_writers
from ocupipe_plugins.outputs import FhirServer, ImportFolder, Notify, Pacs
from ocupipe_plugins.outputs.encapsulated_pdf import encapsulate
from support.loopback import can_confine, confined
from support.network import (
    Office,
    Recorder,
    WebServer,
    dataset_of,
    free_port,
    installed,
    make_certificate,
    needs,
    orthanc,
    photograph,
)
from support.pictures import cup_file

confinable = pytest.mark.skipif(not can_confine(), reason="no network namespace to keep the server on loopback")
RIGHT = photograph(1, 0.4, IssuerOfPatientID="HOSP")


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """One visit's editions: not reviewed, signed, and withdrawn. Then one of a patient who has no DICOM."""
    office, out = (
        Office(tmp_path_factory.mktemp("office"), outputs=[{"use": "folder", "path": "o", "when": "measured"}]),
        Recorder(),
    )
    for act in (
        lambda: office.drop_all({"a.dcm": RIGHT, "b.dcm": photograph(2, 0.75, eye="L", IssuerOfPatientID="HOSP")}),
        lambda: office.sign(decision="refer", note="Größe"),
        lambda: [office.review("mend", name, "") for name in ("a.dcm", "b.dcm")],
        lambda: office.drop("Ж 7,|&_20260301_OS.png", cup_file(3, 0.3)),
    ):
        act()
        office.send(out)
        out.arrived[-1].pdf()
    yield office, *out.arrived
    office.stop()


@pytest.fixture
def first(history):
    return history[1]


@contextmanager
def answering(status, sop_class=uid.EncapsulatedPDFStorage, tls=None):
    entity, port = AE("PACS"), free_port()
    entity.require_called_aet = True
    entity.add_supported_context(sop_class)
    entity.start_server(("127.0.0.1", port), False, tls, [(evt.EVT_C_STORE, lambda _: status)])
    try:
        yield port
    finally:
        entity.shutdown()


def pacs(port, **settings):
    return Pacs.model_validate({"host": "127.0.0.1", "port": port, "ae_title": "PACS"} | settings)


def text_of(pdf):
    return " ".join(" ".join(page.extract_text() for page in PdfReader(io.BytesIO(pdf)).pages).split())


def resources(bundle, kind):
    return [entry["resource"] for entry in bundle["entry"] if entry["resource"]["resourceType"] == kind]


def ratios(bundle):
    return {
        each["bodySite"]["coding"][0]["code"]: (each["status"], each.get("valueQuantity"))
        for each in resources(bundle, "Observation")
        if each["code"]["coding"][0]["code"] == "vcdr"
    }


def test_the_pdf_says_how_it_stands(history):
    unreviewed, signed, withdrawn = (text_of(each.pdf()) for each in history[1:4])
    assert all(words in unreviewed for words in ("NOT REVIEWED", "0819", "0.40", "0.75"))
    assert ("NOT REVIEWED" in signed, "Edition 2 replaces" in signed) == (False, True)
    assert ("WITHDRAWN" in withdrawn, "0.75" in withdrawn) == (True, False)


@confinable
@needs("storescp", "dciodvfy")
def test_dcmtk_takes_each_edition_and_dciodvfy_finds_no_error(history, tmp_path):
    port = free_port()
    with confined([installed("storescp"), "-od", tmp_path, port], port):
        for report in history[1:]:
            pacs(port).deliver(report)
    stored = {dcmread(file).SOPInstanceUID: file for file in tmp_path.glob("PDF*")}
    assert len(stored) == 4
    for file in stored.values():
        verdict = subprocess.run([installed("dciodvfy"), file], capture_output=True, text=True, errors="replace")
        assert "EncapsulatedPDF" in verdict.stderr
        assert "Error" not in verdict.stderr
    one, two, three, other = (dcmread(stored[encapsulate(each).SOPInstanceUID]) for each in history[1:])
    camera = dataset_of(RIGHT)
    for name in ("PatientID", "PatientName", "PatientBirthDate", "StudyInstanceUID", "AccessionNumber", "StudyTime"):
        assert one[name].value == two[name].value == three[name].value == camera[name].value
    assert one.EncapsulatedDocument[: one.EncapsulatedDocumentLength] == history[1].pdf()
    assert [each.VerificationFlag for each in (one, two, three)] == ["UNVERIFIED", "VERIFIED", "UNVERIFIED"]
    (earlier,) = two.PredecessorDocumentsSequence[0].ReferencedSeriesSequence[0].ReferencedSOPSequence
    assert earlier.ReferencedSOPInstanceUID == one.SOPInstanceUID
    assert (other.PatientID, other.PatientName, other.StudyDate) == ("Ж 7,|&", "", "20260301")
    assert other.StudyInstanceUID != camera.StudyInstanceUID


@confinable
@needs("Orthanc")
def test_orthanc_files_the_report_in_the_pictures_study_once(first, tmp_path):
    with orthanc(tmp_path, port := free_port()) as ask:
        ask("instances", RIGHT)
        pacs(port).deliver(first)
        pacs(port).deliver(first)
        (study,) = ask("studies?expand")
        assert (len(ask("patients")), len(study["Series"]), len(ask("instances"))) == (1, 2, 2)
        assert study["MainDicomTags"]["AccessionNumber"] == dataset_of(RIGHT).AccessionNumber


@pytest.mark.parametrize(("status", "ending"), [(0xA700, TryLater), (0xA900, Refused), (0xC000, Refused)])
def test_a_full_pacs_is_tried_again_and_a_refusing_one_is_not(first, status, ending):
    with answering(status) as port, pytest.raises(ending, match=f"{status:04X}"):
        pacs(port).deliver(first)


@pytest.mark.parametrize("status", [0x0111, 0xB000], ids=["a duplicate", "a warning"])
def test_a_report_that_the_pacs_has_after_all_counts_as_stored(first, status):
    with answering(status) as port:
        assert pacs(port).deliver(first) is None


def test_a_pacs_that_cannot_take_reports_says_why(first):
    with pytest.raises(Unreachable, match="cannot be reached"):
        pacs(free_port()).deliver(first)
    with answering(0, uid.CTImageStorage) as port:
        with pytest.raises(Refused, match="does not take Encapsulated PDF"):
            pacs(port).deliver(first)
        with pytest.raises(Refused, match="called ae title not recogni"):
            pacs(port, ae_title="OTHER").deliver(first)


@pytest.mark.parametrize("patient", ["1" * 65, "1\\2"])
def test_an_id_that_dicom_cannot_hold_is_refused_and_never_cut_short(history, patient):
    with pytest.raises(Refused, match="PatientID"):
        encapsulate(replace(history[4], patient=patient))


def test_a_header_of_another_study_gives_only_the_name(first):
    dataset = encapsulate(replace(first, filing=Filing()))
    assert (dataset.PatientName, dataset.AccessionNumber) == (dataset_of(RIGHT).PatientName, "")
    assert dataset.StudyInstanceUID != dataset_of(RIGHT).StudyInstanceUID


@pytest.mark.filterwarnings("ignore:.*(Invalid value|exceeds the maximum)")
def test_a_sloppy_header_is_copied_as_the_pacs_has_it(first):
    sloppy = {"AccessionNumber": "1" * 20, "PatientBirthDate": "1954-05-06", "PatientSex": "f", "StudyTime": "10:15"}
    report = replace(first, header=lambda: photograph(1, **sloppy))
    assert {name: encapsulate(report)[name].value for name in sloppy} == sloppy
    with answering(0) as port:
        pacs(port).deliver(report)


@needs("openssl")
def test_certificates_are_checked(first, tmp_path):
    good, misnamed = make_certificate(tmp_path, "good"), make_certificate(tmp_path, "misnamed", "127.0.0.2")
    for own, trust, works in ((good, good, True), (good, None, False), (misnamed, misnamed, False)):
        tls = {"ca": trust["certificate"]} if trust else {}
        with WebServer(own) as server, answering(0, tls=Tls(**own).context(server=True)) as port:
            for output in (FhirServer(url=server.url, tls=tls), pacs(port, tls=tls)):
                with nullcontext() if works else pytest.raises(Unreachable, match="certificate is not trusted"):
                    output.deliver(first)
            assert len(server.posts) == works


def test_fhir_gets_a_valid_transaction_whose_amendments_keep_their_ids(history, monkeypatch):
    monkeypatch.setenv("FHIR_TOKEN", "s3cret")
    with WebServer() as server:
        for report in history[1:]:
            FhirServer(url=server.url, token={"env": "FHIR_TOKEN"}, patient_system="urn:mrn").deliver(report)
    assert server.posts[0][0]["Authorization"] == "Bearer s3cret"
    one, two, three, other = bundles = [body for _, body in server.posts]
    assert all(Bundle.model_validate(each).type == "transaction" for each in bundles)
    reports = [resources(each, "DiagnosticReport")[0] for each in bundles]
    assert [each["status"] for each in reports] == ["preliminary", "final", "entered-in-error", "preliminary"]
    requests = [[entry["request"] for entry in each["entry"]] for each in bundles]
    assert requests[0] == requests[1] == requests[2] != requests[3]
    assert {each["method"] for each in requests[0]} == {"PUT"}
    ratio = {"unit": "1", "system": "http://unitsofmeasure.org", "code": "1"}
    assert ratios(two) == {
        "362502000": ("final", ratio | {"value": 0.4}),
        "362503005": ("final", ratio | {"value": 0.75}),
    }
    assert {status for status, _ in ratios(one).values()} == {"preliminary"}
    assert set(ratios(three).values()) == {("entered-in-error", None)}
    assert [each["reference"] for each in reports[0]["result"]] == [entry["fullUrl"] for entry in one["entry"][1:]]
    assert b64decode(reports[1]["presentedForm"][0]["data"]) == history[2].pdf()
    assert all(words in reports[1]["conclusion"] for words in ("Decision: refer", "Größe", "Left eye flagged"))
    assert {entry["resource"]["subject"]["reference"] for entry in other["entry"]} == {
        "Patient?identifier=urn:mrn|%D0%96%207%5C%2C%5C%7C%26"
    }


def test_a_fhir_server_may_take_a_password_and_only_acknowledge(first, monkeypatch):
    monkeypatch.setenv("FHIR_PASSWORD", "s3cret")
    with WebServer() as server:
        server.answers.append((200, b""))
        FhirServer(url=server.url, user="eyes", password={"env": "FHIR_PASSWORD"}).deliver(first)
    assert b64decode(server.posts[0][0]["Authorization"].removeprefix("Basic ")) == b"eyes:s3cret"


@pytest.mark.parametrize(
    ("answer", "ending", "words"),
    [
        ((503, b""), Unreachable, "503"),
        ((500, b""), TryLater, "500"),
        (None, TryLater, "did not answer"),
        ((422, b'{"issue": [{"code": "not-found", "diagnostics": "no patient 0819"}]}'), Refused, "422 (not-found)"),
        ((307, b""), Refused, "not followed"),
        ((200, b"<html>Sign in</html>"), Refused, "not in FHIR"),
        ((200, b'{"error": "unknown route"}'), Refused, "not in FHIR"),
        ((200, b'{"resourceType": "CapabilityStatement"}'), Refused, "not to a transaction"),
        ((200, b'{"resourceType": "Bundle", "entry": [{"response": {"status": "400 Bad"}}]}'), Refused, "not take all"),
        ((200, b'{"resourceType": "OperationOutcome", "issue": [{"severity": "error"}]}'), Refused, "not take all"),
    ],
)
def test_only_a_true_success_counts(first, answer, ending, words):
    with WebServer() as server, pytest.raises(ending) as caught:  # noqa: PT012
        server.answers.append(answer)
        FhirServer(url=server.url).deliver(first)
    assert (caught.type, words in str(caught.value), "0819" in str(caught.value)) == (ending, True, False)


def test_the_export_is_valid_fhir_and_says_what_it_leaves_out(history, tmp_path, capsys):
    assert export(history[0].records, tmp_path / "all.json", "fhir", None, output_writers(history[0].records)) == 1
    bundle = json.loads((tmp_path / "all.json").read_bytes())
    Bundle.model_validate(bundle)
    (report,) = resources(bundle, "DiagnosticReport")
    assert (report["id"], report["subject"]["identifier"]) == (history[4].visit_identifier, {"value": "Ж 7,|&"})
    assert "Left out 2 result(s) of no known patient" in capsys.readouterr().err


def test_a_folder_gets_whole_files_under_safe_names_once(history, tmp_path):
    report = replace(history[4], patient="../a_b")
    for _ in range(2):
        ImportFolder(path=tmp_path).deliver(report)
    described, pdf = sorted(tmp_path.iterdir())
    assert pdf.name == f"%2E%2E%2Fa%5Fb_2026-03-01_1_{report.identifier[:8]}.pdf"
    assert pdf.read_bytes() == report.pdf()
    told = json.loads(described.read_bytes())
    assert (told["patient"], told["reviewed"], told["pdf"], told["readings"][0]["eye"]) == (
        "../a_b",
        False,
        pdf.name,
        "OS",
    )
    assert os.name != "posix" or pdf.stat().st_mode & 0o777 == 0o600


def test_a_folder_that_is_full_or_gone_gets_no_part_of_a_file(first, tmp_path, monkeypatch):
    with pytest.raises(Unreachable, match="no folder"):
        ImportFolder(path=tmp_path / "share").deliver(first)

    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        ImportFolder(path=tmp_path).deliver(first)
    assert list(tmp_path.iterdir()) == []


def test_a_notification_holds_a_link_and_its_address_is_not_logged(tmp_path, caplog):
    caplog.set_level("DEBUG", "apprise")
    with WebServer() as server:
        (tmp_path / "url").write_text(f"json://127.0.0.1:{server.server_port}/s3cret\n")
        output = Notify(url={"file": tmp_path / "url"}, link="https://eyes.example/")
        output.deliver(Alert("flag", "1 flagged visit(s) await review.", "/"))
        server.answers.append((500, b""))
        with pytest.raises(Unreachable) as caught:
            output.deliver(Alert("flag", "Again.", "/"))
    assert server.posts[0][1]["message"] == "1 flagged visit(s) await review.\nhttps://eyes.example/"
    assert "s3cret" not in caplog.text + str(caught.value)


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("outputs: [{use: pacs}]", "unknown output plugin 'pacs'"),
        ("outputs: [{use: dicom, host: h, port: 1, ae_title: A, wen: signed}]", "unknown key 'wen'"),
        ("outputs: [{use: dicom, host: h, port: 1, ae_title: MUCH-TOO-LONG-A-TITLE}]", "no AE title"),
        ("outputs: [{use: fhir, url: 'http://ehr.example/fhir'}]", "in the clear"),
        ("outputs: [{use: fhir, url: 'https://me:s3cret@ehr.example'}]", "no password"),
        ("outputs: [{use: fhir, url: 'https://ehr.example', token: s3cret}]", "does not belong in the config"),
        ("outputs: [{use: fhir, url: 'https://ehr.example', token: {env: NO_SUCH}}]", "NO_SUCH holds nothing"),
        ("outputs: [{use: notify, url: {file: config.yaml}}]", "does not understand"),
        ("outputs: [{use: folder, path: store/out}]", "inside the store"),
        ("outputs: [{use: folder, path: a}, {use: folder, path: a}]", "listed twice"),
        ("receivers: [{port: 11112}]", "callers"),
        ("receivers: [{callers: {A: x}, pipeline: fundsu}]", "did you mean 'fundus'"),
        ("receivers: [{callers: {A: {mm_per_pixel: 12}}}]", "micrometres"),
        ("receivers: [{callers: {A: {ruler: irsi}}}]", "did you mean 'iris'"),
        ("receivers: [{callers: {A: x}, tls: true}]", "its own certificate"),
        ("receivers: [{callers: {A: x}, tls: {certificate: none.pem}}]", "No such file"),
        ("receivers: [{callers: {A: x}}, {callers: {B: y}}]", "another receiver has this port"),
    ],
)
def test_a_bad_setting_is_named_with_its_line_and_without_a_secret(tmp_path, shipped, setting, words):
    (tmp_path / "config.yaml").write_text(setting)
    with pytest.raises(UsageError) as caught:  # noqa: PT012
        config = load_config(tmp_path / "config.yaml")
        check_connections(config, PipelineCatalogue(config, shipped.registry))
    assert (words in str(caught.value), "line 1" in str(caught.value)) == (True, True), caught.value
    assert "s3cret" not in str(caught.value)
