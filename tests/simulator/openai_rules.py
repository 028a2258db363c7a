"""The rules that Responses and Chat Completions share, in the words of OpenAI's validator."""

import re

from . import schemas, strict
from .errors import Refusal, need
from .request import SeenTool
from .wire import parse

NAME = re.compile(r"[a-zA-Z0-9_-]+")
NOUNS = {str: "a string", int: "an integer", bool: "a boolean", list: "an array", dict: "an object"}
EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
RETIRED = {
    *("gpt-5", "gpt-5-mini", "gpt-5-nano", "gpt-4.1-nano", "gpt-4", "gpt-3.5-turbo"),
    *("o1", "o3", "o3-mini", "o4-mini"),
}
ALWAYS_REASONING = ("gpt-6-astra", "gpt-6.1-sol")
MAX_TEXT = 10_485_760
COMMON = {
    **dict.fromkeys(("prompt_cache_key", "prompt_cache_retention", "safety_identifier", "service_tier", "user"), str),
    **dict.fromkeys(("metadata", "moderation", "prompt_cache_options", "stream_options"), dict),
    **dict.fromkeys(("parallel_tool_calls", "store", "stream"), bool),
    **dict.fromkeys(("temperature", "top_p", "top_logprobs"), int | float),
    "tools": list,
    "tool_choice": str | dict,
}


def fields(value, where, required, optional=None):
    """Both tables map a field to its type. An optional field may be null."""
    need(isinstance(value, dict), f"Invalid type for '{where}': expected an object.", code="invalid_type", param=where)
    prefix = f"{where}." if where else ""
    for key in required:
        if key not in value:
            param = prefix + key
            raise Refusal(f"Missing required parameter: '{param}'.", code="missing_required_parameter", param=param)
    for key, item in value.items():
        kind, param = required.get(key) or (optional or {}).get(key), prefix + key
        if kind is None:
            raise Refusal(f"Unknown parameter: '{param}'.", code="unknown_parameter", param=param)
        if not isinstance(item, kind) and (item is not None or key in required):
            expected = NOUNS.get(kind, "another type")
            raise Refusal(f"Invalid type for '{param}': expected {expected}.", code="invalid_type", param=param)


def one_of(value, where, choices):
    if value not in choices:
        message = f"Invalid value: {value!r}. Supported values are: {', '.join(map(repr, choices))}."
        raise Refusal(message, code="invalid_value", param=where)


def at_most(value, where, limit):
    if len(value) > limit:
        noun, article = ("string", "a") if isinstance(value, str) else ("array", "an")
        raise Refusal(
            f"Invalid '{where}': {noun} too long. Expected {article} {noun} with maximum length {limit}, "
            f"but got {article} {noun} with length {len(value)} instead.",
            code=f"{noun}_above_max_length",
            param=where,
        )


def not_empty(value, where):
    if not value:
        noun, article = ("string", "a") if isinstance(value, str) else ("array", "an")
        raise Refusal(
            f"Invalid '{where}': empty {noun}. Expected {article} {noun} with minimum length 1, "
            f"but got an empty {noun} instead.",
            code=f"empty_{noun}",
            param=where,
        )


def identifier(value, where, limit):
    not_empty(value, where)
    at_most(value, where, limit)


def name(value, where, limit):
    identifier(value, where, limit)
    need(
        NAME.fullmatch(value),
        f"Invalid '{where}': string does not match pattern. Expected a string that matches the pattern "
        f"'^{NAME.pattern}$'.",
        code="invalid_value",
        param=where,
    )


def arguments(text, where):
    """OpenAI itself lets bad arguments pass, but servers that copy its API do not."""
    try:
        value = parse(text)
    except ValueError:
        value = None
    need(isinstance(value, dict), f"Invalid '{where}': invalid tool call arguments.", code="invalid_value", param=where)
    return value


def generation(model):
    """(5, 4) for gpt-5.4-mini, and (0, 0) for a model that is not OpenAI's."""
    match = re.match(r"gpt-(\d+)(?:\.(\d+))?", model)
    return (int(match[1]), int(match[2] or 0)) if match else (0, 0)


def model(request, effort, where):
    need(
        request.model not in RETIRED,
        f"The model `{request.model}` does not exist or you do not have access to it.",
        status=404,
        code="model_not_found",
    )
    if effort is not None:
        one_of(effort, where, EFFORTS[1:] if request.model in ALWAYS_REASONING else EFFORTS)
    at_most(request.body.get("prompt_cache_key") or "", "prompt_cache_key", 64)
    if generation(request.model) >= (5, 0) and effort != "none":
        for key in ("temperature", "top_p"):
            if request.body.get(key) is not None:
                unsupported(key)


def cache_marker(request, part, where):
    if (marker := part.get("prompt_cache_breakpoint")) is not None:
        if generation(request.model) < (5, 6):
            unsupported("prompt_cache_breakpoint")
        fields(marker, f"{where}.prompt_cache_breakpoint", {"mode": str}, {"ttl": str})
        one_of(marker["mode"], f"{where}.prompt_cache_breakpoint.mode", ("explicit",))


def unsupported(key, advice=""):
    message = f"Unsupported parameter: '{key}' is not supported with this model.{advice}"
    raise Refusal(message, code="unsupported_parameter", param=key)


def function(request, tool, where, name_limit, sim):
    name(tool["name"], f"{where}.name", name_limit)
    need(tool["name"] not in request.tools, f"Duplicate function name: '{tool['name']}'.", param=f"{where}.name")
    seen = SeenTool(tool["name"], tool.get("description"), tool.get("parameters"), tool.get("strict"))
    request.tools[seen.name] = seen
    if seen.schema is not None:
        details = {"code": "invalid_function_parameters", "param": f"{where}.parameters"}
        _schema(seen.schema, seen.strict, f"function '{seen.name}'", sim, details)


def output_format(request, spec, where, sim):
    fields(spec, where, {"name": str, "schema": dict}, {"type": str, "description": str, "strict": bool})
    name(spec["name"], f"{where}.name", 64)
    request.output_schema = spec["schema"]
    details = {"code": "invalid_json_schema", "param": f"{where}.schema"}
    _schema(spec["schema"], spec.get("strict"), f"response_format '{spec['name']}'", sim, details)


def _schema(schema, is_strict, subject, sim, details):
    try:
        schemas.check_openai(schema, sim.rejected_keywords)
        if is_strict:
            strict.check_openai(schema)
    except Refusal as refusal:
        raise Refusal(f"Invalid schema for {subject}: {refusal}", **details) from None


def tool_choice(request):
    request.parallel = request.body.get("parallel_tool_calls") is not False
    choice, nested = request.body.get("tool_choice") or "auto", request.api == "chat"
    if isinstance(choice, str):
        one_of(choice, "tool_choice", ("auto", "required", "none"))
        need(
            choice != "required" or request.body.get("tools"), "Tool choice 'required' must be specified with 'tools'."
        )
        request.tool_choice = choice
        return
    kind = choice.get("type")
    one_of(kind, "tool_choice.type", ("function", "allowed_tools"))
    shape = {"name": str} if kind == "function" else {"mode": str, "tools": list}
    fields(choice, "tool_choice", {"type": str, **({kind: dict} if nested else shape)})
    if nested:
        choice = choice[kind]
        fields(choice, f"tool_choice.{kind}", shape)
    if kind == "function":
        need(choice["name"] in request.tools, f"Tool choice '{choice['name']}' not found in 'tools' parameter.")
    request.tool_choice = {"name": choice["name"]} if kind == "function" else choice["mode"]
