"""The real record, fed as by the daemon. The folders, the clock and the analyses are simulated, for speed."""

import hashlib
import json
import shutil
import sqlite3
import time
import zlib
from contextlib import ExitStack, contextmanager, nullcontext
from datetime import datetime, timedelta
from functools import cache
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import cv2
import numpy as np
import yaml

from ocupipe.clinic import Clinic
from ocupipe.clinic.ingest import Arrival, Ingest, Instance
from ocupipe.clinic.outbox import delivery_worker, outstanding
from ocupipe.clinic.reprocessing import reprocess
from ocupipe.config import load_config
from ocupipe.engine.outcome import EyeOutcome, ImageFacts, Outcome
from ocupipe.engine.pool.interface import Pool
from ocupipe.plugin.pipelines import PipelineCatalogue
from ocupipe.plugin.registry import Registry
from ocupipe.store.deliveries import output_summaries
from ocupipe.store.opening import open_database
from ocupipe.store.settings import config_problem
from support.plain_model import PIPELINES, Image, Version

_FIRST_MOMENT = datetime(2025, 6, 2, 9)
_BLANK_PNG = cv2.imencode(".png", np.full((40, 40, 3), 128, np.uint8))[1].tobytes()
_END_OF_PNG_HEADER = 33


class Clock(datetime):
    """Stands in for `datetime` wherever the record asks for the time."""

    moment = _FIRST_MOMENT

    @classmethod
    def now(cls, tz=None):
        return cls.moment.astimezone(tz)


@contextmanager
def simulation():
    """Load only the simulated plugins, and only once. Leave out what costs time and changes nothing in the record."""
    with ExitStack() as patches:
        patches.enter_context(patch("ocupipe.plugin.registry.entry_points", lambda group: []))
        registry = Registry([Path(__file__).parent / "plugins"])
        assert not registry.problems, registry.problems
        stand_ins = {
            "store.opening.Registry": lambda folders: registry,
            "plugin.pipelines.Registry": lambda folders: registry,
            "config.yaml_source.yaml.SafeLoader": getattr(yaml, "CSafeLoader", yaml.SafeLoader),
            "store.database.datetime": Clock,
            "store.database.on_network_share": lambda path: False,
            "store.database.Database.sole_writer": lambda database: nullcontext(),
            "store.derived._PAUSE_FOR_OTHER_WRITERS": 0,
            "engine.analysis.overlay": lambda pixels, finding, *_: repr(finding.values).encode(),
            "store.callers.Instance.in_file": lambda file, limits: _instance_of(image_in(file.read_bytes())),
            "clinic.backup.entry_points": lambda group: [],
            "clinic.ingest.version": lambda package: "0",
        }
        for name, stand_in in stand_ins.items():
            patches.enter_context(patch(f"ocupipe.{name}", stand_in))
        patches.enter_context(patch("ocupipe.delivery.worker.log.disabled", True))
        yield


@cache
def content_of(image):
    """A real PNG file, which a correction can decode. A text chunk describes the image."""
    chunk = b"tEXtImage\0<>" + json.dumps(vars(image)).encode() + b"<>"
    framed = (len(chunk) - 4).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4)
    return _BLANK_PNG[:_END_OF_PNG_HEADER] + framed + _BLANK_PNG[_END_OF_PNG_HEADER:]


@cache
def sha256_of(image):
    return hashlib.sha256(content_of(image)).hexdigest()


def outlines(ratio):
    disc = {"type": "ellipse", "x": 20, "y": 20, "major": 32, "minor": 32, "angle": 0}
    return {"disc": disc, "cup": disc | {"major": 32 * ratio, "minor": 8}}


def image_in(content):
    fields = json.loads(content.split(b"<>")[1])
    return Image(fields["serial"], tuple(fields["values"]), fields["flaw"], tuple(map(tuple, fields["header"])))


