"""What the operations tests do again and again."""

from tests.simulator import Call

WEBHOOK_SECRET = "whsec_MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY="


async def open_shop(gateway, backend, **fields):
    await gateway.put_backend(backend.url, timeout_seconds=60, **fields)
    await gateway.put_tool("look", "GET", "/look/{order}")
    await gateway.put_tool("charge", "POST", "/charge/{order}", approval="none")
    await gateway.put_tool("refund", "POST", "/refund/{order}")
    await gateway.put_tool("waive", "POST", "/waive/{order}", approval="operator")
    return gateway


def call(tool, order="1"):
    return Call(tool, {"order": order})


def errors(turn):
    return [made["error"] for made in turn["tool_calls"]]


async def stored(store, kind):
    return {item.name: item async for batch in store.scan(kind) for item in batch}
