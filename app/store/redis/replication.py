"""Whether a change must wait for a Redis replica, and the waiting."""

import re
import time
from typing import Literal
from weakref import WeakKeyDictionary

from redis.exceptions import ResponseError

from app.store.redis.link import Link, Links, NoReply, NotSent, describe
from app.store.redis.topology import Primary, Topology
from app.telemetry.logs import log

WAIT_MILLISECONDS = 1000
RECHECK_SECONDS = 1

Standby = Literal["none", "in service", "out of service"]
"""Out of service: every replica is known to be down, or is still copying the data, so none could confirm anything."""

# A replica is "online" once the data has been sent, but acknowledges no offset until it has loaded it.
_CAUGHT_UP = re.compile(rb"state=online,offset=[1-9]")


class Unconfirmed(Exception):
    """No replica has, or would get, a change."""


class Replication:
    def __init__(self, links: Links, topology: Topology) -> None:
        self._links = links
        self._topology = topology
        # By connection, since a name can come to lead to another server.
        self._seen: WeakKeyDictionary[Link, tuple[float, Standby]] = WeakKeyDictionary()

    async def standby_of(self, primary: Primary) -> Standby:
        link = self._links.to(primary.address, "main")
        until, standby = self._seen.get(link, (0, "none"))
        if time.monotonic() < until:
            return standby
        report = await link.probe(("INFO", "replication"))
        if b"role:master" not in report:
            link.close(cause := "the server is no longer a primary")
            raise NotSent(cause)
        standby = _standby(primary, report)
        if standby == "out of service" and self._seen.get(link, (0, "none"))[1] != standby:
            log.warning("redis_replicas_out_of_service", primary=f"{primary.address.host}:{primary.address.port}")
        self._seen[link] = time.monotonic() + RECHECK_SECONDS, standby
        return standby

    async def require_in_service(self) -> None:
        """For every primary: in a cluster, what guards a write against repeats lies on other shards than its turn."""
        for primary in self._topology.primaries:
            if await self.standby_of(primary) == "out of service":
                raise Unconfirmed("a primary's replicas are all out of service")


def _standby(primary: Primary, report: bytes) -> Standby:
    if primary.heirs == "down":
        return "out of service"
    if b"connected_slaves:0" not in report:
        return "in service" if _CAUGHT_UP.search(report) else "out of service"
    # A replica that is up, but cut off from this primary, may be taking its place right now.
    return "in service" if primary.heirs == "up" else "none"


async def confirm(link: Link, primary: Primary) -> None:
    """Returns once a replica has all that the primary held when `link` last answered. Callers share one `WAIT`."""
    wait = ("WAIT", 1, WAIT_MILLISECONDS)
    try:
        if not link.will_send(wait):
            # WAIT reaches only as far as its own connection's last write, and a repeated command may write nothing.
            link.send(("SET", primary.own_key, "", "PX", 1000)).cancel()
        replicas = await link.send(wait, shared=True)
    except (NotSent, ResponseError) as error:
        raise NoReply(describe(error)) from None
    if not replicas:
        raise Unconfirmed("no replica confirmed a change")
