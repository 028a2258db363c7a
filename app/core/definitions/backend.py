"""A team's HTTP service, and how the gateway signs in to it."""

import re
from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, SecretStr, StringConstraints

from app.core.definitions.base import Input

HeaderName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9!#$%&'*+.^_`|~-]{1,128}$")]

MASK = "***"
_CREDENTIAL_NAME = re.compile(r"key|token|secret|sig|pass|pwd|auth|credential|^code$", re.IGNORECASE)


def _check_header_value(secret: SecretStr) -> SecretStr:
    if not re.fullmatch(r"[!-~]([ -~]*[!-~])?", secret.get_secret_value()):
        raise ValueError("must be printable ASCII, with no line break and no space at either end")
    return secret


def check_url(url: str) -> str:
    if re.search(r"[\x00-\x20\x7f\\]", url):
        raise ValueError("must not hold spaces, backslashes or control characters")
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise ValueError("must be an http:// or https:// URL with a host")
    if "@" in parts.netloc or "#" in url:
        raise ValueError("must have no fragment, user name or password")
    return url


Url = Annotated[str, StringConstraints(max_length=2048), AfterValidator(check_url)]
Secret = Annotated[SecretStr, Field(min_length=1, max_length=8192)]
HeaderSecret = Annotated[Secret, AfterValidator(_check_header_value)]


def is_credential(name: str, value: str) -> bool:
    """Whether a fixed query parameter is to be kept secret. `ver=1` is not; `api_key=...` and long values are."""
    return bool(value) and (len(value) >= 20 or bool(_CREDENTIAL_NAME.search(name)))


def mask_url(url: str) -> str:
    address, mark, query = url.partition("?")
    pairs = [(pair, *pair.partition("=")[::2]) for pair in query.split("&")]
    return address + mark + "&".join(f"{name}={MASK}" if is_credential(name, value) else p for p, name, value in pairs)


class BearerAuth(Input):
    type: Literal["bearer"]
    token: HeaderSecret


class HeaderAuth(Input):
    type: Literal["header"]
    name: HeaderName
    value: HeaderSecret


class BasicAuth(Input):
    type: Literal["basic"]
    username: Annotated[str, StringConstraints(pattern=r"^[^:\x00-\x1f]*$", max_length=1024)]
    password: Annotated[SecretStr, Field(max_length=1024)]


class UserJwtAuth(Input):
    """Each request carries a short-lived HS256 token that names the end user."""

    type: Literal["user_jwt"]
    secret: Annotated[SecretStr, Field(min_length=32, max_length=8192)]
    audience: Annotated[str, StringConstraints(min_length=1, max_length=256)] | None = None
    """The token's `aud`. Default: the backend's name."""


Auth = Annotated[BearerAuth | HeaderAuth | BasicAuth | UserJwtAuth, Field(discriminator="type")]


class BackendDefinition(Input):
    base_url: Url
    """Every request goes to this host, under this path, with this query."""
    auth: Auth | None = None
    timeout_seconds: float = Field(10, gt=0, le=600)
    """For each attempt, from queueing to the last byte."""
    max_concurrency: int = Field(100, ge=1, le=10_000)
    """Requests in flight from one replica."""
