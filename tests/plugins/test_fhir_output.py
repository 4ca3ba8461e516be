"""The `fhir` output, against Medplum's transaction engine and against servers that misbehave."""

import json
import time
from base64 import b64decode, b64encode
from dataclasses import replace
from pathlib import Path

import pytest
from fhir.resources.R4B.bundle import Bundle

from ocupipe import Figure, Filing, GraderFinding, Refused, TryLater, UnmeasuredEye, Unreachable
from ocupipe_plugins.outputs import FhirServer
from support.medplum import running_medplum
from support.reports import PDF, SIGNATURE, many_figures, next_version, reading, report, signed, withdrawn
from support.scripted_server import Answer, ScriptedServer

pytestmark = pytest.mark.xdist_group("medplum")  # so that only one engine is started
SERVERS = [
    pytest.param({"transactions": transactions, "clientIds": client_ids}, id=f"{mode}, {ids}")
    for transactions, mode in ((True, "transactions"), (False, "batches"))
    for client_ids, ids in ((True, "our IDs"), (False, "its own IDs"))
]
# What version 0.2.0 posted for `report()`.
RELEASED_BUNDLE = Path(__file__).parents[1] / "fixtures/fhir-0.2.0.json"


@pytest.fixture(scope="module")
def engine():
    with running_medplum() as running:
        yield running


@pytest.fixture
def medplum(engine):
    engine.reset()
    return engine


def large_report(figures_per_eye, patient="0819"):
    more = many_figures(figures_per_eye - 1)
    return report(patient, readings=(reading("OD", 0.4, *more), reading("OS", 0.75, *more)))


def stored_report(medplum):
    (found,) = medplum.stored("DiagnosticReport")
    return found


def results(medplum):
    """The Observations that the report refers to. Each must exist."""
    by_reference = {f"Observation/{each['id']}": each for each in medplum.stored("Observation")}
    return [by_reference[each["reference"]] for each in stored_report(medplum).get("result", ())]


def ratios(observations):
    return sorted(
        (each["bodySite"]["text"], each["status"], each.get("valueQuantity", {}).get("value"))
        for each in observations
        if each["code"]["coding"][0]["code"] == "vcdr"
    )


def codes(concept):
    return [(coding["system"], coding["code"]) for coding in concept["coding"]]


@pytest.mark.parametrize("server", SERVERS)
@pytest.mark.parametrize("figures_per_eye", [1, 4, 25], ids=["3 entries", "9 entries", "51 entries"])
def test_every_version_updates_the_same_resources(medplum, server, figures_per_eye):
    medplum.configure(**server)
    output, first = FhirServer(url=medplum.url), large_report(figures_per_eye)
    final = signed(first)
    amended = signed(final, standing="amended", readings=final.readings[1:])
    for version, status, right, left in (
        (first, "preliminary", ("preliminary", 0.4), ("preliminary", 0.75)),
        (first, "preliminary", ("preliminary", 0.4), ("preliminary", 0.75)),
        (final, "final", ("final", 0.4), ("final", 0.75)),
        (amended, "amended", ("entered-in-error", None), ("amended", 0.75)),
        (withdrawn(amended), "entered-in-error", ("entered-in-error", None), ("entered-in-error", None)),
    ):
        output.deliver(version)
        observations = medplum.stored("Observation")
        assert (stored_report(medplum)["status"], len(observations)) == (status, 2 * figures_per_eye)
        assert ratios(observations) == [("Left eye (OS)", *left), ("Right eye (OD)", *right)]
        assert len({each["id"] for each in results(medplum)}) == len(version.readings) * figures_per_eye


def test_a_refused_report_leaves_no_observations_and_an_accepted_one_is_one_transaction(medplum):
    output = FhirServer(url=medplum.url)
    medplum.configure(refusedText="application/pdf")
    with pytest.raises(Refused, match=r"400 \(invalid\)") as caught:
        output.deliver(large_report(24))
    assert not caught.value.may_have_arrived
    assert medplum.stored("Observation") + medplum.stored("DiagnosticReport") == []
    medplum.reset()
    output.deliver(large_report(24))
    assert (len(medplum.requests()), len(results(medplum))) == (1, 48)


