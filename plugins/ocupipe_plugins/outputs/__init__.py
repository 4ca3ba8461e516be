"""The outputs for reports and alerts. A network library is imported only when there is something to send."""

from ocupipe import Plugin
from ocupipe_plugins.outputs.dicom import Pacs
from ocupipe_plugins.outputs.fhir import FhirServer
from ocupipe_plugins.outputs.folder import ImportFolder
from ocupipe_plugins.outputs.notify import Notify

PLUGINS: list[type[Plugin]] = [Pacs, FhirServer, ImportFolder, Notify]
