"""Names that an argument may not take, in any spelling that a backend could read as the same."""

import re
from collections.abc import Iterable

_RESERVED_HEADER = re.compile(
    r"(toolgate|proxy|x-forwarded|x-original)-.*|authorization|cookie|host|idempotency-key|traceparent|tracestate"
    r"|content-(length|type|encoding)|accept-encoding|transfer-encoding|connection|keep-alive|upgrade|te|trailer|expect"
    r"|forwarded|x-real-ip|x-rewrite-url|x-(http-)?method(-override)?"
)
_SEPARATORS = str.maketrans("", "", "_-. ]")


def header_key(name: str) -> str:
    """CGI and its descendants read `A_B` as `A-B`."""
    return name.lower().replace("_", "-")


def is_reserved_header(name: str) -> bool:
    """Whether the header carries credentials, identity, routing or framing, which only the gateway sets."""
    return bool(_RESERVED_HEADER.fullmatch(header_key(name)))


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
