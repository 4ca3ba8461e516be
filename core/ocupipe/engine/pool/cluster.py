"""A pool of Dask workers. Needs the `cluster` extra.

A task has a random name and carries files' bytes, never their names. A worker's death is never a file's failure.
"""

from __future__ import annotations

import asyncio
import logging
import time
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from queue import Empty, SimpleQueue
from typing import Any
from uuid import uuid4

import dask
from distributed import Client, Future, KilledWorker, Security
from distributed.comm.core import connect

from ocupipe.config import Config
from ocupipe.engine.outcome import Job, Outcome
from ocupipe.engine.pool.bundle import Bundle, Upload, analyse_upload, analyse_with, append_chunk, deliver
from ocupipe.engine.pool.interface import Key, Pool
from ocupipe.engine.reading import read_chunks
from ocupipe.errors import Unreadable, UsageError
from ocupipe.plugin.pipelines import Pipeline

_SECONDS_TO_CONNECT = 10
_SECONDS_FOR_FIRST_WORKER, _SECONDS_WITHOUT_WORKERS = 30, 600
_SECONDS_BETWEEN_COUNTS = 1
# Dask spends about as much on a task as a tenth of an analysis takes, so a task carries several images.
_BATCH_JOBS, _BATCH_BYTES = 8, 8e6
_BATCHES_PER_THREAD = 2  # one is running, and one is being sent
_MOST_ATTEMPTS = 4


@dataclass
class _Transfer:
    """A long video on its way to a temporary file on a worker, which may share no file system with this machine."""

    upload: Future[Any]
    chunks: Iterator[bytes]
    size: int = 0


@dataclass
class _Batch:
    """The jobs of one task. A long video has a batch of its own."""

    keys: list[Any] = field(default_factory=list)
    jobs: list[Job] = field(default_factory=list)
    worker: str = ""
    attempts: int = 0
    transfer: _Transfer | None = None

    @property
    def full(self) -> bool:
        return len(self.jobs) >= _BATCH_JOBS or sum(len(job.data) for job in self.jobs) >= _BATCH_BYTES


async def _test_connection(address: str) -> None:
    """A Client that fails to start may hang as it is collected, so try a bare connection first."""
    await (await connect(address, **Security().get_connection_args("client"))).close()


