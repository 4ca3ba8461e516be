"""The `dicom`, `folder` and `notify` outputs against real programs on loopback, and the settings of all outputs."""

import json
import os
import subprocess
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from uuid import UUID

import pytest
from pydicom import dcmread, uid
from pynetdicom import AE, evt

from ocupipe import (
    Alert,
    Figure,
    Filing,
    GraderFinding,
    Refused,
    Study,
    TryLater,
    UnmeasuredEye,
    Unreachable,
    UsageError,
)
from ocupipe.config import Tls, load_config
from ocupipe.plugin.output import check_connections
from ocupipe.plugin.pipelines import PipelineCatalogue
from ocupipe_plugins.outputs import FhirServer, ImportFolder, Notify, Pacs
from ocupipe_plugins.outputs.encapsulated_pdf import encapsulate
from support.loopback import can_confine, confined
from support.network import dataset_of, free_port, installed, make_certificate, needs, orthanc, photograph
from support.reports import PDF, SIGNATURE, next_version, reading, report, signed, withdrawn
from support.scripted_server import Answer, ScriptedServer

confinable = pytest.mark.skipif(not can_confine(), reason="no network namespace to keep the server on loopback")
RIGHT = photograph(1, 0.4, IssuerOfPatientID="HOSP")
LEFT_IN_ANOTHER_STUDY = photograph(
    2, eye="L", IssuerOfPatientID="HOSP", StudyInstanceUID="2.25.9", SeriesInstanceUID="2.25.9.1", AccessionNumber="B2"
)
ALERT = Alert("flag", "1 flagged visit(s) await review.", "/")


def filing_of(image):
    header = dataset_of(image)
    return Filing(header.IssuerOfPatientID, header.StudyInstanceUID, header.AccessionNumber)


@pytest.fixture
def first():
    return report(filing=filing_of(RIGHT), header=lambda: RIGHT)


@pytest.fixture
def in_two_studies(first):
    return replace(first, other_studies=(Study(filing_of(LEFT_IN_ANOTHER_STUDY), None, lambda: LEFT_IN_ANOTHER_STUDY),))


@contextmanager
def answering(*statuses, sop_class=uid.EncapsulatedPDFStorage, tls=None):
    """A PACS that gives these statuses in turn, and then success."""
    entity, port, remaining = AE("PACS"), free_port(), iter(statuses)
    entity.require_called_aet = True
    entity.add_supported_context(sop_class)
    entity.start_server(("127.0.0.1", port), False, tls, [(evt.EVT_C_STORE, lambda _: next(remaining, 0))])
    try:
        yield port
    finally:
        entity.shutdown()
    assert list(remaining) == []


def pacs(port, **settings):
    return Pacs.model_validate({"host": "127.0.0.1", "port": port, "ae_title": "PACS"} | settings)


def predecessor(dataset):
    (earlier,) = dataset.PredecessorDocumentsSequence[0].ReferencedSeriesSequence[0].ReferencedSOPSequence
    return earlier.ReferencedSOPInstanceUID


@pytest.mark.parametrize(
    ("changes", "title", "caution"),
    [
        ({}, "Eye measurements, not reviewed", "NOT REVIEWED: no grader has signed this report."),
        ({"standing": "final", "signature": SIGNATURE}, "Eye measurements", ""),
        (
            {"standing": "amended", "edition": 2, "signature": SIGNATURE, "under_review": True},
            "Eye measurements, amended, under review",
            "UNDER REVIEW: measurements were removed after signing, so the decision may change. "
            "AMENDED: version 2 replaces the earlier reports on this visit.",
        ),
        (
            {"standing": "withdrawn", "withdrawal_reason": "The signature was undone."},
            "Eye measurements, WITHDRAWN",
            "WITHDRAWN: do not use the earlier reports on this visit. The signature was undone.",
        ),
    ],
)
def test_a_report_gives_its_status_in_words(changes, title, caution):
    assert (report(**changes).title, report(**changes).caution) == (title, caution)


