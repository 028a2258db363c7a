"""How the Claude models differ. An id that is not recognised gets the lenient defaults."""

import re
from dataclasses import dataclass, replace

MODEL_ID = re.compile(r"claude-(opus|sonnet|haiku|fable|mythos)-(\d+)(?:-(\d{1,2}))?(?:-\d{8})?")


@dataclass(frozen=True)
class Traits:
    thinking: tuple = ("adaptive", "enabled", "disabled")
    forced_choice: bool = True
    checks_prefix: bool = False
    prefill: bool = False
    standard_keywords_only: bool = False
    system_messages: bool = False
    cache_minimum: int = 1024


def traits(model):
    match = MODEL_ID.fullmatch(model)
    if not match:
        return Traits()
    family, version = match[1], (int(match[2]), int(match[3] or 0))
    minimum = 4096 if version <= (4, 6) and family != "sonnet" else 2048 if version == (4, 7) else 1024
    return replace(
        _thinking_traits(family, version),
        system_messages=version >= (4, 8) and (family, version) != ("sonnet", (5, 0)),
        cache_minimum=512 if version == (5, 0) and family != "sonnet" else minimum,
    )


def _thinking_traits(family, version):
    if family in ("fable", "mythos"):
        return Traits(("adaptive",), forced_choice=version < (5, 1), checks_prefix=version >= (5, 1))
    if version >= (5, 6):
        return Traits(("adaptive",), forced_choice=False, checks_prefix=True, standard_keywords_only=True)
    if version == (5, 5):
        off = {"sonnet": ("between_tools",), "haiku": ("disabled",)}.get(family, ())
        return Traits(("adaptive", *off), forced_choice=family == "haiku", checks_prefix=True)
    if version >= (4, 7):
        return Traits(("adaptive", "disabled"))
    return Traits() if version == (4, 6) else Traits(("enabled", "disabled"), prefill=True)
