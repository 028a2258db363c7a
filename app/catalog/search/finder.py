"""Ranks the registry's tools for a query."""

import asyncio
from collections.abc import Callable
from typing import Self

from app.catalog.catalog import Catalog
from app.catalog.history import History, Version


class ToolFinder:
    def __init__(self, catalog: Catalog, embedding_model: str | None) -> None:
        self._catalog = catalog

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        pass

    async def rank(
        self, query: str, limit: int, among: Callable[[Version], bool] | None = None, history: History | None = None
    ) -> list[tuple[str, float]]:
        """Names and scores, best first."""
        from app.catalog.search.index import Index

        tools = list((history or self._catalog.history).live["tool"].values())
        return (await asyncio.to_thread(Index, tools)).rank(query, limit, among) if tools else []
