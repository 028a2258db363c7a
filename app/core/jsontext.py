"""Strict JSON in and out. msgspec keeps long integers digit for digit, which orjson does not."""

import json
from typing import Any

import msgspec

JsonObject = dict[str, Any]

MAX_DEPTH = 64

dumps = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder().decode


class BadJson(ValueError):
    """The message says what is wrong, and quotes none of the text."""


def loads(text: bytes | str) -> Any:
    """Parses text from outside. Lone surrogates become U+FFFD, so the result can always be encoded again."""
    try:
        return _decode(text)
    except msgspec.ValidationError:
        raise BadJson("a number is too large") from None
    except RecursionError:
        raise BadJson("it is nested too deeply") from None
    except (msgspec.DecodeError, UnicodeError) as error:
        # JSON's grammar allows a lone surrogate and msgspec does not; the standard parser tells that from bad syntax.
        try:
            return _decode(well_formed(json.dumps(json.loads(text), ensure_ascii=False)))
        except (ValueError, RecursionError):
            raise BadJson(str(error) if isinstance(error, msgspec.DecodeError) else "it is not UTF-8") from None


def well_formed(text: str) -> str:
    """Joins surrogate pairs and replaces lone halves with U+FFFD."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def is_too_deep(value: Any, limit: int = MAX_DEPTH) -> bool:
    level = [value]
    for _ in range(limit + 1):
        containers = [item.values() if type(item) is dict else item for item in level if type(item) in (dict, list)]
        if not containers:
            return False
        level = [child for container in containers for child in container]
    return True
