"""The gateway on a real socket: in the test's own event loop, or as a process that can be killed."""

import asyncio
import json
import os
import signal
import sys
from contextlib import AsyncExitStack
from pathlib import Path
from unittest import mock

import httpx2

from app.main import create_app
from app.server import listen, serving_gateway, url_of
from app.settings.environment import load_settings

from .client import Client

ADMIN_KEY = "test-admin-key-0123456789"
ENCRYPTION_KEY = "dGVzdC1lbmNyeXB0aW9uLWtleS0wMTIzNDU2Nzg5MDE="
TOOLGATE = str(Path(sys.executable).with_name("toolgate"))

MODELS = {"anthropic": "anthropic:claude-sonnet-5", "responses": "openai:gpt-6.2-sol", "chat": "openai-chat:local"}
"""A model for each API that can be forced to call a tool."""


class Gateway(Client):
    """It is also a client of itself, with the admin key and the user `ann`."""

    def __init__(self, environment, conversations, endpoints=None):
        super().__init__(None, ADMIN_KEY, "ann", conversations)
        self.environment = environment
        self.is_running = False
        self._endpoints = endpoints
        self._stack = AsyncExitStack()

    async def start(self):
        self.url = await self._serve()
        limits = httpx2.Limits(max_connections=None)
        self.http = httpx2.AsyncClient(base_url=self.url, timeout=60, trust_env=False, verify=False, limits=limits)
        self.is_running = True
        return self

    async def _serve(self):
        with mock.patch.dict(os.environ, self.environment, clear=True):
            settings = load_settings(None)
        app, listener = create_app(settings, self._endpoints), listen("127.0.0.1", 0)
        await self._stack.enter_async_context(serving_gateway(app, settings, listener))
        self.app, self.services = app, app.state.services
        return url_of(listener)

    async def stop(self):
        self.is_running = False
        await self._stack.aclose()
        await self.http.aclose()


class GatewayProcess(Gateway):
    """`toolgate serve`, with its log lines in `logs`."""

    async def _serve(self):
        self.logs = []
        self.process = await asyncio.create_subprocess_exec(
            TOOLGATE, "serve", "--port", "0", env=self.environment, cwd=self.environment["HOME"], stderr=-1
        )
        self._stack.push_async_callback(self._reap)
        self._reader = asyncio.create_task(self._read_logs(ready := asyncio.get_running_loop().create_future()))
        return await ready

    async def _read_logs(self, ready):
        async for line in self.process.stderr:
            self.logs.append(entry := json.loads(line) if line.startswith(b"{") else {"event": line.decode()})
            if entry["event"] == "ready":
                ready.set_result(entry["url"])
        if not ready.done():
            ready.set_exception(AssertionError(f"the gateway did not start: {self.logs}"))

    def pause(self):
        self.process.send_signal(signal.SIGSTOP)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)

    async def kill(self):
        self.is_running = False
        await self._reap()

    async def _reap(self):
        if self.process.returncode is None:
            self.process.kill()
        await self.process.wait()
        await self._reader
