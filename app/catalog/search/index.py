"""One set of tools, ready to be ranked."""

from collections.abc import Callable

import bm25s

from app.catalog.history import Version
from app.catalog.search.terms import words


class Index:
    def __init__(self, tools: list[Version]) -> None:
        self._tools = sorted(tools, key=lambda tool: tool.name)
        self._bm25 = bm25s.BM25()
        self._bm25.index([words(f"{t.name} {t.body['description']}") for t in self._tools], show_progress=False)

    def rank(self, query: str, limit: int, among: Callable[[Version], bool] | None) -> list[tuple[str, float]]:
        scores = self._bm25.get_scores_from_ids(self._bm25.get_tokens_ids(words(query)))
        found = [(t.name, float(s)) for t, s in zip(self._tools, scores, strict=True) if s and (not among or among(t))]
        return sorted(found, key=lambda pair: (pair[0] != query, -pair[1]))[:limit]
