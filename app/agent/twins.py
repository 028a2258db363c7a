"""Keeps a write back while the same one, from any conversation or replica, has no known outcome."""

import asyncio
import time
from dataclasses import dataclass

from app.agent.journal import Journal
from app.agent.run import Run
from app.core.calls import CallRefused
from app.core.escalations import EscalationQueue
from app.core.ids import journal_of
from app.core.records import Codec
from app.core.store import Document, Store

_SPARE_SECONDS = 600
"""Beyond the turn's deadline, so that a hold outlasts a slow takeover."""
_HOLDERS: Codec[tuple[str, str]] = Codec(tuple[str, str])
"""A turn's id and a call's."""


class HeldBack(CallRefused):
    def __init__(self, escalation_id: str) -> None:
        message = "The same call was sent earlier, with an unknown outcome. It waits until a person has checked."
        super().__init__("outcome_unknown", message)
        self.escalation_id = escalation_id


@dataclass(frozen=True, slots=True)
class TwinGuard:
    """`twins` is always a `same_call` name."""

    store: Store
    escalations: EscalationQueue

    async def refuse_if_unresolved(self, run: Run, twins: str) -> None:
        if escalation_id := await run.insist(lambda: self.escalations.unresolved(twins)):
            raise HeldBack(escalation_id)

    async def hold(self, run: Run, twins: str, call_id: str, timeout_seconds: float) -> bool:
        """True if the call may go now. False after waiting for its twin, since its check is then out of date."""
        seconds = max(0.0, run.turn.deadline - time.time()) + timeout_seconds + _SPARE_SECONDS
        if not await run.insist(lambda: self._take(twins, (run.turn.id, call_id), seconds)):
            await run.unless_interrupted(self._until_free(run, twins), run.turn.deadline - time.time())
            return False
        await self.refuse_if_unresolved(run, twins)
        return True

    async def release(self, run: Run, twins: str, call_id: str) -> None:
        """Only after any escalation is open, which then holds the twins back."""
        if (held := await self._current_hold(run, twins)) is None:
            return
        _, holding_call = _HOLDERS.decode(held.value)
        if holding_call == call_id:
            await self._end(run, twins, held)

    async def _current_hold(self, run: Run, twins: str) -> Document | None:
        return await run.insist(lambda: self.store.get(_key(twins)))

    async def _take(self, twins: str, holder: tuple[str, str], seconds: float) -> bool:
        record = _HOLDERS.encode(holder)
        if await self.store.put(_key(twins), record, if_version="", ttl=seconds):
            return True
        return (held := await self.store.get(_key(twins))) is not None and held.value == record

    async def _until_free(self, run: Run, twins: str) -> None:
        """The holder's journal says when it is done, so a crash cannot leave a hold standing."""
        if (held := await self._current_hold(run, twins)) is None:
            return None
        turn_id, call_id = _HOLDERS.decode(held.value)
        journal = Journal(journal_of(turn_id) or "")
        while True:
            await run.insist(lambda: journal.catch_up(self.store))
            turn = journal.conversation.find_turn(turn_id)
            if not (turn and turn.is_running and call_id in turn.calls) or turn.calls[call_id].finished:
                return await self._end(run, twins, held)
            await asyncio.sleep(0.05)

    async def _end(self, run: Run, twins: str, held: Document) -> None:
        """Lets it expire at once. Unlike a delete, this cannot hit a hold that another call has taken meanwhile."""
        await run.insist(lambda: self.store.put(_key(twins), held.value, if_version=held.version, ttl=0.001))


def _key(twins: str) -> str:
    return f"sending/{twins}"
