"""One set of tools, ready to be ranked: BM25 over stems and over word fragments, and optionally meaning."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, islice

import bm25s
import numpy as np
from numpy.typing import NDArray

from app.catalog.history import Version
from app.catalog.search.prose import parameters_of, split_description
from app.catalog.search.terms import fragments, spaced, stem, words

Vector = NDArray[np.float32]
Encode = Callable[[str, int], Vector]

_PARAMETER_CHARACTERS = 4000
_TOOL_TOKENS, _QUERY_TOKENS = 128, 64
_FRAGMENT_WEIGHT, _MEANING_WEIGHT = 0.8, 3.0
_ONE_REQUEST_WORDS = 25
"""A longer query often asks for several things, which one vector blurs, so meaning counts for less."""
_RELATED = 0.25
"""The cosine from which a tool that shares no word with the query is a result."""

_NAME = re.compile(r"[A-Za-z0-9_-]+")
_IDENTIFIER = re.compile(r"[_\d-]|[a-z][A-Z]")


@dataclass(frozen=True)
class Document:
    """All that depends on one tool alone."""

    stems: tuple[str, ...]
    fragments: tuple[str, ...]
    vector: Vector | None

    @classmethod
    def of(cls, tool: Version, encode: Encode | None) -> "Document":
        heading = f"{spaced(tool.name)}: {split_description(tool.body['description'])[0]}"
        details = " ".join(
            f"{name} {schema.get('description', '')} {' '.join(map(str, schema.get('enum', [])[:50]))}"
            for name, schema in islice(parameters_of(tool.body["input_schema"]), 200)
        )[:_PARAMETER_CHARACTERS]
        # Numbers in parameters are examples, and would match the numbers in a request by chance.
        found = words(heading) * 2 + [word for word in words(details) if not word.isdigit()]
        vector = encode(f"{heading} {details}", _TOOL_TOKENS) if encode else None
        return cls(tuple(map(stem, found)), tuple(chain.from_iterable(map(fragments, found))), vector)


class _Field:
    def __init__(self, documents: Sequence[tuple[str, ...]]) -> None:
        # The empty term gives a tool without words a length, which BM25 divides by.
        self._ids = {"": 0}
        corpus = [[self._ids.setdefault(term, len(self._ids)) for term in terms] or [0] for terms in documents]
        self._bm25 = bm25s.BM25(k1=2, b=0.6)
        self._bm25.index((corpus, self._ids), show_progress=False)

    def scores(self, terms: Iterable[str]) -> Vector:
        found: Vector = self._bm25.get_scores_from_ids([self._ids[term] for term in sorted(self._ids.keys() & terms)])
        return found


class Index:
    def __init__(self, tools: Sequence[Version], documents: Sequence[Document], encode: Encode | None) -> None:
        """`tools` are sorted by name, which settles ties. There is at least one."""
        self.tools = tools
        self.documents = documents
        self._encode = encode
        self._stems = _Field([document.stems for document in documents])
        self._fragments = _Field([document.fragments for document in documents])
        self._vectors = np.array([document.vector for document in documents]) if encode else None
        self._rows = {tool.name.lower(): row for row, tool in enumerate(tools)}
        self._rows |= {tool.name: row for row, tool in enumerate(tools)}

    def rank(self, query: str, limit: int, allowed: Sequence[bool]) -> list[tuple[str, float]]:
        """Scores are at most 1, plus 1 for a tool that the query names."""
        mask, found = np.array(allowed), words(query)
        by_stem = _scaled(self._stems.scores(map(stem, found)) * mask)
        by_fragment = _scaled(self._fragments.scores(chain.from_iterable(map(fragments, found))) * mask)
        scores = _scaled(by_stem + _FRAGMENT_WEIGHT * by_fragment)
        if self._encode and self._vectors is not None and found:
            # einsum, because BLAS would start threads, and round differently by a row's position.
            cosines = np.einsum("ij,j->i", self._vectors, self._encode(query, _QUERY_TOKENS)).clip(0)
            related = mask & ((scores > 0) | (cosines >= _RELATED))
            weight = _MEANING_WEIGHT * min(1, _ONE_REQUEST_WORDS / len(found))
            scores = (scores + weight * cosines * related) / (1 + weight)
        for row in self._named_in(query):
            scores[row] += mask[row] * 1.0001
        scores = scores.round(4)
        best = np.argsort(-scores, kind="stable")[:limit]
        return [(self.tools[row].name, round(float(scores[row]), 4)) for row in best if scores[row] > 0]

    def _named_in(self, query: str) -> set[int]:
        """A name that is also a plain word, such as `help`, counts only in quotes or among other names."""
        rows = {name: self._rows.get(name, self._rows.get(name.lower())) for name in _NAME.findall(query)}
        only_names = None not in rows.values()
        return {
            row
            for name, row in rows.items()
            if row is not None
            and (only_names or _IDENTIFIER.search(self.tools[row].name) or re.search(f"[`'\"]{name}[`'\"]", query))
        }


def _scaled(scores: Vector) -> Vector:
    scaled: Vector = scores / (scores.max() or 1)
    return scaled