@confinable
@needs("storescp", "dciodvfy")
def test_dcmtk_takes_each_version_and_dciodvfy_finds_no_error(in_two_studies, tmp_path):
    port, final = free_port(), signed(in_two_studies)
    versions = [in_two_studies, final, withdrawn(final), report("Ж 7,|&")]
    with confined([installed("storescp"), "-od", tmp_path, port], port):
        for version in versions:
            pacs(port).deliver(version)
    stored = {dcmread(file).SOPInstanceUID: file for file in tmp_path.glob("PDF*")}
    assert len(stored) == 7
    for file in stored.values():
        verdict = subprocess.run([installed("dciodvfy"), file], capture_output=True, text=True, errors="replace")
        assert "EncapsulatedPDF" in verdict.stderr
        assert "Error" not in verdict.stderr
    one, two, three, other = (dcmread(stored[encapsulate(each).SOPInstanceUID]) for each in versions)
    camera = dataset_of(RIGHT)
    for name in ("PatientID", "PatientName", "PatientBirthDate", "StudyInstanceUID", "AccessionNumber", "StudyTime"):
        assert one[name].value == two[name].value == three[name].value == camera[name].value
    assert one.EncapsulatedDocument[: one.EncapsulatedDocumentLength] == PDF
    assert [each.VerificationFlag for each in (one, two, three)] == ["UNVERIFIED", "VERIFIED", "UNVERIFIED"]
    assert predecessor(two) == one.SOPInstanceUID == f"2.25.{UUID(in_two_studies.identifier).int}"
    assert (other.PatientID, other.PatientName, other.StudyDate) == ("Ж 7,|&", "", "20260301")
    assert other.StudyInstanceUID != camera.StudyInstanceUID


@confinable
@needs("Orthanc")
def test_orthanc_files_the_report_once_in_each_study_of_the_visit(in_two_studies, tmp_path):
    with orthanc(tmp_path, port := free_port()) as ask:
        ask("instances", RIGHT)
        ask("instances", LEFT_IN_ANOTHER_STUDY)
        pacs(port).deliver(in_two_studies)
        pacs(port).deliver(in_two_studies)
        series = {each["MainDicomTags"]["AccessionNumber"]: len(each["Series"]) for each in ask("studies?expand")}
        assert series == {dataset_of(RIGHT).AccessionNumber: 2, "B2": 2}
        assert (len(ask("patients")), len(ask("instances"))) == (1, 4)


def test_a_later_version_refers_to_the_earlier_one_in_its_own_study(in_two_studies):
    earlier, later = (encapsulate(each, each.other_studies[0]) for each in (in_two_studies, signed(in_two_studies)))
    assert predecessor(later) == earlier.SOPInstanceUID != encapsulate(in_two_studies).SOPInstanceUID
    assert later.SeriesInstanceUID == earlier.SeriesInstanceUID != encapsulate(in_two_studies).SeriesInstanceUID
    assert (later.StudyInstanceUID, later.AccessionNumber) == ("2.25.9", "B2")


@pytest.mark.parametrize(
    ("statuses", "may_have_arrived"), [((0, 0xA900), True), ((0xA900, 0), True), ((0xA900, 0xA900), False)]
)
def test_a_report_that_only_one_study_took_may_have_arrived(in_two_studies, statuses, may_have_arrived):
    with answering(*statuses) as port, pytest.raises(Refused, match=f"{statuses.count(0)} of 2 studies") as caught:
        pacs(port).deliver(in_two_studies)
    assert caught.value.may_have_arrived == may_have_arrived


def test_a_study_that_may_still_take_the_report_is_tried_again(in_two_studies):
    with answering(0xA900, 0xA700) as port, pytest.raises(TryLater, match="A700"):
        pacs(port).deliver(in_two_studies)


def test_an_outage_after_the_first_study_does_not_claim_that_nothing_was_stored(in_two_studies):
    entity, port = AE("PACS"), free_port()
    entity.add_supported_context(uid.EncapsulatedPDFStorage)

    def store_and_stop_listening(_):
        server.shutdown()
        return 0

    server = entity.start_server(("127.0.0.1", port), False, None, [(evt.EVT_C_STORE, store_and_stop_listening)])
    with pytest.raises(TryLater, match="1 of 2 studies") as caught:
        pacs(port).deliver(in_two_studies)
    assert caught.type is TryLater


def test_without_a_header_no_name_is_sent_even_if_another_study_has_one(in_two_studies):
    study = replace(in_two_studies.other_studies[0], header=lambda: None)
    for dataset in (encapsulate(replace(in_two_studies, header=lambda: None)), encapsulate(in_two_studies, study)):
        assert (dataset.PatientID, dataset.PatientName, dataset.PatientBirthDate) == ("0819", "", "")


