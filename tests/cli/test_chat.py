import asyncio
import signal
from urllib.parse import urlsplit

import pytest

from tests.harness.client import eventually, expect
from tests.harness.gateway import ADMIN_KEY, TOOLGATE
from tests.harness.proxy import Proxy
from tests.simulator import Call, Fail, Reply

CANCEL = Call("cancel_order", {"order_id": "7"})


async def test_a_conversation_streams_and_shows_its_calls(toolgate, shop, sim):
    sim.script(Call("get_order", {"order_id": "7"}), "It is [red]late\x1b[2J\r.", "Bye.")
    ran = await toolgate("chat", "--user", "zoë", typed="Where is it?\n\nThanks\n")
    assert ran.out == "It is [red]late\\x1b[2J\\r.\nBye.\n"
    assert "-> get_order\n<- get_order: ok" in ran.err
    assert sim.requests[-1].user_texts == ["Where is it?", "Thanks"]


@pytest.mark.parametrize(("typed", "writes"), [("Y\n", 1), ("\n", 0), ("yesterday\n", 0), ("", 0)])
async def test_only_a_yes_approves(toolgate, shop, sim, backend, typed, writes):
    await shop.put_tool("cancel_order", "POST", "/orders/{order_id}/cancel")
    sim.script(CANCEL, "Done.")
    ran = await toolgate("chat", "Cancel it", "--json", typed=typed)
    assert 'cancel_order needs your approval: {"order_id": "7"}' in ran.err
    assert len(backend.writes) == writes
    assert ran.json["reply"] == "Done."


async def test_it_waits_for_an_operator(toolgate, shop, sim):
    await shop.put_tool("cancel_order", "POST", "/orders/{order_id}/cancel", approval="operator")
    sim.script(Reply("One moment.", CANCEL), "Done.")
    chat = asyncio.create_task(toolgate("chat", "Cancel it"))

    async def pending():
        return expect(await shop.get("/approvals"), 200)["items"]

    await shop.post(f"/approvals/{(await eventually(pending))[0]['id']}", {"approve": True})
    assert (await chat).out == "One moment.\nDone.\n"


async def test_after_a_dropped_connection_it_follows_the_same_turn(toolgate, shop, sim, backend):
    await shop.put_tool("cancel_order", "POST", "/orders/{order_id}/cancel")
    async with Proxy(urlsplit(shop.url).port) as proxy:
        lost = proxy.cut_before(b"/approvals")
        backend.on("*", lambda _: proxy.cut() or {})
        sim.script(CANCEL, "Done.")
        ran = await toolgate("chat", "Cancel it", "--url", f"http://127.0.0.1:{proxy.port}", typed="y\n")
    assert ran.out == "Done.\n"
    assert len(backend.writes) == 1
    assert lost.is_set()
    assert proxy.requests.count(b"POST /chat") == 1


async def test_a_failed_turn_is_one_line(toolgate, shop, sim):
    sim.script(Fail(401))
    assert "The turn failed" in (await toolgate("chat", "Hello", fails=True)).complaint


async def test_ctrl_c_cancels_the_turn(shop, sim, tmp_path):
    sim.script(Reply("Let me think about that", hang=True))
    options = ["--url", shop.url, "--key", ADMIN_KEY, "--user", "ann", "--conversation", "c"]
    # Tests that run as a background job ignore SIGINT, and the command would inherit that.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    process = await asyncio.create_subprocess_exec(TOOLGATE, "chat", "Hi", *options, cwd=tmp_path, stdout=-1, stderr=-1)
    signal.signal(signal.SIGINT, handler)
    await process.stdout.readuntil(b"Let me")
    process.send_signal(signal.SIGINT)
    assert b"did not complete: cancelled" in (await process.communicate())[1]
    assert (await shop.settled({"conversation_id": "c"}))["status"] == "cancelled"
