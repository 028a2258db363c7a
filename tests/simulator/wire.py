"""JSON and server-sent events. The standard json module keeps big integers and lone surrogates intact."""

import json
import math
import re
import secrets
from dataclasses import dataclass

SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")
SPLICE = secrets.token_hex(16)


@dataclass
class Verbatim:
    """Text that takes the place of a JSON value, whether or not it is one."""

    text: str


def _finite(text):
    number = float(text)
    if not math.isfinite(number):
        raise ValueError(f"{text[:20]} is not a finite number")
    return number


def parse(text):
    """Parses strict JSON, or raises ValueError."""
    try:
        value = json.loads(text, parse_constant=_finite, parse_float=_finite)
        if SURROGATE_ESCAPE.search(text):
            dumps(value).encode()
    except RecursionError:
        raise ValueError("nesting is too deep") from None
    except UnicodeEncodeError:
        raise ValueError("no low surrogate in string") from None
    return value


def dumps(value):
    spliced = []

    def mark(verbatim):
        spliced.append(verbatim.text)
        return SPLICE

    first, *rest = json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=mark).split(f'"{SPLICE}"')
    return first + "".join(text + tail for text, tail in zip(spliced, rest, strict=True))


def encode(value):
    # A lone surrogate has no UTF-8 form, and its Python escape happens to be its JSON escape.
    return dumps(value).encode("utf-8", "backslashreplace")


def data_event(value):
    return b"data: " + encode(value) + b"\n\n"


def named_event(kind, **fields):
    return f"event: {kind}\n".encode() + data_event({"type": kind, **fields})


def new_id(prefix):
    return prefix + secrets.token_hex(12)
