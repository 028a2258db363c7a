"""A team's HTTP service that records what it receives."""

import asyncio
import inspect
import json
from dataclasses import dataclass

from aiohttp import web


@dataclass
class Received:
    method: str
    target: str  # the path and query, exactly as they were on the request line
    headers: object
    body: bytes
    http: web.BaseRequest

    @property
    def path(self):
        return self.target.partition("?")[0]

    @property
    def json(self):
        return json.loads(self.body)


def respond(body=None, status=200, headers=None):
    """An answer for `MockBackend.on`. Bytes go as they are; anything else as JSON."""
    if isinstance(body, bytes):
        return lambda _: web.Response(body=body, status=status, headers=headers)
    return lambda _: web.json_response(body, status=status, headers=headers)


def reset(received):
    """An answer that drops the connection once the request has arrived."""
    received.http.transport.abort()
    return web.Response()


async def hang(_):
    await asyncio.Event().wait()


def held_until(event, body=None):
    async def answer(_):
        await event.wait()
        return body or {"ok": True}

    return answer


class MockBackend:
    """Without a rule, it answers 200 with `{"path": ...}`."""

    def __init__(self):
        self.requests = []
        self._rules = {}
        self._arrived = asyncio.Event()

    async def __aenter__(self):
        server = web.Server(self._handle, handler_cancellation=True, access_log=None)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.05)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=1024).start()
        self.port = self._runner.addresses[0][1]
        self.url = f"http://127.0.0.1:{self.port}"
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    def on(self, path, *answers):
        """Answers `path` ("*" for any) with each in turn, and then with the last.

        An answer is JSON, or a function (async or not) from a `Received` to JSON or an aiohttp response.
        """
        self._rules[path] = list(answers)

    def received(self, path):
        return [request for request in self.requests if request.path == path]

    @property
    def writes(self):
        return [request for request in self.requests if request.method not in ("GET", "HEAD")]

    async def wait_for_requests(self, count, timeout=20):
        async with asyncio.timeout(timeout):
            while len(self.requests) < count:
                self._arrived.clear()
                await self._arrived.wait()

    async def _handle(self, http):
        received = Received(http.method, http.raw_path, http.headers, await http.content.read(), http)
        self.requests.append(received)
        self._arrived.set()
        answers = self._rules.get(received.path) or self._rules.get("*") or [{"path": received.path}]
        answer = answers.pop(0) if len(answers) > 1 else answers[0]
        if callable(answer):
            answer = answer(received)
        if inspect.isawaitable(answer):
            answer = await answer
        return answer if isinstance(answer, web.StreamResponse) else web.json_response(answer)
