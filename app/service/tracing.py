"""Starts turns in a trace. It takes the plain opener's place only while spans are exported."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from app.core.entries import TurnStarted
from app.core.principal import Principal
from app.core.requests import ChatRequest
from app.service.opening import Context, Opener


@dataclass(frozen=True, slots=True)
class TracedOpener(Opener):
    begin_trace: Callable[[str, str | None], str]

    async def start_of(
        self, principal: Principal, request: ChatRequest, context: Context, *others: Any, **named: Any
    ) -> TurnStarted:
        started = await Opener.start_of(self, principal, request, context, *others, **named)
        return replace(started, traceparent=self.begin_trace(started.turn_id, context.traceparent))
