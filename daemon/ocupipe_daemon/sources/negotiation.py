"""Decides which SOP classes and transfer syntaxes the DICOM receiver accepts."""

from __future__ import annotations

from typing import Any

from pydicom.uid import UID, AllTransferSyntaxes, MPEGTransferSyntaxes
from pynetdicom import build_context, register_uid
from pynetdicom.service_class import ServiceClass, StorageServiceClass
from pynetdicom.sop_class import uid_to_service_class

from ocupipe.imaging.dicom import READ_CLASSES, READ_SYNTAXES

VERIFICATION = "1.2.840.10008.1.1"
_STANDARD_STORAGE = "1.2.840.10008.5.1.4.1.1."
# JPEG-LS near-lossless, JPEG baseline and extended, and the forms of JPEG 2000 and HTJ2K that may be lossy.
_LOSSY_SYNTAXES = {f"1.2.840.10008.1.2.4.{end}" for end in (81, 50, 51, 91, 203)}
_IMAGE_SYNTAXES = [*sorted(READ_SYNTAXES, key=lambda syntax: syntax in _LOSSY_SYNTAXES), *MPEGTransferSyntaxes]
"""In order of preference, so a lossless syntax is chosen whenever the camera offers one."""
_ALL_SYNTAXES = list(dict.fromkeys([*_IMAGE_SYNTAXES, *AllTransferSyntaxes]))


def accept_every_storage_class(association: Any) -> None:
    """Call this before negotiation. Many senders give up the whole transfer if a single object is refused."""
    contexts = [build_context(VERIFICATION)]
    for sop_class in {context.abstract_syntax for context in association.requestor.requested_contexts}:
        is_unknown = uid_to_service_class(sop_class) is ServiceClass
        if is_unknown and (sop_class.is_private or sop_class.startswith(_STANDARD_STORAGE)):
            register_uid(sop_class, f"Storage_{sop_class.encode().hex()}", StorageServiceClass)
        if uid_to_service_class(sop_class) is StorageServiceClass:
            contexts.append(build_context(sop_class, _IMAGE_SYNTAXES if sop_class in READ_CLASSES else _ALL_SYNTAXES))
    association.acceptor.supported_contexts = contexts


def refused_services(association: Any) -> list[str]:
    """Return the name of each SOP class for which no presentation context was accepted."""
    accepted = {context.abstract_syntax for context in association.accepted_contexts}
    refused: dict[UID, str] = {}
    for context in association.rejected_contexts:
        if context.abstract_syntax not in accepted:
            is_storage = uid_to_service_class(context.abstract_syntax) is StorageServiceClass
            refused[context.abstract_syntax] = " in the transfer syntaxes that it offered" if is_storage else ""
    return [ascii(sop_class.name) + detail for sop_class, detail in refused.items()]
