"""Replies in the shape of Chat Completions, with the quirks of compatible servers on request."""

import time
from itertools import chain, zip_longest

from .chat_rules import MISTRAL
from .errors import error_body
from .steps import OMIT, Text, Thinking
from .wire import Verbatim, data_event, new_id

PING = b": keep-alive\n\n"
STOPS = {
    "max_tokens": "length",
    "context_window": "length",
    "refusal": "stop",
    "pause_turn": "stop",
    "schema_failed": "error",
}


def plain(request, reply, sim):
    text = "".join(part.text for part in reply.parts if isinstance(part, Text))
    has_text = any(isinstance(part, Text) for part in reply.parts)
    message = {"role": "assistant", "content": text if has_text else None, "refusal": None}
    if reply.stop == "refusal":
        message.update(content=None, refusal=text or "I can't help with that.")
    if cited := [part.cites for part in reply.parts if isinstance(part, Text) and part.cites]:
        message["annotations"] = [
            {"type": "url_citation", "url_citation": {"url": url, "title": "Source"}} for url in cited
        ]
    reasoning = "".join(part.text for part in reply.parts if isinstance(part, Thinking))
    if reasoning or sim.require_reasoning_content:
        message[sim.reasoning_field] = reasoning or "Let me think."
    if reply.calls:
        message["tool_calls"] = [_call(request, call, reply.quirks) for call in reply.calls]
        if sim.require_thought_signature:
            signature = sim.signer.seal(id=new_id(""))
            message["tool_calls"][0]["extra_content"] = {"google": {"thought_signature": signature}}
    stop = STOPS.get(reply.stop, reply.stop) or ("tool_calls" if reply.calls else "stop")
    completion = {
        "id": new_id("chatcmpl-"),
        "object": "chat.completion",
        "created": int(time.time()),
        "model": request.model,
        "choices": [{"index": 0, "message": message, "finish_reason": stop, "logprobs": None}],
    }
    if (usage := reply.usage_for(request, _usage)) is not None:
        completion["usage"] = usage
    return completion


def stream(request, reply, sim):
    """The events that carry content, and the events that close the stream."""
    completion = plain(request, reply, sim)
    choice, usage = completion.pop("choices")[0], completion.pop("usage", None)
    message = choice["message"]

    def chunk(delta, finish=None, **extra):
        if "changing_chunk_id" in reply.quirks:
            completion["id"] = new_id("chatcmpl-")
        choices = [] if delta is None else [{"index": 0, "delta": delta, "finish_reason": finish}]
        return data_event({**completion, "object": "chat.completion.chunk", "choices": choices, **extra})

    events = [chunk({"role": "assistant", "content": None if message["content"] is None else ""})]
    for key in (sim.reasoning_field, "content", "refusal"):
        events += [chunk({key: piece}) for piece in reply.fragments(message.get(key) or "")]
    events += [chunk({"annotations": [note]}) for note in message.get("annotations", ())]
    calls = [_call_deltas(index, call, reply) for index, call in enumerate(message.get("tool_calls", ()))]
    ordered = chain.from_iterable(zip_longest(*calls) if "interleave" in reply.quirks else calls)
    events += [chunk({"tool_calls": [delta]}) for delta in ordered if delta]
    closing = [chunk({}, choice["finish_reason"])]
    if usage is not None and (request.body.get("stream_options") or {}).get("include_usage"):
        closing.append(chunk(None, usage=usage))
    if "chunk_after_usage" in reply.quirks:
        closing.append(chunk({}, usage=None))
    if "no_done" not in reply.quirks:
        closing.append(b"data: [DONE]\n\n")
    return events, closing


def error_event(fail):
    return data_event(error_body("chat", fail))


def _call(request, call, quirks):
    function = {"name": call.name}
    if call.arguments is not OMIT:
        text = call.arguments_text
        function["arguments"] = Verbatim(text or "{}") if "object_arguments" in quirks else text
    if call.id is OMIT:
        return {"type": "function", "function": function}
    fresh = new_id("")[:9] if MISTRAL.search(request.model) else new_id("call_")
    return {"id": fresh if call.id is None else call.id, "type": "function", "function": function}


def _call_deltas(index, call, reply):
    quirks, function = reply.quirks, call["function"]
    place = {} if "no_index" in quirks else {"index": 0 if "index_zero" in quirks else index}
    if not isinstance(function.get("arguments"), str):
        return [{**place, **call}]
    name = {"name": function["name"]} if "repeat_name" in quirks else {"name": ""} if "empty_name" in quirks else {}
    return [
        {**place, **call, "function": {**function, "arguments": ""}},
        *({**place, "function": {**name, "arguments": piece}} for piece in reply.fragments(function["arguments"])),
    ]


def _usage(usage):
    return {
        "prompt_tokens": usage.prompt,
        "prompt_tokens_details": {"cached_tokens": usage.cache_read, "cache_write_tokens": usage.cache_write},
        "completion_tokens": usage.output,
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning},
        "total_tokens": usage.prompt + usage.output,
    }
