"""Issues and checks the signatures on Anthropic's thinking blocks.

A signature covers its own text, its place in the reply, everything but thinking that came before the reply, and the
thinking block before it. So the oldest thinking can be left out, or all of it, but not a block between others.
"""

import hashlib
from dataclasses import dataclass, field

from .anthropic_history import THINKING
from .claude_models import traits
from .errors import need
from .request import as_blocks, canonical
from .signing import digest
from .steps import Call, RedactedThinking, Thinking
from .wire import new_id

MODIFIED = (
    "`thinking` or `redacted_thinking` blocks in the latest assistant message cannot be modified. "
    "These blocks must remain as they were in the original response."
)
INVALID = "Invalid `signature` in `thinking` block"
UNBOUND = (
    f"{INVALID}. The block is bound to a different conversation. Remove the block, or set "
    '`thinking.block_binding.prefix_mismatch_behavior` to "drop_block".'
)


@dataclass
class Binding:
    prefix: str = ""
    previous: str | None = None
    dropped: list = field(default_factory=list)


def sign(request, parts, signer):
    """Yields a signature for each thinking part in turn."""
    left = sum(isinstance(part, Thinking | RedactedThinking) for part in parts)
    previous, calls, first = request.binding.previous, 0, True
    for part in parts:
        calls += isinstance(part, Call)
        if isinstance(part, Thinking | RedactedThinking):
            own, left = new_id(""), left - 1
            yield signer.seal(
                id=own,
                model=request.model,
                text=digest(part.text),
                prefix=request.binding.prefix,
                previous=previous,
                first=first,
                last=not left,
                calls=calls,
            )
            previous, first = own, False


def check(request, turns, signer):
    running, binding = hashlib.sha256(), Binding()
    for block in [*request.body.get("tools", ()), *as_blocks(request.body.get("system") or [])]:
        running.update(canonical(block).encode())
    latest = next((turn for turn in reversed(turns) if turn.role == "assistant"), None)
    for turn in turns:
        binding.prefix = running.hexdigest()[:24]
        signed = list(_open(turn, signer, turn is latest))
        if turn is latest:
            _unmodified(signed)
        for where, facts, _ in signed:
            request.has_reasoning = True
            _bind(request, binding, where, facts)
        for _, block in turn.blocks:
            if block["type"] not in THINKING:
                running.update((turn.role + canonical(block)).encode())
    # A reply to a paused turn continues that turn, and so shares its prefix.
    if turns[-1] is not latest:
        binding.prefix = running.hexdigest()[:24]
    return binding


def _open(turn, signer, is_latest):
    calls = 0
    for where, block in turn.blocks:
        calls += block["type"] == "tool_use"
        if block["type"] in THINKING:
            facts = signer.open(block.get("signature", block.get("data")))
            need(facts and "prefix" in facts, f"{where}: {INVALID}")
            need(facts["text"] == digest(block.get("thinking", "")), f"{where}: {MODIFIED if is_latest else INVALID}")
            yield where, facts, calls


def _unmodified(signed):
    unfinished = None
    for where, facts, calls in signed:
        in_order = facts["previous"] == unfinished if unfinished else facts["first"]
        need(in_order and facts["calls"] == calls, f"{where}: {MODIFIED}")
        unfinished = None if facts["last"] else facts["id"]
    if signed:
        need(not unfinished, f"{signed[-1][0]}: {MODIFIED}")


def _bind(request, binding, where, facts):
    if facts["model"] != request.model:
        binding.dropped.append({"type": "thinking_dropped", "path": where, "reason": "model_binding_mismatch"})
        return
    intact = facts["prefix"] == binding.prefix and binding.previous in (None, facts["previous"])
    if intact or not traits(request.model).checks_prefix:
        binding.previous = facts["id"]
        return
    behavior = request.body.get("thinking", {}).get("block_binding", {}).get("prefix_mismatch_behavior")
    need(behavior == "drop_block", f"{where}: {UNBOUND}")
    binding.dropped.append({"type": "thinking_dropped", "path": where, "reason": "prefix_binding_mismatch"})
