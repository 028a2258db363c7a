"""Each provider's prompt cache, from the content and markers of the requests that it gets.

A token is four characters. Nothing expires and every request finds every entry, so a real cache can only do worse.
"""

import hashlib

from .claude_models import traits
from .openai_rules import generation
from .request import CACHE_MARKERS, as_blocks, canonical
from .steps import Usage
from .wire import dumps

LOOKBACK = 20
OPENAI_MINIMUM = 1024
OPENAI_BREAKPOINTS = 80
OPENAI_STEP = 128


class PromptCache:
    def __init__(self):
        self._entries = set()

    def visit(self, request):
        """Reads and writes as the provider would, and returns the input's usage."""
        running, characters = hashlib.sha256(request.model.encode()), 0
        prefixes, marked, message_ends = [], [], []
        for block, setting, ends_message in _blocks(request):
            text = canonical(block)
            running.update((setting + text).encode())
            characters += len(text)
            if block.keys() & CACHE_MARKERS:
                marked.append(len(prefixes))
            if ends_message:
                message_ends.append(len(prefixes))
            prefixes.append((running.digest(), characters // 4))
        last, total = len(prefixes) - 1, characters // 4
        if request.api == "anthropic":
            marked += [last] if request.body.get("cache_control") else []
            reach = [index for end in marked for index in range(max(0, end - LOOKBACK + 1), end + 1)]
            read, written = self._use(prefixes, reach, marked, traits(request.model).cache_minimum)
        elif generation(request.model) >= (5, 6):
            reach = [*marked, *message_ends[-OPENAI_BREAKPOINTS:]]
            read, written = self._use(prefixes, reach, [*marked[-3:], last], OPENAI_MINIMUM)
        else:
            read, _ = self._use(prefixes, range(last + 1), range(last + 1), OPENAI_MINIMUM)
            read, written = read - read % OPENAI_STEP, 0
        return Usage(input=total - read - written, cache_read=read, cache_write=written)

    def _use(self, prefixes, reach, breakpoints, minimum):
        read = max((prefixes[index][1] for index in reach if prefixes[index][0] in self._entries), default=0)
        kept = dict(prefixes[index] for index in breakpoints if prefixes[index][1] >= minimum)
        self._entries.update(kept)
        return read, max(read, *kept.values(), 0) - read


def _blocks(request):
    """Yields each block in the order of the prompt, the settings whose change loses it, and if it ends a message."""
    body = request.body
    for tool in body.get("tools") or ():
        yield tool, "", False
    for block in as_blocks(body.get("system") or body.get("instructions")):
        yield block, dumps(request.output_schema), False
    setting = dumps([request.output_schema, request.api == "anthropic" and body.get("tool_choice")])
    for message in as_blocks(body.get("messages", body.get("input"))):
        blocks = as_blocks(message.get("content"))
        if rest := {key: value for key, value in message.items() if key not in ("role", "content")}:
            blocks = [*blocks, rest]
        for block in blocks:
            yield block, setting + message.get("role", ""), block is blocks[-1]