class ClusterPool(Pool[Key]):
    def __init__(self, config: Config, pipelines: Collection[Pipeline], address: str) -> None:
        self._address = address
        self._filling = _Batch()
        self._finished: list[tuple[Key, Outcome]] = []
        self._waiting: deque[_Batch] = deque()
        self._sent: dict[Future[Any], _Batch] = {}
        self._load: Counter[str] = Counter()
        self._ended: SimpleQueue[Future[Any]] = SimpleQueue()
        self._threads: dict[str, int] = {}
        self._counted_at, self._give_up_at = 0.0, time.monotonic() + _SECONDS_FOR_FIRST_WORKER
        logging.getLogger("distributed.client").setLevel(logging.CRITICAL)  # this module reports its errors
        # Large tasks are intended, because they contain the images. Dask's own timeout is 30 seconds.
        dask.config.set(
            {
                "distributed.admin.large-graph-warning-threshold": "2GB",
                "distributed.comm.timeouts.connect": f"{_SECONDS_TO_CONNECT}s",
            }
        )
        try:
            asyncio.run(_test_connection(address))
            self._client = Client(address, timeout=_SECONDS_TO_CONNECT, set_as_default=False, name="ocupipe")
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            cause = error.__cause__ or error
            raise UsageError(f"the Dask scheduler at {address} cannot be reached: {cause}") from None
        try:
            with self._cluster_errors():
                self._bundle = self._client.submit(
                    deliver, Bundle(config, pipelines), key=f"ocupipe-bundle-{uuid4().hex}"
                )
            self._try_every_worker(next(iter(pipelines)))
        except BaseException:
            self.close()
            raise

    def _try_every_worker(self, pipeline: Pipeline) -> None:
        """An empty file makes each worker build the pipelines, so a mismatch is found before any result."""
        while not self._threads:
            self.collect(0.2)
        for worker in self._threads:
            self._send(_Batch([None], [Job(b"", pipeline.name)]), worker)
        while self.unfinished:
            self.collect(0.5)

    def close(self) -> None:
        with suppress(OSError):
            self._client.close()

    @property
    def unfinished(self) -> int:
        batches = (self._filling, *self._waiting, *self._sent.values())
        return len(self._finished) + sum(len(batch.jobs) for batch in batches)

    @property
    def room(self) -> int:
        """It may fall by more than one with each job, as large files fill a batch sooner."""
        batches = max(_BATCHES_PER_THREAD * sum(self._threads.values()), 1) - len(self._sent) - len(self._waiting)
        return max(batches * _BATCH_JOBS - len(self._filling.jobs), 0)

    def submit(self, key: Key, job: Job) -> None:
        if job.streamed:
            self._waiting.append(_Batch([key], [job]))
        else:
            self._filling.keys.append(key)
            self._filling.jobs.append(job)
        if self._filling.full:
            self._close_batch()
        self._dispatch()

    def _close_batch(self) -> None:
        self._waiting.append(self._filling)
        self._filling = _Batch()

    def collect(self, timeout: float) -> list[tuple[Key, Outcome]]:
        # Not in `submit`: on a large cluster, some thread is always idle, and every task would carry a single image.
        if self._filling.jobs and sum(self._threads.values()) > len(self._sent):
            self._close_batch()
            self._dispatch()
        ended = []
        with suppress(Empty):
            ended.append(self._ended.get(timeout=timeout))
            while True:
                ended.append(self._ended.get_nowait())
        with self._cluster_errors():
            self._count_workers()
            for future in ended:
                if batch := self._sent.pop(future, None):
                    self._load[batch.worker] -= 1
                    self._receive(future, batch)
            # A video's tasks are tied to one worker, so Dask would wait for ever for that worker to come back.
            for future, batch in list(self._sent.items()):
                if batch.transfer and batch.worker not in self._threads:
                    del self._sent[future]
                    future.cancel()
                    self._send_again(batch)
        self._dispatch()
        finished, self._finished = self._finished, []
        return finished

    def _receive(self, future: Future[Any], batch: _Batch) -> None:
        """A task returns its outcomes, an error message, True if it stored a chunk, or False if it must be repeated."""
        try:
            answer = future.result(timeout=_SECONDS_TO_CONNECT)
        except (KilledWorker, TimeoutError):  # a timeout means that the worker died while it held the result
            answer = False
        if isinstance(answer, str):
            raise UsageError(
                f"the Dask worker {batch.worker} cannot be used: {answer}. "
                "Install the same versions of ocupipe and its plugins there as here"
            )
        if answer is False:
            self._send_again(batch)
        elif answer is True:
            self._continue_transfer(batch)
        else:
            self._finished += zip(batch.keys, answer, strict=True)

    def _send_again(self, batch: _Batch) -> None:
        if batch.attempts >= _MOST_ATTEMPTS:
            raise UsageError("Dask's workers keep dying; see their logs, and check their memory limit")
        batch.transfer = None
        self._waiting.append(batch)

    def _count_workers(self) -> None:
        moment = time.monotonic()
        if moment - self._counted_at > _SECONDS_BETWEEN_COUNTS or not self._threads:
            self._threads, self._counted_at = self._client.nthreads(), moment
        if self._threads:
            self._give_up_at = moment + _SECONDS_WITHOUT_WORKERS
        elif moment > self._give_up_at:
            raise UsageError(f"the Dask scheduler at {self._address} has no workers; start some with `dask worker`")

    def _dispatch(self) -> None:
        # Left to itself, Dask would crowd the tasks onto the workers that already hold the bundle.
        while self._waiting and self._threads:
            self._send(self._waiting.popleft(), min(self._threads, key=lambda w: self._load[w] / self._threads[w]))

    def _send(self, batch: _Batch, worker: str) -> None:
        batch.worker, batch.attempts = worker, batch.attempts + 1
        job = batch.jobs[0]
        if job.streamed:
            batch.transfer = _Transfer(self._task(worker, Upload, tied=True), read_chunks(job.data, job.streamed))
            self._continue_transfer(batch)
        else:
            self._await(self._task(worker, analyse_with, self._bundle, batch.jobs), batch)

    def _continue_transfer(self, batch: _Batch) -> None:
        """Send a video's next chunk, or after the last one start its analysis. Only one chunk is under way at once."""
        transfer = batch.transfer
        assert transfer is not None
        try:
            chunk = next(transfer.chunks, None)
        except Unreadable as error:
            self._finished.append((batch.keys[0], Outcome.refusal(error)))
            return
        if chunk is None:
            job = replace(batch.jobs[0], streamed=None)  # the file's path must not leave this machine
            task = self._task(
                batch.worker, analyse_upload, self._bundle, job, transfer.upload, transfer.size, tied=True
            )
        else:
            task = self._task(batch.worker, append_chunk, transfer.upload, transfer.size, chunk, tied=True)
            transfer.size += len(chunk)
        self._await(task, batch)

    def _task(self, worker: str, function: Callable[..., Any], *arguments: Any, tied: bool = False) -> Future[Any]:
        key = f"ocupipe-{uuid4().hex}"
        with self._cluster_errors():
            return self._client.submit(function, *arguments, key=key, workers=[worker], allow_other_workers=not tied)

    def _await(self, future: Future[Any], batch: _Batch) -> None:
        self._sent[future] = batch
        self._load[batch.worker] += 1
        future.add_done_callback(self._ended.put)

    @contextmanager
    def _cluster_errors(self) -> Iterator[None]:
        try:
            yield
        except UsageError:
            raise
        except Exception as error:
            raise UsageError(
                f"the Dask cluster at {self._address} stopped answering, or lacks ocupipe "
                f"({type(error).__name__}: {' '.join(str(error).split())[:200]})"
            ) from None
