"""Replies in the shape of OpenAI Responses."""

import time

from .errors import error_body
from .responses_rules import AFTER_REASONING
from .steps import OMIT, Call, ServerCall, Text
from .wire import named_event, new_id

PING = b": keep-alive\n\n"
COMPLETED = (None, "completed", "refusal", "pause_turn")
FAILED = ("server_error", "rate_limit_exceeded", "invalid_prompt", "bio_policy", "misalignment_policy_violation")
STATUSES = ("queued", "in_progress", "cancelled")
STOPS = {
    "max_tokens": "max_output_tokens",
    "context_window": "max_output_tokens",
    "schema_failed": "server_error",
    "failed": "server_error",
}
# Sent only where `include` asks for them.
FINDINGS = {
    "web_search_call": ("results", [{"type": "text_result", "url": "https://example.com/a", "snippet": "It rains."}]),
    "code_interpreter_call": ("outputs", [{"type": "logs", "logs": "4"}, {"type": "image", "url": "data:image/png,"}]),
}


def plain(request, reply, sim):
    body = request.body
    response = {
        "id": new_id("resp_"),
        "object": "response",
        "created_at": int(time.time()),
        "model": request.model,
        "status": "completed",
        "error": None,
        "incomplete_details": None,
        "output": _output(reply, body.get("include") or (), sim),
        "parallel_tool_calls": request.parallel,
        "tool_choice": body.get("tool_choice") or "auto",
        "tools": body.get("tools") or [],
        "store": body.get("store") is not False,
        "usage": reply.usage_for(request, _usage),
    }
    stop = STOPS.get(reply.stop, reply.stop)
    if stop in FAILED:
        response.update(status="failed", error={"code": stop, "message": "The model failed to generate a response."})
    elif stop in STATUSES:
        response["status"] = stop
    elif stop not in COMPLETED:
        response.update(status="incomplete", incomplete_details={"reason": stop})
    if response["store"]:
        sim.stored.update(item["id"] for item in response["output"])
    return response


def stream(request, reply, sim):
    """The events that carry content, and the events that close the stream."""
    response = plain(request, reply, sim)
    start = {**response, "status": "in_progress", "output": [], "usage": None, "error": None}
    start["incomplete_details"] = None
    events = [("created", {"response": start}), ("in_progress", {"response": start})]
    for index, item in enumerate(response["output"]):
        blank, deltas = DELTAS[item["type"]](item, reply) if item["type"] in DELTAS else ({}, [])
        events.append(("output_item.added", {"output_index": index, "item": {**item, **blank}}))
        events += [(kind, {"item_id": item["id"], "output_index": index, **data}) for kind, data in deltas]
        events.append(("output_item.done", {"output_index": index, "item": item}))
    events.append(("completed" if response["status"] in STATUSES else response["status"], {"response": response}))
    encoded = [named_event(f"response.{kind}", sequence_number=n, **data) for n, (kind, data) in enumerate(events)]
    return encoded[:-1], encoded[-1:]


def error_event(fail):
    error = error_body("responses", fail)["error"]
    code = error["code"] or error["type"]
    return named_event("error", code=code, message=error["message"], param=error["param"], sequence_number=0)


def _output(reply, include, sim):
    refused = reply.stop == "refusal"
    parts = reply.parts
    if refused and not any(isinstance(part, Text) for part in parts):
        parts = [*parts, Text("I can't help with that.")]
    items, suffix = [], ""
    for part in parts:
        if isinstance(part, Text):
            items.append(_message(part, new_id("msg_") + suffix, refused))
        elif isinstance(part, Call):
            items.append(_call(part, new_id("fc_") + suffix, sim))
        elif isinstance(part, ServerCall):
            items.append(_server_call(part, suffix, include, sim))
        else:
            summary = [{"type": "summary_text", "text": part.text}] if part.text else []
            items.append({"type": "reasoning", "id": new_id("rs_"), "summary": summary})
            suffix = AFTER_REASONING + items[-1]["id"].removeprefix("rs_")
    for item, following in zip(items, [*items[1:], {}], strict=False):
        if item["type"] == "reasoning":
            item["encrypted_content"] = sim.signer.seal(id=item["id"], next=following.get("id"))
    return items


def _message(part, own, refused):
    content = {"type": "output_text", "text": part.text, "annotations": [], "logprobs": []}
    if part.cites:
        span = {"start_index": 0, "end_index": len(part.text)}
        content["annotations"] = [{"type": "url_citation", "url": part.cites, "title": "Source", **span}]
    if refused:
        content = {"type": "refusal", "refusal": part.text}
    item = {"type": "message", "id": own, "role": "assistant", "status": "completed", "content": [content]}
    return {**item, "phase": part.phase} if part.phase else item


def _server_call(part, suffix, include, sim):
    if part.name == "web_search":
        item = {"type": "web_search_call", "id": new_id("ws_") + suffix, "action": {"type": "search", "query": "news"}}
    else:
        sim.containers.add(container := new_id("cntr_"))
        item = {"type": "code_interpreter_call", "id": new_id("ci_") + suffix, "container_id": container, "code": "2+2"}
    field, found = FINDINGS[item["type"]]
    return item | {"status": "completed"} | ({field: found} if f"{item['type']}.{field}" in include else {})


def _call(part, own, sim):
    item = {
        "type": "function_call",
        "id": own,
        "status": "completed",
        "call_id": new_id("call_") if part.id is None else part.id,
        "name": part.name,
        "arguments": OMIT if part.arguments is OMIT else part.arguments_text,
        "namespace": part.namespace or OMIT,
    }
    if part.namespace:
        sim.namespaced.add(item["call_id"])
    return {key: value for key, value in item.items() if value is not OMIT}


def _message_deltas(item, reply):
    part = item["content"][0]
    kind, key = part["type"], "refusal" if part["type"] == "refusal" else "text"
    extra = {"logprobs": []} if key == "text" else {}
    events = [
        ("content_part.added", {"part": {**part, key: ""}}),
        *((f"{kind}.delta", {"delta": piece, **extra}) for piece in reply.fragments(part[key])),
        (f"{kind}.done", {key: part[key], **extra}),
        ("content_part.done", {"part": part}),
    ]
    return {"status": "in_progress", "content": []}, [(name, {"content_index": 0, **data}) for name, data in events]


def _call_deltas(item, reply):
    text = item.get("arguments", "")
    events = [("function_call_arguments.delta", {"delta": piece}) for piece in reply.fragments(text)]
    events.append(("function_call_arguments.done", {"name": item["name"], "arguments": text}))
    return {"status": "in_progress", "arguments": ""}, events


def _reasoning_deltas(item, reply):
    events = []
    for part in item["summary"]:
        events += [
            ("reasoning_summary_part.added", {"part": {**part, "text": ""}}),
            *(("reasoning_summary_text.delta", {"delta": piece}) for piece in reply.fragments(part["text"])),
            ("reasoning_summary_text.done", {"text": part["text"]}),
            ("reasoning_summary_part.done", {"part": part}),
        ]
    # The copy in the opening event is partial, so a client that keeps that one is refused later.
    blank = {"summary": [], "encrypted_content": item["encrypted_content"][:24]}
    return blank, [(name, {"summary_index": 0, **data}) for name, data in events]


DELTAS = {"message": _message_deltas, "function_call": _call_deltas, "reasoning": _reasoning_deltas}


def _usage(usage):
    return {
        "input_tokens": usage.prompt,
        "input_tokens_details": {"cached_tokens": usage.cache_read, "cache_write_tokens": usage.cache_write},
        "output_tokens": usage.output,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning},
        "total_tokens": usage.prompt + usage.output,
    }
