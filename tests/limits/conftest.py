import asyncio
import resource
import sys
from contextlib import suppress
from urllib.parse import urlsplit

import pytest

MEMORY_CAP = 2 * 2**30


@pytest.fixture
def start_capped(start_gateway, sim, backend):
    """Starts `toolgate serve` under a cap on memory, with the backend `shop` and a model that answers `{}`."""
    if sys.platform != "linux":
        pytest.skip("only Linux caps the memory of another process")

    async def start(**variables):
        gateway = await start_gateway(process=True, **variables)
        resource.prlimit(gateway.process.pid, resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
        sim.responder = lambda _: "{}"
        await gateway.put_backend(backend.url)
        return gateway

    return start


@pytest.fixture
async def capped(start_capped):
    return await start_capped()


class Line:
    """A connection to a gateway, for what an HTTP client would not send."""

    def __init__(self, key, reader, writer):
        self._key, self.reader, self.writer = key, reader, writer

    def send(self, data):
        self.writer.write(data.replace(b"KEY", self._key.encode()))

    async def status(self):
        """Of the next answer, whose body is read too unless it is a stream."""
        head = await self.reader.readuntil(b"\r\n\r\n")
        await self.reader.readexactly(int(head.partition(b"content-length: ")[2].partition(b"\r")[0] or 0))
        return int(head.split()[1])

    async def rest(self):
        """What comes until the connection is closed."""
        received = b""
        with suppress(ConnectionError):
            while piece := await self.reader.read(2**20):
                received += piece
        return received


@pytest.fixture
async def connect():
    lines = []

    async def open_line(gateway, first=b""):
        address = urlsplit(gateway.url)
        lines.append(line := Line(gateway.key, *await asyncio.open_connection(address.hostname, address.port)))
        line.send(first)
        return line

    yield open_line
    for line in lines:
        line.writer.transport.abort()


class Clock:
    """Stands in for the `time` module, and moves only when it is told to."""

    def __init__(self, now):
        self.now = now

    def time(self):
        return self.now

    monotonic = time


@pytest.fixture
def stop_clock(monkeypatch):
    """Gives one module of a gateway in this process a clock that the test moves."""

    def stop(module, now):
        monkeypatch.setattr(module, "time", clock := Clock(now))
        return clock

    return stop
