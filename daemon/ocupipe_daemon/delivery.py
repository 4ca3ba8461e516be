"""The process that delivers to the outputs. It is separate, so that a slow or faulty output cannot delay analysis."""

from __future__ import annotations

import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path

from filelock import FileLock

from ocupipe.clinic import Clinic, DatabaseUnavailable
from ocupipe.clinic.health import stored_health
from ocupipe.clinic.outbox import delivery_worker
from ocupipe.config import Config
from ocupipe.errors import UsageError
from ocupipe.files import within_seconds
from ocupipe.plugin.output import Output, output_at
from ocupipe_daemon.alarm import Alarm
from ocupipe_daemon.logs import log, log_crash, log_file, logging_to, start_log

_SECONDS_BETWEEN_POLLS = 0.5
_SECONDS_AFTER_A_FAULT = 5
_SECONDS_FOR_A_LAST_ALERT = 15


class DeliveryProcess:
    """Starts and stops that process. It is not started if the config has no outputs."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._running: tuple[BaseProcess, Connection] | None = None
        self._started_at = float("-inf")

    def keep_running(self) -> None:
        if self._running and not self._running[0].is_alive():
            log.error("the outputs' process ended (exit code %s), and is started again", self._running[0].exitcode)
            self.stop()
        if self._config.outputs and not self._running and time.monotonic() - self._started_at > _SECONDS_AFTER_A_FAULT:
            self._start(once=False)

    def run_once(self, stopping: Callable[[], bool]) -> bool:
        """Try everything that waits. Return whether all of it has arrived. The rest stays for the next run."""
        if not self._config.outputs:
            return True
        process = self._start(once=True)
        while process.is_alive() and not stopping():
            process.join(0.1)
        behind = [each for each in stored_health(self._config, 1).outputs if each.waiting or each.failed]
        for each in behind:
            log.error("output %s: %d wait, %d failed; see `ocupipe outbox`", each.name, each.waiting, each.failed)
        return not behind

    def stop(self, *, crashed: bool = False) -> None:
        """A try that is interrupted is repeated later."""
        if self._running:
            (process, pipe), self._running = self._running, None
            if crashed:
                pipe.close()
                process.join(_SECONDS_FOR_A_LAST_ALERT + 1)
            process.kill()
            process.join()
            pipe.close()

    def _start(self, *, once: bool) -> BaseProcess:
        self._started_at, context = time.monotonic(), multiprocessing.get_context("spawn")
        theirs, ours = context.Pipe(duplex=False)
        process = context.Process(target=_main, args=(self._config, theirs, once, log_file()), daemon=True)
        process.start()
        theirs.close()
        self._running = process, ours  # type: ignore[assignment,unused-ignore]
        return process


def _main(config: Config, daemon: Connection, once: bool, file: Path | None) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):  # these reach the whole group; the daemon decides
        signal.signal(number, signal.SIG_IGN)
    start_log()
    with logging_to(file):
        _deliver(config, daemon, once)


def _deliver(config: Config, daemon: Connection, once: bool) -> None:
    alarms: list[Alarm] = []
    orphaned = threading.Event()
    threading.Thread(target=_exit_with_daemon, args=(daemon, alarms, orphaned), daemon=True).start()
    try:
        # The process of a daemon that was killed may still be running, and versions must be sent in order.
        with FileLock(f"{os.path.realpath(config.database)}.send-lock", mode=0o600), Clinic(config) as clinic:
            steps: list[Callable[[], bool]] = []
            # With `once` the clock stands still. Otherwise slow tries would become due again, without end.
            started = time.time()
            clock = (lambda: started) if once else time.time
            for place in range(len(config.outputs)):
                output = _output(place, clinic)
                steps.append(partial(delivery_worker(clinic, place, output, clock).step, hurry=once))
                if isinstance(output, Output) and output.hears == "alerts" and not once:
                    alarms.append(Alarm(config, output))
                    steps.append(alarms[-1].step)
            _run(steps, orphaned, once=once)
            if once:  # a report may have caused an alert
                _run(steps, orphaned, once=once)
            else:
                time.sleep(_SECONDS_FOR_A_LAST_ALERT + 1)
    except Exception as error:
        log_crash(error)
        os._exit(1)


def _output(place: int, clinic: Clinic) -> Output | UsageError:
    try:
        return output_at(place, clinic.config, clinic.registry)
    except UsageError as error:
        return error


def _run(steps: list[Callable[[], bool]], orphaned: threading.Event, *, once: bool) -> None:
    def repeat(step: Callable[[], bool]) -> None:
        while not orphaned.is_set():
            pause: float = _SECONDS_AFTER_A_FAULT
            try:
                pause = 0 if step() else _SECONDS_BETWEEN_POLLS
            except (OSError, DatabaseUnavailable):
                log.error("the outbox cannot be read or written; nothing is lost, and it will be tried again")
            except Exception as error:
                log_crash(error)
            if once and pause:
                return
            orphaned.wait(pause)

    threads = [threading.Thread(target=repeat, args=(step,), daemon=True) for step in steps]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def _exit_with_daemon(daemon: Connection, alarms: list[Alarm], orphaned: threading.Event) -> None:
    """A daemon that stops normally kills this process. So if its pipe closes, it has crashed."""
    with suppress(EOFError, OSError):
        daemon.recv()
    orphaned.set()
    with suppress(TimeoutError):
        within_seconds(_SECONDS_FOR_A_LAST_ALERT, lambda: [alarm.notify_of_crash() for alarm in alarms])
    os._exit(0)