def test_a_refusal_names_the_element_that_the_server_rejects(medplum):
    with pytest.raises(Refused, match=r"400 \(structure in DiagnosticReport\.presentedForm\)"):
        FhirServer(url=medplum.url).deliver(report(pdf=lambda: bytes(1_100_000)))


@pytest.mark.parametrize("server", SERVERS)
def test_a_partly_stored_report_may_have_arrived_and_can_be_withdrawn(medplum, server):
    output, first = FhirServer(url=medplum.url), large_report(30)
    medplum.configure(**server, refusedText='Rim 28, left eye"')
    with pytest.raises(Refused) as caught:
        output.deliver(first)
    assert caught.value.may_have_arrived
    assert 0 < len(medplum.stored("Observation")) < 60
    assert not server["transactions"] or stored_report(medplum)["status"] == "partial"
    medplum.configure(refusedText=None)
    output.deliver(withdrawn(first))
    statuses = [each["status"] for each in (stored_report(medplum), *medplum.stored("Observation"))]
    assert statuses == ["entered-in-error"] * 61


@pytest.mark.parametrize("server", SERVERS)
@pytest.mark.parametrize("conditional_updates", [False, True])
def test_what_the_last_release_stored_is_updated_and_not_duplicated(medplum, server, conditional_updates):
    assert medplum.post(json.loads(RELEASED_BUNDLE.read_bytes())) == {"200"}
    medplum.configure(**server)
    output = FhirServer(url=medplum.url, conditional_updates=conditional_updates)
    final = signed(report(), readings=(reading("OD", 0.5, *many_figures(1)), reading("OS", 0.75)))
    for _ in range(2):
        output.deliver(final)
        assert (stored_report(medplum)["status"], len(medplum.stored("Observation"))) == ("final", 3)
        assert ratios(results(medplum)) == [("Left eye (OS)", "final", 0.75), ("Right eye (OD)", "final", 0.5)]


@pytest.mark.parametrize("first_had_our_ids", [False, True])
def test_nothing_is_duplicated_when_a_server_starts_to_allow_our_ids(medplum, first_had_our_ids):
    output, first = FhirServer(url=medplum.url), report()
    medplum.configure(clientIds=first_had_our_ids)
    output.deliver(first)
    medplum.configure(clientIds=False)
    output.deliver(final := signed(first, readings=large_report(2).readings))
    medplum.configure(clientIds=True)
    output.deliver(withdrawn(final))
    statuses = [each["status"] for each in (stored_report(medplum), *medplum.stored("Observation"))]
    assert statuses == ["entered-in-error"] * 5


def test_the_report_gives_the_decision_the_findings_and_the_ungradable_eye(medplum):
    signature = replace(SIGNATURE, findings=(GraderFinding("OS", "disc  haemorrhage"),))
    final = signed(
        report(filing=Filing("HOSP", None, "A1")),
        signature=signature,
        readings=report().readings[1:],
        unmeasured=(UnmeasuredEye("OD", "fundus", "the image is too dark"),),
    )
    output = FhirServer(url=medplum.url)
    output.deliver(final)
    stored = stored_report(medplum)
    assert [codes(each) for each in stored["conclusionCode"]] == [
        [("urn:ocupipe:decision", "refer")],
        [("urn:ocupipe:finding", "OS:disc haemorrhage")],
        [("urn:ocupipe:unmeasured", "OD:fundus")],
    ]
    for words in (
        "Decision: refer.",
        "Left eye, grader's finding: disc  haemorrhage.",
        "Right eye ungradable (fundus): the image is too dark.",
        "Größe",
        "Left eye flagged",
        "assesses the optic disc and not the retina",
    ):
        assert words in stored["conclusion"]
    assert b64decode(stored["presentedForm"][0]["data"]) == PDF
    assert [each["value"] for each in stored["identifier"]] == [f"urn:uuid:{final.visit_identifier}", "A1"]

    output.deliver(signed(final, standing="amended", signature=SIGNATURE))
    assert "haemorrhage" not in json.dumps([stored_report(medplum), medplum.stored("Observation")])


