"""Names that an argument may not take, in any spelling that a backend could read as the same."""

import re
from collections.abc import Iterable

from app.core.definitions.backend import is_credential

_RESERVED_HEADER = re.compile(
    r"(toolgate|proxy|x-forwarded|x-original)-.*|authorization|cookie|host|idempotency-key|traceparent|tracestate"
    r"|content-(length|type|encoding)|accept-encoding|transfer-encoding|connection|keep-alive|upgrade|te|trailer|expect"
    r"|forwarded|x-real-ip|x-rewrite-url|x-(http-)?method(-override)?"
)
_SECRET_NAME = re.compile(
    r"(?<!sort)(?<!page)(key|token|secret|signature|password|passwd|pwd|credentials?|authorization)$|^x?(auth|sig|pass)$"
)
_SECRET_VALUE = re.compile(
    r"^(bearer|basic) \S{8}|(?=[a-z]*[0-9][a-z]*[0-9])(?=[0-9]*[a-z])[a-z0-9]{20}", re.IGNORECASE
)
_SIGN_IN_NAME = re.compile(r"auth(?!or)|secret|passw|passphrase|passcode|credential|(api|access)(key|token)")
_HARMLESS_NAME = re.compile(
    r"(sort|order|group|partition|primary|foreign|row|cache|project|issue|space|mon|don|tur|hoc|joc|whis)key$"
    r"|(type|method|mode|scheme|version|scope|provider)$"
)
_VAGUE_NAME = re.compile(r"^(k|t|code|jwt|sas|bearer|ticket|session|sessionid|sid|appid)$")
_ID_NAME = re.compile(r"id$|^(tenant|project|account|org|organi[sz]ation|workspace|store|shop|fields|select|expand)$")
_RANDOM_VALUE = re.compile(
    r"(?=[A-Za-z]*[0-9][A-Za-z]*[0-9])(?=[0-9]*[A-Za-z])[A-Za-z0-9]{16}|^[0-9a-f]{8}(-[0-9a-f]{4,12}){4}$|^sk[-_]\S{12}"
)
_SEPARATORS = str.maketrans("", "", "_-. ]")


def header_key(name: str) -> str:
    """CGI and its descendants read `A_B` as `A-B`."""
    return name.lower().replace("_", "-")


def is_reserved_header(name: str) -> bool:
    """Whether the header carries credentials, identity, routing or framing, which only the gateway sets."""
    return bool(_RESERVED_HEADER.fullmatch(header_key(name)))


def is_surely_credential(name: str, value: str) -> bool:
    """Narrower than `is_credential`, which only masks: this refuses a tool, and `author=me` must pass."""
    return is_credential(name, value) and bool(_SECRET_NAME.search(folded(name)) or _SECRET_VALUE.search(value))


def is_secret_value(name: str, value: str) -> bool:
    """Whether a value in a backend's URL is to be scrubbed from replies, where `keyword=shoes` would corrupt them."""
    plain = folded(name)
    if _HARMLESS_NAME.search(plain) or value.lower() in ("true", "false", "null", "none"):
        return False
    if _SECRET_NAME.search(plain) or _SIGN_IN_NAME.search(plain) or (_VAGUE_NAME.search(plain) and len(value) >= 16):
        return True
    return not _ID_NAME.search(plain) and bool(_RANDOM_VALUE.search(value))


def folded(name: str) -> str:
    """Frameworks variously ignore case, `_`, `-`, dots, spaces and a final `[]`."""
    return name.casefold().translate(_SEPARATORS).strip("[")


class Taken:
    """Names in a query or a body whose values are settled."""

    def __init__(self, names: Iterable[str]) -> None:
        self._prefixes = tuple(f"{folded(name)}[" for name in names)

    def __contains__(self, name: str) -> bool:
        """`a[b]` clashes with `a` and with `a[b][c]`, but not with `a[c]`."""
        if not self._prefixes:
            return False
        prefix = f"{folded(name)}["
        return prefix.startswith(self._prefixes) or any(taken.startswith(prefix) for taken in self._prefixes)
