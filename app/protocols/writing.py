"""What the event encoders share."""

from collections.abc import Iterable
from typing import Protocol

from app.agent.events import Batch
from app.agent.turn import Turn
from app.core.jsontext import JsonObject, dumps
from app.core.views import TurnView

DONE = b"data: [DONE]\n\n"


class Encoder(Protocol):
    def encode(self, batch: Batch, turn: Turn) -> bytes: ...


def frames(chunks: Iterable[JsonObject]) -> bytes:
    return b"".join([b"data: %b\n\n" % dumps(chunk) for chunk in chunks])


def step_of(turn: Turn, call_id: str) -> int:
    """The number of the model's reply that made this call."""
    return next(step for step, reply in enumerate(turn.replies, 1) if any(call.id == call_id for call in reply.calls))


def summary(view: TurnView) -> JsonObject:
    """The turn as `/chat` gives it, less the text, which the client has in its own form."""
    return {key: value for key, value in view.items() if key not in ("type", "reply")}
