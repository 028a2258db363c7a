"""Idempotency keys for clients that retry without one. They are kept in the store, so every replica agrees."""

import time
from dataclasses import dataclass

from msgspec import Struct

from app.core.caller import Caller
from app.core.errors import Conflict
from app.core.ids import digest, random_id
from app.core.records import Codec
from app.core.store import Store

_RETRY_SECONDS = 3600
"""Longer than the OpenAI SDK's three attempts of ten minutes each."""
_RESEND_SECONDS = 30
_OVERTAKING_SECONDS = 5
"""How long before its call a cancellation may arrive."""


class _Attempt(Struct, frozen=True):
    key: str
    mark: str = ""
    """Of the request with its id."""
    overtook_at: float = 0
    """When it came, if it is a retry whose first attempt had not."""
    has_twin: bool = False
    """An equal request came before it, so a retry may be of either."""


class _Cancellation(Struct, frozen=True):
    at: float


_ATTEMPTS: Codec[_Attempt] = Codec(_Attempt)
_CANCELLATIONS: Codec[_Cancellation] = Codec(_Cancellation)


@dataclass(frozen=True, slots=True)
class Retries:
    """`asked` is a digest of the request."""

    store: Store
    caller: Caller

    async def key_of_counted(self, asked: str, *, is_retry: bool, among_strangers: bool) -> str:
        """For a client that says which attempts are retries. Equal requests that are not retries are each run."""
        ours = _Attempt(random_id(), overtook_at=time.time() if is_retry else 0)
        first = await self._first(asked, ours)
        if is_retry and among_strangers and first.has_twin:
            raise Conflict(
                "This retry could be of several equal requests, perhaps of other people, so it was not run. "
                "Send Toolgate-User or Idempotency-Key.",
                code="retry_ambiguous",
            )
        if first is ours or is_retry:
            return first.key
        # A first attempt that was held up on its way can arrive after its own retry.
        is_late = time.time() < first.overtook_at + _RESEND_SECONDS
        latest = _Attempt(first.key) if is_late else _Attempt(ours.key, has_twin=True)
        await self.store.put(self._name(asked), _ATTEMPTS.encode(latest), ttl=_RETRY_SECONDS)
        return latest.key

    async def key_of_uncounted(self, asked: str, request_id: object) -> str:
        """A retry is then a request equal to one that got no answer, or to the caller's last, id and all."""
        mark, last = digest(asked, request_id), await self._read("last")
        if last and last.mark == mark:
            return last.key
        first = await self._first(asked, _Attempt(random_id()))
        await self.store.put(self._name("last"), _ATTEMPTS.encode(_Attempt(first.key, mark)), ttl=_RESEND_SECONDS)
        return first.key

    async def give_up(self, request_id: object) -> None:
        """The client will drop the answer to this request, though it may keep the connection open."""
        cancellation = _CANCELLATIONS.encode(_Cancellation(time.time()))
        await self.store.put(self._name("cancelled", request_id), cancellation, ttl=_RETRY_SECONDS)

    async def answered(self, asked: str, request_id: object, came_at: float) -> None:
        """Sessions use the same ids, so a cancellation counts for every call that had its id at the time."""
        cancelled = await self.store.get(self._name("cancelled", request_id))
        if not cancelled or _CANCELLATIONS.decode(cancelled.value).at < came_at - _OVERTAKING_SECONDS:
            await self.store.delete(self._name(asked))

    async def _first(self, asked: str, ours: _Attempt) -> _Attempt:
        while not await self.store.put(self._name(asked), _ATTEMPTS.encode(ours), if_version="", ttl=_RETRY_SECONDS):
            if first := await self._read(asked):
                return first
        return ours

    async def _read(self, what: str) -> _Attempt | None:
        document = await self.store.get(self._name(what))
        return _ATTEMPTS.decode(document.value) if document else None

    def _name(self, *what: object) -> str:
        return f"attempts/{digest(self.caller.owner, *what)}"
