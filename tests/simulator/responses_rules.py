"""What OpenAI Responses refuses."""

from . import attachments
from . import openai_rules as rules
from .errors import Refusal, need
from .openai_rules import fields, one_of
from .request import SeenCall, text_of

OPTIONAL = {
    **rules.COMMON,
    **dict.fromkeys(("access_programs", "background_options", "context_management", "conversation"), object),
    **dict.fromkeys(("image", "prompt", "storage_routing"), object),
    **dict.fromkeys(("instructions", "previous_response_id", "truncation"), str),
    **dict.fromkeys(("max_output_tokens", "max_tool_calls"), int),
    **dict.fromkeys(("reasoning", "text"), dict),
    "background": bool,
    "include": list,
}
TOOL_OPTIONAL = {
    **dict.fromkeys(("strict", "defer_loading", "async"), bool),
    **dict.fromkeys(("parameters", "output_schema"), dict),
    "description": str,
    "allowed_callers": list,
}
TOOL_TYPES = ("function", "namespace", "custom", "tool_search", "web_search", "file_search", "code_interpreter", "mcp")
SHAPES = {
    "message": ({"role": str, "content": str | list}, {"type": str, "id": str, "status": str, "phase": str}),
    "function_call": (
        {"type": str, "call_id": str, "name": str, "arguments": str},
        {"id": str, "status": str, "namespace": str, "caller": dict, "async": bool},
    ),
    "function_call_output": (
        {"type": str, "call_id": str, "output": str | list},
        {"id": str, "status": str, "name": str, "namespace": str, "caller": dict},
    ),
    "reasoning": ({"type": str, "summary": list}, {"id": str, "content": list, "encrypted_content": str}),
}
SERVER_ITEMS = ("web_search_call", "code_interpreter_call", "mcp_call", "mcp_list_tools", "tool_search_call")
OTHER_ITEMS = ("item_reference", "tool_search_output", "additional_tools", "configuration_update")
ID_PREFIXES = {"message": "msg", "function_call": "fc", "function_call_output": "fc", "reasoning": "rs"}
INPUT_PARTS = ("input_text", "input_image", "input_file")
# An item's id ends with the id of the reasoning that led to it, so a replay can be checked without stored state.
AFTER_REASONING = "0rs0"


def check(request, sim):
    body = request.body
    fields(body, "", {"model": str, "input": str | list}, OPTIONAL)
    reasoning = body.get("reasoning") or {}
    fields(reasoning, "reasoning", {}, dict.fromkeys(("effort", "summary", "context", "mode"), str))
    rules.model(request, reasoning.get("effort"), "reasoning.effort")
    fields(body.get("stream_options") or {}, "stream_options", {}, {"include_obfuscation": bool})
    request.max_tokens = body.get("max_output_tokens")
    need(
        request.max_tokens is None or request.max_tokens >= 16,
        "Invalid 'max_output_tokens': integer below minimum value. "
        f"Expected a value >= 16, but got {request.max_tokens} instead.",
        code="integer_below_min_value",
        param="max_output_tokens",
    )
    previous = body.get("previous_response_id")
    need(not previous, f"Previous response with id '{previous}' not found.", code="previous_response_not_found")
    request.system = body.get("instructions") or ""
    _tools(request, body.get("tools") or (), "tools", sim)
    _text(request, sim)
    items = [{"role": "user", "content": body["input"]}] if isinstance(body["input"], str) else body["input"]
    rules.not_empty(items, "input")
    _items(request, items)
    _added_tools(request, items, sim)
    rules.tool_choice(request)
    _reasoning(request, items, sim)
    _pairing(request, items, sim)


def too_long(size, limit):
    message = "Your input exceeds the context window of this model. Please adjust your input and try again."
    return {"message": message, "code": "context_length_exceeded", "param": "input"}


def _tools(request, tools, place, sim):
    for index, tool in enumerate(tools):
        where = f"{place}[{index}]"
        one_of(tool.get("type"), f"{where}.type", TOOL_TYPES)
        if tool["type"] == "function":
            fields(tool, where, {"type": str, "name": str}, TOOL_OPTIONAL)
            rules.function(request, tool, where, 128, sim)
        elif tool["type"] == "web_search":
            fields(tool, where, {"type": str}, {"filters": dict, "search_context_size": str, "user_location": dict})
            request.server_tools.append("web_search")
        elif tool["type"] == "code_interpreter":
            fields(tool, where, {"type": str, "container": str | dict})
            request.server_tools.append("code_execution")


def _added_tools(request, items, sim):
    for index, item in enumerate(items):
        where = f"input[{index}]"
        if _kind(item) == "additional_tools":
            is_known = sim.tool_additions and rules.generation(request.model) >= (5, 4)
            need(is_known, f"Invalid value for '{where}.type'.", code="invalid_value", param=f"{where}.type")
            fields(item, where, {"type": str, "role": str, "tools": list}, {"id": str})
            one_of(item["role"], f"{where}.role", ("developer",))
            _tools(request, item["tools"], f"{where}.tools", sim)
        elif _kind(item) == "code_interpreter_call":
            need(item["container_id"] in sim.containers, "Container is expired.")


