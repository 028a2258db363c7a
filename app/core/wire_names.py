"""Names in a request: which are legal, which a backend could read as the same, and which are the gateway's."""

import re

TOKEN = r"[A-Za-z0-9!#$%&'*+.^_`|~-]"

is_token = re.compile(f"{TOKEN}+").fullmatch
is_header_value = re.compile(r"([!-~]([ -~]*[!-~])?)?").fullmatch

_GATEWAYS_OWN = re.compile(
    r"toolgate-.*|host|idempotency-key|traceparent|tracestate|content-(length|type|encoding)|accept-encoding"
    r"|transfer-encoding|connection|keep-alive|upgrade|te|trailer|expect"
)
_SEPARATORS = str.maketrans("", "", "_-. ]")


def folded(name: str) -> str:
    """Frameworks variously ignore case, `_`, `-`, dots, spaces and a final `[]`."""
    return name.casefold().translate(_SEPARATORS).strip("[")


def header_key(name: str) -> str:
    """CGI and its descendants read `A_B` as `A-B`."""
    return name.lower().replace("_", "-")


def is_gateways_header(name: str) -> bool:
    """Whether it routes or frames a request, or names its user or call. Not even a backend's secret goes there."""
    return bool(_GATEWAYS_OWN.fullmatch(header_key(name)))
