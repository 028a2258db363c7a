"""A model's faults as a frontend and a backend see them. Each conversation must take one more message afterwards."""

from tests.harness.client import problem, shown_text
from tests.simulator import OMIT, Call, Fail, RedactedThinking, Reply, Thinking

CANCEL = Call("cancel_order", {"order_id": "7"})


async def test_empty_answer_ends_the_turn_with_its_reason(shop, sim, stream):
    sim.script(Reply("", CANCEL), Reply())
    turn = await shop.chat(stream=stream)
    assert (turn["status"], turn["stop_reason"]) == ("incomplete", "empty")


async def test_model_failure_after_a_write_repeats_only_the_model_request(shop, sim, backend):
    sim.script(CANCEL, *[Fail(500)] * 3)
    failed = problem(await shop.post_chat(), 503, "model_unavailable")
    assert [call["status"] for call in failed["turn"]["tool_calls"]] == ["ok"]
    assert len(backend.writes) == 1


async def test_only_sound_calls_reach_the_backend(shop, sim, backend, stream):
    await shop.put_tool("list_orders", "GET", "/orders")
    calls = [
        Call("cancel_order", '{"order_id":NaN}', id="call_0"),
        Call("cancel.order", {"order_id": "7"}, id="call_0"),
        Call("list_orders", OMIT, id=OMIT),
    ]
    sim.script(Reply(*calls), "Done.")
    turn = await shop.chat(stream=stream)
    assert [call["error"] for call in turn["tool_calls"]] == ["invalid_arguments", "unknown_tool", None]
    assert [request.path for request in backend.requests] == ["/orders"]


async def test_awkward_values_reach_the_backend_intact(shop, sim, backend, stream):
    await shop.put_tool(
        "note", "POST", "/notes", {"n": {"type": "integer"}, "text": {"type": "string"}}, approval="none"
    )
    sim.script(Call("note", r'{"n":18446744073709551617,"text":"\ud83d\ude00\ud83d"}'), "Done.")
    await shop.chat(stream=stream)
    assert backend.writes[0].json == {"n": 18446744073709551617, "text": "😀\ufffd"}


async def test_call_cut_by_the_token_limit_never_runs(shop, sim, backend, stream):
    sim.script(*[Reply(CANCEL, stop="max_tokens")] * 2)
    turn = await shop.chat(stream=stream)
    assert (turn["status"], turn["stop_reason"], backend.requests) == ("incomplete", "max_tokens", [])


async def test_broken_stream_runs_no_call_and_its_text_is_taken_back(shop, sim, backend):
    sim.script(Reply("Cancelling.", CANCEL, cut=True), "Which order?")
    assert shown_text(await shop.stream()) == ["Which order?"]
    assert backend.requests == []


async def test_reasoning_survives_the_store_and_another_replica(shop, start_gateway, sim, api, stream):
    sim.require_reasoning_content = sim.require_thought_signature = True
    sim.script(Reply(Thinking(""), RedactedThinking(), CANCEL), Reply(Thinking("hm"), "Done."), "Welcome.")
    turn = await shop.chat(stream=stream)
    await (await start_gateway()).chat("Thanks", conversation_id=turn["conversation_id"])
    assert sim.requests[-1].has_reasoning
    assert sim.requests[-1].extends(sim.requests[-2])


async def test_omitted_arguments_stay_omitted_with_and_without_strict_mode(shop, sim, backend, api):
    filters = {"status": {"type": "string"}, "limit": {"type": "integer"}}
    await shop.put_tool("loose", "POST", "/loose", filters, approval="none")
    await shop.put_tool("exact", "POST", "/exact", filters, approval="none", strict=True)
    stand_in = {} if api == "anthropic" else {"limit": None}
    sim.script(Reply(Call("loose", {"status": "open"}), Call("exact", {"status": "open"} | stand_in)), "Done.")
    await shop.chat()
    assert [bool(sim.requests[0].tools[name].strict) for name in ("loose", "exact")] == [False, True]
    assert [request.json for request in backend.writes] == [{"status": "open"}] * 2
