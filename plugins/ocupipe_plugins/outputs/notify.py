"""Sends an alert through any service that Apprise supports."""

from __future__ import annotations

import logging
import time
from typing import Any

from pydantic import Field, field_validator

from ocupipe import Alert, Output, Report, TryLater, Unreachable, UsageError
from ocupipe.config import Secret
from ocupipe_plugins.outputs.web import check_address

_MOST_WAITS = 4  # a service may need several requests for one message


class Notify(Output):
    """`url` is an Apprise address, which contains the service's secret. `link` is the address of the web pages."""

    name = "notify"
    hears = "alerts"

    url: Secret
    link: str = "http://127.0.0.1:8642"
    seconds: float = Field(default=30, gt=0, le=3600)

    @field_validator("link")
    @classmethod
    def _check_link(cls, link: str) -> str:
        return check_address(link).geturl().rstrip("/")

    def check(self) -> None:
        self._notifier()

    def deliver(self, message: Report | Alert) -> None:
        assert isinstance(message, Alert)
        level = "warning" if message.kind == "flag" else "failure"
        notifier, started = self._notifier(), time.monotonic()
        if notifier.notify(f"{message.text}\n{self.link}{message.page}", "ocupipe", level):
            return
        # Apprise does not say why it failed, and an alert is too urgent to give up. So nothing counts as a refusal.
        if time.monotonic() - started >= self.seconds:
            raise TryLater(f"the notification service did not answer within {self.seconds:g} seconds")
        raise Unreachable("the notification service cannot be reached, or refused or redirected the message")

    def _notifier(self) -> Any:
        import apprise

        logging.getLogger("apprise").disabled = True  # its messages quote the address
        # After a redirect, the success of a login page would count as a delivery.
        asset = apprise.AppriseAsset(http_redirects=False, service_timeout=max(60, _MOST_WAITS * self.seconds))
        notifier = apprise.Apprise(asset=asset)
        if not notifier.add(self.url.read()):
            raise UsageError("Apprise does not understand the address in `url`; its form is service://…")
        if len(notifier) != 1:
            raise UsageError("`url` contains several addresses; give each its own output")
        # Apprise waits only 4 seconds by default. For email, the time to connect limits every wait.
        service: Any = notifier[0]
        service.socket_read_timeout = max(service.socket_read_timeout, self.seconds)
        service.socket_connect_timeout = max(service.socket_connect_timeout, self.seconds)
        return notifier
