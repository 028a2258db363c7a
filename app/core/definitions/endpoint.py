"""A server that speaks one of the three model APIs."""

from pydantic import Field

from app.core.definitions.backend import HeaderSecret, Url
from app.core.definitions.base import Input
from app.core.transcript import Api


class EndpointDefinition(Input):
    api: Api
    base_url: Url | None = None
    """As the SDK takes it. Default: the vendor's own."""
    api_key: HeaderSecret | None = None
    """A server at a `base_url` of its own may need none."""
    idle_seconds: float = Field(60, gt=0)
    """How long a stream may make no progress. Pings are not progress."""
