"""Who a turn speaks for."""

from msgspec import Struct

from app.core.jsontext import JsonObject


class Caller(Struct, frozen=True, omit_defaults=True):
    """Verified by the gateway; nothing that a model or a tool says can change it."""

    source: str
    """`key:<name>` or `issuer:<issuer>`. With `user`, it is the owner of a conversation."""
    user: str | None = None
    claims: JsonObject = {}
