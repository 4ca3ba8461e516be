"""A real database and store, fed in this process as by the daemon, from a folder that is only a dictionary."""

import hashlib
import itertools
import os
import shutil
from dataclasses import replace

import yaml

from ocupipe.clinic import Clinic
from ocupipe.clinic.grading import Grader
from ocupipe.clinic.ingest import Arrival, Ingest
from ocupipe.clinic.reviewing import Reviewer
from ocupipe.config import load_config
from ocupipe.engine.analysis import analyse
from ocupipe.engine.pool.interface import Pool
from ocupipe.model.filters import Filters
from ocupipe.plugin.pipelines import PipelineCatalogue
from support.clinic import DATED, LARGE_CUP, PLUGINS

DAY = "2026-03-01"
_outcomes, _inodes = {}, itertools.count(1)


class InlinePool(Pool):
    """Analyses each image once for each fingerprint, however many tests ask."""

    unfinished = property(lambda self: len(self.done))
    room = property(lambda self: 1 - len(self.done))

    def __init__(self, catalogue):
        self.catalogue, self.done = catalogue, []

    def submit(self, key, job):
        pipeline = self.catalogue.get(job.pipeline)
        known = pipeline.fingerprint, replace(job, pipeline="")
        if known not in _outcomes or _outcomes[known].status == "failed":
            _outcomes[known] = analyse(job, pipeline, self.catalogue.config.limits)
        self.done.append((key, _outcomes[known]))

    def collect(self, timeout):
        done, self.done = self.done, []
        return done

    def close(self):
        pass


class Bench:
    def __init__(self, root, folder=(), **settings):
        self.root, self.files, self.clinic, self.ingest = root, {}, None, None
        shutil.copytree(PLUGINS, root / "plugins", ignore=shutil.ignore_patterns("__pycache__"), dirs_exist_ok=True)
        self.folder = {"path": "in", "pipeline": ["quick"], **DATED}
        self.settings = {
            "plugin_dirs": ["plugins"],
            "pipelines": {"quick": {"method": "probe"}, "other": {"method": "probe", "offset": 3.2}},
        }
        self.configure(folder, **settings)

    def configure(self, folder=(), **settings):
        """Change the config, and start again."""
        self.folder, self.settings = self.folder | dict(folder), self.settings | settings
        flags = {"vcdr": LARGE_CUP, **self.settings.get("flags", {})}
        (self.root / "config.yaml").write_text(
            yaml.safe_dump(self.settings | {"folders": [self.folder], "flags": flags})
        )
        self.start()

    def start(self):
        self.stop()
        config = load_config(self.root / "config.yaml")
        self.pool = InlinePool(PipelineCatalogue(config))
        self.ingest = Ingest(config, {name: self.pool.catalogue.get(name) for name in config.pipelines_in_use})
        ((self.source, self.watched),) = self.ingest.folders.items()
        self.clinic = Clinic(config)

    def stop(self):
        for opened in filter(None, (self.ingest, self.clinic)):
            opened.close()

    def arrive(self, path, content, inode=None, **facts):
        """Record a file, but do not analyse it yet."""
        self.files[path] = content, inode or str(next(_inodes))
        readers = self.ingest.readers
        claims = {"name_claims": readers.from_name(path, self.watched), "content_claims": readers.from_content(content)}
        file = Arrival(
            path, "there", self.files[path][1], content, hashlib.sha256(content).hexdigest(), **claims, **facts
        )
        with self.ingest.batch() as transaction:
            self.ingest.arrive(transaction, self.source, file)

    def drop(self, path, content, inode=None, **facts):
        self.arrive(path, content, inode, **facts)
        self.work()

    def work(self):
        while tasks := self.ingest.next_tasks(1):
            if not self.ingest.settle_from_earlier(tasks):
                self.pool.submit(tasks[0], self.ingest.job_for(tasks[0]))
                self.ingest.settle(self.pool.collect(0))
        while self.ingest.derive_some():
            pass

    def drop_all(self, files):
        for path, content in files.items():
            self.drop(path, content)

    def delete(self, path):
        with self.ingest.batch() as transaction:
            self.ingest.depart(transaction, self.source, path)
        return self.files.pop(path)

    def rename(self, old, new):
        self.drop(new, *self.delete(old))

    def read_all_again(self):
        """As after a move, which gives every file another inode."""
        self.drop_all({path: content for path, (content, _) in self.files.items()})

    def reprocess(self, name="quick", patient=None):
        from ocupipe.clinic.reprocessing import reprocess

        return reprocess(self.clinic, self.pool.catalogue.get(name), self.pool, patient=patient)

    def result(self, path, pipeline="quick", position=None):
        """The newest at this path."""
        results = [each for each, _ in self.clinic.find(Filters(pipeline=pipeline))]
        found = [each for each in results if each.capture.file.endswith(path.replace("/", os.sep))]
        return [each for each in found if each.position == position][-1]

    def review(self, action, path, *arguments, by="Dr A", pipeline="quick", position=None, **named):
        return getattr(Reviewer(self.clinic, by), action)(self.result(path, pipeline, position), *arguments, **named)

    def sign(self, patient="0819", decision="routine", note="", *, day=DAY, by="Dr A", **options):
        return Grader(self.clinic, by).sign(patient, day, decision, note, **options)

    def rows(self, sql):
        rows = (row.values() for row in self.clinic.query(sql))
        return [tuple(round(value, 2) if isinstance(value, float) else value for value in row) for row in rows]
