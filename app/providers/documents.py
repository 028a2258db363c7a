"""A provider's JSON, read so that a model's bad arguments spoil one call and not the whole reply."""

import json
import re
from typing import Any

import msgspec

from app.core.jsontext import JsonObject

# Above this size, the scan for arguments could hold up the event loop.
_MAX_SCANNED_BYTES = 2**19
_TOKEN = re.compile(r'("(?:input|arguments)"\s*+:\s*+)(?=[\[{])|"(?:[^"\\]++|\\.)*+"?|([\[{]++)|([\]}]++)', re.DOTALL)

decode_strictly = msgspec.json.Decoder(JsonObject).decode
STRICT_ERRORS = (msgspec.DecodeError, UnicodeError, RecursionError)


def decode_leniently(data: bytes) -> Any:
    """For what `decode_strictly` refuses. Lone surrogates stay, as the next delta may hold the other half."""
    text = data.decode("utf-8-sig", "replace")
    return json.loads(_quote_arguments(text) if len(data) <= _MAX_SCANNED_BYTES else text)


def _quote_arguments(text: str) -> str:
    """Turns arguments that came as an object into JSON text, to be judged later and on their own."""
    pieces, copied, depth = [], 0, 0
    start: int | None = None
    for token in _TOKEN.finditer(text):
        if start is None:
            start = token.end() if token[1] else None
        elif token[2]:
            depth += len(token[2])
        elif token[3] and (depth := depth - len(token[3])) <= 0:
            end = token.end() + depth
            pieces += [text[copied:start], json.dumps(text[start:end])]
            copied, start, depth = end, None, 0
    return "".join([*pieces, text[copied:]])
