"""What one conversation may store, and how much of all of them a replica keeps in memory."""

import asyncio

import psutil
import pytest

from tests.harness.client import expect, problem
from tests.limits.test_edges import MIB, file

REPORT = file("application/pdf", b"%PDF-", 10 * MIB)


def megabytes_of(gateway):
    return psutil.Process(gateway.process.pid).memory_info().rss / MIB


async def send_report(gateway, sim, conversation_id):
    response = await gateway.post(
        "/chat", {"message": "Read", "attachments": [REPORT], "conversation_id": conversation_id}
    )
    sim.requests.clear()
    return response


@pytest.mark.slow
@pytest.mark.timeout(400)
@pytest.mark.parametrize("store", ["redis", "sqlite"])
async def test_a_full_conversation_takes_no_more_and_a_crowd_can_still_read_it(capped, sim):
    for _ in range(256 * MIB // len(REPORT["data"]) + 1):
        expect(await send_report(capped, sim, "c"), 200)

    for _ in range(3):
        assert "256 MB" in problem(await send_report(capped, sim, "c"), 409, "conversation_full")["detail"]
    problem(await capped.post_chat(conversation_id="c"), 409, "conversation_full")

    await capped.stop()
    await capped.start()
    at_start = megabytes_of(capped)
    readings = await asyncio.gather(*(capped.turns({"conversation_id": "c"}) for _ in range(100)))
    assert {len(turns) for turns in readings} == {20}
    assert megabytes_of(capped) - at_start < 256
    expect(await capped.delete("/conversations/c"), 204)


@pytest.mark.slow
@pytest.mark.timeout(400)
async def test_conversations_past_the_room_in_memory_are_read_from_the_store_again(capped, sim):
    used = []
    for number in range(60):
        expect(await send_report(capped, sim, f"c{number}"), 200)
        used.append(megabytes_of(capped))

    assert used[-1] - used[9] < 150
    assert (await capped.chat(conversation_id="c0"))["turn"] == 2
