"""Awkward replies and values, followed to every place where a turn shows them."""

import json

import pytest

from tests.harness.backend import respond
from tests.harness.client import expect, path_of, problem, shown_text
from tests.simulator import Call, Fail, Reply, Thinking, Usage

CANCEL = Call("cancel_order", {"order_id": "7"})


def strictly(text):
    return json.loads(text, parse_constant=pytest.fail)


async def pages_of(gateway, turn):
    paths = (path_of(turn), f"{path_of(turn)}/events", f"/turns/{turn['turn_id']}/trace")
    return [(await gateway.get(path)).raise_for_status().text for path in paths]


@pytest.mark.parametrize("api", ["anthropic"])
async def test_any_window_is_cut_between_turns_and_without_old_reasoning(shop, sim, backend):
    backend.on("*", {"items": "sock " * 100})
    reads = [Call("get_order", {"order_id": name}) for name in "ab"]
    sim.responder = lambda seen: Reply(Thinking("hm"), *(reads if seen.tools and not seen.new_results else ["Here."]))
    for limit in range(1000, 2000, 83):
        await shop.put_agent(model="anthropic:claude-sonnet-5-6", max_context_tokens=limit)
        before = await shop.metric("toolgate_compactions_total")
        for number in range(6):
            await shop.as_user(str(limit)).chat(f"Find {number}", conversation_id="c")
            last = sim.requests[-1]
            assert (last.user_texts[-1], len(last.new_results)) == (f"Find {number}", 2)
        assert await shop.metric("toolgate_compactions_total") > before
    # The simulator refuses an unpaired call, and reasoning that was signed before a cut.
    assert {seen.body["messages"][0]["role"] for seen in sim.requests} == {"user"}


async def test_results_that_never_fit_fail_the_turn_after_one_smaller_try(shop, sim, backend):
    backend.on("*", {"items": "sock " * 1000})
    overflow = Fail(400, code="context_length_exceeded", message="prompt is too long: 9000 tokens > 8000 maximum")
    sim.script(Reply(*[Call("get_order", {"order_id": str(n)}) for n in range(20)]))
    sim.responder = lambda _: overflow
    turn = problem(await shop.post_chat(), 502, "context_overflow")["turn"]
    _, whole, shrunk = sim.requests
    assert len(shrunk.raw) < len(whole.raw)
    assert len(shrunk.results) == len(turn["tool_calls"]) == len(backend.requests) == 20


@pytest.mark.parametrize("flaw", ["cut", "error"])
async def test_stream_that_always_breaks_ends_once_as_failed_and_runs_nothing(shop, sim, backend, flaw):
    sim.script(*[Reply("Cancelling.", CANCEL, **{flaw: True})] * 3)
    events = await shop.stream()
    assert (events[-1]["status"], events[-1]["error"]["code"]) == ("failed", "model_unavailable")
    assert (shown_text(events), len(sim.requests), backend.requests) == ([], 3, [])


async def test_lone_surrogates_from_every_side_leave_the_turn_readable(shop, sim, backend):
    await shop.put_tool("note", "GET", "/notes/{text}", description="Notes \ud83d.", expose_result=True)
    backend.on("*", respond(b'"\xed\xa0\xbd"', headers={"Content-Type": "application/json"}))
    sim.script(Call("note", r'{"text":"\ud83d"}'), "Noted \ud83d.")
    turn = await shop.chat("Note \ud83d.", {"Idempotency-Key": "k"}, stream=True)
    assert sim.requests[0].tools["note"].description == "Notes \ufffd."
    assert (turn["reply"], backend.requests[0].path) == ("Noted \ufffd.", "/notes/%EF%BF%BD")
    assert all("Noted \ufffd." in page for page in await pages_of(shop, turn))


async def test_awkward_numbers_keep_their_digits_and_all_that_is_shown_is_strict_json(shop, sim, backend):
    long = "18446744073709551617"
    await shop.put_tool("count", "POST", "/count", {"n": {"type": "number"}}, approval="none", expose_result=True)
    backend.on("*", respond(b'{"odd": NaN}', headers={"Content-Type": "application/json"}))
    sim.script(Reply(*[Call("count", f'{{"n":{n}}}') for n in (long, "NaN", "1e999", "9" * 5000)]), "Done.")
    turn = await shop.chat(stream=True)
    assert [call["error"] for call in turn["tool_calls"]] == [None, *["invalid_arguments"] * 3]
    history, events, trace = await pages_of(shop, turn)
    assert strictly(history)["turns"][0]["tool_calls"][0]["arguments"] == {"n": int(long)}
    assert [strictly(line[6:]) for line in events.splitlines() if line.startswith("data: ")]
    assert long in json.dumps(strictly(trace))
    assert backend.writes[0].json == sim.requests[1].calls[0].arguments == {"n": int(long)}


async def test_echoed_credential_is_in_no_event_trace_or_escalation(shop, sim, backend):
    await shop.put_backend(f"{backend.url}?api_key=MARKER1", auth={"type": "bearer", "token": "MARKER-two"})
    await shop.put_tool("refund", "POST", "/refund/{status}", approval="none", expose_result=True)
    backend.on("*", lambda seen: respond([seen.target, dict(seen.headers)], int(seen.path[-3:]))(seen))
    sim.script(Reply(*[Call("refund", {"status": status}) for status in ("200", "400", "403", "500")]), "Done.")
    events = await shop.stream()
    escalations = expect(await shop.get("/escalations"), 200)["items"]
    shown = str([events, await pages_of(shop, events[-1]), escalations, sim.requests[1].raw])
    assert (len(escalations), "Bearer ***" in shown, "MARKER" in shown) == (2, True, False)


@pytest.mark.parametrize("api", ["anthropic"])
async def test_usage_of_failed_and_cancelled_requests_is_added_to_the_turn(shop, sim):
    used = Usage(input=10, cache_write=20, cache_read=30)
    sim.script(Reply("a", usage=used, cut=True), Reply(CANCEL, usage=used), Reply("Still", usage=used, hang=True))
    async with shop.open_stream(conversation_id="c") as stream:
        await stream.until("tool.finished")
        await stream.until("text.delta")
        usage = expect(await shop.post("/conversations/c/cancel"), 200)["usage"]
    assert (usage["input_tokens"], usage["cache_write_tokens"], usage["cache_read_tokens"]) == (180, 60, 90)
