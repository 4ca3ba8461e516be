"""Cameras, servers and a clinic with outputs, all on loopback."""

import io
import json
import shutil
import socket
import subprocess
from contextlib import contextmanager
from urllib.request import ProxyHandler, build_opener

import numpy as np
import pytest
from PIL import Image
from pydicom import dcmread

from ocupipe.clinic.outbox import delivery_worker, outstanding
from ocupipe.plugin.output import output_at
from support.bench import DAY, Bench
from support.images import cup_file, dicom
from support.loopback import confined


def needs(*programs):
    missing = [each for each in programs if not installed(each)]
    return pytest.mark.skipif(bool(missing), reason=f"{' and '.join(missing)} not installed")


def installed(program):
    """pynetdicom puts scripts with the names of DCMTK's programs on a virtual environment's path."""
    return shutil.which(program, path="/usr/bin:/usr/sbin:/usr/local/bin:/opt/homebrew/bin")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def orthanc(folder, port):
    """The PACS, at `port`. Gives a function that asks its REST API."""
    web = free_port()
    settings = {"DicomAet": "PACS", "DicomPort": port, "HttpPort": web, "StorageDirectory": str(folder / "orthanc")}
    (folder / "orthanc.json").write_text(json.dumps(settings))

    def ask(path, data=None):
        with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{web}/{path}", data) as answer:
            return json.load(answer)

    with confined([installed("Orthanc"), folder / "orthanc.json"], web, port):
        yield ask


def photograph(serial, vcdr=0.4, patient="0819", eye="R", **tags):
    """As a camera would send it."""
    number = int.from_bytes(patient.encode()[-8:])
    header = {
        "SpecificCharacterSet": "ISO_IR 100",
        "SOPInstanceUID": f"2.25.1.{serial}",
        "StudyInstanceUID": f"2.25.2.{number}",
        "SeriesInstanceUID": f"2.25.3.{number}",
        "Modality": "OP",
        "PatientID": patient,
        "PatientName": f"Müller{number % 97}^Zoë",
        "PatientBirthDate": "19540506",
        "AccessionNumber": f"A{number % 10**8}",
        "StudyID": "1",
        "StudyDate": DAY.replace("-", ""),
        "StudyTime": "101500",
        "ImageLaterality": eye,
    }
    return dicom(np.array(Image.open(io.BytesIO(cup_file(serial, vcdr)))), **header | tags)


def dataset_of(content):
    return dcmread(io.BytesIO(content))


def make_certificate(folder, name, address="127.0.0.1"):
    """Signed by itself, so that it is its own authority."""
    certificate, key = folder / f"{name}.pem", folder / f"{name}.key"
    request = f"req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2 -subj /CN={name}".split()
    places = ["-addext", f"subjectAltName=IP:{address}", "-out", certificate, "-keyout", key]
    subprocess.run([installed("openssl"), *request, *places], check=True, capture_output=True)
    return {"certificate": str(certificate), "key": str(key)}


class Recorder:
    """Stands in for an output. It raises `failures` in turn."""

    name = "recorder"

    def __init__(self):
        self.tried, self.arrived, self.failures = [], [], []

    def deliver(self, message):
        self.tried.append(message)
        if self.failures:
            raise self.failures.pop(0)
        self.arrived.append(message)


class Office(Bench):
    """A bench with outputs, whose workers run only when asked, by a clock that the test moves."""

    later = 0

    def send(self, *stand_ins):
        config, registry = self.clinic.config, self.clinic.registry
        for place in range(len(config.outputs)):
            output = stand_ins[place] if stand_ins else output_at(place, config, registry)
            worker = delivery_worker(self.clinic, place, output, self.clock)
            for _ in range(100):
                if not worker.step():
                    break
            else:
                raise AssertionError("the worker never rests")

    def clock(self):
        return self.rows("SELECT coalesce(max(changed_at), 0) + 10 FROM outbox")[0][0] + self.later

    def outstanding(self, *columns):
        return [
            tuple(getattr(row, name) for name in columns or ("state", "reason")) for row in outstanding(self.clinic)
        ]