def test_a_report_under_review_is_not_final_and_a_withdrawal_says_why(medplum):
    output, reopened = FhirServer(url=medplum.url), next_version(signed(report()), under_review=True)
    output.deliver(reopened)
    stored = stored_report(medplum)
    assert {each["status"] for each in (stored, *results(medplum))} == {"preliminary"}
    assert (stored["code"]["text"], stored["conclusion"][:12]) == ("Eye measurements, under review", "UNDER REVIEW")
    output.deliver(withdrawn(reopened, withdrawal_reason="The signature was undone."))
    assert "on this visit. The signature was undone." in stored_report(medplum)["conclusion"]


def test_observations_have_standard_codes_units_and_labels(medplum):
    figures = (
        Figure("hcdr", "Horizontal ratio", "", 0.3),
        Figure("area_cdr", "Area ratio", "", 0.2),
        Figure("cup_height_px", "Cup height", "px", 0.0),
        Figure("notch", "Notch", "", None),
        Figure("dr_grade", "Retinopathy", "", None, "mild"),
        Figure("isnt", "ISNT rule", "", 0.0, "broken"),
    )
    FhirServer(url=medplum.url).deliver(report(readings=(reading("OD", 0.4, *figures), reading("OS", 0.5))))
    vertical, horizontal, area, height, notch, grade, rule, left = results(medplum)
    dicom, snomed = "http://dicom.nema.org/resources/ontology/DCM", "http://snomed.info/sct"
    assert [codes(each["code"]) for each in (vertical, horizontal, area)] == [
        [("urn:ocupipe:quantity", "vcdr"), (dicom, "131257")],
        [("urn:ocupipe:quantity", "hcdr"), (dicom, "131258")],
        [("urn:ocupipe:quantity", "area_cdr"), (dicom, "131256")],
    ]
    assert codes(vertical["bodySite"]) == [(snomed, "362502000"), (snomed, "1290043002")]
    assert codes(left["bodySite"]) == [(snomed, "362503005"), (snomed, "1290041000")]
    assert height["valueQuantity"] == {
        "value": 0,
        "unit": "px",
        "system": "http://unitsofmeasure.org",
        "code": "{pixel}",
    }
    assert notch["dataAbsentReason"]["text"] == "Not seen"
    assert [each["valueCodeableConcept"]["text"] for each in (grade, rule)] == ["mild", "broken"]
    assert not {"valueQuantity", "dataAbsentReason"} & {*grade, *rule}


@pytest.mark.parametrize(
    ("taken_at", "sent"),
    [
        ("2026-03-01T23:50:00-09:30", "2026-03-01T23:50:00-09:30"),
        ("2026-03-01T00:10+05:45", "2026-03-01T00:10:00+05:45"),
        ("2026-03-01", "2026-03-01"),
        (None, "2026-03-01"),
    ],
)
def test_a_capture_time_keeps_its_own_offset(medplum, taken_at, sent):
    FhirServer(url=medplum.url).deliver(report(readings=(reading("OD", 0.4, taken_at=taken_at),)))
    assert [each["effectiveDateTime"] for each in results(medplum)] == [sent]


@pytest.fixture
def oauth_output(medplum, monkeypatch):
    monkeypatch.setenv("FHIR_SECRET", "s3cret +")
    medplum.configure(credentials=f"Basic {b64encode(b'eyes%3A1:s3cret+%2B').decode()}")
    credentials = {"client_id": "eyes:1", "client_secret": {"env": "FHIR_SECRET"}, "scope": "system/*.write"}
    return FhirServer(url=medplum.url, token_url=medplum.token_url, **credentials)


def test_a_token_is_fetched_once_and_not_by_the_check(medplum, oauth_output):
    oauth_output.check()
    assert medplum.requests("/token") == []
    for patient in "12":
        oauth_output.deliver(report(patient))
    assert [each["body"] for each in medplum.requests("/token")] == [
        "grant_type=client_credentials&scope=system%2F%2A.write"
    ]
    assert len(medplum.stored("DiagnosticReport")) == 2


@pytest.mark.parametrize("announced", [0.5, 300, None], ids=["as announced", "early", "unannounced"])
def test_an_expired_token_is_replaced_without_a_failure(medplum, oauth_output, announced):
    medplum.configure(tokenSeconds=0.5, expiresIn=announced)
    oauth_output.deliver(report("1"))
    medplum.configure(tokenSeconds=300, expiresIn=300)
    time.sleep(0.55)
    oauth_output.deliver(report("2"))
    assert len(medplum.stored("DiagnosticReport")) == 2
    assert len(medplum.requests("/token")) >= 2


