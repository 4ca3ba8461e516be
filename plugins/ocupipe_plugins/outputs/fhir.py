"""Sends a report to a FHIR R4 server."""

from __future__ import annotations

import json
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Self

from pydantic import Field, PrivateAttr, model_validator

from ocupipe import Alert, Output, Report, UsageError
from ocupipe.config import Secret, Tls
from ocupipe_plugins.outputs import oauth, web
from ocupipe_plugins.outputs.fhir_resources import Json, resources_of
from ocupipe_plugins.outputs.fhir_transactions import Upload, split, transaction_of

_MEDIA_TYPE = "application/fhir+json"


class FhirServer(Output):
    """Stores a DiagnosticReport and its Observations. A later version of the report updates the same resources."""

    name = "fhir"

    url: str
    patient_system: str | None = Field(default=None, pattern=r"^[a-z][a-z0-9+.-]*:\S+$")
    token: Secret | None = None
    user: str | None = Field(default=None, pattern="^[^:]+$")
    password: Secret | None = None
    token_url: str | None = None
    client_id: str | None = None
    client_secret: Secret | None = None
    scope: str | None = None
    tls: Tls = Tls()
    plain_http: bool = False
    attach_pdf: bool = True
    conditional_updates: bool = False
    seconds: float = Field(default=30, gt=0)
    _access_token: oauth.AccessToken | None = PrivateAttr(default=None)

    @model_validator(mode="after")
    def _check_addresses(self) -> Self:
        for url in (self.url, self.token_url) if self.token_url else (self.url,):
            address = web.check_address(url)
            if address.scheme == "http" and not (self.plain_http or web.is_loopback(address.hostname or "")):
                raise ValueError("http would send results and secrets in the clear; use https, or `plain_http: true`")
        return self

    @model_validator(mode="after")
    def _check_credentials(self) -> Self:
        methods = [(self.token,), (self.user, self.password), (self.token_url, self.client_id, self.client_secret)]
        given = [settings for settings in methods if any(settings)]
        if len(given) > 1 or not all(map(all, given)) or (self.scope and not self.token_url):
            raise ValueError(
                "give either `token`; or `user` and `password`; or `token_url`, `client_id` and `client_secret`, "
                "with `scope` if the server needs it"
            )
        return self

    def check(self) -> None:
        if self.client_secret:
            self.client_secret.read()
        else:
            self._authorisation()
        if self.tls != Tls():
            self.tls.context()

    def deliver(self, message: Report | Alert) -> None:
        assert isinstance(message, Report)
        upload = Upload(self._request)
        # The search goes first, so that no PDF is drawn while the server is down.
        conditional = upload.find_conditional_report(message.visit_identifier) or self.conditional_updates
        upload.store(resources_of(message, self.patient_system, self.attach_pdf), conditional)

    def export(self, reports: Iterable[Report], file: Path) -> None:
        """Write one transaction on each line, without the PDFs."""
        with file.open("w", encoding="utf-8", newline="\n") as stream:
            for report in reports:
                for resources in split(resources_of(report, self.patient_system, with_pdf=False)):
                    stream.write(json.dumps(transaction_of(resources, self.conditional_updates, {})) + "\n")

    def _request(self, search: str | None, bundle: Json | None) -> web.Response:
        url = f"{self.url.rstrip('/')}/{search}" if search else self.url
        body = json.dumps(bundle).encode() if bundle else None

        def send() -> web.Response:
            headers = {"Content-Type": _MEDIA_TYPE, "Accept": _MEDIA_TYPE}
            if authorisation := self._authorisation():
                headers["Authorization"] = authorisation
            return web.request(url, headers, body, self.tls, self.seconds)

        response = send()
        if response.status == 401 and self._access_token:  # the token was revoked, or expired early
            self._access_token = None
            response = send()
        return response

    def _authorisation(self) -> str | None:
        if self.token_url and self.client_id and self.client_secret:
            if self._access_token is None or time.monotonic() >= self._access_token.renew_at:
                self._access_token = oauth.fetch_token(
                    self.token_url, self.client_id, self.client_secret.read(), self.scope, self.tls, self.seconds
                )
            return f"Bearer {self._access_token.value}"
        if self.user and self.password:
            return oauth.basic_authorisation(self.user, self.password.read())
        if self.token is None:
            return None
        token = self.token.read()
        if not oauth.is_valid_token(token):
            raise UsageError("the token must be one word of ASCII, without `Bearer`")
        return f"Bearer {token}"
