"""About the least that FastAPI can do: no SDK, and history is spliced in as stored bytes."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

import orjson
import shop
from aiohttp import StreamReader
from contenders.common import call, http, redis, serve

TOOLS = [tool.definition for tool in shop.TOOLS.values()]
FIXED = {"model": shop.MODEL, "max_tokens": 4096, "system": shop.SYSTEM, "tools": TOOLS}
HEAD = {stream: orjson.dumps(FIXED | {"stream": stream})[:-1] for stream in (False, True)}
HEADERS = {"content-type": "application/json", "x-api-key": "bench", "anthropic-version": "2023-06-01"}


async def result(use: dict[str, Any]) -> dict[str, str]:
    content = await call(use["name"], **use["input"])
    return {"type": "tool_result", "tool_use_id": use["id"], "content": content}


async def assemble(body: StreamReader, content: list[dict[str, Any]]) -> AsyncIterator[str]:
    """Fills `content` from a stream, and yields the text of each network read as one piece."""
    rest, parts = b"", []
    async for chunk in body.iter_any():
        *frames, rest = (rest + chunk).split(b"\n\n")
        text = ""
        for frame in frames:
            event = orjson.loads(frame.partition(b"data: ")[2])
            if event["type"] == "content_block_delta":
                text += event["delta"].get("text", "")
                parts.append(event["delta"].get("text") or event["delta"]["partial_json"])
            elif event["type"] == "content_block_start":
                content.append(event["content_block"])
            elif event["type"] == "content_block_stop":
                whole, parts = "".join(parts), []
                content[-1] |= {"text": whole} if "text" in content[-1] else {"input": orjson.loads(whole)}
        if text:
            yield text


async def turn(conversation_id: str, message: str, stream: bool) -> AsyncIterator[str]:
    history: list[Any] = await redis.lrange(conversation_id, 0, -1)
    new = [orjson.dumps({"role": "user", "content": message})]
    while True:
        body = b'%b,"messages":[%b]}' % (HEAD[stream], b",".join([*history, *new]))
        content: list[dict[str, Any]] = []
        async with http().post("/v1/messages", data=body, headers=HEADERS) as response:
            if stream:
                async for text in assemble(response.content, content):
                    yield text
            else:
                content = orjson.loads(await response.read())["content"]
                yield "".join(block.get("text", "") for block in content)
        new.append(orjson.dumps({"role": "assistant", "content": content}))
        if not (uses := [block for block in content if block["type"] == "tool_use"]):
            break
        new.append(orjson.dumps({"role": "user", "content": await asyncio.gather(*map(result, uses))}))
    await redis.rpush(conversation_id, b",".join(new))


app = serve(turn)
