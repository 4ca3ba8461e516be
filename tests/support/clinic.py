import json
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import yaml

PLUGINS = Path(__file__).parent / "plugins"
LARGE_CUP = 0.7  # the clinic sets its own threshold, so that its tests do not depend on the default
PATTERN = r"(?:^|/)(?P<patient>\d+)_(?P<eye>OD|OS)[_.][^/]*$"
DATED = {
    "name_pattern": r"(?:^|/)(?P<patient>[^_/]+)(?:_(?P<date>\d{8}))?_(?P<eye>OD|OS)[_.][^/]*$",
    "date_format": "%Y%m%d",
}


def ocupipe(*arguments, cwd, **options):
    command = [sys.executable, "-m", "ocupipe", *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, capture_output=True, encoding="utf-8", timeout=300, **options)


def json_lines(finished):
    return [json.loads(line) for line in finished.stdout.splitlines()]


def plugin_with(rule):
    """The source of a plugin module that brings nothing but this flag rule."""
    method = f"class M(Method):\n name = 'm'\n flag_rules = [{rule}]"
    return f"from ocupipe import *\n{method}\n@hookimpl\ndef ocupipe_plugins(): return [M]"


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return value


class Clinic:
    """A scratch folder with a config, a watched folder that the probe plugin measures, and real daemons."""

    def __init__(self, root):
        self.root, self.inbox, self.log = root, root / "in", root / "daemon.log"
        self.inbox.mkdir()
        shutil.copytree(PLUGINS, root / "plugins", ignore=shutil.ignore_patterns("__pycache__"))
        self.daemons = []
        self.configure()

    def configure(self, folder=(), probe=(), **settings):
        config = {
            "workers": 1,
            "settle_seconds": 0.15,
            "scan_seconds": 0.3,
            "plugin_dirs": ["plugins"],
            "folders": [{"path": "in", "pipeline": "quick", "name_pattern": PATTERN, **dict(folder)}],
            "pipelines": {
                "quick": {"method": "probe", "diary": str(self.root / "diary"), **dict(probe)},
                "other": {"method": "probe", "offset": 1000},
            },
        }
        flags = {"vcdr": LARGE_CUP, **settings.pop("flags", {})}
        (self.root / "config.yaml").write_text(yaml.safe_dump(config | settings | {"flags": flags}))

    def drop(self, name, content):
        (self.inbox / name).parent.mkdir(parents=True, exist_ok=True)
        (self.inbox / name).write_bytes(content)
        return self.inbox / name

    def command(self, *arguments, **options):
        return ocupipe(*arguments, cwd=self.root, **options)

    def once(self):
        finished = self.command("watch", "--once")
        assert finished.returncode == 0, finished.stderr
        return self.rows()

    def start(self, prelude="", **options):
        """`prelude` is Python to run in the daemon first, to bring about a fault."""
        before = self.logged().count("watching")
        program = f"{prelude}\nfrom ocupipe.cli import main\nmain()"
        with self.log.open("ab") as log:
            daemon = subprocess.Popen([sys.executable, "-c", program, "watch"], cwd=self.root, stderr=log, **options)
        self.daemons.append(daemon)
        eventually(lambda: self.logged().count("watching") > before or daemon.poll() is not None)
        assert daemon.poll() is None, self.logged()
        return daemon

    def logged(self):
        return self.log.read_text("utf-8") if self.log.exists() else ""

    def query(self, sql):
        with closing(sqlite3.connect(self.root / "ocupipe.db", timeout=30)) as connection:
            connection.row_factory = sqlite3.Row
            return [dict(row) for row in connection.execute(sql)]

    def rows(self):
        serial = "(SELECT value FROM measurements m WHERE m.analysis_id = r.analysis_id AND name = 'serial')"
        return self.query(f"SELECT *, {serial} AS serial FROM results r ORDER BY path, capture_id, pipeline")

    def seen(self, *columns):
        return [tuple(row[column] for column in columns) for row in self.rows()]

    def expect(self, *rows):
        """Wait until the results are exactly these (path, status, serial) rows."""
        try:
            eventually(lambda: self.seen("path", "status", "serial") == list(rows))
        except AssertionError:
            raise AssertionError(f"{self.seen('path', 'status', 'serial', 'reason')}\n{self.logged()}") from None

    def analysed(self):
        """The serials that the probe has been shown, in order."""
        diary = self.root / "diary"
        return [int(line) for line in diary.read_text().split()] if diary.exists() else []

    def close(self):
        for daemon in self.daemons:
            daemon.kill()
            daemon.wait()
