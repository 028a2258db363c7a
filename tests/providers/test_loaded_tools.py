"""Tools that join a conversation in its middle."""

import pytest

from app.core.models import ModelFailed, Prompt, ToolChoice, ToolOffer
from app.core.transcript import Reply as Stored
from app.core.transcript import Step, UserMessage
from tests.providers.wire import CLAUDE, GPT, LOOKUP, open_talk, record
from tests.simulator import Call, Fail, Reply, Thinking

REFUND, TRACK = (ToolOffer(name, "Does it.", record(id={"type": "string"})) for name in ("refund", "a_track"))
SEARCHING = Reply(Thinking("hm"), Call("lookup"))


@pytest.mark.parametrize("model", [CLAUDE, GPT])
async def test_loaded_tools_are_appended_and_reasoning_survives(talk, model, stream):
    await talk.step(model, SEARCHING, loads=[REFUND], stream=stream)
    await talk.step(model, Reply(Thinking("now"), Call("refund")), stream=stream)
    await talk.step(model, Reply(Thinking("so"), "Done."), stream=stream)
    talk.transcript.add(UserMessage("Track it.", loaded=(TRACK,)))
    last = await talk.goes_on(model, model)
    assert (list(last.tools), len(last.body["tools"]), last.has_reasoning) == (["lookup", "refund", "a_track"], 1, True)
    assert talk.extensions == [True] * 4
    assert "anthropic-beta" not in talk.sim.requests[0].headers
    assert await talk.is_written_alike_afresh(model)


@pytest.mark.parametrize("model", ["anthropic:claude-sonnet-5", "responses:gpt-5.2", "responses", "chat:gpt-6-sol"])
async def test_elsewhere_loaded_tools_join_the_end_of_the_list(talk, model):
    thinks = not model.startswith("chat")
    await talk.step(model, SEARCHING if thinks else Call("lookup"), loads=[REFUND, TRACK])
    last = await talk.goes_on(model, model)
    assert (list(last.tools), len(last.body["tools"])) == (["lookup", "refund", "a_track"], 3)
    assert (talk.extensions, last.has_reasoning) == ([False, True], thinks)


@pytest.mark.parametrize("model", [CLAUDE, GPT])
async def test_refused_addition_falls_back_to_the_list_and_is_remembered(talk, model):
    talk.sim.tool_additions = False
    await talk.step(model, SEARCHING, loads=[REFUND])
    reply = await talk.step(model, Reply(Thinking("later"), Call("refund")))
    assert (talk.progress.outcomes, reply.dropped_reasoning) == (["rejected", "ok"], False)
    talk.sim.refusals.pop()
    assert talk.sim.requests[-1].has_reasoning == (model == GPT)
    last = await talk.goes_on(model)
    assert (b"later" in last.raw, len(last.body["tools"]), "anthropic-beta" in last.headers) == (True, 2, False)


async def test_rejection_with_another_cause_does_not_switch_additions_off(talk):
    await talk.step(CLAUDE, SEARCHING, loads=[REFUND])
    with pytest.raises(ModelFailed):
        await talk.step(CLAUDE, Fail(400), Fail(400))
    assert (await talk.goes_on(CLAUDE)).extends(talk.sim.requests[0])


@pytest.mark.parametrize("model", ["anthropic:claude-opus-5", GPT, "chat"])
@pytest.mark.parametrize("tools", [[], [LOOKUP]], ids=["first", "later"])
async def test_forced_choice_may_name_a_loaded_tool(talk, model, tools):
    talk.transcript.add(UserMessage("Refund it.", loaded=(REFUND,)))
    await talk.step(model, Call("refund"), tool_choice=ToolChoice("tool", "refund"), prompt=Prompt("", tools))
    assert talk.sim.requests[0].tool_choice == {"name": "refund"}


async def test_load_that_no_reply_follows_waits_for_a_legal_place(talk):
    talk.transcript.add(UserMessage("This turn failed.", loaded=(REFUND,)))
    talk.transcript.add(Step(Stored(model=CLAUDE, stop="end_turn", text="Hm."), loaded=(TRACK,)))
    talk.transcript.add(UserMessage("This one too."))
    talk.transcript.add(UserMessage("Again."))
    assert list((await talk.goes_on(CLAUDE, CLAUDE)).tools) == ["lookup", "refund", "a_track"]


@pytest.mark.parametrize("model", [CLAUDE, "anthropic:claude-sonnet-5"])
async def test_strict_budget_is_shared_without_changing_earlier_tools(model):
    fields = {name: {"type": "string"} for name in "abcde"}
    tools = [ToolOffer(f"tool_{n}", "Does it.", record(**fields), strict=True) for n in range(6)]
    options = {"prompt": Prompt("", tools[:3]), "output": ToolOffer("answer", "", record(**fields))}
    async with open_talk() as talk:
        await talk.step(model, Reply(Thinking("hm"), Call("tool_0")), loads=tools[3:], **options)
        await talk.step(model, Reply(Thinking("so"), "{}"), **options)
        await talk.step(model, "Fine.", prompt=options["prompt"])
    first, second, _ = talk.sim.requests
    assert [bool(tool.strict) for tool in second.tools.values()] == [True] * 4 + [False] * 2
    assert (bool(first.output_schema), second.output_schema) == (True, None)
    assert "JSON Schema" in second.user_texts[-1]
    assert talk.extensions == [model == CLAUDE, True]


async def test_one_stray_rejection_does_not_switch_additions_off(talk):
    await talk.step(CLAUDE, SEARCHING, loads=[REFUND])
    await talk.step(CLAUDE, Fail(400), "Found it.")
    assert "anthropic-beta" in (await talk.goes_on(CLAUDE)).headers
