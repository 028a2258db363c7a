"""The bodies that frontends and operators send."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field, StrictBool, StringConstraints

from app.core.definitions.base import Input, Name
from app.core.escalations import Verdict
from app.core.models import ToolChoice

MAX_MESSAGE_CHARACTERS = 200_000

ConversationId = Annotated[str, StringConstraints(pattern=r"^[^\x00-\x1f\x7f/]{1,128}$")]
Reason = Annotated[str, StringConstraints(max_length=2000)]


def _check_not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("must not be blank")
    return text


class NamedTool(Input):
    name: Name


class ChatRequest(Input):
    message: Annotated[str, StringConstraints(max_length=MAX_MESSAGE_CHARACTERS), AfterValidator(_check_not_blank)]
    conversation_id: ConversationId | None = None
    """The caller may choose it. An unknown id starts a conversation, if the caller names a user."""
    agent: Name | None = None
    """Default: the conversation's agent, or `default`."""
    stream: bool = False
    tool_choice: Literal["auto", "required", "any", "none"] | NamedTool = "auto"
    """Binds the turn's first step."""
    parallel_tool_calls: bool = True
    refresh: bool = False
    """Move the conversation to the current release now."""

    @property
    def choice(self) -> ToolChoice:
        if isinstance(self.tool_choice, NamedTool):
            return ToolChoice("tool", self.tool_choice.name)
        return ToolChoice("required" if self.tool_choice == "any" else self.tool_choice)


class Decision(Input):
    approve: StrictBool
    reason: Reason | None = None
    """The model is told it, with a refusal."""


class NamedDecision(Decision):
    id: Annotated[str, StringConstraints(max_length=128)]


class Decisions(Input):
    decisions: list[NamedDecision] = Field(min_length=1, max_length=256)
    stream: bool = False


class ResolveRequest(Input):
    outcome: Verdict = "unknown"
    """Whether the call took effect. The model is told this and the note in the conversation's next turn."""
    note: Reason | None = None