def test_a_report_under_review_is_not_verified(first):
    dataset = encapsulate(next_version(signed(first), under_review=True))
    assert (dataset.VerificationFlag, dataset.DocumentTitle) == ("UNVERIFIED", "Eye measurements, under review")


@pytest.mark.parametrize(("status", "failure"), [(0xA700, TryLater), (0xA900, Refused), (0xC000, Refused)])
def test_a_full_pacs_is_tried_again_and_a_refusing_one_is_not(first, status, failure):
    with answering(status) as port, pytest.raises(failure, match=f"{status:04X}"):
        pacs(port).deliver(first)


@pytest.mark.parametrize("status", [0x0111, 0xB000], ids=["a duplicate", "a warning"])
def test_a_report_that_the_pacs_has_after_all_counts_as_stored(first, status):
    with answering(status) as port:
        assert pacs(port).deliver(first) is None


def test_a_pacs_that_cannot_take_reports_says_why(first):
    with pytest.raises(Unreachable, match="cannot be reached"):
        pacs(free_port()).deliver(first)
    with answering(sop_class=uid.CTImageStorage) as port:
        with pytest.raises(Refused, match="does not take Encapsulated PDF"):
            pacs(port).deliver(first)
        with pytest.raises(Refused, match="called ae title not recogni"):
            pacs(port, ae_title="OTHER").deliver(first)


@pytest.mark.parametrize("patient", ["1" * 65, "1\\2"])
def test_an_id_that_dicom_cannot_hold_is_refused_and_never_truncated(patient):
    with pytest.raises(Refused, match="PatientID"):
        encapsulate(report(patient))


def test_a_header_of_another_study_gives_only_the_name(first):
    dataset = encapsulate(replace(first, filing=Filing()))
    assert (dataset.PatientName, dataset.AccessionNumber) == (dataset_of(RIGHT).PatientName, "")
    assert dataset.StudyInstanceUID != dataset_of(RIGHT).StudyInstanceUID


@pytest.mark.filterwarnings("ignore:.*(Invalid value|exceeds the maximum)")
def test_a_sloppy_header_is_copied_as_the_pacs_has_it(first):
    sloppy = {"AccessionNumber": "1" * 20, "PatientBirthDate": "1954-05-06", "PatientSex": "f", "StudyTime": "10:15"}
    message = replace(first, header=lambda: photograph(1, **sloppy))
    assert {name: encapsulate(message)[name].value for name in sloppy} == sloppy
    with answering(0) as port:
        pacs(port).deliver(message)


@needs("openssl")
def test_certificates_are_checked(first, tmp_path):
    good, misnamed = make_certificate(tmp_path, "good"), make_certificate(tmp_path, "misnamed", "127.0.0.2")
    for own, trust, works in ((good, good, True), (good, None, False), (misnamed, misnamed, False)):
        tls = {"ca": trust["certificate"]} if trust else {}
        with ScriptedServer(certificate=own) as server, answering(tls=Tls(**own).context(server=True)) as port:
            for output in (FhirServer(url=server.url, tls=tls), pacs(port, tls=tls)):
                with nullcontext() if works else pytest.raises(Unreachable, match="certificate is not trusted"):
                    output.deliver(first)
            assert len(server.posts) == works


def test_a_folder_gets_whole_files_under_safe_names_once(tmp_path):
    message = report("../a_b")
    for _ in range(2):
        ImportFolder(path=tmp_path).deliver(message)
    described, pdf = sorted(tmp_path.iterdir())
    assert (pdf.name, pdf.read_bytes()) == (f"%2E%2E%2Fa%5Fb_2026-03-01_1_{message.identifier[:8]}.pdf", PDF)
    content = json.loads(described.read_bytes())
    assert (content["patient"], content["reviewed"], content["pdf"]) == ("../a_b", False, pdf.name)
    assert os.name != "posix" or pdf.stat().st_mode & 0o777 == 0o600


