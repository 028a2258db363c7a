"""A server that speaks one of the three model APIs."""

from typing import Literal
from urllib.parse import urlsplit

from pydantic import Field

from app.core.definitions.backend import HeaderSecret, Url
from app.core.definitions.base import Input
from app.core.models import Need
from app.core.transcript import Api


class Price(Input):
    """US dollars for a million tokens."""

    input: float = Field(ge=0)
    output: float = Field(ge=0)
    cache_read: float | None = Field(None, ge=0)
    """Default: as `input`."""
    cache_write: float | None = Field(None, ge=0)
    """Default: as `input`."""


class EndpointDefinition(Input):
    api: Api
    base_url: Url | None = None
    """As the SDK takes it. Default: the vendor's own."""
    api_key: HeaderSecret | None = None
    """A server at a `base_url` of its own may need none."""
    idle_seconds: float = Field(60, gt=0)
    """How long a stream may make no progress. Pings are not progress."""
    replay_reasoning: bool = True
    """Whether the server gets its own reasoning back. Some demand it, and a few refuse it."""
    forced_tool_choice: bool | None = None
    """Whether its models obey a forced `tool_choice`. Default: as the model's profile says."""
    output_cap_field: Literal["max_tokens", "max_completion_tokens"] | None = None
    """For Chat Completions. Default: `max_completion_tokens` for OpenAI's models, else `max_tokens`."""
    vendor: Literal["anthropic", "openai"] | None = None
    """Says that `base_url` passes requests on to this vendor unchanged, so it is treated as the vendor itself."""
    supports: list[Need] | None = None
    """The attachments and provider-side tools that its models take. Default: those of its API."""
    context_tokens: int | None = Field(None, ge=1024)
    """The context window of its models. Default: as published for the model."""
    prices: dict[str, Price] = Field(default_factory=dict)
    """By model id, or `*` for all of its models. Default: as published for the model."""

    @property
    def reached_vendor(self) -> str | None:
        """The vendor that gets the requests, or None for any other server."""
        if self.vendor:
            return self.vendor
        if not self.base_url:
            return "anthropic" if self.api == "anthropic" else "openai"
        host = f".{urlsplit(self.base_url).hostname}"
        return next((name for name in ("anthropic", "openai") if host.endswith(f".api.{name}.com")), None)
