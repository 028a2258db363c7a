"""Gets a command to the right server, and decides when to send it again."""

import asyncio
import time
from collections.abc import AsyncIterator
from typing import Any, Literal

from redis.exceptions import (
    AskError,
    ClusterDownError,
    MovedError,
    NoScriptError,
    ReadOnlyError,
    ResponseError,
    TryAgainError,
)

from app.core.errors import NewerFormat
from app.store.failures import Failures
from app.store.redis import keys, scripts
from app.store.redis.link import Command, Link, Links, NoReply, NotSent, describe
from app.store.redis.target import Address
from app.store.redis.topology import Topology

RETRY_PAUSES = (0, 0.02, 0.05, 0.15)
RETRY_WITHIN_SECONDS = 3.5
REPLICA_WAIT_MILLISECONDS = 1000
SCAN_STEP = 1000

Kind = Literal["read", "repeatable", "once", "renewal", "replicated"]
"""Only `once` is not sent again after a lost reply. `replicated` is an append that a replica must confirm."""

# WAIT blocks its connection, and a lease must not lapse behind a backlog of large replies.
_LANES: dict[Kind, str] = {
    "read": "main",
    "repeatable": "main",
    "once": "main",
    "renewal": "renewals",
    "replicated": "replicated",
}
_DID_NOT_RUN = (NotSent, AskError, ClusterDownError, ReadOnlyError, TryAgainError)


class Client:
    def __init__(self, links: Links, topology: Topology, failures: Failures) -> None:
        self._links = links
        self._topology = topology
        self._failures = failures
        self._knows_layout = False

    async def check_layout(self) -> None:
        """Marks a new store with this version's layout. While it has a newer one, every call is refused."""
        command = ("EVALSHA", scripts.LAYOUT, 1, keys.LAYOUT, keys.LAYOUT_VERSION)
        found = await self.call("read", keys.LAYOUT, command)
        self._knows_layout = found == b"%d" % keys.LAYOUT_VERSION
        if not self._knows_layout:
            message = (
                f"A newer Toolgate laid out the keys in Redis (layout {found[:20].decode(errors='replace')}; this one "
                f"reads {keys.LAYOUT_VERSION}). They are untouched. Upgrade this replica."
            )
            self._failures.report(message)
            raise NewerFormat(message)

    async def call(self, kind: Kind, key: str, command: Command) -> Any:
        """The reply from the primary that holds `key`, or `StoreUnavailable`."""
        if not self._knows_layout and key != keys.LAYOUT:
            await self.check_layout()
        started = time.monotonic()
        attempts = 0
        migrated_to = None
        while True:
            may_have_run = False
            try:
                address, has_heir = self._topology.primary(key)
                link = self._links.to(migrated_to or address, _LANES[kind])
                if kind == "once" and link.quiet:
                    await link.send(("PING",), shared=True)
                may_have_run = True
                reply = await _run(link, command, shared=kind == "read", asking=migrated_to is not None)
                if kind == "replicated" and not reply[0] and not await _confirm(link, has_heir):
                    raise self._failures.unavailable("no replica confirmed a write")
                return reply
            except (NotSent, NoReply, ResponseError) as error:
                lost = isinstance(error, NoReply) and not (kind == "once" and may_have_run)
                time_left = started + RETRY_WITHIN_SECONDS - time.monotonic()
                if not (lost or isinstance(error, _DID_NOT_RUN)) or attempts == len(RETRY_PAUSES) or time_left <= 0:
                    raise self._failures.unavailable(describe(error)) from None
                migrated_to = None
                if isinstance(error, AskError) and not isinstance(error, MovedError):
                    migrated_to = Address(error.host or address.host, error.port)
            await asyncio.sleep(RETRY_PAUSES[attempts])
            await self._topology.refresh(time_left)
            attempts += 1

    async def scan(self, pattern: str) -> AsyncIterator[list[str]]:
        """The matching keys of every primary."""
        await self.check_layout()
        layout = self._topology.layout
        for route in self._topology.routes().values():
            cursor = None
            while cursor != b"0":
                cursor, found = await self.call(
                    "read", route, ("SCAN", cursor or 0, "MATCH", pattern, "COUNT", SCAN_STEP)
                )
                if found:
                    yield [key.decode() for key in found]
        # A cursor means nothing to another server, and a slot that moved may have been passed on both.
        await self._topology.refresh(RETRY_WITHIN_SECONDS)
        if self._topology.layout != layout:
            raise self._failures.unavailable("the primaries changed during a scan")


async def _run(link: Link, command: Command, *, shared: bool, asking: bool) -> Any:
    while True:
        try:
            if asking:
                # The slot is half-way to this server, which serves it only to the command straight after ASKING.
                link.send(("ASKING",)).cancel()
            return await link.send(command, shared and not asking)
        except NoScriptError:
            command = ("EVAL", scripts.SOURCES[str(command[1])], *command[2:])
        except ReadOnlyError as error:
            # The same name may lead to the new primary by now.
            link.close(describe(error))
            raise


async def _confirm(link: Link, has_heir: bool) -> bool:
    """Whether what `link` has written would outlive a failover."""
    if not has_heir:
        replication = await link.send(("INFO", "replication"), shared=True)
        if b"role:master" in replication and b"connected_slaves:0" in replication:
            return True
    return bool(await link.send(("WAIT", 1, REPLICA_WAIT_MILLISECONDS), shared=True))
