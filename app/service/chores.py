"""Background work that must outlast any one failure."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

from app.core.errors import Unavailable
from app.telemetry.logs import log

T = TypeVar("T")
R = TypeVar("R")


async def every(seconds: float, chore: Callable[[], Awaitable[None]]) -> None:
    while True:
        try:
            await chore()
        except Unavailable:
            pass  # the store counts and logs its own outage
        except Exception as error:
            log.error("chore_failed", chore=chore.__qualname__, exc_info=error)
        await asyncio.sleep(seconds)


async def for_each(items: Iterable[T], work: Callable[[T], Awaitable[R]]) -> list[R]:
    """Works on all at once. One that fails does not keep the others from finishing."""
    results = await asyncio.gather(*map(work, items), return_exceptions=True)
    for result in results:
        if isinstance(result, BaseException):
            raise result
    return results  # type: ignore[return-value]
