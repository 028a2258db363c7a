"""A call that a person must look at, and the port to their queue."""

from typing import Any, Literal, Protocol

from msgspec import Struct

from app.core.caller import Caller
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
    twins: str
    """The `same_call` name of the calls that wait for this one."""
    resolution: Resolution | None = None


def same_call(caller: Caller, tool: str, arguments: JsonObject) -> str:
    """A name that is equal for calls which repeat each other, however the model spells them."""
    return digest(caller.owner, tool, _plain(arguments))


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _plain(member) for name, member in value.items() if member is not None}
    if isinstance(value, list):
        return list(map(_plain, value))
    return int(value) if isinstance(value, float) and value.is_integer() else value


class EscalationQueue(Protocol):
    async def open(self, escalation: Escalation) -> None:
        """Safe to repeat."""

    async def unresolved(self, call: str) -> str | None:
        """The id of an open escalation about the unknown outcome of this `same_call`."""