def test_the_json_has_the_ungradable_eye_the_findings_and_the_categories(in_two_studies, tmp_path):
    message = signed(
        in_two_studies,
        signature=replace(SIGNATURE, findings=(GraderFinding("OS", "retinopathy"),)),
        readings=(reading("OS", 0.4, Figure("dr_grade", "Retinopathy", "", None, "mild")),),
        unmeasured=(UnmeasuredEye("OD", "fundus", "the image is too dark"),),
        under_review=True,
    )
    ImportFolder(path=tmp_path).deliver(message)
    content = json.loads(next(tmp_path.glob("*.json")).read_bytes())
    assert content["unmeasured"] == [{"eye": "OD", "subject": "fundus", "reason": "the image is too dark"}]
    assert content["signature"]["findings"] == [{"eye": "OS", "name": "retinopathy"}]
    assert [figure["category"] for figure in content["readings"][0]["figures"]] == [None, "mild"]
    assert (content["under_review"], content["reviewed"]) == (True, False)
    assert "optic disc and not the retina" in content["scope"]


def test_a_folder_that_is_full_or_gone_gets_no_part_of_a_file(first, tmp_path, monkeypatch):
    with pytest.raises(Unreachable, match="no folder"):
        ImportFolder(path=tmp_path / "share").deliver(first)

    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        ImportFolder(path=tmp_path).deliver(first)
    assert list(tmp_path.iterdir()) == []


def notify(server, folder, scheme="json", **settings):
    (folder / "url").write_text(f"{scheme}://127.0.0.1:{server.server_port}/s3cret\n")
    return Notify(url={"file": folder / "url"}, **settings)


def test_a_notification_contains_a_link_and_its_address_is_not_logged(tmp_path, caplog):
    caplog.set_level("DEBUG", "apprise")
    with ScriptedServer(Answer(), Answer(500)) as server:
        output = notify(server, tmp_path, link="https://eyes.example/")
        output.deliver(ALERT)
        with pytest.raises(Unreachable) as caught:
            output.deliver(ALERT)
    assert json.loads(server.posts[0][1])["message"] == "1 flagged visit(s) await review.\nhttps://eyes.example/"
    assert "s3cret" not in caplog.text + str(caught.value)


@pytest.mark.parametrize("scheme", ["json", "form", "ntfy", "gotify"])
@pytest.mark.parametrize("status", [302, 303, 307])
def test_a_redirect_to_a_login_page_is_not_a_delivery(tmp_path, scheme, status):
    with ScriptedServer(Answer(status, headers={"Location": "/login"})) as server, pytest.raises(Unreachable):
        notify(server, tmp_path, scheme).deliver(ALERT)
    assert (len(server.posts), server.gets) == (1, [])


def test_a_slow_answer_is_a_delivery(tmp_path):
    with ScriptedServer(Answer(delay=4.3)) as server:
        notify(server, tmp_path).deliver(ALERT)
    assert len(server.posts) == 1


def test_a_service_that_does_not_answer_in_time_may_have_the_message(tmp_path):
    with ScriptedServer(Answer(delay=1)) as server:
        (tmp_path / "url").write_text(f"json://127.0.0.1:{server.server_port}/?rto=0.1")
        with pytest.raises(TryLater, match="did not answer") as caught:
            Notify(url={"file": tmp_path / "url"}, seconds=0.2).deliver(ALERT)
    assert caught.type is TryLater


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("outputs: [{use: pacs}]", "unknown output plugin 'pacs'"),
        ("outputs: [{use: dicom, host: h, port: 1, ae_title: A, wen: signed}]", "unknown key 'wen'"),
        ("outputs: [{use: dicom, host: h, port: 1, ae_title: MUCH-TOO-LONG-A-TITLE}]", "is not an AE title"),
        ("outputs: [{use: fhir, url: 'http://ehr.example/fhir'}]", "in the clear"),
        ("outputs: [{use: fhir, url: 'https://me:s3cret@ehr.example'}]", "no password"),
        ("outputs: [{use: fhir, url: 'https://ehr.example', token: s3cret}]", "does not belong in the config"),
        ("outputs: [{use: fhir, url: 'https://ehr.example', token: {env: NO_SUCH}}]", "NO_SUCH is empty"),
        ("outputs: [{use: fhir, url: 'https://ehr.example', token_url: 'http://id.example'}]", "in the clear"),
        ("outputs: [{use: fhir, url: 'https://ehr.example', token_url: 'https://id.example'}]", "client_secret"),
        ("outputs: [{use: fhir, url: 'https://ehr.example', user: a, token: {env: PATH}}]", "give either"),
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
