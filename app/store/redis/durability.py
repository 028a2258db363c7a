"""Tells the operator when Redis is set up to lose what it has acknowledged."""

import asyncio

from redis.exceptions import ResponseError

from app.store.redis import keys
from app.store.redis.link import Links, NoReply, NotSent
from app.store.redis.topology import Topology, as_fields
from app.telemetry.logs import log

RETRY_SECONDS = 1
SAFE_SETTINGS = {"appendonly": "yes", "appendfsync": "always", "maxmemory-policy": "noeviction"}


async def warn_on_first_contact(links: Links, topology: Topology) -> None:
    while True:
        await topology.refresh(RETRY_SECONDS)
        try:
            link = links.to(topology.primary(keys.PING).address, "main")
            settings = as_fields(await link.send(("CONFIG", "GET", *SAFE_SETTINGS)))
            break
        except ResponseError:
            log.info("redis_settings_not_readable", recommended=SAFE_SETTINGS)
            return
        except (NotSent, NoReply):
            await asyncio.sleep(RETRY_SECONDS)
    if unsafe := {name: settings[name] for name, safe in SAFE_SETTINGS.items() if settings.get(name, safe) != safe}:
        log.warning(
            "redis_can_lose_acknowledged_writes",
            settings=unsafe,
            recommended={name: SAFE_SETTINGS[name] for name in unsafe},
        )