def test_wrong_credentials_are_an_outage_that_ends_when_they_are_corrected(medplum, oauth_output, monkeypatch):
    monkeypatch.setenv("FHIR_SECRET", "wr0ng")
    with pytest.raises(Unreachable, match=r"401 \(invalid_client\)") as caught:
        oauth_output.deliver(report())
    assert "wr0ng" not in str(caught.value)
    with pytest.raises(Unreachable, match=r"401.*expired"):
        FhirServer(url=medplum.url, token={"env": "FHIR_SECRET"}).deliver(report())
    monkeypatch.setenv("FHIR_SECRET", "s3cret +")
    oauth_output.deliver(report())
    assert stored_report(medplum)["status"] == "preliminary"


@pytest.mark.parametrize("answer", [Answer(None), Answer(200, b"<html>"), Answer(200, {"access_token": "a\r\nb: c"})])
def test_without_a_token_no_report_is_sent(answer, monkeypatch):
    monkeypatch.setenv("FHIR_SECRET", "s3cret")
    with ScriptedServer(answer) as tokens, ScriptedServer() as server:
        output = FhirServer(url=server.url, token_url=tokens.url, client_id="a", client_secret={"env": "FHIR_SECRET"})
        with pytest.raises(Unreachable, match="no access token"):
            output.deliver(report())
    assert server.posts + server.gets == []


@pytest.mark.parametrize(
    "server", [{"transactions": True}, {"transactions": False, "clientIds": False}], ids=["our IDs", "its own IDs"]
)
def test_the_export_has_a_transaction_for_each_visit_and_agrees_with_a_delivery(medplum, server, tmp_path):
    medplum.configure(**server)
    output = FhirServer(url=medplum.url, conditional_updates="clientIds" in server)
    visits = [large_report(9, patient) for patient in "1234"]
    output.deliver(visits[0])
    output.export(iter(visits), tmp_path / "all.ndjson")
    bundles = [json.loads(line) for line in (tmp_path / "all.ndjson").read_text().splitlines()]
    assert [(Bundle.model_validate(each).type, len(each["entry"])) for each in bundles] == [("transaction", 19)] * 4
    assert set().union(*map(medplum.post, bundles)) <= {"200", "201"}
    assert (len(medplum.stored("DiagnosticReport")), len(medplum.stored("Observation"))) == (4, 72)
    assert "presentedForm" not in json.dumps(bundles)


def test_an_exported_visit_that_exceeds_fifty_updates_is_split(medplum, tmp_path):
    FhirServer(url=medplum.url).export([large_report(30)], tmp_path / "all.ndjson")
    assert [medplum.post(json.loads(line)) for line in (tmp_path / "all.ndjson").read_text().splitlines()] == [
        {"200"}
    ] * 2
    assert (stored_report(medplum)["status"], len(results(medplum))) == ("preliminary", 60)


@pytest.mark.parametrize("conditional_updates", [False, True])
def test_each_version_is_valid_fhir_and_names_the_patient_safely(conditional_updates, monkeypatch):
    monkeypatch.setenv("FHIR_TOKEN", "s3cret")
    first = report("Ж 7,|&", unmeasured=(UnmeasuredEye("OD", None, "Not an eye."),))
    settings = {"token": {"env": "FHIR_TOKEN"}, "patient_system": "urn:mrn", "conditional_updates": conditional_updates}
    with ScriptedServer() as server:
        for version in (first, signed(first), withdrawn(first)):
            FhirServer(url=server.url, **settings).deliver(version)
    assert [headers["Authorization"] for headers, _ in server.posts] == ["Bearer s3cret"] * 3
    for _, body in server.posts:
        assert {entry.resource.subject.reference for entry in Bundle.model_validate_json(body).entry} == {
            "Patient?identifier=urn:mrn|%D0%96%207%5C%2C%5C%7C%26"
        }


@pytest.mark.parametrize("search", [Answer(None), Answer(403), Answer(500), Answer(200, {"entry": [{"resource": 1}]})])
def test_an_interface_engine_may_take_a_password_only_acknowledge_and_not_search(search, monkeypatch):
    monkeypatch.setenv("FHIR_PASSWORD", "s3cret")
    with ScriptedServer() as server:
        server.page = search
        FhirServer(url=server.url, user="eyes", password={"env": "FHIR_PASSWORD"}).deliver(report())
    ((headers, _),) = server.posts
    assert b64decode(headers["Authorization"].removeprefix("Basic ")) == b"eyes:s3cret"


