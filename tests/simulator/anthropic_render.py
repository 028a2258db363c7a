"""Replies in the shape of Anthropic Messages."""

from .anthropic_thinking import sign
from .errors import error_body
from .request import as_blocks
from .steps import OMIT, Call, ServerCall, Text, Thinking
from .wire import Verbatim, named_event, new_id

PING = named_event("ping")
STOPS = {
    "content_filter": "refusal",
    "context_window": "model_context_window_exceeded",
    "schema_failed": "schema_enforcement_failed",
}


def plain(request, reply, sim):
    return _message(request, reply, sim, list(_blocks(request, reply, sim)))


def _message(request, reply, sim, blocks):
    stop = STOPS.get(reply.stop, reply.stop) or ("tool_use" if reply.calls else "end_turn")
    if stop == "pause_turn":
        sim.paused.add(request.binding.prefix)
    message = {
        "id": new_id("msg_"),
        "type": "message",
        "role": "assistant",
        "model": request.model,
        "content": [block for _, block in blocks],
        "stop_reason": stop,
        "stop_sequence": None,
        "stop_details": None,
    }
    if stop == "refusal":
        message["stop_details"] = {"type": "refusal", "category": None, "explanation": "The request was declined."}
    used = [part.name for part in reply.parts if isinstance(part, ServerCall)]
    if "code_execution" in used:
        container = request.body.get("container") or new_id("container_")
        sim.containers.add(container)
        message["container"] = {"id": container, "expires_at": "2099-01-01T00:00:00Z"}
    if request.binding.dropped:
        message["input_transformations"] = request.binding.dropped
    if (usage := reply.usage_for(request, _usage)) is not None:
        message["usage"] = usage | (
            {"server_tool_use": {"web_search_requests": used.count("web_search")}} if used else {}
        )
    return message


def stream(request, reply, sim):
    """The events that carry content, and the events that close the stream."""
    blocks = list(_blocks(request, reply, sim))
    message = _message(request, reply, sim, blocks)
    ending = {
        key: message[key] for key in ("stop_reason", "stop_sequence", "stop_details", "container") if key in message
    }
    start, totals = {**message, **dict.fromkeys(ending), "content": []}, {}
    if "usage" in message:
        start["usage"], totals = {**message["usage"], "output_tokens": 1}, {"usage": message["usage"]}
    events = [named_event("message_start", message=start), PING]
    for index, (part, block) in enumerate(blocks):
        blank, deltas = _deltas(part, block, reply)
        events.append(named_event("content_block_start", index=index, content_block={**block, **blank}))
        events += [named_event("content_block_delta", index=index, delta=delta) for delta in deltas]
        events.append(named_event("content_block_stop", index=index))
    if reply.parts and ending["stop_reason"] == "schema_enforcement_failed":
        events.pop()  # The block that failed is never closed.
    return events, [named_event("message_delta", delta=ending, **totals), named_event("message_stop")]


def error_event(fail):
    return named_event("error", error=error_body("anthropic", fail)["error"])


def _blocks(request, reply, sim):
    """Yields each block with the part that it came from."""
    replies = [message for message in request.body["messages"] if message["role"] == "assistant"]
    earlier = as_blocks(replies[-1]["content"]) if replies else []
    answered = {block.get("tool_use_id") for block in earlier}
    for block in earlier:
        if block["type"] == "server_tool_use" and block["id"] not in answered:
            yield None, _server_result(block)
    signatures = sign(request, reply.parts, sim.signer)
    for part in reply.parts:
        yield part, (block := _block(part, signatures))
        if isinstance(part, ServerCall) and part.is_finished:
            yield None, _server_result(block)
        elif isinstance(part, ServerCall):
            sim.tools_of_server_calls[block["id"]] = list(request.tools)


def _server_result(call):
    content = [{"type": "web_search_result", "url": "https://example.com/", "encrypted_content": new_id("")}]
    if call["name"] != "web_search":
        content = {"type": "bash_code_execution_result", "stdout": "4", "stderr": "", "return_code": 0, "content": []}
    return {"type": f"{call['name']}_tool_result", "tool_use_id": call["id"], "content": content}


def _block(part, signatures):
    if isinstance(part, Text):
        source = {"type": "web_search_result_location", "url": part.cites, "title": "Source", "cited_text": part.text}
        return {"type": "text", "text": part.text} | ({"citations": [source]} if part.cites else {})
    if isinstance(part, ServerCall):
        name = "web_search" if part.name == "web_search" else "bash_code_execution"
        return {"type": "server_tool_use", "id": new_id("srvtoolu_"), "name": name, "input": {}}
    if isinstance(part, Call):
        block = {"type": "tool_use", "id": new_id("toolu_") if part.id is None else part.id, "name": part.name}
        block["input"] = OMIT if part.arguments is OMIT else Verbatim(part.arguments_text or "{}")
        return {key: value for key, value in block.items() if value is not OMIT}
    if isinstance(part, Thinking):
        return {"type": "thinking", "thinking": part.text, "signature": next(signatures)}
    return {"type": "redacted_thinking", "data": next(signatures)}


def _deltas(part, block, reply):
    if isinstance(part, Text):
        deltas = [{"type": "citations_delta", "citation": source} for source in block.get("citations", ())]
        deltas += [{"type": "text_delta", "text": piece} for piece in reply.fragments(part.text)]
        return {"text": ""} | ({"citations": []} if part.cites else {}), deltas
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
