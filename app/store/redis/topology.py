"""Which primary holds a key, and whether a replica could take its place."""

import asyncio
from bisect import bisect_right
from itertools import count
from typing import Any, NamedTuple

from redis.crc import key_slot
from redis.exceptions import ResponseError

from app.store.redis.link import Links, NoReply, NotSent, describe
from app.store.redis.target import Address, Target

POLL_SECONDS = 1


class Primary(NamedTuple):
    address: Address
    has_heir: bool = False
    """Sentinel or the cluster knows a replica of this primary. One that is cut off can still be promoted."""


def as_fields(reply: list[bytes]) -> dict[str, str]:
    return {name.decode(): value.decode() for name, value in zip(reply[::2], reply[1::2], strict=True)}


class Topology:
    def __init__(self, target: Target, links: Links) -> None:
        self._target = target
        self._links = links
        self._fixed = target.mode == "single"
        self._informants = list(target.seeds)
        self._first_slots = [0]
        self._primaries = [Primary(target.seeds[0])] if self._fixed else []
        self._why_unknown = "no primary is known yet"
        self._wanted = asyncio.Event()
        self._refreshed = asyncio.Event()

    def primary(self, key: str) -> Primary:
        if len(self._primaries) == 1:
            return self._primaries[0]
        if not self._primaries:
            raise NotSent(self._why_unknown)
        return self._primaries[bisect_right(self._first_slots, key_slot(key.encode())) - 1]

    def routes(self) -> dict[Address, str]:
        """For each primary, a key that leads to it."""
        wanted, routes = {primary.address for primary in self._primaries}, dict[Address, str]()
        keys = map(str, count())
        while routes.keys() != wanted:
            routes.setdefault(self.primary(key := next(keys)).address, key)
        return routes

    @property
    def layout(self) -> list[tuple[int, Address]]:
        return [(slot, primary.address) for slot, primary in zip(self._first_slots, self._primaries, strict=False)]

    async def refresh(self, timeout: float) -> None:
        """Waits for the next look at the servers, which all callers share."""
        if not self._fixed:
            self._wanted.set()
            await _wait(self._refreshed, timeout)

    async def follow(self) -> None:
        """Looks without being asked too: a primary that has been replaced may go on accepting writes."""
        while not self._fixed:
            await self._look()
            self._wanted.clear()
            self._refreshed.set()
            self._refreshed = asyncio.Event()
            await _wait(self._wanted, POLL_SECONDS)

    async def _look(self) -> None:
        ask = self._ask_sentinel if self._target.mode == "sentinel" else self._ask_cluster
        for informant in list(self._informants):
            try:
                return await ask(informant)
            except (NotSent, NoReply, ResponseError) as error:
                self._why_unknown = describe(error)
                self._informants.remove(informant)
                self._informants.append(informant)
        return None

    async def _ask_sentinel(self, sentinel: Address) -> None:
        link, service = self._links.to(sentinel, "topology", "sentinel"), self._target.service
        # Unlike SENTINEL MASTER, this names the new primary as soon as it has been promoted.
        address = await link.send(("SENTINEL", "GET-MASTER-ADDR-BY-NAME", service))
        if not address:
            raise NotSent("Sentinel does not know the service")
        replicas = map(as_fields, await link.send(("SENTINEL", "REPLICAS", service)))
        # A dead former primary is listed as a replica, but one that Sentinel has never heard from. It is no heir:
        # otherwise a pair of servers would be of no use after its first failover.
        has_heir = any(replica["master-host"] != "?" or "disconnected" not in replica["flags"] for replica in replicas)
        self._primaries = [Primary(Address(address[0].decode(), int(address[1])), has_heir)]

    async def _ask_cluster(self, node: Address) -> None:
        link = self._links.to(node, "topology")
        ranges = sorted(await link.send(("CLUSTER", "SLOTS")), key=lambda slots: slots[0])
        if not ranges:
            raise NotSent("the cluster has no slots assigned")
        # CLUSTER SLOTS leaves out replicas that have failed. Here, the fourth column is the id of a node's primary.
        with_heirs = {line.split()[3] for line in (await link.send(("CLUSTER", "NODES"))).splitlines()}

        def address(server: list[Any]) -> Address:
            return Address(server[0].decode() if server[0] else node.host, server[1])

        self._first_slots = [first for first, *_ in ranges]
        self._primaries = [Primary(address(primary), primary[2] in with_heirs) for _, _, primary, *_ in ranges]
        members = [address(server) for _, _, *servers in ranges for server in servers]
        self._informants = list(dict.fromkeys([node, *members, *self._target.seeds]))


async def _wait(event: asyncio.Event, timeout: float) -> None:
    try:
        async with asyncio.timeout(timeout):
            await event.wait()
    except TimeoutError:
        pass
