"""Requests that are too large or too slow before any route sees them."""

import asyncio
from contextlib import suppress

import pytest

from app.api import connections
from tests.simulator import Reply

POST = b"POST /chat HTTP/1.1\r\nAuthorization: Bearer KEY\r\n"


async def answer_until_closed(gateway, request):
    reader, writer = await asyncio.open_connection("127.0.0.1", int(gateway.url.rpartition(":")[2]))
    writer.write(request.replace(b"KEY", gateway.key.encode()))
    answer = b""
    with suppress(ConnectionError):
        async with asyncio.timeout(20):
            while piece := await reader.read(2**16):
                answer += piece
    writer.transport.abort()
    return answer


@pytest.mark.parametrize(("size", "status"), [(60_000, b"200"), (70_000, b"431")])
async def test_a_head_is_bounded(gateway, size, status):
    request = (
        b"GET /healthz HTTP/1.1\r\nConnection: close\r\nX: " + b"a" * size + (b"\r\n\r\n" if size < 2**16 else b"")
    )
    assert (await answer_until_closed(gateway, request)).split()[1] == status


@pytest.mark.parametrize(
    ("start", "piece"),
    [
        (b"GET /", b"a"),
        (b"GET / HTTP/1.1\r\n", b"a: b\r\n"),
        (POST + b"Transfer-Encoding: chunked\r\n\r\n0\r\n", b"a: b\r\n"),
        (b"", b"GET /readyz HTTP/1.1\r\n\r\n"),
    ],
    ids=["address", "headers", "trailers", "pipelined"],
)
async def test_a_flood_loses_its_connection(gateway, start, piece):
    assert len(await answer_until_closed(gateway, start + piece * 500_000)) < 1000


@pytest.mark.parametrize("start", [b"", b"GET /he", POST + b"Content-Length: 9\r\n\r\n{"], ids=["none", "head", "body"])
async def test_a_request_that_never_ends_loses_its_connection(gateway, monkeypatch, start):
    monkeypatch.setattr(connections, "ARRIVAL_SECONDS", 0.2)
    assert await answer_until_closed(gateway, start) == b""


async def test_a_slow_answer_is_not_taken_for_a_slow_request(gateway, sim, monkeypatch):
    monkeypatch.setattr(connections, "ARRIVAL_SECONDS", 1)
    sim.script(Reply("Hi.", hold=(go_on := asyncio.Event())))
    async with gateway.open_stream() as stream:
        await answer_until_closed(gateway, b"")
        go_on.set()
        assert (await stream.finish())[-1]["reply"] == "Hi."
    monkeypatch.undo()
