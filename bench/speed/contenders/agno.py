"""Agno, with its own Redis store (it has no async one) and the whole history in the prompt."""

from collections.abc import AsyncIterator

import shop
from agno.agent import Agent
from agno.db.redis import RedisDb
from agno.models.anthropic import Claude
from agno.run.agent import RunContentEvent
from agno.tools import Function
from anthropic import AsyncAnthropic, DefaultAioHttpClient
from contenders.common import REDIS_URL, call, serve


def function(tool: shop.Tool) -> Function:
    async def run(**arguments: str) -> str:
        return await call(tool.name, **arguments)

    return Function(
        name=tool.name,
        description=tool.description,
        parameters=tool.schema,
        entrypoint=run,
        skip_entrypoint_processing=True,
    )


agent = Agent(
    model=Claude(id=shop.MODEL, async_client=AsyncAnthropic(http_client=DefaultAioHttpClient())),
    system_message=shop.SYSTEM,
    tools=[function(tool) for tool in shop.TOOLS.values()],
    db=RedisDb(db_url=REDIS_URL),
    add_history_to_context=True,
    num_history_runs=1000,
    telemetry=False,
)


async def turn(conversation_id: str, message: str, stream: bool) -> AsyncIterator[str]:
    if not stream:
        yield str((await agent.arun(message, session_id=conversation_id, stream=False)).content)
        return
    async for event in agent.arun(message, session_id=conversation_id, stream=True):
        if isinstance(event, RunContentEvent) and event.content:
            yield event.content


app = serve(turn)
