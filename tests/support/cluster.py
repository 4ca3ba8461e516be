import json
import os
import subprocess
import sys
from contextlib import suppress

import psutil
from distributed import Client

from support.clinic import eventually


class Cluster:
    """A real Dask scheduler and workers on loopback, started as a user would, in a folder of their own."""

    def __init__(self, root):
        self.root, self.log, self.processes = root, root / "cluster.log", []
        self.scheduler = self._start("scheduler", "--port", "0", "--scheduler-file", "scheduler.json")
        self.address = eventually(self._announced)
        self.client = Client(self.address, set_as_default=False)

    def _announced(self):
        with suppress(OSError, ValueError):
            return json.loads((self.root / "scheduler.json").read_text())["address"]

    def _start(self, *arguments, **environment):
        loopback = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        command, variables = [sys.executable, "-m", "dask", *arguments, *loopback], os.environ | environment
        with self.log.open("ab") as log:
            self.processes.append(
                psutil.Popen(command, cwd=self.root, env=variables, stdout=log, stderr=subprocess.STDOUT)
            )
        return self.processes[-1]

    def add_workers(self, count, **environment):
        wanted = len(self.client.nthreads()) + count
        environment["TMPDIR"] = str(self.root)
        started = [self._start("worker", self.address, "--nthreads", "1", **environment) for _ in range(count)]
        eventually(lambda: len(self.client.nthreads()) >= wanted)
        return started

    def kill(self, process):
        with suppress(psutil.Error):
            for each in (process, *process.children(recursive=True)):
                with suppress(psutil.Error):
                    each.kill()
        process.wait()

    def close(self):
        self.client.close()
        for process in self.processes:
            self.kill(process)