def _text(request, sim):
    text = request.body.get("text") or {}
    fields(text, "text", {}, {"format": dict, "verbosity": str})
    spec = text.get("format") or {"type": "text"}
    one_of(spec.get("type"), "text.format.type", ("text", "json_object", "json_schema"))
    if spec["type"] == "json_schema":
        rules.output_format(request, spec, "text.format", sim)


def _kind(item):
    return item.get("type") or "message"


def _from_model(item):
    return item.get("role") == "assistant" or _kind(item) in ("function_call", "reasoning", *SERVER_ITEMS)


def _items(request, items):
    ids = set()
    for index, item in enumerate(items):
        kind, where = _kind(item), f"input[{index}]"
        one_of(kind, f"{where}.type", (*SHAPES, *SERVER_ITEMS, *OTHER_ITEMS))
        if kind in SHAPES:
            fields(item, where, *SHAPES[kind])
        if kind == "message":
            _message(request, item, where)
        if (own := item.get("id")) is not None:
            prefix = ID_PREFIXES.get(kind, "")
            rules.name(own, f"{where}.id", 64)
            need(own.startswith(prefix), f"Invalid '{where}.id': '{own}'. Expected an ID that begins with '{prefix}'.")
            need(own not in ids, f"Duplicate item found with id {own}. Remove duplicate items from your input.")
            ids.add(own)


def _message(request, item, where):
    role = item["role"]
    one_of(role, f"{where}.role", ("user", "assistant", "system", "developer"))
    _content(
        request, item["content"], f"{where}.content", ("output_text", "refusal") if role == "assistant" else INPUT_PARTS
    )
    if role == "user":
        request.user_texts.append(text_of(item["content"]))
    elif role != "assistant" and not request.user_texts:
        request.system += text_of(item["content"])


def _content(request, content, where, allowed):
    if isinstance(content, str):
        rules.at_most(content, where, rules.MAX_TEXT)
        return
    for index, part in enumerate(content):
        one_of(part.get("type"), f"{where}[{index}].type", allowed)
        if part["type"] in ("input_text", "output_text"):
            optional = {"annotations": list, "logprobs": list, "prompt_cache_breakpoint": dict}
            fields(part, f"{where}[{index}]", {"type": str, "text": str}, optional)
            rules.at_most(part["text"], f"{where}[{index}].text", rules.MAX_TEXT)
            rules.cache_marker(request, part, f"{where}[{index}]")
        elif part["type"] == "input_image":
            fields(part, f"{where}[{index}]", {"type": str, "image_url": str, "detail": str})
            attachments.add_data_url(request, part["image_url"], is_image=True)
        elif part["type"] == "input_file":
            fields(part, f"{where}[{index}]", {"type": str, "filename": str, "file_data": str})
            attachments.add_data_url(request, part["file_data"], part["filename"], is_image=False)


def _reasoning(request, items, sim):
    seen = set()
    for item, following in zip(items, [*items[1:], {}], strict=True):
        kind, own = _kind(item), item.get("id") or ""
        if kind == "item_reference" or (kind == "reasoning" and item.get("encrypted_content") is None):
            need(
                own in sim.stored,
                f"Item with id '{own}' not found. Items are not persisted when `store` is set to false. "
                "Try again with `store` set to true, or remove this item from your input.",
                status=404,
                param="input",
            )
        if kind == "reasoning":
            request.has_reasoning = True
            facts = _decrypt(item, sim)
            seen.add(facts["id"])
            need(
                _from_model(following) and following.get("id") in (None, facts.get("next", following.get("id"))),
                f"Item '{facts['id']}' of type 'reasoning' was provided without its required following item.",
                param="input",
            )
        elif AFTER_REASONING in own:
            source = "rs_" + own.partition(AFTER_REASONING)[2]
            need(
                source in seen,
                f"Item '{own}' of type '{kind}' was provided without its required 'reasoning' item: '{source}'.",
                param="input",
            )


def _decrypt(item, sim):
    if item.get("encrypted_content") is None:
        return {"id": item["id"]}
    facts = sim.signer.open(item["encrypted_content"])
    need(
        facts and "next" in facts and item.get("id") in (None, facts["id"]),
        f"The encrypted content for item {item.get('id')} could not be verified.",
        code="invalid_encrypted_content",
    )
    return facts


def _pairing(request, items, sim):
    seen, waiting = set(), {}
    for index, item in enumerate(items):
        kind, where, call_id = _kind(item), f"input[{index}]", item.get("call_id")
        if _from_model(item):
            request.new_results = []
        if kind == "function_call":
            rules.identifier(call_id, f"{where}.call_id", 64)
            rules.name(item["name"], f"{where}.name", 128)
            need(call_id not in seen, f"Duplicate function call found with call_id {call_id}.", param="input")
            need(
                item.get("namespace") or call_id not in sim.namespaced,
                f"Missing namespace for function_call '{item['name']}'. It does not exist in the default namespace.",
            )
            seen.add(call_id)
            waiting[call_id] = SeenCall(call_id, item["name"], rules.arguments(item["arguments"], f"{where}.arguments"))
            request.calls.append(waiting[call_id])
        elif kind == "function_call_output":
            need(call_id in waiting, f"No tool call found for function call output with call_id {call_id}.")
            _content(request, item["output"], f"{where}.output", INPUT_PARTS)
            request.add_result(waiting.pop(call_id), item["output"])
    if waiting:
        raise Refusal(f"No tool output found for function call {next(iter(waiting))}.", param="input")
