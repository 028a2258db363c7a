from app.providers.transport import open_session
from tests.harness.backend import respond


async def test_a_reply_is_read_though_a_proxy_adds_a_long_header(backend):
    backend.on("*", respond({"id": 1}, headers={"Content-Security-Policy": "a" * 20_000}))
    async with open_session() as session, session.post(backend.url) as response:
        assert await response.json() == {"id": 1}
