"""Checks web addresses, and sends HTTP requests to them."""

from __future__ import annotations

import ipaddress
import json
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz
from typing import Any
from urllib.parse import SplitResult, urlsplit

from ocupipe import TryLater, Unreachable
from ocupipe.config import Tls

_LARGEST_RESPONSE_BYTES = 20_000_000


def check_address(url: str) -> SplitResult:
    """Raises ValueError without repeating the address, which may contain a secret."""
    try:
        address = urlsplit(url)
        valid = address.scheme in ("http", "https") and address.hostname and address.port != 0
    except ValueError:
        valid = False
    if not valid or not re.fullmatch("[!-~]+", url):
        raise ValueError("write the address as https://host/path, in ASCII and without spaces")
    if "@" in address.netloc or address.query or address.fragment:
        raise ValueError("the address must contain no password, `?` or `#`")
    return address


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


@dataclass(frozen=True)
class Response:
    status: int
    body: bytes
    retry_after: float | None
    """The seconds that the server asks us to wait."""

    def json(self) -> dict[str, Any]:
        """The body if it is a JSON object, and otherwise an empty dictionary."""
        try:
            value = json.loads(self.body)
        except ValueError:
            return {}
        return value if isinstance(value, dict) else {}


def request(url: str, headers: Mapping[str, str], body: bytes | None, tls: Tls, seconds: float) -> Response:
    """POST `body`, or GET if it is None. No redirect is followed, and no proxy is taken from the environment.

    Raises Unreachable if there was no connection, and TryLater if there was no complete response.
    """
    import http.client

    address = urlsplit(url)
    connection = (
        http.client.HTTPSConnection(address.netloc, timeout=seconds, context=tls.context())
        if address.scheme == "https"
        else http.client.HTTPConnection(address.netloc, timeout=seconds)
    )
    try:
        connection.connect()
    except OSError as error:
        distrust = getattr(error, "verify_message", None)
        cause = f"its certificate is not trusted ({distrust})" if distrust else error.strerror or "no answer"
        raise Unreachable(f"{address.netloc} cannot be reached: {cause}") from None
    try:
        target = address._replace(scheme="", netloc="").geturl() or "/"
        connection.request("GET" if body is None else "POST", target, body, headers)
        response = connection.getresponse()
        retry_after = _seconds_to_wait(response.getheader("Retry-After", ""), response.getheader("Date", ""))
        content = response.read(_LARGEST_RESPONSE_BYTES)
        if response.length and len(content) < _LARGEST_RESPONSE_BYTES:  # `length` counts the bytes still to come
            raise http.client.IncompleteRead(content)
        return Response(response.status, content, retry_after)
    except (OSError, http.client.HTTPException) as error:
        raise TryLater(f"{address.netloc} did not answer ({type(error).__name__})") from None
    finally:
        connection.close()


def _seconds_to_wait(retry_after: str, server_date: str) -> float | None:
    """Retry-After is seconds or a date. A date is compared with the server's clock, which may differ from ours."""
    if re.fullmatch(r"[0-9]{1,9}", retry_after.strip()):
        return float(retry_after)
    then, now = _timestamp(retry_after), _timestamp(server_date)
    return None if then is None else max(0.0, then - (now or time.time()))


def _timestamp(http_date: str) -> float | None:
    try:
        parts = parsedate_tz(http_date)
        return mktime_tz(parts) if parts else None
    except (ValueError, OverflowError):
        return None
