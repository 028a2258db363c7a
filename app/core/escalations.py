"""A call that a person must look at, and the port to their queue."""

from typing import Literal, Protocol

from msgspec import Struct

from app.core.entries import EscalationReason
from app.core.ids import digest
from app.core.jsontext import JsonObject

Verdict = Literal["applied", "not_applied", "unknown"]


class Resolution(Struct, frozen=True):
    outcome: Verdict
    note: str | None
    by: str
    at: float


class Escalation(Struct, frozen=True, kw_only=True):
    id: str
    at: float
    reason: EscalationReason
    tool: str
    backend: str
    arguments: JsonObject
    shown_arguments: JsonObject
    """As the model wrote them. It must not learn the bound ones."""
    call_id: str
    """Also the `Idempotency-Key` that the backend got."""
    turn_id: str
    conversation_id: str
    source: str
    user: str | None
    resolution: Resolution | None = None


def same_call(source: str, user: str | None, tool: str, arguments: JsonObject) -> str:
    """A name that is equal for calls which repeat each other."""
    return digest(source, user, tool, arguments)


class EscalationQueue(Protocol):
    async def open(self, escalation: Escalation) -> None:
        """Safe to repeat."""

    async def unresolved(self, call: str) -> str | None:
        """The id of an open escalation about the unknown outcome of this `same_call`."""
