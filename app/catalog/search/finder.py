"""Ranks the registry's tools for a query, without holding up the event loop."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, Self

from cachetools import LRUCache

from app.catalog.catalog import Catalog
from app.catalog.history import History, Version
from app.catalog.search.model_files import find_model
from app.core.jsontext import well_formed

if TYPE_CHECKING:
    from app.catalog.search.index import Index
    from app.catalog.search.indexer import Indexer

_QUERY_CHARACTERS = 1000


class ToolFinder:
    def __init__(self, catalog: Catalog, embedding_model: str | None) -> None:
        self._catalog = catalog
        self._embedding_model = embedding_model
        self._model: tuple[Path, Path] | None = None
        self._indexer: Indexer | None = None
        self._thread = ThreadPoolExecutor(1, "tool-index")
        self._closing = Event()
        self._building = asyncio.Lock()
        self._by_release: LRUCache[str, Index] = LRUCache(3)
        self._newest: tuple[History, int, Index] | None = None

    async def __aenter__(self) -> Self:
        if self._embedding_model:
            self._model = await asyncio.to_thread(find_model, self._embedding_model)
        return self

    async def __aexit__(self, *_: object) -> None:
        self._closing.set()
        await asyncio.to_thread(self._thread.shutdown)

    async def rank(
        self, query: str, limit: int, among: Callable[[Version], bool] | None = None, history: History | None = None
    ) -> list[tuple[str, float]]:
        """Names and scores, best first. Tools that have nothing to do with the query are left out."""
        history = history or self._catalog.history
        if (index := self._by_release.get(history.release) or await self._index(history)) is None:
            return []
        allowed = list(map(among, index.tools)) if among else [True] * len(index.tools)
        return await asyncio.to_thread(index.rank, well_formed(query[:_QUERY_CHARACTERS]), limit, allowed)

    async def _index(self, history: History) -> "Index | None":
        asked_at = len(history.changes)
        async with self._building:
            # Those who waited share one build, however many changes came meanwhile.
            if self._newest and self._newest[0] is history and self._newest[1] >= asked_at:
                return self._newest[2]
            release, changes, tools = history.release, len(history.changes), list(history.live["tool"].values())
            if not tools:
                return None
            index = await asyncio.get_running_loop().run_in_executor(self._thread, self._build, tools)
            self._by_release[release], self._newest = index, (history, changes, index)
            return index

    def _build(self, tools: list[Version]) -> "Index":
        from app.catalog.search.indexer import Indexer  # NumPy is slow to import, and many gateways never search.

        self._indexer = self._indexer or Indexer(self._model, self._closing)
        return self._indexer.build(tools)
