"""Which primary holds a key, and whether a replica could take its place."""

import asyncio
from bisect import bisect_right
from contextlib import suppress
from functools import lru_cache
from itertools import count
from operator import itemgetter
from typing import Any, Literal, NamedTuple

from redis.crc import key_slot
from redis.exceptions import ResponseError

from app.store.redis import keys
from app.store.redis.link import Link, Links, NoReply, NotSent, describe
from app.store.redis.target import Address, Target

POLL_SECONDS = 1

Layout = tuple[tuple[int, Address], ...]
"""The first slot of each range, in order, with its primary."""

Heirs = Literal["none", "up", "down"]


class Primary(NamedTuple):
    address: Address
    heirs: Heirs = "none"
    """Its replicas, as Sentinel or the cluster knows them. `down`: none of them would be promoted now."""
    own_key: str = keys.scratch(0)
    """Lies on this primary, and holds nothing of value."""


def as_fields(reply: list[bytes]) -> dict[str, str]:
    return {name.decode(): value.decode() for name, value in zip(reply[::2], reply[1::2], strict=True)}


class Topology:
    def __init__(self, target: Target, links: Links) -> None:
        self._target = target
        self._links = links
        self._fixed = target.mode == "single"
        self._informants = list(target.seeds)
        self._why_unknown = "no primary is known yet"
        self._wanted = asyncio.Event()
        self._refreshed = asyncio.Event()
        self.looked = asyncio.Event()
        """Set after the first look at the servers, whatever it found."""
        self.layout: Layout = ()
        self._primaries: dict[Address, Primary] = {}
        if self._fixed:
            self._settle_on(Primary(target.seeds[0]))
            self.looked.set()

    def _settle_on(self, primary: Primary) -> None:
        self.layout, self._primaries = ((0, primary.address),), {primary.address: primary}

    @property
    def primaries(self) -> list[Primary]:
        if not self._primaries:
            raise NotSent(self._why_unknown)
        return list(self._primaries.values())

    def primary(self, key: str) -> Primary:
        return self._primaries[_owner(self.layout, key)] if len(self.layout) > 1 else self.primaries[0]

    def at(self, address: Address) -> Primary:
        """Also one that owns no slot yet."""
        return self._primaries.get(address) or Primary(address)

    async def refresh(self, timeout: float) -> None:
        """Waits for the next look at the servers, which all callers share."""
        if not self._fixed:
            self._wanted.set()
            await _wait(self._refreshed, timeout)

    async def follow(self) -> None:
        """Looks without being asked too: a primary that has been replaced may go on accepting writes."""
        while not self._fixed:
            await self._look()
            self.looked.set()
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
        # Replicas first: after a failover in between, the old primary would seem to have none.
        replicas = [as_fields(reply) for reply in await link.send(("SENTINEL", "REPLICAS", service))]
        # Unlike SENTINEL MASTER, this names the new primary as soon as it has been promoted.
        if not (named := await link.send(("SENTINEL", "GET-MASTER-ADDR-BY-NAME", service))):
            raise NotSent("Sentinel does not know the service")
        address = Address(named[0].decode(), int(named[1]))
        replicas = [replica for replica in replicas if (replica["ip"], int(replica["port"])) != address]
        self._settle_on(Primary(address, await _heirs_among(replicas, service, link)))

    async def _ask_cluster(self, node: Address) -> None:
        link = self._links.to(node, "topology")
        # CLUSTER SLOTS leaves out replicas that have failed. A node is flagged `fail` only once a majority says so.
        heirs: dict[bytes, Heirs] = {}
        for line in (await link.send(("CLUSTER", "NODES"))).splitlines():
            _, _, flags, its_primary, *_ = line.split()
            if heirs.get(its_primary) != "up":
                heirs[its_primary] = "down" if b"fail" in flags.split(b",") else "up"
        ranges = sorted(await link.send(("CLUSTER", "SLOTS")), key=itemgetter(0))
        if not ranges:
            raise NotSent("the cluster has no slots assigned")

        def address(server: list[Any]) -> Address:
            return Address(server[0].decode() if server[0] else node.host, server[1])

        self.layout = tuple((first, address(primary)) for first, _, primary, *_ in ranges)
        ids = {address(primary): primary[2] for _, _, primary, *_ in ranges}
        self._primaries = {
            at: Primary(at, heirs.get(ids[at], "none"), key) for at, key in _own_keys(self.layout).items()
        }
        members = [address(server) for _, _, *servers in ranges for server in servers]
        self._informants = list(dict.fromkeys([node, *members, *self._target.seeds]))


async def _heirs_among(replicas: list[dict[str, str]], service: str, sentinel: Link) -> Heirs:
    # A former primary is listed as a replica, but follows nobody until it is back and has been told to.
    if any(_answers(replica) and replica["master-host"] != "?" for replica in replicas):
        return "up"
    # While it is dead it is no heir at all: otherwise a pair of servers would be of no use after its first failover.
    if all(replica["master-host"] == "?" and not _answers(replica) for replica in replicas):
        return "none"
    # A sentinel in the minority may be the one that is cut off, while the others promote a replica.
    others = [as_fields(reply) for reply in await sentinel.send(("SENTINEL", "SENTINELS", service))]
    return "down" if 2 * (1 + sum(map(_answers, others))) > 1 + len(others) else "up"


def _answers(server: dict[str, str]) -> bool:
    return {"disconnected", "s_down"}.isdisjoint(server["flags"].split(","))


def _owner(layout: Layout, key: str) -> Address:
    return layout[bisect_right(layout, key_slot(key.encode()), key=itemgetter(0)) - 1][1]


@lru_cache(maxsize=1)
def _own_keys(layout: Layout) -> dict[Address, str]:
    wanted, found = {address for _, address in layout}, dict[Address, str]()
    candidates = map(keys.scratch, count())
    while len(found) < len(wanted):
        found.setdefault(_owner(layout, key := next(candidates)), key)
    return found


async def _wait(event: asyncio.Event, timeout: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout):
            await event.wait()
