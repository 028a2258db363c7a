"""What keeps a new turn from starting: a user's rate, a key's budget, a full replica."""

import asyncio
import itertools

import pytest

from app.api import bodies
from tests.harness.client import eventually, expect, problem
from tests.simulator import Reply, Usage


async def test_a_users_turns_are_limited_across_replicas(start_gateway, sim):
    replicas = [await start_gateway(TOOLGATE_TURNS_PER_MINUTE=3) for _ in range(2)]
    sim.responder = lambda _: "Hi."

    # However the minute's end falls, seven turns put four into one minute.
    responses = [await replicas[n % 2].post("/chat", {"message": "Hi"}) for n in range(7)]

    assert [response.status_code for response in responses[:3]] == [200] * 3
    refused = next(response for response in responses if response.status_code != 200)
    problem(refused, 429, "rate_limited")
    assert 1 <= int(refused.headers["retry-after"]) <= 60
    expect(await replicas[0].as_user("bob").post_chat(), 200)


@pytest.mark.parametrize("budget", [{"daily_tokens": 1500}, {"daily_cost_usd": 0.000_001}])
async def test_a_key_starts_no_turn_once_its_budget_is_spent(gateway, sim, conversations, budget):
    client = await gateway.new_key("chat", "web", "ann", **budget)
    sim.responder = lambda _: Reply("Hi.", usage=Usage(1400, 100))
    await client.chat()

    problem(await client.as_user("bob").post_chat(), 429, "budget_spent")

    expect(await gateway.post_chat(), 200)
    conversations.clear()


async def test_a_full_replica_refuses_early_and_its_turns_finish(start_gateway, sim):
    gateway = await start_gateway(TOOLGATE_MAX_TURNS=3)
    go_on = asyncio.Event()
    sim.responder = lambda _: Reply("Hi.", hold=go_on)
    posts = [asyncio.create_task(gateway.post_chat(conversation_id=f"c{n}")) for n in range(8)]

    for done in itertools.islice(asyncio.as_completed(posts), 5):
        refused = await done
        assert (problem(refused, 503)["code"], refused.headers["retry-after"]) == ("overloaded", "1")
    go_on.set()

    assert sorted(response.status_code for response in await asyncio.gather(*posts)) == [200] * 3 + [503] * 5
    assert len(expect(await gateway.get("/conversations"), 200)["items"]) == 3


@pytest.mark.parametrize("api", ["chat"])
async def test_a_budget_in_money_does_not_pass_for_a_limit_on_a_model_without_a_price(gateway):
    client = await gateway.new_key("chat", daily_cost_usd=5)
    problem(await client.post_chat(), 409, "no_price")


async def test_large_bodies_on_their_way_share_a_budget_that_small_ones_ignore(gateway, sim, monkeypatch):
    monkeypatch.setattr(bodies, "MAX_ARRIVING_BYTES", 1_000_000)
    sim.responder = lambda _: "Hi."
    large, go_on = b'{"message": "Hi"' + b" " * 700_000, asyncio.Event()

    async def stalling():
        yield large
        await go_on.wait()
        yield b"}"

    async def has_arrived():
        return gateway.app.state.uploads.arriving == len(large)

    stalled = asyncio.create_task(gateway.http.post("/chat", content=stalling(), headers=gateway.headers()))
    await eventually(has_arrived)
    problem(await gateway.post("/chat", large + b"}"), 503, "overloaded")
    await gateway.chat()
    go_on.set()
    expect(await stalled, 200)
    expect(await gateway.post("/chat", large + b"}"), 200)
