"""What Anthropic Messages refuses in a request's parameters, tools and cache markers."""

import re

from . import anthropic_history, anthropic_thinking, schemas, strict
from .anthropic_fields import fields, matches, one_of
from .claude_models import traits
from .errors import need
from .request import SeenTool, as_blocks, text_of

VERSIONS = ("2023-06-01", "2026-10-21")
REQUIRED = {"model": str, "max_tokens": int, "messages": list}
OPTIONAL = {
    **dict.fromkeys(("cache_control", "container", "diagnostics", "inference_geo", "service_tier", "speed"), object),
    **dict.fromkeys(("metadata", "output_config", "thinking", "tool_choice"), dict),
    "system": str | list,
    "stop_sequences": list,
    "stream": bool,
    "tools": list,
}
SAMPLING = dict.fromkeys(("temperature", "top_p", "top_k"), int | float)
TOOL_OPTIONAL = {
    **dict.fromkeys(("type", "cache_control", "eager_input_streaming"), object),
    "description": str,
    "strict": bool,
    "defer_loading": bool,
    "input_examples": list,
    "allowed_callers": list,
}
TOOL_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
SERVER_TOOLS = {
    **dict.fromkeys(("web_search_20250305", "web_search_20260209", "web_search_20260318"), "web_search"),
    **dict.fromkeys(
        ("code_execution_20250825", "code_execution_20260120", "code_execution_20260521"), "code_execution"
    ),
}
INLINE_TOOLS_BETA = "inline-tools-2026-09-15"
BINDING_BETA = "thinking-binding-controls-2026-08-01"


def check(request, sim):
    body, version = request.body, request.headers.get("anthropic-version")
    need(version, "anthropic-version: header is required")
    need(version in VERSIONS, f'anthropic-version: "{version}" is not a valid version')
    fields(body, "", REQUIRED, OPTIONAL | SAMPLING if version == VERSIONS[0] else OPTIONAL)
    need(body["max_tokens"] >= 0, "max_tokens: Input should be greater than or equal to 0")
    fields(body.get("metadata", {}), "metadata", {}, {"user_id": object})
    request.max_tokens = body["max_tokens"]
    model = traits(request.model)
    _system(request)
    turns = anthropic_history.check(request)
    tools = [(f"tools.{index}", tool) for index, tool in enumerate(body.get("tools", ()))]
    tools += _added_tools(request, turns, model, sim)
    strict.check_anthropic(_tools(request, tools) + _output(request), model.standard_keywords_only)
    _open_server_calls(request, turns, sim)
    _container(request, sim)
    _thinking(request, model)
    _tool_choice(request, model)
    _cache_markers(body, turns)
    request.binding = anthropic_thinking.check(request, turns, sim.signer)
    need(
        turns[-1].role != "assistant" or model.prefill or request.binding.prefix in sim.paused,
        "This model does not support assistant message prefill. The conversation must end with a user message.",
    )


def too_long(size, limit):
    return {"message": f"prompt is too long: {size} tokens > {limit} maximum"}


def _system(request):
    system = request.body.get("system") or []
    for index, block in enumerate(as_blocks(system)):
        fields(block, f"system.{index}", {"type": str, "text": str}, {"cache_control": object, "citations": object})
        one_of(block["type"], f"system.{index}.type", ("text",))
        anthropic_history.check_text(block["text"], "system")
    request.system = text_of(system)


def _added_tools(request, turns, model, sim):
    for where, block in (entry for turn in turns if turn.role == "system" for entry in turn.blocks):
        need(model.system_messages and sim.tool_additions, f'{where}: Unexpected role "system".')
        if block["type"] == "tool_addition":
            betas = request.headers.get("anthropic-beta", "").split(",")
            need(INLINE_TOOLS_BETA in betas, f"{where}: Input tag 'tool_addition' is not known")
            fields(block["tool"], f"{where}.tool", {"type": str, "definition": dict})
            one_of(block["tool"]["type"], f"{where}.tool.type", ("tool_definition",))
            yield f"{where}.tool.definition", block["tool"]["definition"]


def _open_server_calls(request, turns, sim):
    """A reply that left a server call open is continued with its client's results alone, and with the same tools."""
    last = max((place for place, turn in enumerate(turns) if turn.role == "assistant"), default=None)
    if last is None:
        return
    blocks = [block for _, block in turns[last].blocks]
    closed = {block.get("tool_use_id") for block in blocks}
    for call in (block for block in blocks if block["type"] == "server_tool_use" and block["id"] not in closed):
        said = f"`{call['name']}` tool use with id `{call['id']}` is unfinished"
        for where, block in (entry for turn in turns[last + 1 :] for entry in turn.blocks):
            need(block["type"] == "tool_result", f"{where}: {said}, so only `tool_result` blocks may follow it.")
        tools = list(request.tools)
        need(sim.tools_of_server_calls.get(call["id"], tools) == tools, f"tools: {said}, so they must not change.")


def _container(request, sim):
    if (container := request.body.get("container")) is not None:
        need(request.server_tools, "container: may only be given with the code execution tool")
        need(container in sim.containers, f"Container {container} was not found.", status=404)


