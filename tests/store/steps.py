"""Short ways to say what the store tests do again and again."""

import asyncio
from contextlib import aclosing, suppress

from app.core.errors import StoreUnavailable
from app.core.store import Append

LONG = 600
"""Seconds that no test outlasts."""
BRIEF = 0.001


def step(after, head, *entries, **options):
    """An append of the given entries, or else of the new head's name."""
    return Append(entries=entries or [head.encode()], after=after, head=head, **options)


def held(after, head, token="mine", seconds=LONG, **options):
    return step(after, head, token=token, lease_seconds=seconds, **options)


async def outlast_brief():
    await asyncio.sleep(10 * BRIEF)


async def eventually(attempt):
    """Repeats `attempt` until the store is available and the result is true."""
    async with asyncio.timeout(30):
        while True:
            with suppress(StoreUnavailable):
                if result := await attempt():
                    return result
            await asyncio.sleep(0.01)


async def hear(signals, sender, message):
    """Signals may be lost, so this sends until one arrives."""

    async def listen():
        async for heard in signals:
            if heard == message:
                break
        return heard

    async def send():
        await sender.signal(message)
        return listener.done()

    listener = asyncio.create_task(listen())
    await eventually(send)
    return listener.result()


def listening(store):
    return aclosing(store.signals())


def errors_counted(metrics):
    return metrics.registry.get_sample_value("toolgate_store_errors_total")