def _instance_of(image):
    """Only a received image has an eye in its header."""
    if "eye" not in dict(image.header):
        return None
    return Instance(f"1.2.{image.serial}", "1.2", str(image.serial), content_of(image))


class SimulatedPool(Pool):
    unfinished = property(lambda self: len(self.done))
    room = property(lambda self: 1 - len(self.done))

    def __init__(self, catalogue):
        self.catalogue, self.done = catalogue, []

    def submit(self, key, job):
        image, version = image_in(job.data), Version(job.pipeline, self.catalogue.get(job.pipeline).method.number)
        eyes = [_eye_outcome(image, version, position) for position in image.positions]
        self.done.append((key, Outcome(eyes, ImageFacts(f"{image.serial:064}", 40, 40))))

    def collect(self, timeout):
        done, self.done = self.done, []
        return done

    def close(self):
        pass


def _eye_outcome(image, version, position):
    reading, pipeline = image.reading(version, position), PIPELINES[version.pipeline]
    if reading.value:
        values, shapes = {pipeline.quantity: reading.value}, outlines(0.5) if pipeline.quantity == "vcdr" else {}
        return EyeOutcome("measured", None, position or None, pipeline.modality, values, shapes)
    modality = None if image.flaw in ("black", "angiogram") else pipeline.modality
    signs = {"swelling": 1} if (reading.refusal, modality) == ("unmeasurable", "fundus") else {}
    return EyeOutcome("ungradable", f"It is {image.flaw}.", position or None, modality, signs, cause=reading.refusal)


class File(NamedTuple):
    image: Image
    inode: str
    saved_at: float


