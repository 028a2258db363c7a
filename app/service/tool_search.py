"""Tool search on behalf of an agent."""

from dataclasses import dataclass

from app.catalog.catalog import Catalog
from app.catalog.search.finder import ToolFinder
from app.core.models import ToolOffer
from app.core.tool_search import FOUND_AT_ONCE


@dataclass(frozen=True, slots=True)
class ToolSearch:
    catalog: Catalog
    finder: ToolFinder

    async def __call__(self, agent: str, query: str) -> list[ToolOffer]:
        if (version := self.catalog.history.live["agent"].get(agent)) is None:
            return []
        ranked = await self.finder.rank(query, FOUND_AT_ONCE, lambda tool: version.grants.allow(tool.name, tool.body))
        return [tool.offer for name, _ in ranked if (tool := self.catalog.live_tool(name, granted_to=agent))]
