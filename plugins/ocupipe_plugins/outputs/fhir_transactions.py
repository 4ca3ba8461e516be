"""Puts a report's resources into FHIR transactions, sends them, and interprets the responses.

A resource is updated under the ID that we choose. If the server does not let clients choose IDs, it is updated
conditionally, by its identifier. Conditional updates are not the first choice, because servers limit them more.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any
from urllib.parse import quote
from uuid import UUID, uuid5

from ocupipe import Refused, TryLater, Unreachable, UsageError
from ocupipe_plugins.outputs.fhir_resources import IDENTIFIER_SYSTEM, Json, reference_to
from ocupipe_plugins.outputs.web import Response

# The limits of a transaction in Medplum.
_MOST_UPDATES, _MOST_CONDITIONAL_UPDATES = 50, 8
_TOO_MANY_CONDITIONAL_UPDATES = b"too many entries"

_CONDITIONAL_TAG = {"system": "urn:ocupipe:update", "code": "conditional"}
_OUTAGE = (401, 429, 503)
_ID_REFUSED = {404, 405}
_ID_POSSIBLY_REFUSED = {400, 403, *_ID_REFUSED}


def split(resources: Sequence[Json], limit: int = _MOST_UPDATES) -> list[Sequence[Json]]:
    """The resources of each transaction. `resources` starts with the DiagnosticReport.

    If they do not fit into one, the report goes first as `partial`, so that no Observation is stored without it.
    It goes again last, when all the Observations that it refers to exist.
    """
    report, *observations = resources
    if len(resources) > limit and "result" in report:
        partial = {name: value for name, value in report.items() if name != "result"} | {"status": "partial"}
        resources = [partial, *observations, report]
    return [resources[start : start + limit] for start in range(0, len(resources), limit)]


def transaction_of(resources: Sequence[Json], conditional: bool, locations: Mapping[str, str]) -> Json:
    """`locations` gives the server's reference to each resource that an earlier transaction stored, by ours."""
    # A full URL must differ from the identifier, because Medplum replaces that text wherever it occurs.
    full_urls = {reference_to(each): uuid5(UUID(each["id"]), "entry").urn for each in resources}

    def address(reference: str) -> str:
        return _search_for(reference) if conditional else reference

    entries = []
    for original in resources:
        resource, reference = dict(original), reference_to(original)
        if "result" in resource:
            targets = [each["reference"] for each in resource["result"]]
            resource["result"] = [
                {"reference": full_urls.get(target) or locations.get(target) or address(target)} for target in targets
            ]
        if conditional:
            del resource["id"]
            resource["meta"] = {"tag": [_CONDITIONAL_TAG]}
        request = {"method": "PUT", "url": address(reference)}
        entries.append({"fullUrl": full_urls[reference], "resource": resource, "request": request})
    return {"resourceType": "Bundle", "type": "transaction", "entry": entries}


def _search_for(reference: str) -> str:
    """Matches either value of the identifier: Medplum stored the reference in place of the one that 0.2.0 sent."""
    kind, identifier = reference.split("/")
    tokens = [quote(f"{IDENTIFIER_SYSTEM}|{value}", safe=":") for value in (f"urn:uuid:{identifier}", reference)]
    return f"{kind}?identifier={','.join(tokens)}"


class _IdRefused(Refused):
    """The cause may be that the server does not let clients choose IDs."""


class _TooManyEntries(Refused):
    """The server allows only a few conditional updates in a transaction."""


