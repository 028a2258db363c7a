"""What Responses and Chat Completions have in common."""

from collections.abc import Iterator

from app.core.jsontext import JsonObject
from app.core.models import ModelRequest, Prompt, Usage
from app.providers import strict
from app.providers.api import token_count


def functions(prompt: Prompt) -> Iterator[JsonObject]:
    for tool in strict.offered(prompt.tools, strict.OPENAI):
        yield {"name": tool.name, "description": tool.description, "parameters": tool.schema, "strict": tool.strict}


def tool_options(request: ModelRequest, named_choice: JsonObject) -> JsonObject:
    options: JsonObject = {}
    if request.prompt.tools:
        if (mode := request.tool_choice.mode) != "auto":
            options["tool_choice"] = {"type": "function"} | named_choice if mode == "tool" else mode
        if not request.parallel_tool_calls:
            options["parallel_tool_calls"] = False
    return options


def read_usage(message: JsonObject, prompt: str, output: str) -> Usage | None:
    if not (usage := message.get("usage")):
        return None
    details = f"{prompt}_details"
    read = token_count(usage, details, "cached_tokens") or token_count(usage, "prompt_cache_hit_tokens")
    written = token_count(usage, details, "cache_write_tokens")
    return Usage(token_count(usage, prompt), token_count(usage, output), read, written)
