"""An API key's role and reach."""

from typing import Annotated, Literal, Self

from pydantic import Field, StringConstraints, model_validator

from app.core.definitions.agent import DEFAULT_AGENT
from app.core.definitions.base import Input, Name

Role = Literal["chat", "tools", "operator", "metrics", "admin"]
HostPattern = Annotated[
    str, StringConstraints(to_lower=True, pattern=r"^((\*\.)?[A-Za-z0-9._-]{1,253}|\[[0-9A-Fa-f:]+\])(:[0-9]{1,5})?$")
]


class KeyDefinition(Input):
    name: Annotated[str, StringConstraints(strip_whitespace=True, pattern=r"^[^\x00-\x1f\x7f]{1,128}$")]
    """Keys that share a name share their conversations, which is how a key is rotated."""
    role: Role
    agents: list[Name] = Field(default_factory=lambda: [DEFAULT_AGENT], max_length=1000)
    """For `chat`: the agents that it may talk to."""
    backends: list[Name] = Field(default_factory=list, max_length=1000)
    """For `tools`: the backends that it may manage, with their tools."""
    hosts: list[HostPattern] = Field(default_factory=list, max_length=1000)
    """For `tools`: where those backends may be, as `host`, `host:port` or `*.domain`."""
    daily_tokens: int | None = Field(None, ge=1)
    """Once keys of this name have spent this many in a UTC day, they start no more turns."""
    daily_cost_usd: float | None = Field(None, gt=0)
    """The same, in money. Alone, it allows only models with a known price."""

    @model_validator(mode="after")
    def _check_reach(self) -> Self:
        if self.role == "tools" and not (self.backends and self.hosts):
            raise ValueError("a `tools` key needs `backends` and `hosts`")
        # A limit that the role ignores would give more access than its author meant to.
        if self.role != "tools" and (self.backends or self.hosts):
            raise ValueError("`backends` and `hosts` limit only a `tools` key")
        if self.role != "chat" and self.agents not in ([], [DEFAULT_AGENT]):
            raise ValueError("`agents` limits only a `chat` key")
        return self
