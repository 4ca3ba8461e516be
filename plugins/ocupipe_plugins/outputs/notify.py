"""Sends word that somebody should look, through any service that Apprise knows."""

from __future__ import annotations

import logging
from typing import Any

from pydantic import field_validator

from ocupipe import Alert, Output, Report, Unreachable, UsageError
from ocupipe.config import Secret
from ocupipe_plugins.outputs.addresses import check_address


class Notify(Output):
    """`url` is Apprise's, which holds the service's secret. `link` is where the reader finds the pages."""

    name = "notify"
    hears = "alerts"

    url: Secret
    link: str = "http://127.0.0.1:8642"

    @field_validator("link")
    @classmethod
    def _is_an_address(cls, link: str) -> str:
        return check_address(link).geturl().rstrip("/")

    def check(self) -> None:
        self._service()

    def deliver(self, message: Report | Alert) -> None:
        assert isinstance(message, Alert)
        level = "warning" if message.kind == "flag" else "failure"
        # Apprise does not tell a refusal from an outage, and an alert is too urgent to give up.
        if not self._service().notify(f"{message.text}\n{self.link}{message.page}", "ocupipe", level):
            raise Unreachable("the notification service did not take the message")

    def _service(self) -> Any:
        import apprise

        logging.getLogger("apprise").disabled = True  # its messages quote the address
        service = apprise.Apprise()
        if not service.add(self.url.read()):
            raise UsageError("Apprise does not understand the address in `url`; its form is service://…")
        if len(service) != 1:
            raise UsageError("`url` holds several addresses; give each an output of its own")
        return service
