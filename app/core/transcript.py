"""A conversation as a model sees it, shaped like neither vendor."""

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any, Literal

from msgspec import Raw, Struct

from app.core.jsontext import JsonObject

if TYPE_CHECKING:
    from app.core.models import ToolOffer

Api = Literal["anthropic", "responses", "chat"]

Stop = Literal[
    "end_turn",
    "tool_use",
    "pause_turn",
    "empty",
    "max_tokens",
    "context_window",
    "refusal",
    "content_filter",
    "interrupted",
]
"""Why a reply ended. `interrupted` is any other early end that the provider names, or a word that we do not know."""


class Call(Struct, frozen=True, omit_defaults=True):
    id: str
    """The gateway's own, unique everywhere: `call_` and 24 hex digits. Results, approvals and idempotency use it."""
    wire_id: str
    """The id inside `Reply.native`: the provider's own where that was legal and new to the conversation."""
    name: str
    """Always legal for replay."""
    arguments: JsonObject
    problem: str | None = None
    """Why the arguments could not be read. They are then `{}`, and the call is answered without being made."""


class Citation(Struct, frozen=True, omit_defaults=True):
    url: str
    title: str | None = None
    cited_text: str | None = None


class Reply(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """A model's reply, mended so that every provider accepts it back."""

    model: str
    """`<endpoint>:<model id>`, as the agent names it."""
    stop: Stop
    text: str = ""
    calls: tuple[Call, ...] = ()
    """Not empty exactly when `stop` is `tool_use`."""
    origin: str = ""
    """Says which endpoint may get `native` back. Only the providers package reads it."""
    native: Raw = Raw()
    """The provider's own form. Where it is empty, `text` and `calls` are replayed."""
    citations: tuple[Citation, ...] = ()
    provider_stop: str | None = None
    dropped_reasoning: bool = False
    """The provider refused earlier reasoning, so this reply was made without it. It must stay out from now on."""


class Result(Struct, frozen=True):
    content: str
    """Never empty."""
    is_error: bool


class Attachment(Struct, frozen=True, omit_defaults=True):
    media_type: str
    """JPEG, PNG, GIF, WebP or PDF."""
    data: str
    """Base64."""
    name: str | None = None


class UserMessage(Struct, frozen=True):
    text: str
    """Blank only beside attachments."""
    attachments: tuple[Attachment, ...] = ()
    loaded: tuple["ToolOffer", ...] = ()
    """Tools that the model may call from here on. No name is in the prompt or in an earlier item."""


class Step(Struct, frozen=True):
    """A reply with one result for each of its calls, in their order. An unpaired call cannot be expressed."""

    reply: Reply
    results: tuple[Result, ...] = ()
    loaded: tuple["ToolOffer", ...] = ()
    """As for a user's message. They come after the results."""


def plain_answer(text: str) -> Step:
    """An assistant's message that no model wrote."""
    return Step(Reply(model="", stop="end_turn", text=text))


class Transcript:
    """It only grows. To rewrite history, make another."""

    __slots__ = ("encoded", "items", "reasoning_from", "wire_ids")

    def __init__(self, items: list[UserMessage | Step] | None = None) -> None:
        self.items = items or []
        self.reasoning_from = len(self.items)
        """Items before this index were signed under another prefix, so they are replayed without their reasoning."""
        self.wire_ids = {call.wire_id for item in self.items if isinstance(item, Step) for call in item.reply.calls}
        self.encoded: dict[Hashable, Any] = {}
        """Where a provider keeps the bytes that it made of the items so far, so that each is encoded once."""

    def add(self, item: UserMessage | Step) -> None:
        self.items.append(item)
        if isinstance(item, Step):
            self.wire_ids.update(call.wire_id for call in item.reply.calls)

    def without_reasoning(self) -> "Transcript":
        return Transcript(list(self.items))
