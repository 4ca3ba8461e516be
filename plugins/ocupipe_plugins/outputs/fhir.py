"""Posts a report to a FHIR R4 server as one transaction."""

from __future__ import annotations

import json
import re
from base64 import b64encode
from collections.abc import Iterable
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

from pydantic import Field, model_validator

from ocupipe import Alert, Output, Refused, Report, TryLater, Unreachable, UsageError
from ocupipe.config import Secret, Tls
from ocupipe_plugins.outputs.addresses import check_address, is_loopback
from ocupipe_plugins.outputs.fhir_resources import entries_of

_JSON = "application/fhir+json"
_BUSY, _WORTH_REPEATING = (429, 503), (408, 409, 423, 425)
_NEVER_SUPPORTED = (501, 505)
_LONGEST_ANSWER = 20_000_000


class FhirServer(Output):
    """A DiagnosticReport and its Observations, each put under an id that an amendment keeps."""

    name = "fhir"

    url: str
    patient_system: str | None = Field(default=None, pattern=r"^[a-z][a-z0-9+.-]*:\S+$")
    token: Secret | None = None
    user: str | None = Field(default=None, pattern="^[^:]+$")
    password: Secret | None = None
    tls: Tls = Tls()
    plain_http: bool = False
    attach_pdf: bool = True
    seconds: float = Field(default=30, gt=0)

    @model_validator(mode="after")
    def _keep_it_private(self) -> Self:
        address = check_address(self.url)
        if address.scheme == "http" and not (self.plain_http or is_loopback(address.hostname or "")):
            raise ValueError("http would send patients' results in the clear; use https, or set `plain_http: true`")
        if bool(self.user) != bool(self.password) or (self.user and self.token):
            raise ValueError("give either a `token`, or a `user` and a `password`")
        return self

    def check(self) -> None:
        self._authorisation()
        if self.tls != Tls():
            self.tls.context()

    def deliver(self, message: Report | Alert) -> None:
        assert isinstance(message, Report)
        status, answer = self._post(message)
        said = f"the server answered {status}{_issues(answer)}"
        if status in _BUSY:
            raise Unreachable(said)
        if status in _WORTH_REPEATING or (status >= 500 and status not in _NEVER_SUPPORTED):
            raise TryLater(said)
        if not 200 <= status < 300:
            raise Refused(f"{said}; a redirection is not followed, so mend `url`" if status < 400 else said)
        if fault := _fault_in(answer):
            raise Refused(f"{said}, but {fault}")

    def export(self, reports: Iterable[Report], file: Path) -> None:
        """One transaction, without the PDFs."""
        with file.open("w", encoding="utf-8") as stream:
            stream.write('{"resourceType": "Bundle", "type": "transaction"')
            entries, count = (each for one in reports for each in entries_of(one, self.patient_system, False)), 0
            for count, entry in enumerate(entries, 1):
                stream.write((', "entry": [\n' if count == 1 else ",\n") + json.dumps(entry, ensure_ascii=False))
            stream.write("\n]}\n" if count else "}\n")  # FHIR allows no empty list

    def _authorisation(self) -> dict[str, str]:
        if self.password:
            return {"Authorization": f"Basic {b64encode(f'{self.user}:{self.password.read()}'.encode()).decode()}"}
        if not self.token:
            return {}
        if not re.fullmatch(r"[!-~]+", token := self.token.read()):
            raise UsageError("the token must be one word of ASCII, without `Bearer`")
        return {"Authorization": f"Bearer {token}"}

    def _post(self, report: Report) -> tuple[int, bytes]:
        """With http.client, which takes no proxy from the environment and follows no redirection."""
        import http.client

        address, headers = urlsplit(self.url), {"Content-Type": _JSON, "Accept": _JSON, **self._authorisation()}
        connection = (
            http.client.HTTPSConnection(address.netloc, timeout=self.seconds, context=self.tls.context())
            if address.scheme == "https"
            else http.client.HTTPConnection(address.netloc, timeout=self.seconds)
        )
        try:
            connection.connect()
        except OSError as error:
            distrust = getattr(error, "verify_message", None)
            cause = f"its certificate is not trusted ({distrust})" if distrust else error.strerror or "no answer"
            raise Unreachable(f"{address.netloc} cannot be reached: {cause}") from None
        try:
            entries = entries_of(report, self.patient_system, self.attach_pdf)
            body = json.dumps({"resourceType": "Bundle", "type": "transaction", "entry": entries}).encode()
            try:
                connection.request("POST", address.path or "/", body, headers)
                response = connection.getresponse()
                return response.status, response.read(_LONGEST_ANSWER)
            except (OSError, http.client.HTTPException) as error:
                raise TryLater(f"{address.netloc} did not answer ({type(error).__name__})") from None
        finally:
            connection.close()


def _issues(answer: bytes) -> str:
    """Only their codes. A server's own words may name the patient."""
    try:
        codes = {issue["code"] for issue in json.loads(answer)["issue"] if re.fullmatch("[a-z-]{3,20}", issue["code"])}
    except (ValueError, LookupError, TypeError):
        return ""
    return f" ({', '.join(sorted(codes))})" if codes else ""


def _fault_in(answer: bytes) -> str | None:
    """A login page says 200 too, and some servers report a failed entry within a success."""
    if not answer:  # an interface engine may only acknowledge
        return None
    try:
        body = json.loads(answer)
        if body["resourceType"] not in ("Bundle", "OperationOutcome"):
            return "not to a transaction; is `url` the server's base?"
        statuses = [str(entry.get("response", {}).get("status", "200")) for entry in body.get("entry", ())]
        errors = [issue for issue in body.get("issue", ()) if issue.get("severity") in ("error", "fatal")]
    except (ValueError, KeyError, AttributeError, TypeError):
        return "not in FHIR; is `url` the server's base?"
    return "did not take all of it" if errors or not all(each.startswith("2") for each in statuses) else None
