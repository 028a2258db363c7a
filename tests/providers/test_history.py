"""What goes back to a provider: its own replies as they were, and other providers' as text, calls and results."""

import json
import re
from itertools import pairwise, permutations

import pytest

from app.core.models import ModelFailed, Prompt, ToolChoice
from app.core.transcript import Reply as Stored
from tests.providers.wire import APIS, CLAUDE, LOOKUP, conversation, extend, open_talk, plain
from tests.simulator import Call, Fail, RedactedThinking, Reply, Thinking

SEARCH = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "x"}}
ANSWER = {"content": [{"type": "text", "text": "Fine."}], "stop_reason": "end_turn"}


async def test_each_request_extends_the_last_byte_for_byte(talk, api, stream):
    talk.sim.require_reasoning_content = True
    for _ in range(3):
        await talk.step(api, Reply(Thinking("hm"), "Ünï", Call("lookup", {"z": 1, "a": 2})), stream=stream)
        await talk.step(api, "Done.", stream=stream, tool_choice=ToolChoice("none"))
    for earlier, later in pairwise(re.sub(rb',"cache_control":{.*?}', b"", seen.raw) for seen in talk.sim.requests):
        assert later.startswith(re.split(rb'\],"(?:max_|tool_choice)', earlier)[0])
    cached = (await talk.goes_on(api)).raw
    talk.transcript = talk.transcript.without_reasoning()
    talk.transcript.reasoning_from = 0
    del talk.transcript.items[-2:]
    assert (await talk.goes_on(api)).raw == cached


async def test_signed_thinking_goes_back_unchanged(talk, stream):
    script = Reply(Thinking(""), RedactedThinking(), Call("lookup"), Thinking("next"), Call("lookup"))
    await talk.step(CLAUDE, script, stream=stream)
    blocks = (await talk.goes_on(CLAUDE, CLAUDE)).body["messages"][1]["content"]
    assert [block["type"] for block in blocks] == ["thinking", "redacted_thinking", "tool_use", "thinking", "tool_use"]


async def test_encrypted_reasoning_is_replayed_with_storage_off(talk, stream):
    await talk.step("responses", Reply(Thinking("hm"), Call("lookup", namespace="shop")), stream=stream)
    body = (await talk.goes_on("responses")).body
    _, reasoning, call, output = body["input"]
    assert (body["store"], body["include"]) == (False, ["reasoning.encrypted_content"])
    assert reasoning["encrypted_content"]
    assert (output["call_id"], call["namespace"]) == (call["call_id"], "shop")


async def test_reasoning_that_is_only_an_id_is_never_sent(wire):
    call = {"type": "function_call", "id": "fc_1", "call_id": "c1", "name": "lookup", "arguments": "{}"}
    output = [{"type": "reasoning", "id": "rs_1", "summary": []}, call]
    reply = await wire.ask("responses", plain({"status": "completed", "output": output}))
    await wire.ask("responses", transcript=conversation(reply))
    assert not re.search(rb"rs_1|fc_1", wire.bodies[-1])
    assert wire.sent["input"][1]["call_id"] == "c1"


async def test_extra_chat_fields_return_only_to_their_endpoint(talk, stream):
    talk.sim.require_reasoning_content = talk.sim.require_thought_signature = True
    await talk.step("chat", Reply(Thinking("a long private thought"), Call("lookup")), stream=stream)
    said = (await talk.goes_on("chat")).body["messages"][2]
    assert said["reasoning_content"] == "a long private thought"
    assert said["tool_calls"][0]["extra_content"]
    talk.sim.require_reasoning_content = talk.sim.require_thought_signature = False
    assert not re.search(rb"private|extra_content", (await talk.goes_on("other-chat")).raw)


async def test_endpoint_can_be_spared_its_reasoning(api):
    async with open_talk(replay_reasoning=False) as talk:
        await talk.step(api, Reply(Thinking("hm"), Call("lookup", {"id": "1"})))
        later = await talk.goes_on(api)
        assert (later.has_reasoning, later.calls[0].arguments) == (False, {"id": "1"})


