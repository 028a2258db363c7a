"""Reading a body that holds a whole chat. Earlier messages stay unparsed bytes unless they are needed."""

import codecs
from collections.abc import Iterable, Sequence
from typing import Any, Generic, TypeVar

import msgspec

from app.core.definitions.base import parse
from app.core.errors import Invalid
from app.core.jsontext import BadJson, JsonObject, dumps, loads
from app.core.requests import ChatRequest

T = TypeVar("T")

NULL = msgspec.Raw(b"null")

Said = tuple[str, str]
"""A role, and a message's text."""


class Reader(Generic[T]):
    def __init__(self, kind: Any, field: str = "") -> None:
        self._decoder: msgspec.json.Decoder[T] = msgspec.json.Decoder(kind)
        self._field = field

    def __call__(self, text: bytes | msgspec.Raw) -> T:
        try:
            try:
                return self._decoder.decode(text)
            except msgspec.ValidationError:
                raise
            except (msgspec.DecodeError, UnicodeError, RecursionError):
                # The slower parser mends half an emoji, which a browser can leave in a message, or names the fault.
                return self._decoder.decode(dumps(loads(bytes(text).removeprefix(codecs.BOM_UTF8))))
        except msgspec.ValidationError as error:
            reason, _, path = str(error).partition(" - at `$")
            raise Invalid(f"{self._field}{path.removesuffix('`')}".lstrip("."), reason) from None
        except BadJson as error:
            raise Invalid("", f"The body is not valid JSON: {error}.", code="invalid_json") from None


def attachment(url: str, name: str | None = None) -> JsonObject:
    head, comma, data = url.partition(",")
    kind = head.lower()
    if not (comma and kind.startswith("data:") and kind.endswith(";base64")):
        raise Invalid("attachments", "must be base64 `data:` URLs; the gateway fetches no address")
    return {"media_type": kind[5:].partition(";")[0].replace("/jpg", "/jpeg"), "data": data, "name": name}


def chat_request(message: str, attachments: Sequence[JsonObject], **fields: Any) -> ChatRequest:
    """Through the checks of `/chat`, so that its limits hold for every protocol."""
    return parse(ChatRequest, {"message": message, "attachments": attachments, **fields})


def exchanges(newest_first: Iterable[Said], most_bytes: int) -> tuple[tuple[str, str], ...]:
    """The latest messages and answers that fit, in their order. Only the text of users and assistants counts."""
    pairs: list[tuple[str, str]] = []
    for role, text in newest_first:
        if role not in ("user", "assistant") or not text or text.isspace():
            continue
        if (most_bytes := most_bytes - len(text.encode())) < 0:
            break
        if not pairs or (role == "assistant" and pairs[-1][0]):
            pairs.append(("", ""))
        asked, answered = pairs[-1]
        pairs[-1] = (_before(text, asked), answered) if role == "user" else (asked, _before(text, answered))
    # Providers need both halves, and a client's greeting or unanswered message has only one.
    return tuple([(asked or "[No message.]", answered or "[No answer.]") for asked, answered in reversed(pairs)])


def _before(text: str, later: str) -> str:
    return f"{text}\n\n{later}" if later else text
