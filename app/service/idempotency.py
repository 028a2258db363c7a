"""What an `Idempotency-Key` stands for: one request body, and the one turn that answers it."""

import asyncio

from msgspec import Struct

from app.core.caller import Caller
from app.core.errors import Invalid, StoreUnavailable
from app.core.ids import digest
from app.core.records import Codec
from app.core.store import Store

KEPT_SECONDS = 7 * 86_400


class Claim(Struct, frozen=True):
    request: str
    conversation_id: str
    turn_id: str


_CLAIMS: Codec[Claim] = Codec(Claim)


async def first_claim(store: Store, caller: Caller, key: str, claim: Claim) -> Claim:
    """The claim that was first made with this key: `claim`, if there was none."""
    name = _claims_of(caller.user) + digest(caller.owner, key)
    if await store.put(name, _CLAIMS.encode(claim), if_version="", ttl=KEPT_SECONDS):
        return claim
    if (document := await store.get(name)) is None:
        raise StoreUnavailable
    first = _CLAIMS.decode(document.value)
    if first.request != claim.request:
        raise Invalid("Idempotency-Key", "was used with another request", code="idempotency_key_reused")
    return first


async def erase_claims(store: Store, user: str) -> int:
    erased = 0
    async for batch in store.scan("document", _claims_of(user)):
        erased += len(await asyncio.gather(*(store.delete(claim.name) for claim in batch)))
    return erased


def _claims_of(user: str | None) -> str:
    return f"idempotency/{digest(user)}/"
