"""Replies in the shape of Anthropic Messages."""

from .anthropic_thinking import sign
from .errors import error_body
from .steps import OMIT, Call, Text, Thinking
from .wire import Verbatim, named_event, new_id

PING = named_event("ping")
STOPS = {
    "content_filter": "refusal",
    "context_window": "model_context_window_exceeded",
    "schema_failed": "schema_enforcement_failed",
}


def plain(request, reply, sim):
    signatures = sign(request, reply.parts, sim.signer)
    stop = STOPS.get(reply.stop, reply.stop) or ("tool_use" if reply.calls else "end_turn")
    if stop == "pause_turn":
        sim.paused.add(request.binding.prefix)
    message = {
        "id": new_id("msg_"),
        "type": "message",
        "role": "assistant",
        "model": request.model,
        "content": [_block(part, signatures) for part in reply.parts],
        "stop_reason": stop,
        "stop_sequence": None,
        "stop_details": None,
    }
    if stop == "refusal":
        message["stop_details"] = {"type": "refusal", "category": None, "explanation": "The request was declined."}
    if request.binding.dropped:
        message["input_transformations"] = request.binding.dropped
    if (usage := reply.usage_for(request, _usage)) is not None:
        message["usage"] = usage
    return message


def stream(request, reply, sim):
    """The events that carry content, and the events that close the stream."""
    message = plain(request, reply, sim)
    ending = {key: message[key] for key in ("stop_reason", "stop_sequence", "stop_details")}
    start, totals = {**message, **dict.fromkeys(ending), "content": []}, {}
    if "usage" in message:
        start["usage"], totals = {**message["usage"], "output_tokens": 1}, {"usage": message["usage"]}
    events = [named_event("message_start", message=start), PING]
    for index, (part, block) in enumerate(zip(reply.parts, message["content"], strict=True)):
        blank, deltas = _deltas(part, block, reply)
        events.append(named_event("content_block_start", index=index, content_block={**block, **blank}))
        events += [named_event("content_block_delta", index=index, delta=delta) for delta in deltas]
        events.append(named_event("content_block_stop", index=index))
    if reply.parts and ending["stop_reason"] == "schema_enforcement_failed":
        events.pop()  # The block that failed is never closed.
    return events, [named_event("message_delta", delta=ending, **totals), named_event("message_stop")]


def error_event(fail):
    return named_event("error", error=error_body("anthropic", fail)["error"])


def _block(part, signatures):
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    if isinstance(part, Call):
        block = {"type": "tool_use", "id": new_id("toolu_") if part.id is None else part.id, "name": part.name}
        block["input"] = OMIT if part.arguments is OMIT else Verbatim(part.arguments_text or "{}")
        return {key: value for key, value in block.items() if value is not OMIT}
    if isinstance(part, Thinking):
        return {"type": "thinking", "thinking": part.text, "signature": next(signatures)}
    return {"type": "redacted_thinking", "data": next(signatures)}


def _deltas(part, block, reply):
    if isinstance(part, Text):
        return {"text": ""}, [{"type": "text_delta", "text": piece} for piece in reply.fragments(part.text)]
    if isinstance(part, Call):
        pieces = ["", *reply.fragments("" if part.arguments is None else part.arguments_text)]
        return {"input": {}}, [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
    if isinstance(part, Thinking):
        deltas = [{"type": "thinking_delta", "thinking": piece} for piece in reply.fragments(part.text)]
        deltas.append({"type": "signature_delta", "signature": block["signature"]})
        return {"thinking": "", "signature": ""}, deltas
    return {}, []


def _usage(usage):
    return {
        "input_tokens": usage.input,
        "cache_creation_input_tokens": usage.cache_write,
        "cache_read_input_tokens": usage.cache_read,
        "output_tokens": usage.output,
        "output_tokens_details": {"thinking_tokens": usage.reasoning},
    }
