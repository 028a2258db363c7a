"""The connection to Redis fails around a write."""

import asyncio

import pytest

from tests.harness.client import eventually, expect, problem
from tests.harness.proxy import HOST, Proxy
from tests.simulator import Call

TALK = {"conversation_id": "talk"}
CANCEL = Call("cancel_order", {"order_id": "1"})


@pytest.fixture
async def proxy(shared_redis):
    async with Proxy(shared_redis.port) as started:
        yield started


@pytest.fixture
def lease():
    """Also how long a worker waits for the store to come back."""
    return 15


@pytest.fixture
async def gateway(proxy, start_gateway, lease):
    return await start_gateway(TOOLGATE_REDIS_URL=f"redis://{HOST}:{proxy.port}", TOOLGATE_LEASE_SECONDS=lease)


def errors(turn):
    return [call["error"] for call in turn["tool_calls"]]


@pytest.mark.parametrize("lease", [1])
async def test_no_write_is_sent_while_the_store_is_down_nor_by_a_late_takeover(shop, proxy, sim, backend):
    await shop.put_agent(deadline_seconds=1)
    sim.script(lambda _: proxy.refuse() or CANCEL)

    problem(await shop.post_chat(**TALK), 503, "store_unavailable")

    proxy.restore()
    assert (await shop.settled(TALK))["stop_reason"] == "deadline"
    assert backend.requests == []


async def test_a_result_is_stored_through_an_outage_before_the_turn_goes_on(shop, proxy, sim, backend, logs):
    backend.on("*", lambda _: proxy.refuse() or {"ok": True})
    sim.script(CANCEL, "Cancelled.")

    async def outage_is_noticed():
        return any(line["event"] == "store_unavailable" for line in logs)

    waiting = asyncio.create_task(shop.chat())
    await eventually(outage_is_noticed)
    assert sim.request_count == 1
    proxy.restore()
    turn = await waiting

    assert (turn["reply"], errors(turn), len(backend.writes)) == ("Cancelled.", [None], 1)


@pytest.mark.parametrize("lease", [1])
async def test_a_result_that_cannot_be_stored_becomes_an_unknown_outcome(shop, proxy, sim, backend, logs):
    backend.on("*", lambda _: proxy.refuse() or {"ok": True})
    sim.script(CANCEL, "A person will check.")

    problem(await shop.post_chat(**TALK), 503, "store_unavailable")
    assert sim.request_count == 1
    proxy.restore()
    turn = await shop.settled(TALK)

    assert (turn["status"], errors(turn), len(backend.writes)) == ("completed", ["outcome_unknown"], 1)
    [escalation] = expect(await shop.get("/escalations"), 200)["items"]
    [line] = [line for line in logs if line["event"] == "write_not_journalled"]
    assert (line["call_id"], line["outcome"]) == (escalation["call_id"], "ok")


@pytest.mark.parametrize("fault", ["drop_reply_to", "cut_before"])
@pytest.mark.parametrize("entry", ["turn_started", "model_asked", "call_started", "call_finished", "turn_ended"])
async def test_an_interrupted_append_is_stored_once(shop, proxy, shared_redis, sim, backend, fault, entry):
    sim.script("Hello.", CANCEL, "Cancelled.")
    await shop.chat(**TALK)  # Now Redis knows the scripts, so the fault meets a command that runs.
    struck = getattr(proxy, fault)(entry.encode())

    turn = await shop.chat("Cancel it.", **TALK)

    assert struck.is_set()
    assert (turn["turn"], turn["reply"], errors(turn), len(backend.writes)) == (2, "Cancelled.", [None], 1)
    [key] = [key for key in shared_redis.command("KEYS", "*:journal:*") if not key.endswith(":registry")]
    stored = [value for value in shared_redis.command("HVALS", key) if f'"{entry}"' in value]
    assert len(stored) == {"turn_started": 2, "model_asked": 3, "turn_ended": 2}.get(entry, 1)


async def test_a_command_abandoned_before_its_reply_does_not_answer_the_next(shop, proxy, sim):
    sim.script("For Ann.", "For Bob.")
    bob, anns = shop.as_user("bob"), await shop.chat()
    bobs = await bob.chat()
    journal = anns["turn_id"][5:37]
    proxy.delay = 0.2
    proxy.requests.clear()

    async def is_sent():
        return journal.encode() in proxy.requests

    abandoned = asyncio.create_task(shop.services.store.read(journal))
    await eventually(is_sent)
    abandoned.cancel()
    proxy.delay = 0

    assert [turn["reply"] for turn in await bob.turns(bobs)] == ["For Bob."]
    assert [turn["reply"] for turn in await shop.turns(anns)] == ["For Ann."]


@pytest.mark.parametrize("lease", [0.2])
async def test_a_first_append_resent_after_a_takeover_does_not_start_the_turn_again(
    shop, start_gateway, sim, backend, monkeypatch
):
    heir, store = await start_gateway(), shop.services.store
    sim.responder = lambda request: "Cancelled." if request.new_results else CANCEL
    append = store.append

    async def lose_the_reply_and_resend_late(*command):
        monkeypatch.setattr(store, "append", append)
        await append(*command)
        await heir.settled(TALK)
        return await append(*command)

    async def nothing_is_due(_):
        return []

    monkeypatch.setattr(store, "due", nothing_is_due)  # so that the turn goes to the heir
    monkeypatch.setattr(store, "append", lose_the_reply_and_resend_late)
    turn = await shop.chat(**TALK)

    assert (turn["turn"], turn["reply"], len(backend.writes)) == (1, "Cancelled.", 1)
