"""The HTTP front, the backend client and the Redis client that the contenders share."""

import gc
import os
from collections.abc import AsyncIterator, Callable
from functools import cache
from uuid import uuid4

import aiohttp
import orjson
import shop
from fastapi import FastAPI, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel
from redis.asyncio import BlockingConnectionPool, Redis

UPSTREAM = os.environ["ANTHROPIC_BASE_URL"]
REDIS_URL = os.environ["REDIS_URL"]
redis = Redis(connection_pool=BlockingConnectionPool.from_url(REDIS_URL, max_connections=64))

Turn = Callable[[str, str, bool], AsyncIterator[str]]
"""Takes the conversation's id, the message and whether to stream; yields the reply's text."""


class Chat(BaseModel):
    message: str
    conversation_id: str | None = None
    stream: bool = False


@cache
def http() -> aiohttp.ClientSession:
    connector = aiohttp.TCPConnector(limit=1000)
    return aiohttp.ClientSession(UPSTREAM, connector=connector, raise_for_status=True)


async def call(name: str, /, **arguments: str) -> str:
    tool = shop.TOOLS[name]
    async with http().request(tool.method, tool.path.format_map(arguments)) as response:
        return (await response.read()).decode()


async def sse(texts: AsyncIterator[str], conversation_id: str) -> AsyncIterator[bytes]:
    reply = ""
    async for text in texts:
        reply += text
        yield b"data: %b\n\n" % orjson.dumps({"type": "text.delta", "delta": text})
    ended = {"type": "turn.ended", "reply": reply, "conversation_id": conversation_id}
    yield b"data: %b\n\n" % orjson.dumps(ended)


def serve(turn: Turn) -> FastAPI:
    app = FastAPI()

    @app.post("/chat")
    async def chat(body: Chat) -> Response:
        conversation_id = body.conversation_id or uuid4().hex
        texts = turn(conversation_id, body.message, body.stream)
        if body.stream:
            return StreamingResponse(sse(texts, conversation_id), media_type="text/event-stream")
        result = {"reply": "".join([text async for text in texts]), "conversation_id": conversation_id}
        return Response(orjson.dumps(result), media_type="application/json")

    @app.get("/readyz")
    async def ready() -> None:
        await redis.ping()

    if os.environ.get("TUNE_GC") == "1":
        gc.collect()
        gc.freeze()
        gc.set_threshold(50_000, 20, 20)
    return app