@pytest.mark.parametrize(("first", "second"), list(permutations(APIS, 2)))
async def test_conversation_moves_to_another_provider_and_back(talk, first, second):
    talk.sim.require_reasoning_content = first == "chat"
    first, second = (CLAUDE if api == "anthropic" else api for api in (first, second))
    calls = [Call("lookup", {"id": "1"}, id="functions.get:0"), Call("lookup", id="x" * 60)]
    await talk.step(first, Reply(Thinking("private"), "Looking.", *calls))
    before = await talk.goes_on(first)

    talk.sim.require_reasoning_content = False
    moved, again = await talk.goes_on(second), await talk.goes_on(second)
    assert b"private" not in moved.raw
    assert again.extends(moved)
    assert [call.arguments for call in moved.calls] == [{"id": "1"}, {}]
    assert all(re.fullmatch("[A-Za-z0-9]{9}", result.call_id) for result in moved.results)

    talk.sim.require_reasoning_content = first == "chat"
    back = await talk.goes_on(first)
    assert back.extends(before)
    assert back.has_reasoning


async def test_reasoning_is_left_out_before_a_reset(talk, api):
    await talk.step(api, Reply(Thinking("hm"), "Looking.", Call("lookup")))
    talk.transcript = talk.transcript.without_reasoning()
    later = await talk.goes_on(api)
    assert (later.has_reasoning, len(later.results)) == (False, 1)


async def test_refused_signature_is_retried_once_without_reasoning(talk):
    await talk.step(CLAUDE, Reply(Thinking("hm"), Call("lookup")))
    edited = Prompt("Be kind.", [LOOKUP])
    reply = await talk.step(CLAUDE, Reply(Thinking("anew"), Call("lookup")), prompt=edited)
    assert (reply.dropped_reasoning, talk.progress.outcomes) == (True, ["reasoning_refused", "ok"])
    assert "signature" in talk.sim.refusals.pop()[1]
    assert not (await talk.step(CLAUDE, "Fine.", prompt=edited)).dropped_reasoning


async def test_server_that_refuses_its_own_reasoning_field_is_asked_without_it(talk):
    await talk.step("chat", Reply(Thinking("hm"), Call("lookup")))
    assert (await talk.step("chat", "Fine.")).dropped_reasoning
    assert "reasoning_content" in talk.sim.refusals.pop()[1]


async def test_refused_decryption_is_not_retried_for_ever(talk):
    await talk.step("responses", Reply(Thinking("hm"), Call("lookup")))
    refusal = Fail(400, code="invalid_encrypted_content")
    with pytest.raises(ModelFailed, match="refused earlier reasoning"):
        await talk.step("responses", refusal, refusal)
    assert [request.has_reasoning for request in talk.sim.requests] == [False, True, False]


async def test_paused_reply_is_resent_and_can_also_go_to_a_fallback(talk, stream):
    assert (await talk.step(CLAUDE, Reply("Searching.", stop="pause_turn"), stream=stream)).stop == "pause_turn"
    talk.sim.script(Fail(402), "Found.")
    assert (await talk.ask(f"{CLAUDE} other-{CLAUDE}", transcript=talk.transcript)).text == "Found."
    assert [request.body["messages"][-1]["role"] for request in talk.sim.requests[1:]] == ["assistant", "user"]


async def test_server_call_stays_open_only_while_its_turn_goes_on(wire):
    content = [{"type": "text", "text": "Searching."}, SEARCH]
    paused = await wire.ask("anthropic", plain({"content": content, "stop_reason": "pause_turn"}))
    continued, abandoned = conversation(paused), conversation(paused)
    for transcript in (continued, abandoned):
        answer = await wire.ask("anthropic", plain(ANSWER), transcript=transcript)
        assert wire.sent["messages"][-1] == {"role": "assistant", "content": content}
    for transcript, last, kept in [
        (continued, answer, content),
        (abandoned, Stored(model="anthropic:m", stop="empty", text="(No answer.)"), content[:1]),
    ]:
        extend(transcript, last)
        extend(transcript, "And then?")
        await wire.ask("anthropic", transcript=transcript)
        assert wire.sent["messages"][1]["content"] == kept


async def test_empty_prompt_sends_no_empty_fields(talk, api):
    await talk.step(api, "Hi.", prompt=Prompt("", []), tool_choice=ToolChoice("none"), parallel_tool_calls=False)
    assert not re.search("tool|system|instructions", json.dumps(talk.sim.requests[0].body))


@pytest.mark.parametrize(
    "choice", [ToolChoice(), ToolChoice("required"), ToolChoice("none"), ToolChoice("tool", "lookup")]
)
async def test_tool_choice_reaches_the_provider(talk, api, choice):
    await talk.step(api, "Hi.", tool_choice=choice, parallel_tool_calls=False)
    (seen,) = talk.sim.requests
    assert seen.tool_choice == ({"name": "lookup"} if choice.name else choice.mode)
    assert not seen.parallel or choice.mode == "none"
