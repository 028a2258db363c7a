"""The one tool that the gateway answers itself: it finds and loads deferred tools."""

from collections.abc import Iterable
from typing import Protocol

from app.core.models import ToolOffer

SEARCH_TOOL = "find_tools"
MOST_UNDEFERRED = 40
MOST_NAMED = 100
MOST_OFFERED = 128
"""Loaded tools included. Chat Completions refuses more."""
FOUND_AT_ONCE = 5

_BACKENDS_NAMED = 30


def search_offer(backends: Iterable[str]) -> ToolOffer:
    areas = ", ".join(sorted(set(backends))[:_BACKENDS_NAMED])
    description = (
        f"Find more tools, and make them callable. Most tools are not listed until found here. They cover: {areas}. "
        "Use it whenever no listed tool fits, before you say that something cannot be done. "
        "Do not use it to look up data: it finds tools only."
    )
    query = {"type": "string", "description": "What the tool should do, in a few words, such as 'refund an invoice'."}
    return ToolOffer(
        SEARCH_TOOL, description, {"type": "object", "properties": {"query": query}, "required": ["query"]}
    )


class FindTools(Protocol):
    async def __call__(self, agent: str, query: str) -> list[ToolOffer]:
        """The best few of the tools that the agent may now use."""
