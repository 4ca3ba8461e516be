"""Fetches access tokens with OAuth 2 client credentials (RFC 6749, section 4.4)."""

from __future__ import annotations

import math
import re
import time
from base64 import b64encode
from dataclasses import dataclass, field
from urllib.parse import quote_plus, urlencode

from ocupipe import TryLater, Unreachable
from ocupipe.config import Tls
from ocupipe_plugins.outputs import web

_USED_SHARE_OF_LIFETIME = 0.8  # the rest allows for a slow request


@dataclass(frozen=True)
class AccessToken:
    value: str = field(repr=False)
    renew_at: float
    """By `time.monotonic`."""


def basic_authorisation(user: str, password: str) -> str:
    return f"Basic {b64encode(f'{user}:{password}'.encode()).decode()}"


def is_valid_token(token: object) -> bool:
    return isinstance(token, str) and re.fullmatch("[!-~]+", token) is not None


def fetch_token(url: str, client_id: str, secret: str, scope: str | None, tls: Tls, seconds: float) -> AccessToken:
    """Raises Unreachable on any failure, because no report was sent and the report is not the cause."""
    form = {"grant_type": "client_credentials"}
    if scope:
        form["scope"] = scope
    headers = {
        "Authorization": basic_authorisation(quote_plus(client_id), quote_plus(secret)),
        "Content-Type": "application/x-www-form-urlencoded",
        "Accept": "application/json",
    }
    requested_at = time.monotonic()
    try:
        response = web.request(url, headers, urlencode(form).encode(), tls, seconds)
    except TryLater as error:
        raise Unreachable(f"no access token could be fetched: {error}") from None
    body = response.json()
    if response.status != 200 or not is_valid_token(body.get("access_token")):
        code = str(body.get("error", ""))
        cause = f" ({code})" if re.fullmatch("[a-z_]{3,30}", code) else ""
        reason = f"the server at `token_url` answered {response.status}{cause} and gave no access token"
        raise Unreachable(reason, retry_after=response.retry_after)
    try:
        lifetime = float(body["expires_in"])
    except (KeyError, TypeError, ValueError):
        lifetime = math.inf  # then the token is used until the server rejects it
    return AccessToken(body["access_token"], requested_at + _USED_SHARE_OF_LIFETIME * lifetime)
