"""What each model accepts. The first pattern found in a model's id gives its profile."""

import re
from functools import lru_cache

from msgspec import Struct
from msgspec.structs import replace

from app.core.definitions.endpoint import EndpointDefinition

DEFAULT_MODELS: dict[str, str] = {"anthropic": "claude-sonnet-5-6", "openai": "gpt-6.2-sol"}


class Profile(Struct, frozen=True, kw_only=True):
    """The defaults are for a model that we do not know."""

    can_be_forced: bool = True
    output_cap: int = 4096
    """Sent unless the agent sets its own. It covers reasoning too."""
    output_limit: int | None = None
    """The highest cap that the model takes."""
    output_cap_field: str = "max_tokens"
    """Its name in Chat Completions."""
    encrypts_reasoning: bool = True
    """Whether Responses may be asked for encrypted reasoning."""
    reasons_beside_chat_tools: bool = True
    """False where Chat Completions takes tools only with reasoning switched off."""

    def within_limit(self, cap: int) -> int:
        return min(cap, self.output_limit or cap)


_CLAUDE = Profile(output_cap=16_000, output_limit=128_000)
_GPT = Profile(output_cap=16_000, output_limit=128_000, output_cap_field="max_completion_tokens")
_GPT_WITHOUT_REASONING = replace(_GPT, output_cap=4096, output_limit=16_384, encrypts_reasoning=False)

# `thinking` is never sent to Claude: every model takes its absence, and each generation refuses another's setting.
_PROFILES = (
    (r"claude-(3|opus-4-(0|1|20))", Profile()),
    (r"claude-(haiku|sonnet|opus)-4-5|claude-sonnet-4", replace(_CLAUDE, output_limit=64_000)),
    (r"claude-(opus-4-[678]|haiku-5-5|(opus|sonnet|fable|mythos)-5(?![-.]\d\b))", _CLAUDE),
    # Every later Claude refuses a forced choice, so one that is newer than this table is taken to do so too.
    (r"claude-(opus|sonnet|haiku|fable|mythos)-\d", replace(_CLAUDE, can_be_forced=False)),
    (r"gpt-[34]|gpt-.*chat", _GPT_WITHOUT_REASONING),
    (r"gpt-5(\.[0-3])?(-|$)|gpt-6-astra|gpt-6\.1-sol", _GPT),
    (r"gpt-\d", replace(_GPT, reasons_beside_chat_tools=False)),
    (r"(^|/)o\d(-|$)", replace(_GPT, output_limit=100_000)),
)


@lru_cache(maxsize=1024)
def _known_profile(model_id: str) -> Profile:
    return next((profile for pattern, profile in _PROFILES if re.search(pattern, model_id.lower())), Profile())


def profile_of(model_id: str, endpoint: EndpointDefinition) -> Profile:
    profile = _known_profile(model_id)
    if endpoint.forced_tool_choice is not None:
        profile = replace(profile, can_be_forced=endpoint.forced_tool_choice)
    if endpoint.output_cap_field:
        profile = replace(profile, output_cap_field=endpoint.output_cap_field)
    return profile
