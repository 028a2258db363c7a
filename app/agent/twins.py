"""Keeps a write back while the same one, from any conversation or replica, has no known outcome."""

import asyncio
import time
from dataclasses import dataclass

from app.agent.run import Run
from app.core.calls import CallRefused
from app.core.escalations import EscalationQueue
from app.core.records import Codec
from app.core.store import Store

_SPARE_SECONDS = 600
"""Beyond the turn's deadline, so that a hold outlasts a slow takeover."""
_HOLDERS: Codec[str] = Codec(str)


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
        if not await run.insist(lambda: self._take(twins, call_id, seconds)):
            await run.unless_interrupted(self._until_free(run, twins), run.turn.deadline - time.time())
            return False
        try:
            await self.refuse_if_unresolved(run, twins)
        except HeldBack:
            await self.release(run, twins, call_id)
            raise
        return True

    async def release(self, run: Run, twins: str, call_id: str) -> None:
        """Only after any escalation is open, which then holds the twins back."""
        if await run.insist(lambda: self._holder(twins)) == call_id:
            await run.insist(lambda: self.store.delete(_key(twins)))

    async def _take(self, twins: str, call_id: str, seconds: float) -> bool:
        is_new = await self.store.put(_key(twins), _HOLDERS.encode(call_id), if_version="", ttl=seconds)
        return is_new or await self._holder(twins) == call_id

    async def _until_free(self, run: Run, twins: str) -> None:
        while await run.insist(lambda: self._holder(twins)):  # noqa: ASYNC110
            await asyncio.sleep(0.05)

    async def _holder(self, twins: str) -> str | None:
        document = await self.store.get(_key(twins))
        return _HOLDERS.decode(document.value) if document else None


def _key(twins: str) -> str:
    return f"sending/{twins}"
