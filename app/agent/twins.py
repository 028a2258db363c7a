"""Keeps a write back while the same one, from any conversation or replica, has no known outcome."""

import asyncio
import time
from dataclasses import dataclass

from app.agent.journal import Journals
from app.agent.run import Run
from app.core.calls import CallRefused
from app.core.escalations import EscalationQueue
from app.core.ids import digest, journal_of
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
    """`twins` is always a `same_call` name.

    A hold is never released. It ends when its holder's journal has the call's result, so a crash cannot leave one
    standing. By then any escalation is open, and holds the twins back in its place.
    """

    store: Store
    journals: Journals
    escalations: EscalationQueue

    async def refuse_if_unresolved(self, run: Run, twins: str) -> None:
        if escalation_id := await run.insist(lambda: self.escalations.unresolved(twins)):
            raise HeldBack(escalation_id)

    async def hold(self, run: Run, twins: str, call_id: str, timeout_seconds: float) -> bool:
        """True if the call may go now. False after waiting for its twin, since its check is then out of date."""
        key, record = holds_of(run.turn.caller.user) + twins, _HOLDERS.encode((run.turn.id, call_id))
        seconds = max(0.0, run.turn.deadline - time.time()) + timeout_seconds + _SPARE_SECONDS
        if not await run.insist(lambda: self._take(run, key, record, seconds)):
            await run.unless_interrupted(self._until_free(run, key), run.turn.deadline - time.time())
            return False
        await self.refuse_if_unresolved(run, twins)
        return True

    async def _take(self, run: Run, key: str, record: bytes, seconds: float) -> bool:
        if await self.store.put(key, record, if_version="", ttl=seconds):
            return True
        if (held := await self.store.get(key)) is None:
            return False
        if held.value == record:
            return True
        return await self._has_ended(run, held) and await self.store.put(
            key, record, if_version=held.version, ttl=seconds
        )

    async def _until_free(self, run: Run, key: str) -> None:
        if held := await run.insist(lambda: self.store.get(key)):
            while not await run.insist(lambda: self._has_ended(run, held)):  # noqa: ASYNC110
                await asyncio.sleep(0.05)

    async def _has_ended(self, run: Run, held: Document) -> bool:
        turn_id, call_id = _HOLDERS.decode(held.value)
        name = journal_of(turn_id) or ""
        conversation = run.journal.conversation if name == run.journal.name else await self.journals.look(name)
        turn = conversation.find_turn(turn_id)
        return not (turn and turn.is_running and call_id in turn.calls) or turn.calls[call_id].finished is not None


def holds_of(user: str | None) -> str:
    return f"sending/{digest(user)}/"
