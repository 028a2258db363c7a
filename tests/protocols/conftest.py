import asyncio
import json
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from tests.deploy.programs import find_program
from tests.harness.proxy import Proxy

HERE = Path(__file__).parent


class Page:
    """A browser page with a real client in it. Each method answers with what the page then holds."""

    def __init__(self, node):
        self._node = node

    def _exchange(self, command):
        print(json.dumps(command), file=self._node.stdin, flush=True)
        return json.loads(self._node.stdout.readline())

    async def _command(self, *command):
        held = await asyncio.to_thread(self._exchange, command)
        assert "failed" not in held, held["failed"]
        assert held["warnings"] == []
        return held

    async def open(self, client, url, caller, **options):
        headers = {"Authorization": f"Bearer {caller.key}", **({"Toolgate-User": caller.user} if caller.user else {})}
        await self._command("open", client, {"url": url, "headers": headers, "id": "c", **options})
        return self

    async def begin(self, method, *arguments):
        return await self._command("begin", method, *arguments)

    async def until(self, text):
        return await self._command("until", text)

    async def settle(self):
        return await self._command("settle")

    async def do(self, method, *arguments):
        await self.begin(method, *arguments)
        return await self.settle()


@pytest.fixture(scope="session")
def node():
    program = find_program("node")
    assert (HERE / "node_modules").is_dir(), "scripts/test installs Node and the clients"
    with subprocess.Popen([program, HERE / "driver.mjs"], stdin=-1, stdout=-1, encoding="utf-8") as process:
        yield process
        process.kill()


@pytest.fixture
def page(node):
    return Page(node)


@pytest.fixture
async def shop(shop, conversations):
    """Also with `refund`, which the user approves, and `close_account`, which an operator does."""
    await shop.put_tool("refund", "POST", "/orders/{order_id}/refund")
    await shop.put_tool("close_account", "POST", "/close", approval="operator")
    conversations.add((shop.key, shop.user, "c"))
    return shop


@pytest.fixture
async def network(shop):
    """The way to `shop`, which a test can break."""
    async with Proxy(urlsplit(shop.url).port) as proxy:
        proxy.url = f"http://127.0.0.1:{proxy.port}"
        yield proxy
