"""Server-sent events."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress

from fastapi import Response
from starlette.types import Receive, Scope, Send

UNBUFFERED = {"Cache-Control": "no-cache, no-transform", "X-Accel-Buffering": "no"}

_KEEP_ALIVE_SECONDS = 3
_STALLED_SECONDS = 60


class EventStream(Response):
    """Sends each piece as it comes, and a comment in place of an empty one if the line has been quiet."""

    media_type = "text/event-stream"

    def __init__(self, pieces: AsyncIterator[bytes], headers: dict[str, str] | None = None) -> None:
        self._pieces = pieces
        self.status_code = 200
        self.background = None
        self.init_headers(UNBUFFERED | (headers or {}))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        clock = asyncio.get_running_loop().time
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        # OSError: the client hung up, or (TimeoutError) stopped reading. The turn goes on either way.
        with suppress(OSError):
            async with asyncio.timeout(_STALLED_SECONDS) as stalled:
                sent_at = extended_at = clock()
                async for piece in self._pieces:
                    if not piece:
                        if clock() - sent_at < _KEEP_ALIVE_SECONDS:
                            continue
                        if await _has_hung_up(receive):
                            return
                    await send({"type": "http.response.body", "body": piece or b": waiting\n\n", "more_body": True})
                    # One timer for the stream, moved now and then, costs far less than one for each piece.
                    if (sent_at := clock()) - extended_at > _KEEP_ALIVE_SECONDS:
                        extended_at = sent_at
                        stalled.reschedule(sent_at + _STALLED_SECONDS)
                await send({"type": "http.response.body"})


async def _has_hung_up(receive: Receive) -> bool:
    """Asked only on a quiet line, since watching all the time would cost each stream a task."""
    with suppress(TimeoutError):
        async with asyncio.timeout(0):
            while (await receive())["type"] != "http.disconnect":
                pass
            return True
    return False
