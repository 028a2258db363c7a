"""Guesses whether a fixed value in a URL or a header is a secret. Each use has its own cost of guessing wrong."""

import re

from app.core.definitions.backend import is_credential
from app.tools.request.names import folded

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
