"""Medplum's FHIR engine on loopback. To install it, run `npm ci --prefix tests/support/medplum`."""

import json
import shutil
import subprocess
from contextlib import contextmanager
from http.client import HTTPConnection
from pathlib import Path

import pytest

_FOLDER = Path(__file__).parent


class Medplum:
    def __init__(self, port):
        self._port = port
        self.url, self.token_url = f"http://127.0.0.1:{port}/fhir", f"http://127.0.0.1:{port}/token"

    def reset(self):
        self._ask("DELETE", "/control")

    def configure(self, **settings):
        """The settings are listed in server.mjs."""
        self._ask("POST", "/control", settings)

    def post(self, bundle):
        """Returns the statuses of the entries."""
        response = self._ask("POST", "/fhir", bundle)
        assert response["resourceType"] == "Bundle", response
        return {entry["response"]["status"] for entry in response["entry"]}

    def stored(self, kind):
        return [each for each in self._ask("GET", "/control")["resources"] if each["resourceType"] == kind]

    def requests(self, url="/fhir"):
        return [each for each in self._ask("GET", "/control")["requests"] if each["url"] == url]

    def _ask(self, method, path, body=None):
        connection = HTTPConnection("127.0.0.1", self._port, timeout=60)
        try:
            connection.request(method, path, json.dumps(body) if body else None)
            return json.load(connection.getresponse())
        finally:
            connection.close()


@contextmanager
def running_medplum():
    """Skips the test if the engine is not installed."""
    if not (shutil.which("node") and (_FOLDER / "node_modules/@medplum/fhir-router").is_dir()):
        pytest.skip("Medplum is not installed: run `npm ci --prefix tests/support/medplum`")
    with subprocess.Popen(["node", _FOLDER / "server.mjs"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        try:
            yield Medplum(int(server.stdout.readline()))
        finally:
            server.kill()
