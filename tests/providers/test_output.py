"""Structured output, beside tools."""

import pytest

from app.core.models import Prompt, ToolChoice, ToolOffer
from tests.providers.wire import CLAUDE, GPT, LOOKUP, record
from tests.simulator import Call, Fail, Reply, Thinking

TICKET = ToolOffer("ticket", "", record(["urgent"], urgent={"type": "boolean"}, order_id={"type": "string"}))
TAGS = ToolOffer("tags", "", {"type": "object", "properties": {}, "additionalProperties": {"type": "string"}})
LIST = ToolOffer("list", "", {"type": "array", "items": {"type": "string"}})


def is_instructed(request):
    return "JSON Schema" in request.user_texts[-1]


@pytest.mark.parametrize("model", [CLAUDE, GPT, "chat:gpt-6-sol"])
async def test_output_uses_the_providers_own_strict_format_beside_tools(talk, model):
    await talk.step(model, Call("lookup"), output=TICKET)
    (seen,) = talk.sim.requests
    assert seen.output_schema["additionalProperties"] is False
    assert seen.output_schema["required"] == (["urgent"] if model == CLAUDE else ["urgent", "order_id"])
    assert (list(seen.tools), seen.tool_choice, seen.user_texts) == (["lookup"], "auto", ["Hello"])


@pytest.mark.parametrize(
    ("model", "output", "sent"),
    [(CLAUDE, TAGS, None), (GPT, TAGS, TAGS.schema), (CLAUDE, LIST, None), (GPT, LIST, None)],
)
async def test_schema_outside_the_strict_subset_is_sent_loose_or_told(talk, model, output, sent):
    await talk.step(model, "{}", output=output)
    (seen,) = talk.sim.requests
    assert (seen.output_schema, is_instructed(seen)) == (sent, sent is None)


@pytest.mark.parametrize("model", [CLAUDE, GPT, "chat"])
async def test_output_that_differs_between_turns_keeps_the_prefix(talk, model):
    talk.sim.require_reasoning_content = True
    for output in (LIST, None, TICKET, TAGS, TAGS, None):
        await talk.step(model, Reply(Thinking("hm"), Call("lookup")), output=output)
        await talk.step(model, Reply(Thinking("so"), "{}"), output=output)
    assert all(talk.extensions)
    assert talk.sim.requests[1].raw.count(b"JSON Schema") == 1
    assert await talk.is_written_alike_afresh(model)


async def test_compatible_server_gets_a_format_only_when_no_tool_may_be_called(talk, api):
    await talk.step(api, Call("lookup"), output=TICKET)
    await talk.step(api, "{}", output=TICKET, tool_choice=ToolChoice("none"))
    assert [(bool(seen.output_schema), is_instructed(seen)) for seen in talk.sim.requests] == [
        (False, True),
        (True, True),
    ]
    if api == "chat":
        assert [message["role"] for message in talk.sim.requests[0].body["messages"]] == ["system", "user"]


async def test_refused_format_becomes_an_instruction_for_that_schema_only(talk):
    await talk.step(CLAUDE, Fail(400, message="Schema is too complex for compilation."), "{}", output=TICKET)
    await talk.step(CLAUDE, "{}", output=TICKET)
    await talk.step(CLAUDE, "{}", output=ToolOffer("other", "", record(a={"type": "string"})))
    assert [is_instructed(seen) for seen in talk.sim.requests] == [False, True, True, False]


async def test_output_beside_claudes_web_search_is_told(talk):
    await talk.step(CLAUDE, "{}", output=TICKET, prompt=Prompt("", [LOOKUP], ["web_search"]))
    assert is_instructed(talk.sim.requests[0])
