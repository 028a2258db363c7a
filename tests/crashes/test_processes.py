"""Real processes, killed and frozen."""

import asyncio
import json

import pytest

from tests.harness.backend import hang, held_until
from tests.harness.client import eventually, expect, path_of
from tests.simulator import Call, Reply

TALK = {"conversation_id": "talk"}


@pytest.fixture
async def doomed(start_gateway, backend):
    process = await start_gateway(process=True, TOOLGATE_LEASE_SECONDS=1.5)
    await open_shop(process, backend)
    return process


async def open_shop(gateway, backend):
    await gateway.put_backend(backend.url, timeout_seconds=60)
    await gateway.put_tool("look", "GET", "/look/{order}")
    await gateway.put_tool("charge", "POST", "/charge/{order}", approval="none")
    await gateway.put_tool("reserve", "POST", "/reserve/{order}", approval="none", effect="idempotent")
    await gateway.put_tool("refund", "POST", "/refund/{order}")


def call(tool, order="1"):
    return Call(tool, {"order": order})


def errors(turn):
    return [made["error"] for made in turn["tool_calls"]]


async def logged(gateway, event):
    async def is_there():
        return any(line["event"] == event for line in gateway.logs)

    await eventually(is_there)


async def test_another_replica_finishes_the_open_calls_of_a_killed_one(doomed, start_gateway, sim, backend):
    backend.on("/charge/done", {"receipt": 7})
    for path in ("/charge/open", "/reserve/1", "/look/1"):
        backend.on(path, hang, {"ok": True})
    sim.script(Reply(call("charge", "done"), call("charge", "open"), call("reserve"), call("look")), "Mostly done.")

    async def first_is_stored():
        return (await doomed.turns(TALK))[0]["tool_calls"][0]["status"] == "ok"

    async with doomed.open_stream(**TALK):
        await backend.wait_for_requests(4)
        await eventually(first_is_stored)
        await doomed.kill()
    heir = await start_gateway()
    turn = await heir.settled(TALK)

    assert (turn["status"], errors(turn)) == ("completed", [None, "outcome_unknown", None, None])
    assert json.loads(sim.requests[1].new_results[0].content) == {"receipt": 7}
    paths = ("/charge/done", "/charge/open", "/reserve/1", "/look/1")
    assert [len(backend.received(path)) for path in paths] == [1, 1, 2, 2]
    assert len({request.headers["Idempotency-Key"] for request in backend.received("/reserve/1")}) == 1
    [escalation] = expect(await heir.get("/escalations"), 200)["items"]
    assert escalation["call_id"] == backend.received("/charge/open")[0].headers["Idempotency-Key"]
    assert await heir.metric("toolgate_recoveries_total") >= 1


async def test_a_worker_that_wakes_after_a_takeover_writes_and_sends_nothing(doomed, start_gateway, sim, backend):
    stale_reply, backend_answer = asyncio.Event(), asyncio.Event()
    backend.on("/charge/1", held_until(backend_answer))
    sim.script(Reply(call("charge", "stale"), hold=stale_reply), Reply(call("charge")), "Charged.")

    waiting = asyncio.create_task(doomed.chat(**TALK))
    await sim.wait_for_requests(1)
    doomed.pause()
    stale_reply.set()
    heir = await start_gateway()
    await backend.wait_for_requests(1)
    doomed.resume()
    await logged(doomed, "lease_lost")
    backend_answer.set()
    turn = await waiting

    # The heir could record its write, so it still had its lease.
    assert (turn["status"], turn["reply"], errors(turn)) == ("completed", "Charged.", [None])
    assert [write.path for write in backend.writes] == ["/charge/1"]
    assert await heir.metric("toolgate_recoveries_total") == 1
    assert await doomed.metric("toolgate_turns_in_flight") == 0


async def test_a_healthy_turn_keeps_its_lease_for_three_times_its_length(start_gateway, sim, backend):
    lease = 1.5
    worker, rival = [await start_gateway(TOOLGATE_LEASE_SECONDS=lease) for _ in range(2)]
    await open_shop(worker, backend)
    backend.on("/charge/1", lambda _: asyncio.sleep(3 * lease, {"ok": True}))
    sim.script(call("charge"), "Charged.")

    turn = await worker.chat()

    assert (turn["status"], errors(turn), len(backend.writes)) == ("completed", [None], 1)
    assert await rival.metric("toolgate_recoveries_total") == 0


@pytest.mark.parametrize("store", ["sqlite"])
async def test_a_restart_on_the_embedded_store_finishes_the_turn_unasked(doomed, start_gateway, sim, backend):
    backend.on("/charge/1", hang)
    sim.script(Reply(call("charge"), call("charge", "2")), "One is in doubt.")
    async with doomed.open_stream(parallel_tool_calls=False, **TALK):
        await backend.wait_for_requests(1)
        await doomed.kill()

    restarted = await start_gateway()
    await sim.wait_for_requests(2)

    turn = await restarted.settled(TALK)
    assert (turn["reply"], errors(turn)) == ("One is in doubt.", ["outcome_unknown", None])
    assert [write.path for write in backend.writes] == ["/charge/1", "/charge/2"]


@pytest.mark.parametrize("store", ["redis", "sqlite"])
async def test_a_waiting_approval_outlives_every_process(doomed, start_gateway, sim, backend):
    sim.script(call("refund"), "Refunded.")
    waiting = await doomed.chat()
    await doomed.kill()

    restarted = await start_gateway()
    [stored] = expect(await restarted.get(path_of(waiting)), 200)["turns"]
    assert (stored["status"], stored["approvals"], backend.writes) == ("awaiting_approval", waiting["approvals"], [])
    turn = expect(await restarted.decide(waiting), 200)

    assert (turn["turn_id"], turn["reply"], errors(turn)) == (waiting["turn_id"], "Refunded.", [None])
    assert [write.path for write in backend.writes] == ["/refund/1"]
