"""What Anthropic Messages refuses in `messages`: block shapes, empty content and pairing."""

import re
from dataclasses import dataclass
from itertools import takewhile

from . import attachments
from .anthropic_fields import fields, matches, one_of
from .errors import Refusal, need
from .request import SeenCall, as_blocks

CALL_ID = re.compile(r"[a-zA-Z0-9_-]+")
THINKING = ("thinking", "redacted_thinking")
SERVER_RESULTS = tuple(
    f"{tool}_tool_result"
    for tool in (
        *("web_search", "web_fetch", "tool_search", "mcp"),
        *("code_execution", "bash_code_execution", "text_editor_code_execution"),
    )
)
BLOCK_TYPES = {
    "user": ("text", "image", "document", "search_result", "tool_result", "container_upload"),
    "assistant": ("text", "tool_use", "server_tool_use", "mcp_tool_use", *THINKING, *SERVER_RESULTS),
    "system": ("text", "tool_addition", "tool_removal"),
}
RESULT_BLOCK_TYPES = ("text", "image", "document", "search_result", "tool_reference")
SHAPES = {
    "text": ({"type": str, "text": str}, {"cache_control": object, "citations": object}),
    "image": ({"type": str, "source": dict}, {"cache_control": object}),
    "document": ({"type": str, "source": dict}, {"cache_control": object, "title": str, "citations": dict}),
    "tool_addition": ({"type": str, "tool": dict}, {"cache_control": object}),
    "thinking": ({"type": str, "thinking": str, "signature": str}, {}),
    "redacted_thinking": ({"type": str, "data": str}, {}),
    "tool_use": (
        {"type": str, "id": str, "name": str, "input": dict},
        {"cache_control": object, "caller": dict, "toolset_name": object},
    ),
    "tool_result": (
        {"type": str, "tool_use_id": str},
        {"content": str | list, "is_error": bool, "cache_control": object, "status": object, "toolset_name": object},
    ),
}
# The limit on declared names is 64. Past calls get the most that the API has been seen to take.
CALLED_NAME = re.compile(r"[a-zA-Z0-9_-]{1,128}")


@dataclass
class Turn:
    """Neighbouring messages of one role, which the API reads as one."""

    role: str
    index: int
    blocks: list  # (location, block)


def check(request):
    turns = _turns(request.body["messages"])
    _pairing(request, turns)
    for turn in turns:
        if turn.role == "user":
            request.user_texts += [block["text"] for _, block in turn.blocks if block["type"] == "text"]
            _attachments(request, turn)
        elif turn.blocks and turn.blocks[-1][1]["type"] == "thinking":
            raise Refusal(f"messages.{turn.index}: The final block in an assistant message cannot be `thinking`.")
    return turns


def _attachments(request, turn):
    for where, block in turn.blocks:
        if block["type"] in ("image", "document"):
            source = block["source"]
            fields(source, f"{where}.source", {"type": str, "media_type": str, "data": str})
            one_of(source["type"], f"{where}.source.type", ("base64",))
            is_image = block["type"] == "image"
            attachments.add(request, source["media_type"], source["data"], block.get("title"), is_image=is_image)


def check_text(text, where):
    need(text, f"{where}: text content blocks must be non-empty")
    need(not text.isspace(), f"{where}: text content blocks must contain non-whitespace text")


def _turns(messages):
    need(messages, "messages: at least one message is required")
    need(len(messages) <= 100_000, "messages: List should have at most 100000 items")
    turns = []
    for index, message in enumerate(messages):
        where = f"messages.{index}"
        fields(message, where, {"role": str, "content": str | list})
        role = message["role"]
        one_of(role, f"{where}.role", tuple(BLOCK_TYPES))
        need(
            role != "system" or (turns and turns[-1].role != "assistant"),
            f'{where}: a "system" message must follow a user message. Use the top-level `system` parameter.',
        )
        need(
            role != "user" or not turns or turns[-1].role != "system",
            f'{where}: a "system" message must be last, or be followed by an assistant message.',
        )
        need(message["content"] or role == "assistant", f"{where}: {role} messages must have non-empty content")
        if not turns or turns[-1].role != role:
            turns.append(Turn(role, index, []))
        for position, block in enumerate(as_blocks(message["content"])):
            _block(block, f"{where}.content.{position}", BLOCK_TYPES[role])
            turns[-1].blocks.append((f"{where}.content.{position}", block))
    return turns


