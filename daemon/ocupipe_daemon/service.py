"""The daemon as a process: its checks before starting, its signals and its exit status."""

from __future__ import annotations

import gc
import signal
import time
from collections.abc import Callable
from contextlib import closing, nullcontext
from pathlib import Path

from ocupipe.clinic import DatabaseUnavailable
from ocupipe.clinic.health import check_place, sole_daemon
from ocupipe.clinic.ingest import Ingest
from ocupipe.engine.pool import open_pool
from ocupipe.errors import Outdated, UsageError
from ocupipe_daemon.delivery import DeliveryProcess
from ocupipe_daemon.logs import cause_of, log, log_crash, log_retry, start_log
from ocupipe_daemon.loop import Loop
from ocupipe_daemon.reloading import Reloader, RunningConfig


def run_daemon(file: Path | None, *, once: bool, workers: int | None, scheduler: str | None) -> int:
    if scheduler and not once:
        raise UsageError("--scheduler needs --once: the daemon that keeps running sends no image to a cluster")
    start_log()
    reloader = Reloader(file)
    check_place(reloader.current.config.database)
    signals: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda received, _: signals.append(received))
    with sole_daemon(reloader.current.config.database):
        try:
            if once:
                finished = _work(reloader.current, lambda: bool(signals), workers, scheduler, once=True)
            else:
                finished = _keep_working(reloader, lambda: bool(signals), workers)
        except UsageError:
            raise
        except (DatabaseUnavailable, OSError) as error:
            log.error("cannot start: %s", cause_of(error))
            return 1
        except Exception as error:
            log_crash(error)
            return 1
    log.info("stopped" if finished else "stopped with work left undone")
    return 0 if finished else 1


def _keep_working(reloader: Reloader, stopping: Callable[[], bool], workers: int | None) -> bool:
    """A change is a restart within the process. The queue is in the database, so it loses nothing."""
    starting = True
    while not stopping():
        try:
            _work(reloader.current, lambda: stopping() or reloader.has_reloaded(), workers, starting=starting)
        except Outdated as error:
            log.warning("analysis waits until the pipelines can run as they are now: %s", error)
            reloader.block_pipelines(str(error))
        except (DatabaseUnavailable, OSError) as error:
            if starting:
                raise
            log_retry(error)
            time.sleep(1)
        starting = False
    return True


def _work(
    running: RunningConfig,
    stopping: Callable[[], bool],
    workers: int | None,
    scheduler: str | None = None,
    *,
    once: bool = False,
    starting: bool = False,
) -> bool:
    config, shadows = running.config, running.shadows
    with (
        open_pool(config, running.clinical, workers, scheduler) as pool,
        open_pool(config, shadows, workers, scheduler) if shadows else nullcontext() as shadow_pool,
        closing(Ingest(config, running.pipelines, config_is_current=running.is_current)) as ingest,
    ):
        loop = Loop(config, ingest, pool, shadow_pool, running.blocked)
        deliveries, crashed = DeliveryProcess(config), False

        def is_over() -> bool:
            if not once:
                deliveries.keep_running()
            return stopping()

        try:
            gc.freeze()  # the garbage collector need not search the libraries and pipelines again and again
            if not once:
                loop.listen(insist=starting)
            log.info("watching %d folder(s)", len(config.folders))
            finished = loop.run(is_over, once=once)
            if once:
                return deliveries.run_once(stopping) and finished and not stopping()
            return finished
        except Exception as error:
            crashed = not isinstance(error, Outdated | DatabaseUnavailable | OSError)  # it recovers from those
            raise
        finally:
            gc.unfreeze()
            loop.stop_listening()
            deliveries.stop(crashed=crashed)
