"""From where the pages can be reached, and what protection that requires."""

from __future__ import annotations

import ipaddress
from dataclasses import dataclass
from pathlib import Path

from ocupipe.errors import UsageError


def ip_address(text: str | None) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        address = ipaddress.ip_address(text or "")
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def is_loopback(host: str) -> bool:
    address = ip_address(host)
    return address.is_loopback if address else host == "localhost"


@dataclass(frozen=True)
class Exposure:
    host: str = "127.0.0.1"
    certificate: Path | None = None
    key: Path | None = None
    proxy: str | None = None
    """The IP address of a reverse proxy that does TLS."""

    @property
    def to_network(self) -> bool:
        return self.proxy is not None or not is_loopback(self.host)

    @property
    def encrypted(self) -> bool:
        return self.certificate is not None or self.proxy is not None

    def check(self, *, has_accounts: bool) -> None:
        if self.key and not self.certificate:
            raise UsageError("--key needs its --certificate FILE")
        if self.proxy is not None and not ip_address(self.proxy):
            raise UsageError(f"--proxy takes the IP address that the proxy connects from, not {self.proxy!r}")
        needs = {
            "an account (make one with `ocupipe users add NAME --role admin`)": has_accounts,
            "TLS (give --certificate FILE and --key FILE, or declare a proxy with --proxy ADDRESS)": self.encrypted,
        }
        if self.to_network and (missing := [need for need, met in needs.items() if not met]):
            raise UsageError(f"serving a network needs {' and '.join(missing)}")