def _block(block, where, allowed):
    kind = block.get("type")
    one_of(kind, f"{where}.type", allowed)
    where = f"{where}.{kind}"
    if kind in SHAPES:
        fields(block, where, *SHAPES[kind])
    if kind == "text":
        check_text(block["text"], "messages")
        need(not block.get("citations") or "tool_use" in allowed, f"{where}.citations: Extra inputs are not permitted")
    elif kind == "tool_use":
        matches(block["id"], f"{where}.id", CALL_ID)
        matches(block["name"], f"{where}.name", CALLED_NAME)
    elif kind == "tool_result":
        _result(block, where)


def _result(block, where):
    matches(block["tool_use_id"], f"{where}.tool_use_id", CALL_ID)
    content = block.get("content", "")
    parts = content if isinstance(content, list) else []
    for index, part in enumerate(parts):
        _block(part, f"{where}.content.{index}", RESULT_BLOCK_TYPES)
        need(not part.get("cache_control"), f"{where}: cache_control may not be specified within `tool_result.content`")
    if block.get("is_error"):
        need(content, f"{where}: content cannot be empty if `is_error` is true")
        need(
            all(part["type"] == "text" for part in parts),
            f"{where}: all content must be type `text` if `is_error` is true",
        )
        need(not block.get("status"), f"{where}: `status` cannot be combined with `is_error`")


def _pairing(request, turns):
    seen, waiting, asked_at = set(), {}, 0
    for turn in turns:
        _results(request, turn, waiting, asked_at)
        waiting, asked_at = {}, turn.index
        if turn.role == "assistant":
            request.new_results = []
            _server_calls(turn, is_last=turn is turns[-1])
        for where, block in turn.blocks:
            if block["type"] == "tool_use":
                need(block["id"] not in seen, f"{where}: `tool_use` ids must be unique")
                seen.add(block["id"])
                waiting[block["id"]] = SeenCall(block["id"], block["name"], block["input"])
        request.calls += waiting.values()
    _all_answered(list(waiting), asked_at)


def _results(request, turn, waiting, asked_at):
    answered = set()
    for where, block in turn.blocks:
        if block["type"] != "tool_result":
            continue
        call_id = block["tool_use_id"]
        need(
            call_id in waiting,
            f"{where}: unexpected `tool_use_id` found in `tool_result` blocks: {call_id}. Each `tool_result` "
            "block must have a corresponding `tool_use` block in the previous message.",
        )
        need(
            call_id not in answered,
            f"{where}: each tool_use must have a single result. Found multiple `tool_result` blocks with id: {call_id}",
        )
        answered.add(call_id)
        request.add_result(waiting[call_id], block.get("content"), block.get("is_error", False))
    leading = takewhile(lambda block: block["type"] == "tool_result", (block for _, block in turn.blocks))
    in_time = {block["tool_use_id"] for block in leading}
    _all_answered([call_id for call_id in waiting if call_id not in in_time], asked_at)


def _all_answered(missing, index):
    need(
        not missing,
        f"messages.{index}: `tool_use` ids were found without `tool_result` blocks immediately after: "
        f"{', '.join(missing)}. Each `tool_use` block must have a corresponding `tool_result` block "
        "in the next message.",
    )


def _server_calls(turn, is_last):
    blocks = [block for _, block in turn.blocks]
    # A server call may stay open while the turn is paused or waits for the client's results.
    if is_last or any(block["type"] == "tool_use" for block in blocks):
        return
    closed = {block.get("tool_use_id") for block in blocks}
    for block in blocks:
        if block["type"] == "server_tool_use" and block["id"] not in closed:
            raise Refusal(
                f"messages.{turn.index}: `{block['name']}` tool use with id `{block['id']}` was found without a "
                f"corresponding `{block['name']}_tool_result` block"
            )
