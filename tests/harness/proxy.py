"""A TCP proxy that fails on request."""

import asyncio
from contextlib import suppress

HOST = "127.0.0.1"


class Proxy:
    """Forwards `self.port` to a loopback port. Each one-off fault returns an event that is set when it strikes."""

    def __init__(self, target_port):
        self.target_port = target_port
        self.delay = 0
        """Seconds for which each piece of a reply is held."""
        self.accepted = 0
        self.requests = bytearray()
        """Everything that was forwarded to the target."""
        self._refusing = False
        self._faults = []
        self._transports = set()
        self._silenced = set()
        self._holds = {}
        self._tasks = set()

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._accept, HOST, 0)
        self.port = self._server.sockets[0].getsockname()[1]
        return self

    async def __aexit__(self, *_):
        self.refuse()
        self._server.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self._server.wait_closed()

    def cut(self):
        """Drops every open connection."""
        for transport in self._transports:
            transport.abort()

    def refuse(self):
        """Drops every connection, and each new one as it arrives, until `restore`. The port stays reserved."""
        self._refusing = True
        self.cut()

    def restore(self):
        self._refusing = False

    def silence(self):
        """The connections that are open now stay open, but carry nothing any more."""
        self._silenced |= self._transports

    def hold(self):
        """The connections that are open now get no reply until the returned event is set."""
        self._holds = dict.fromkeys(self._transports, released := asyncio.Event())
        return released

    def drop_reply_to(self, marker):
        """Forwards the next request that contains `marker`, and cuts its connection when the target answers."""
        return self._plan(marker, "reply")

    def cut_before(self, marker):
        """Cuts the connection of the next request that contains `marker`, in place of forwarding it."""
        return self._plan(marker, "request")

    def _plan(self, marker, stage):
        struck = asyncio.Event()
        self._faults.append((marker, stage, struck))
        return struck

    def _take_fault(self, before, data):
        for fault in self._faults:
            marker = fault[0]
            # A marker may be split between two reads.
            if marker in before[max(0, len(before) - len(marker) + 1) :] + data:
                self._faults.remove(fault)
                return fault[1:]
        return None, None

    def _accept(self, reader, writer):
        if self._refusing:
            writer.transport.abort()
            return
        self.accepted += 1
        self._transports.add(writer.transport)
        task = asyncio.create_task(self._serve(reader, writer))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _detain(self, transport):
        await asyncio.sleep(self.delay)
        if released := self._holds.get(transport):
            await released.wait()

    async def _serve(self, client_reader, client):
        writers, doomed = [client], []

        async def forward_requests():
            before = b""
            while data := await client_reader.read(2**16):
                if client.transport in self._silenced:
                    continue
                stage, struck = self._take_fault(before, data)
                if stage == "request":
                    struck.set()
                    return
                if stage == "reply":
                    doomed.append(struck)
                before = data
                self.requests += data
                target.write(data)
                await target.drain()

        async def forward_replies():
            while data := await target_reader.read(2**16):
                if doomed:
                    doomed[0].set()
                    return
                await self._detain(client.transport)
                if client.transport not in self._silenced:
                    client.write(data)
                    await client.drain()

        pumps = []
        try:
            with suppress(OSError):
                target_reader, target = await asyncio.open_connection(HOST, self.target_port)
                writers.append(target)
                pumps = [asyncio.create_task(forward_requests()), asyncio.create_task(forward_replies())]
                await asyncio.wait(pumps, return_when=asyncio.FIRST_COMPLETED)
        finally:
            self._transports.discard(client.transport)
            for writer in writers:
                writer.close()
            for pump in pumps:
                pump.cancel()
            await asyncio.gather(*pumps, return_exceptions=True)