def entries(*statuses):
    return {"resourceType": "Bundle", "entry": [{"response": {"status": status}} for status in statuses]}


@pytest.mark.parametrize(
    ("answer", "failure", "words"),
    [
        (Answer(503), Unreachable, "503"),
        (Answer(401), Unreachable, "401"),
        (Answer(500), TryLater, "500"),
        (Answer(None), TryLater, "did not answer"),
        (Answer(422, {"issue": [{"code": "not-found", "diagnostics": "no patient 0819"}]}), Refused, "422 (not-found)"),
        (Answer(403), Refused, "403"),
        (Answer(307), Refused, "not followed"),
        (Answer(200, b"<html>Sign in</html>"), Refused, "not in FHIR"),
        (Answer(200, {"error": "unknown route"}), Refused, "not in FHIR"),
        (Answer(200, {"resourceType": "CapabilityStatement"}), Refused, "not to a transaction"),
        (Answer(201, {"resourceType": "Bundle", "type": "transaction"}), Refused, "not to a transaction"),
        (Answer(200, entries("200 OK", "400 Bad", "201")), Refused, "1 of 3 entries failed (400)"),
        (Answer(200, entries("404", "404", "404")), Refused, "3 of 3 entries failed (404)"),
        (Answer(200, entries("200", None, "200")), Refused, "not take all"),
        (Answer(200, entries("200")), Refused, "not take all"),
        (Answer(200, entries("200", "429", "429")), TryLater, "2 of 3 entries failed (429)"),
        (Answer(200, {"resourceType": "OperationOutcome", "issue": [{"severity": "error"}]}), Refused, "not take all"),
    ],
)
def test_only_a_true_success_counts_and_after_any_2xx_the_report_may_have_arrived(answer, failure, words):
    with ScriptedServer(answer, answer) as server, pytest.raises(failure) as caught:
        FhirServer(url=server.url).deliver(report())
    assert (caught.type, words in str(caught.value), "0819" in str(caught.value)) == (failure, True, False)
    assert failure is not Refused or caught.value.may_have_arrived == (answer.status < 300)


@pytest.mark.parametrize("status", [401, 429])
def test_an_outage_after_the_first_transaction_does_not_claim_that_nothing_was_stored(status):
    with (
        ScriptedServer(Answer(), Answer(status, headers={"Retry-After": "7"})) as server,
        pytest.raises(TryLater) as caught,
    ):
        FhirServer(url=server.url).deliver(large_report(30))
    assert (caught.type, caught.value.retry_after) == (TryLater, 7)


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"Retry-After": "120"}, 120),
        ({"Retry-After": "Sun, 01 Mar 2026 10:20:00 GMT", "Date": "Sun, 01 Mar 2026 10:15:00 GMT"}, 300),
        ({"Retry-After": "Sun, 01 Mar 2020 10:20:00 GMT"}, 0),
        ({"Retry-After": "soon"}, None),
        ({"Retry-After": "-5"}, None),
        ({}, None),
    ],
)
def test_retry_after_is_passed_on(headers, seconds):
    with ScriptedServer(Answer(429, headers=headers)) as server, pytest.raises(Unreachable) as caught:
        FhirServer(url=server.url).deliver(report())
    assert caught.value.retry_after == seconds


def test_a_busy_server_gets_no_transaction_and_no_pdf_is_drawn():
    with ScriptedServer() as server:
        server.page = Answer(503, headers={"Retry-After": "60"})
        with pytest.raises(Unreachable) as caught:
            FhirServer(url=server.url).deliver(report(pdf=lambda: pytest.fail("the PDF was drawn")))
    assert (caught.value.retry_after, server.posts) == (60, [])


@pytest.mark.parametrize("body", [b"", b'{"resourceType": "Bun'], ids=["before the body", "in the body"])
def test_an_answer_that_is_cut_short_is_neither_a_success_nor_a_refusal(body):
    with ScriptedServer(Answer(200, body, {"Content-Length": "500"})) as server, pytest.raises(TryLater):
        FhirServer(url=server.url).deliver(report())
