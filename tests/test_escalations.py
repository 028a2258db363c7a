"""Calls that a person must look at, and how that person hears of them."""

import pytest
from standardwebhooks import Webhook

from tests.harness.backend import MockBackend, reset, respond
from tests.harness.client import expect, path_of, problem
from tests.simulator import Call

WEBHOOK_SECRET = "whsec_" + "c2VjcmV0" * 4


def cancel(order="1"):
    return Call("cancel_order", {"order_id": order})


@pytest.mark.parametrize("store", ["redis", "sqlite"])
async def test_a_write_of_unknown_outcome_is_not_repeated_until_an_operator_has_looked(shop, sim, backend):
    backend.on("/orders/1/cancel", reset, {"ok": True})
    sim.script(cancel(), cancel(), "A person will check.")
    turn = await shop.chat(conversation_id="c")
    assert [call["error"] for call in turn["tool_calls"]] == ["outcome_unknown"] * 2
    [raised] = turn["escalations"]
    sim.script(cancel(), "Still open.")
    assert (await shop.chat(conversation_id="another"))["tool_calls"][0]["error"] == "outcome_unknown"
    assert len(backend.writes) == 1

    [listed] = expect(await shop.get("/escalations"), 200)["items"]
    assert (listed["id"], listed["reason"], listed["user"]) == (raised["id"], "outcome_unknown", "ann")
    assert listed["call_id"] == backend.writes[0].headers["Idempotency-Key"]
    assert await shop.metric("toolgate_escalations_open") == 1
    verdict = {"outcome": "not_applied", "note": "The order is still open."}
    assert expect(await shop.post(f"/escalations/{raised['id']}/resolve", verdict), 200)["status"] == "resolved"

    sim.script(cancel(), "Cancelled now.", "Bye.")
    assert (await shop.chat("Try again", conversation_id="c"))["tool_calls"][0]["status"] == "ok"
    await shop.chat("Thanks", conversation_id="c")
    _, notice, thanks = sim.requests[-1].user_texts
    assert "It did not take effect. Their note: The order is still open." in notice
    assert (thanks, (await shop.turns(turn))[1]["message"]) == ("Thanks", "Try again")
    assert await shop.metric("toolgate_escalations_open") == 0


async def test_only_the_same_call_by_the_same_owner_is_held_back(shop, sim, backend):
    backend.on("/orders/1/cancel", reset, {"ok": True})
    sim.script(cancel(), cancel("2"), "Done.", cancel(), "Done.")

    own, others = await shop.chat(), await shop.as_user("bob").chat()

    assert [call["error"] for call in own["tool_calls"] + others["tool_calls"]] == ["outcome_unknown", None, None]


async def test_a_403_is_escalated_and_stays_when_its_conversation_is_erased(shop, sim, backend):
    backend.on("*", respond({}, 403))
    sim.script(Call("get_order", {"order_id": "1"}), "I may not.")
    turn = await shop.chat()
    [raised] = turn["escalations"]
    assert (raised["tool"], raised["reason"]) == ("get_order", "forbidden")

    expect(await shop.delete(path_of(turn)), 204)

    assert expect(await shop.get(f"/escalations/{raised['id']}"), 200)["arguments"] == {"order_id": "1"}
    resolve = f"/escalations/{raised['id']}/resolve"
    assert expect(await shop.post(resolve), 200) == expect(await shop.post(resolve), 200)
    problem(await shop.post(resolve, {"outcome": "applied"}), 409, "already_resolved")
    assert expect(await shop.get("/escalations"), 200)["items"] == []
    assert [item["id"] for item in expect(await shop.get("/escalations?status=resolved"), 200)["items"]] == [
        raised["id"]
    ]
    problem(await shop.post("/escalations/esc_nothing/resolve"), 404)


@pytest.mark.parametrize("store", ["redis", "sqlite"])
async def test_the_webhook_is_signed_and_retried_across_a_restart(start_gateway, sim, backend, logs):
    async with MockBackend() as desk:
        desk.on("*", respond({}, 500), {})
        settings = {"TOOLGATE_WEBHOOK_URL": f"{desk.url}/hook", "TOOLGATE_WEBHOOK_SECRET": WEBHOOK_SECRET}
        first = await start_gateway(**settings)
        await first.put_backend(backend.url)
        await first.put_tool("cancel_order", "POST", "/orders/{order_id}/cancel", approval="operator")
        backend.on("*", reset)
        sim.script(cancel(), "A person will check.")
        [approval] = (await first.chat())["approvals"]
        await desk.wait_for_requests(1)
        await first.stop()

        second = await start_gateway(**settings)
        await desk.wait_for_requests(2)
        turn = expect(await second.post(f"/approvals/{approval['id']}", {"approve": True}), 200)
        await desk.wait_for_requests(3)

    messages = [Webhook(WEBHOOK_SECRET).verify(request.body, dict(request.headers)) for request in desk.requests]
    assert [(message["type"], message["data"]["id"]) for message in messages] == [
        ("approval.requested", approval["id"]),
        ("approval.requested", approval["id"]),
        ("escalation.opened", turn["escalations"][0]["id"]),
    ]
    assert desk.requests[0].headers["webhook-id"] == desk.requests[1].headers["webhook-id"]
