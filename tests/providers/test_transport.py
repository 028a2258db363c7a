import pytest

from app.providers.transport import open_session
from tests.harness.backend import respond
from tests.providers.wire import conversation, plain


async def test_a_reply_is_read_though_a_proxy_adds_a_long_header(backend):
    backend.on("*", respond({"id": 1}, headers={"Content-Security-Policy": "a" * 20_000}))
    async with open_session() as session, session.post(backend.url) as response:
        assert await response.json() == {"id": 1}


@pytest.mark.parametrize(("count", "size"), [(1, 600_000), (255, 2000), (256, 2000), (1000, 300)])
async def test_a_long_history_arrives_whole_and_with_its_length(wire, count, size):
    texts = [str(number).ljust(size, "é") for number in range(count)]
    await wire.ask("chat", plain({"choices": [{"message": {"content": "Hi"}}]}), transcript=conversation(*texts))
    assert [message["content"] for message in wire.sent["messages"][2:]] == texts
    assert (wire.requests[0].content_length, wire.requests[0].content_type) == (len(wire.bodies[0]), "application/json")
    assert "transfer-encoding" not in wire.requests[0].headers
