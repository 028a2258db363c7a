"""A server that speaks one of the three model APIs."""

from typing import Literal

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
    replay_reasoning: bool = True
    """Whether the server gets its own reasoning back. Some demand it, and a few refuse it."""
    forced_tool_choice: bool | None = None
    """Whether its models obey a forced `tool_choice`. Default: as the model's profile says."""
    output_cap_field: Literal["max_tokens", "max_completion_tokens"] | None = None
    """For Chat Completions. Default: `max_completion_tokens` for OpenAI's models, else `max_tokens`."""
