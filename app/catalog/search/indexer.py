"""Builds indexes, and keeps what it learnt about each tool. One thread calls it."""

from collections.abc import Iterable
from concurrent.futures import CancelledError
from pathlib import Path
from threading import Event
from weakref import WeakValueDictionary

from app.catalog.history import Version
from app.catalog.search.index import Document, Encode, Index
from app.telemetry.logs import log


class Indexer:
    def __init__(self, model: tuple[Path, Path] | None, closing: Event) -> None:
        self._encode = _load(model) if model else None
        self._closing = closing
        self._documents: WeakValueDictionary[str, Document] = WeakValueDictionary()
        self._last: Index | None = None

    def build(self, versions: Iterable[Version]) -> Index:
        tools = sorted(versions, key=lambda tool: tool.name)
        documents = [self._document(tool) for tool in tools]
        # A new agent or backend makes a new release of the same tools.
        if self._last is None or list(map(id, documents)) != list(map(id, self._last.documents)):
            self._last = Index(tools, documents, self._encode)
        return self._last

    def _document(self, tool: Version) -> Document:
        if (document := self._documents.get(tool.edit.content)) is None:
            # The pause leaves the GIL to the event loop, which would otherwise fall behind under load.
            if self._closing.wait(0 if len(self._documents) % 16 else 0.001):
                raise CancelledError
            document = self._documents[tool.edit.content] = Document.of(tool, self._encode)
        return document


def _load(model: tuple[Path, Path]) -> Encode | None:
    from app.catalog.search.embeddings import Encoder

    try:
        encode = Encoder(*model).encode
        encode("Does it run?", 16)
    except Exception as error:  # ONNX Runtime's errors have no other common base.
        log.error("embedding_model_unusable", help="Tool search goes on by words alone.", exc_info=error)
        return None
    return encode
