"""A tuned hand-written loop on the Anthropic SDK: no durability, validation or metrics."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

import orjson
import shop
from anthropic import AsyncAnthropic, DefaultAioHttpClient
from contenders.common import call, redis, serve

client = AsyncAnthropic(http_client=DefaultAioHttpClient())
TOOLS = [tool.definition for tool in shop.TOOLS.values()]
FIXED: dict[str, Any] = {"model": shop.MODEL, "max_tokens": 4096, "system": shop.SYSTEM, "tools": TOOLS}


async def result(use: dict[str, Any]) -> dict[str, str]:
    content = await call(use["name"], **use["input"])
    return {"type": "tool_result", "tool_use_id": use["id"], "content": content}


async def turn(conversation_id: str, message: str, stream: bool) -> AsyncIterator[str]:
    stored = await redis.lrange(conversation_id, 0, -1)
    history = [item for batch in stored for item in orjson.loads(batch)]
    new: list[Any] = [{"role": "user", "content": message}]
    while True:
        if stream:
            async with client.messages.stream(messages=history + new, **FIXED) as events:
                async for text in events.text_stream:
                    yield text
                reply = await events.get_final_message()
        else:
            reply = await client.messages.create(messages=history + new, **FIXED)
            yield "".join(block.text for block in reply.content if block.type == "text")
        content: list[dict[str, Any]] = [block.to_dict(exclude_none=True) for block in reply.content]
        new.append({"role": "assistant", "content": content})
        if not (uses := [block for block in content if block["type"] == "tool_use"]):
            break
        new.append({"role": "user", "content": await asyncio.gather(*map(result, uses))})
    await redis.rpush(conversation_id, orjson.dumps(new))


app = serve(turn)
