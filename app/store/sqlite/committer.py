"""Runs the operations of one event-loop tick as one transaction.

Statements and ordinary commits only reach the operating system's cache, and run on the event loop: a thread would
have to win back the interpreter lock after every statement, which takes milliseconds while the loop is busy.
Whatever waits for the disk or may be large runs in a thread, and the next batch gathers meanwhile.
"""

import asyncio
import sqlite3
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from app.core.store import MAX_WAITING
from app.store.failures import Failures

MAX_BATCH_SECONDS = 0.01
DISK_PATIENCE_SECONDS = 5
MAX_LOG_BYTES = 16 * 2**20

T = TypeVar("T")

# The other subclasses of DatabaseError are about one statement's arguments.
_DISK_ERRORS = (sqlite3.OperationalError, sqlite3.DatabaseError)


class _Job(NamedTuple):
    reply: asyncio.Future[Any]
    operation: Callable[..., Any]
    arguments: tuple[Any, ...]
    sync: bool
    large: bool


class Committer:
    def __init__(self, database: sqlite3.Connection, failures: Failures) -> None:
        self._database = database
        self._cursor = database.cursor()
        self._log = Path(database.execute("PRAGMA database_list").fetchone()[2] + "-wal")
        database.execute(f"PRAGMA journal_size_limit = {MAX_LOG_BYTES}")
        self._failures = failures
        self._loop = asyncio.get_running_loop()
        # Not the loop's default executor, where a commit could queue behind imports and name lookups.
        self._thread = ThreadPoolExecutor(1, "sqlite")
        self._queue: deque[_Job] = deque()
        self._batch: list[_Job] = []
        self._has_work = asyncio.Event()
        self._closed = False
        self._scrubs: list[asyncio.Future[None]] = []
        self._syncing = False
        self._changes_at_last_look = 0
        self._changes_at_scrub = -1
        self._task = asyncio.create_task(self._work())

    def run(
        self, operation: Callable[..., T], *arguments: Any, sync: bool = False, large: bool = False, first: bool = False
    ) -> asyncio.Future[T]:
        """Calls `operation(cursor, now, *arguments)`, and answers once it is committed; with `sync`, on the disk.

        With `first` it goes ahead of the queue, however long that is.
        """
        if self._closed or (len(self._queue) >= MAX_WAITING and not first):
            raise self._failures.unavailable("the store is closed" if self._closed else "too many operations wait")
        reply = self._loop.create_future()
        self._queue.insert(0 if first else len(self._queue), _Job(reply, operation, arguments, sync, large))
        self._has_work.set()
        return reply

    async def scrub(self) -> None:
        """Empties the write-ahead log, where deleted text would live on. A backup in progress puts that off."""
        if not self._closed:
            self._scrubs.append(done := self._loop.create_future())
            self._has_work.set()
            await asyncio.wait([done], timeout=DISK_PATIENCE_SECONDS)

    async def aclose(self) -> None:
        self._closed = True
        self._has_work.set()
        await self._task
        self._thread.shutdown()

    async def _work(self) -> None:
        while self._queue or not self._closed:
            if self._queue:
                await asyncio.sleep(0)
            else:
                await self._has_work.wait()
            self._has_work.clear()
            if self._queue:
                await self._run_batch()
            if self._scrubs or self._log_is_long():
                scrubs, self._scrubs = self._scrubs, []
                # What is committed is safe in the log, and the next checkpoint tries again.
                with suppress(sqlite3.Error):
                    await self._in_thread(self._checkpoint, bool(scrubs))
                for done in scrubs:
                    done.set_result(None)

    async def _run_batch(self) -> None:
        try:
            results = await self._transact()
        except Exception as error:
            with suppress(sqlite3.Error):
                self._database.rollback()
            if type(error) in _DISK_ERRORS:
                self._fail(self._batch or [self._queue.popleft()], f"{type(error).__name__}: {error}")
            else:
                # A caller's mistake is that caller's alone.
                *innocent, culprit = self._batch
                self._queue.extendleft(reversed(innocent))
                if not culprit.reply.done():
                    culprit.reply.set_exception(error)
        else:
            for job, result in zip(self._batch, results, strict=True):
                if not job.reply.done():
                    job.reply.set_result(result)
        self._batch = []

    async def _transact(self) -> list[Any]:
        cursor, queue = self._cursor, self._queue
        results: list[Any] = []
        # The setting cannot change inside a transaction.
        if (sync := any(job.sync for job in queue)) != self._syncing:
            self._set_syncing(sync)
        cursor.execute("BEGIN")
        large, stop_at = False, time.monotonic() + MAX_BATCH_SECONDS
        while queue and not large and (not results or time.monotonic() < stop_at):
            self._batch.append(job := queue.popleft())
            if large := job.large:
                results.append(await self._in_thread(job.operation, cursor, time.time(), *job.arguments))
            else:
                results.append(job.operation(cursor, time.time(), *job.arguments))
        if sync or large:
            await self._in_thread(cursor.execute, "COMMIT")
        else:
            cursor.execute("COMMIT")
        return results

    def _set_syncing(self, sync: bool) -> None:
        self._cursor.execute(f"PRAGMA synchronous = {'FULL' if sync else 'NORMAL'}")
        self._syncing = sync

    async def _in_thread(self, work: Callable[..., T], *arguments: Any) -> T:
        outcome = self._loop.run_in_executor(self._thread, work, *arguments)
        while not (await asyncio.wait([outcome], timeout=DISK_PATIENCE_SECONDS))[0]:
            self._fail([*self._batch, *self._queue], "the disk is not answering")
            self._queue.clear()
        return outcome.result()

    def _fail(self, jobs: list[_Job], cause: str) -> None:
        for job in jobs:
            if not job.reply.done():
                job.reply.set_exception(self._failures.unavailable(cause))

    def _log_is_long(self) -> bool:
        if (changes := self._database.total_changes) < self._changes_at_last_look + 100:
            return False
        self._changes_at_last_look = changes
        with suppress(OSError):
            return self._log.stat().st_size > MAX_LOG_BYTES
        return False

    def _checkpoint(self, scrub: bool) -> None:
        if (changes := self._database.total_changes) == self._changes_at_scrub:
            return
        # Writing over the log is cheaper than growing it anew, so only a scrub cuts it.
        [(busy, _, _)] = self._cursor.execute(f"PRAGMA wal_checkpoint({'TRUNCATE' if scrub else 'RESTART'})")
        if busy:
            return
        if scrub:
            self._changes_at_scrub = changes
        # The first write to an empty log waits for the disk, so it is made here.
        (version,) = self._cursor.execute("PRAGMA user_version").fetchone()
        self._cursor.execute(f"PRAGMA user_version = {version}")