def _tools(request, declared):
    tools, strict_schemas, names = request.body.get("tools", []), [], set()
    for place, tool in declared:
        where, name = f"{place}.custom", tool["name"]
        if tool.get("type") in (None, "custom"):
            fields(tool, where, {"name": str, "input_schema": dict}, TOOL_OPTIONAL)
            matches(tool["name"], f"{where}.name", TOOL_NAME)
            schemas.check_anthropic(tool["input_schema"], f"{where}.input_schema")
        else:
            one_of(tool["type"], f"{place}.type", tuple(SERVER_TOOLS))
            fields(tool, place, {"type": str, "name": str}, {**TOOL_OPTIONAL, "max_uses": int})
            one_of(name, f"{place}.name", (SERVER_TOOLS[tool["type"]],))
            request.server_tools.append(name)
        need(name not in names, "tools: Tool names must be unique.")
        names.add(name)
        need(
            not (tool.get("defer_loading") and tool.get("cache_control")),
            f"{where}: Tools with defer_loading cannot have cache_control set.",
        )
        if "input_schema" in tool:
            request.tools[name] = SeenTool(name, tool.get("description"), tool["input_schema"], tool.get("strict"))
        if tool.get("strict"):
            strict_schemas.append((where, tool["input_schema"]))
    need(
        not tools or not all(tool.get("defer_loading") for tool in tools),
        "At least one tool must have defer_loading=false. All tools cannot be deferred.",
    )
    need(len(strict_schemas) <= 20, f"Too many strict tools ({len(strict_schemas)}). The maximum is 20.")
    return strict_schemas


def _output(request):
    config = request.body.get("output_config", {})
    fields(config, "output_config", {}, {"effort": object, "format": object})
    one_of(config.get("effort") or "high", "output_config.effort", ("low", "medium", "high", "xhigh", "max"))
    if config.get("format") is None:
        return []
    fields(config["format"], "output_config.format", {"type": str, "schema": dict})
    one_of(config["format"]["type"], "output_config.format.type", ("json_schema",))
    need("web_search" not in request.server_tools, "Citations cannot be enabled when output format is set.")
    request.output_schema = config["format"]["schema"]
    return [("output_config.format.schema", request.output_schema)]


def _thinking(request, model):
    thinking = request.body.get("thinking")
    if thinking is None:
        return
    kind = thinking.get("type")
    need(kind in model.thinking, f'"thinking.type.{kind}" is not supported for this model.')
    required = {"type": str, "budget_tokens": int} if kind == "enabled" else {"type": str}
    optional = {} if kind == "disabled" else {"display": object}
    if BINDING_BETA in request.headers.get("anthropic-beta", ""):
        optional["block_binding"] = dict
    fields(thinking, f"thinking.{kind}", required, optional)
    if kind == "enabled":
        budget = thinking["budget_tokens"]
        need(budget >= 1024, "thinking.enabled.budget_tokens: Input should be greater than or equal to 1024")
        need(budget < request.max_tokens, "`max_tokens` must be greater than `thinking.budget_tokens`.")
    if kind == "disabled" and model.checks_prefix:
        effort = request.body.get("output_config", {}).get("effort")
        need(effort not in ("xhigh", "max"), f'"thinking.type.disabled" is not supported at effort "{effort}".')


def _tool_choice(request, model):
    choice = request.body.get("tool_choice", {"type": "auto"})
    kind = choice.get("type")
    one_of(kind, "tool_choice.type", ("auto", "any", "tool", "none"))
    required = {"type": str, "name": str} if kind == "tool" else {"type": str}
    fields(choice, f"tool_choice.{kind}", required, {} if kind == "none" else {"disable_parallel_tool_use": bool})
    request.parallel = not choice.get("disable_parallel_tool_use")
    request.tool_choice = {"any": "required", "tool": {"name": choice.get("name")}}.get(kind, kind)
    if kind in ("any", "tool"):
        need(model.forced_choice, 'tool_choice: type "tool" and "any" are not supported for this model.')
        need(
            request.body.get("thinking", {}).get("type") != "enabled",
            "Thinking may not be enabled when tool_choice forces tool use.",
        )
        need(request.tools or request.server_tools, f"tool_choice.{kind} may only be specified while providing tools")
        need(kind == "any" or choice["name"] in request.tools, f"Tool '{choice.get('name')}' not found in tools")


def _cache_markers(body, turns):
    blocks = [(f"tools.{index}", tool) for index, tool in enumerate(body.get("tools", ()))]
    blocks += [(f"system.{index}", block) for index, block in enumerate(as_blocks(body.get("system")))]
    blocks += [entry for turn in turns for entry in turn.blocks]
    ttls = [_ttl(block, f"{where}.cache_control") for where, block in blocks if block.get("cache_control") is not None]
    if body.get("cache_control") is not None:
        automatic = _ttl(body, "cache_control")
        if blocks[-1][1].get("cache_control") is None:
            ttls.append(automatic)
        need(automatic == ttls[-1], "cache_control: The top-level ttl must match the ttl of the last block.")
    need(len(ttls) <= 4, f"A maximum of 4 blocks with cache_control may be provided. Found {len(ttls)}.")
    need(
        "5m" not in ttls or "1h" not in ttls[ttls.index("5m") :],
        "a ttl='1h' cache_control block must not come after a ttl='5m' cache_control block.",
    )


def _ttl(block, where):
    marker = block["cache_control"]
    fields(marker, where, {"type": str}, {"ttl": str})
    one_of(marker["type"], f"{where}.type", ("ephemeral",))
    one_of(marker.get("ttl", "5m"), f"{where}.ttl", ("5m", "1h"))
    return marker.get("ttl", "5m")