class SimulatedClinic:
    """`empty_databases` holds the first database that was made, because copying one is quicker than migrating."""

    def __init__(self, root, empty_databases):
        Clock.moment = _FIRST_MOMENT
        self.root, self._empty_databases = root, empty_databases
        self.files = {"fundus": {}, "goggles": {}}
        self.clinic = self.ingest = self.reader = self._database = None
        self._inodes, self._seconds_ahead, self._batch = 0, 0, None
        self.settles_together = False
        root.mkdir()

    @property
    def config_file(self):
        return self.root / "config.yaml"

    @property
    def today(self):
        return Clock.moment.date().isoformat()

    def wait(self, **how_long):
        Clock.moment += timedelta(**how_long)

    def start(self, settings):
        """Unless it was stopped, it keeps its connections, so that each statement is compiled only once."""
        self.config_file.write_text(json.dumps(settings))
        config = load_config(self.config_file)
        if not config.database.exists():
            self._make_database(config.database)
        if self._database is None:
            self._database = open_database(config)
            self.reader = sqlite3.connect(config.database, isolation_level=None)
        self.pool = SimulatedPool(PipelineCatalogue(config))
        with (
            patch("ocupipe.clinic.ingest.open_database", lambda *_, **__: self._database),
            patch("ocupipe.clinic.session.open_database", lambda *_, **__: self._database),
        ):
            self.ingest = Ingest(config, {name: self.pool.catalogue.get(name) for name in config.pipelines_in_use})
            self.clinic = Clinic(config)
        self.sources = dict(zip(self.files, self.ingest.folders, strict=True))
        self._workers = {}
        self._scan()

    def _make_database(self, file):
        if not self._empty_databases:
            folder = self.root.with_name("empty")
            folder.mkdir()
            (folder / "config.yaml").write_text("{}")
            Clinic(load_config(folder / "config.yaml"), create=True).close()
            self._empty_databases.append((folder / file.name).read_bytes())
            shutil.rmtree(folder)
        file.write_bytes(self._empty_databases[0])

    def stop(self):
        for opened in filter(None, (self.reader, self._database)):
            opened.close()
        self.clinic = self.ingest = self.reader = self._database = None

    def _scan(self):
        for source, files in self.files.items():
            known = self.ingest.known_files(self.sources[source])
            with self.batch():
                for path in sorted(known.keys() - files.keys()):
                    self._depart(source, path)
                for path in (each for each in files if known.get(each) != files[each].inode):
                    self._arrive(source, path)
        self.work()

    def save(self, source, path, image, days_old=0):
        self._inodes += 1
        self.files[source][path] = File(image, str(self._inodes), Clock.moment.timestamp() - days_old * 86400)
        self._arrive(source, path)

    def receive(self, image):
        """Return the path under which it is recorded."""
        (caller,) = self.ingest.callers.values()
        capture_id, _ = self.ingest.receive(caller, _instance_of(image))
        return self.reader.execute("SELECT path FROM captures WHERE id = ?", [capture_id]).fetchone()[0]

    def rename(self, source, old, new):
        with self.batch():
            self.files[source][new] = self.delete(source, old)
            self._arrive(source, new)

    def delete(self, source, path):
        self._depart(source, path)
        return self.files[source].pop(path)

    def give_new_inodes(self):
        for files in self.files.values():
            files.update({path: file._replace(inode=f"{file.inode}0000") for path, file in files.items()})

    @contextmanager
    def batch(self):
        """Whatever arrives or departs within this is recorded in one transaction."""
        if self._batch:
            yield self._batch
            return
        with self.ingest.batch() as self._batch:
            yield self._batch
        self._batch = None

    def _depart(self, source, path):
        with self.batch() as batch:
            self.ingest.depart(batch, self.sources[source], path)

    def _arrive(self, source, path):
        file, source_id, readers = self.files[source][path], self.sources[source], self.ingest.readers
        content = content_of(file.image)
        arrival = Arrival(
            path,
            file.inode,
            file.inode,
            content,
            sha256_of(file.image),
            name_claims=readers.from_name(path, self.ingest.folders[source_id]),
            content_claims=readers.from_content(content),
            saved_at=file.saved_at,
        )
        with self.batch() as batch:
            self.ingest.arrive(batch, source_id, arrival)

    def work(self):
        while tasks := self.ingest.next_tasks(8):
            for task in (each for each in tasks if not self.ingest.settle_from_earlier([each])):
                self.pool.submit(task, self.ingest.job_for(task))
                if not self.settles_together:
                    self.ingest.settle(self.pool.collect(0))
            if outcomes := self.pool.collect(0):
                self.ingest.settle(outcomes)

    def reprocess(self, pipeline, patient):
        return reprocess(self.clinic, self.pool.catalogue.get(pipeline), self.pool, patient=patient)

    def deliver(self, receiver):
        """Let every pause end, and run the receiver's worker until it rests."""
        self._seconds_ahead += 4000
        if receiver.name not in self._workers:
            place = [entry.name for entry in self.clinic.config.outputs].index(receiver.name)
            self._workers[receiver.name] = delivery_worker(self.clinic, place, receiver, self._delivery_time)
        for _ in range(100):
            if not self._workers[receiver.name].step():
                return
        raise AssertionError("the worker never rests")

    def _delivery_time(self):
        return time.time() + self._seconds_ahead

    def outbox(self):
        """Return its items; each output and visit that waits or makes health red; and whether the config does."""
        items = outstanding(self.clinic)
        with self.clinic.reading() as transaction:
            is_held = any(item.state == "held" for item in items)
            blocked = {each.name for each in output_summaries(transaction) if each.blocked} if is_held else set()
            is_refused = bool(config_problem(transaction))
        unsettled = {(item.output, item.patient, item.day) for item in items if item.state in ("waiting", "failed")}
        unsettled |= {each for each in self.reader.execute(_BLOCKED) if each[0] in blocked}
        return items, unsettled, is_refused

    def data_version(self):
        return self.reader.execute("PRAGMA data_version").fetchone()

    def rows(self, sql):
        return self.reader.execute(sql).fetchall()


_BLOCKED = """
SELECT o.name, v.patient, v.day FROM outbox x JOIN outputs o ON o.id = x.output_id JOIN visits v USING (visit_id)
WHERE x.blocked
"""