class Upload:
    """One attempt to store one report. `request` GETs a search, or POSTs a bundle, with the output's credentials."""

    def __init__(self, request: Callable[[str | None, Json | None], Response]) -> None:
        self._request = request
        self._may_have_arrived = False

    def find_conditional_report(self, visit_identifier: str) -> bool:
        """Whether conditional updates have stored this report before. Updates under our IDs would duplicate it."""
        try:
            response = self._request(_search_for(f"DiagnosticReport/{visit_identifier}"), None)
        except Unreachable:
            raise
        except TryLater:
            return False  # an interface engine may not support searches
        if response.status in (429, 503):
            raise Unreachable(_describe(response), retry_after=response.retry_after)
        for entry in _objects(response.json(), "entry"):
            for report in _objects(entry, "resource"):
                values = [each.get("value") for each in _objects(report, "identifier")]
                tags = [tag.get("system") for meta in _objects(report, "meta") for tag in _objects(meta, "tag")]
                if f"urn:uuid:{visit_identifier}" in values and (
                    report.get("id") != visit_identifier or _CONDITIONAL_TAG["system"] in tags
                ):
                    return True
        return False

    def store(self, resources: Sequence[Json], conditional: bool) -> None:
        try:
            self._store_as_the_server_allows(resources, conditional)
        except Refused as error:
            raise Refused(str(error), may_have_arrived=self._may_have_arrived) from None
        except (Unreachable, UsageError) as error:
            if self._may_have_arrived:
                raise TryLater(str(error), retry_after=getattr(error, "retry_after", None)) from None
            raise

    def _store_as_the_server_allows(self, resources: Sequence[Json], conditional: bool) -> None:
        if not conditional:
            try:
                self._send(split(resources), conditional=False)
            except _IdRefused:
                conditional = True
        if conditional:
            try:
                self._send(split(resources), conditional=True)
            except _TooManyEntries:
                self._send(split(resources, _MOST_CONDITIONAL_UPDATES), conditional=True)

    def _send(self, transactions: Sequence[Sequence[Json]], conditional: bool) -> None:
        locations: dict[str, str] = {}
        for resources in transactions:
            response = self._request(None, transaction_of(resources, conditional, locations))
            _check_status(response)
            self._may_have_arrived = True
            for resource, result in zip(resources, _check_body(response, len(resources)), strict=False):
                if location := re.search(r"\bObservation/[A-Za-z0-9.-]{1,64}", str(result.get("location"))):
                    locations[reference_to(resource)] = location[0]


def _check_status(response: Response) -> None:
    status, reason = response.status, _describe(response)
    if 200 <= status < 300:
        return
    if status == 401:
        reason += "; the token or password has expired or is wrong"
    if status in _OUTAGE:
        raise Unreachable(reason, retry_after=response.retry_after)
    if _is_temporary(status):
        raise TryLater(reason, retry_after=response.retry_after)
    if status < 400:
        raise Refused(f"{reason}; a redirect is not followed, so correct `url`")
    if _TOO_MANY_CONDITIONAL_UPDATES in response.body:
        raise _TooManyEntries(reason)
    raise _IdRefused(reason) if status in _ID_POSSIBLY_REFUSED else Refused(reason)


def _check_body(response: Response, entries_sent: int) -> list[Json]:
    """Returns the result of each entry. A login page answers 200 too, and so does a server that stored only a part."""
    if not response.body:  # an interface engine may only acknowledge
        return []
    body, reason = response.json(), _describe(response)
    if "resourceType" not in body:
        raise Refused(f"{reason}, but not in FHIR; check that `url` is the base of the server")
    is_result = body["resourceType"] == "Bundle" and str(body.get("type", "-response")).endswith("-response")
    if not is_result and body["resourceType"] != "OperationOutcome":
        raise Refused(f"{reason}, but not to a transaction; check that `url` is the base of the server")

    reason += ", but did not take all of the report"
    if any(issue.get("severity") in ("error", "fatal") for issue in _objects(body, "issue")):
        raise Refused(reason)
    results = [result for entry in _objects(body, "entry") for result in _objects(entry, "response")]
    if body.get("entry") and len(results) != entries_sent:
        raise Refused(reason)
    failures = [status for status in map(_status_of, results) if not 200 <= status < 300]
    if not failures:
        return results
    reason += f": {len(failures)} of {entries_sent} entries failed ({', '.join(map(str, sorted(set(failures))))})"
    if all(map(_is_temporary, failures)):
        raise TryLater(reason, retry_after=response.retry_after)
    if set(failures) <= (_ID_POSSIBLY_REFUSED if len(failures) == entries_sent else _ID_REFUSED):
        raise _IdRefused(reason)
    raise Refused(reason)


def _is_temporary(status: int) -> bool:
    return status in (*_OUTAGE, 408, 409, 423, 425) or (status >= 500 and status not in (501, 505))


def _status_of(result: Json) -> int:
    """Zero if the result has no valid status."""
    match = re.match("[0-9]{3}", str(result.get("status")))
    return int(match[0]) if match else 0


def _describe(response: Response) -> str:
    """The status, and each issue's code and element. The server's text is left out, as it may name the patient."""
    issues = set()
    for issue in _objects(response.json(), "issue"):
        if code := re.fullmatch("[a-z-]{3,20}", str(issue.get("code"))):
            element = re.search(r"(DiagnosticReport|Observation)\.[A-Za-z]{2,30}", str(issue.get("expression")))
            issues.add(f"{code[0]} in {element[0]}" if element else code[0])
    reason = f"the server answered {response.status}"
    return f"{reason} ({', '.join(sorted(issues))})" if issues else reason


def _objects(parent: Json, name: str) -> list[Json]:
    """The JSON objects that a member holds, alone or in a list. A response may have any shape."""
    value: Any = parent.get(name)
    return [each for each in (value if isinstance(value, list) else [value]) if isinstance(each, dict)]
