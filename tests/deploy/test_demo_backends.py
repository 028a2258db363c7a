"""`toolgate demo-backends`, against a gateway that runs elsewhere."""

import json
from contextlib import asynccontextmanager
from subprocess import PIPE

import pytest

from tests.harness.client import expect
from tests.harness.gateway import TOOLGATE
from tests.simulator import Call

from .programs import free_ports, running


@pytest.fixture
def demo_backends(gateway, tmp_path):
    command = [TOOLGATE, "demo-backends", "--json", "--url", gateway.url, "--port", str(free_ports(3)[0])]

    @asynccontextmanager
    async def start():
        variables = {"TOOLGATE_KEY": gateway.key, "DEMO_SECRET": "the same each time"}
        async with running(*command, env=variables, cwd=tmp_path, stdout=PIPE, stderr=PIPE) as process:
            yield process

    return start


async def test_a_second_start_changes_nothing_and_the_gateway_keeps_its_own_model(demo_backends, gateway, sim):
    async with demo_backends() as process:
        assert json.loads(await process.stdout.readuntil(b"}"))["changes"] == 9
    await gateway.put_agent(system="Our own prompt.")
    expect(await gateway.delete("/tools/search_products"), 204)

    async with demo_backends() as process:
        assert json.loads(await process.stdout.readuntil(b"}"))["changes"] == 0
        sim.script(Call("get_order", {"order_id": "1042"}), "It has shipped.")
        turn = await gateway.as_user("alice").chat()
        assert (turn["reply"], turn["tool_calls"][0]["status"]) == ("It has shipped.", "ok")
        process.terminate()
        assert await process.wait() == 0


async def test_it_replaces_nothing_that_a_team_wrote(demo_backends, shop):
    await shop.put_agent(system="Our own prompt.")
    before = expect(await shop.get("/registry/export"), 200)
    async with demo_backends() as process:
        assert await process.wait() == 1
        assert b"already has backends/shop, tools/get_order, tools/cancel_order" in await process.stderr.read()
    assert expect(await shop.get("/registry/export"), 200) == before

    for path in ("/tools/get_order", "/tools/cancel_order", "/backends/shop"):
        expect(await shop.delete(path), 204)
    async with demo_backends() as process:
        await process.stdout.readuntil(b"}")
    agents = expect(await shop.get("/registry/export"), 200)["agents"]
    assert (set(agents), agents["default"]) == ({"default", "triage"}, before["agents"]["default"])
