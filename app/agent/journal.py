"""A process's folded copy of a conversation's journal."""

from collections.abc import Sequence

from cachetools import TTLCache

from app.agent.state import Conversation
from app.core.entries import ENTRIES
from app.core.store import PARTLY_READ, Position, Store, read_since

HOT_BYTES = 32 * 2**20
HOT_SECONDS = 600


class Journal:
    """One holder at a time: it changes in place."""

    __slots__ = ("conversation", "leased", "name", "position", "size")

    def __init__(self, name: str) -> None:
        self.name = name
        self.conversation = Conversation()
        self.position = Position()
        self.size = 0
        self.leased = False

    async def catch_up(self, store: Store) -> None:
        await self._fold_page(store)
        while self.position.head == PARTLY_READ:
            await self._fold_page(store)

    async def _fold_page(self, store: Store) -> None:
        known, page = await read_since(store, self.name, self.position)
        entries = [ENTRIES.decode(record) for record in page.entries]
        if known is not self.position:
            self.conversation, self.position, self.size = Conversation(), known, 0
        for entry in entries:
            self.conversation.apply(entry)
        self.advance(page.head, page.entries)
        self.leased = page.leased

    def advance(self, head: str, records: Sequence[bytes]) -> None:
        self.position = self.position.advanced(head, records)
        self.size += sum(map(len, records))


class Journals:
    """Keeps recent conversations folded and encoded, so that a long one costs what a new one does."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._hot: TTLCache[str, Journal] = TTLCache(HOT_BYTES, HOT_SECONDS, getsizeof=_weight)

    async def take(self, name: str) -> Journal:
        """An up-to-date copy, which is the caller's alone until it goes to `keep`."""
        journal = self._hot.pop(name, None) or Journal(name)
        await journal.catch_up(self._store)
        return journal

    def keep(self, journal: Journal) -> None:
        if journal.size:
            self._hot[journal.name] = journal

    def forget(self, name: str) -> None:
        self._hot.pop(name, None)

    async def forget_idle(self) -> None:
        """The cache does this only when it is used, and erased text must not linger on a quiet replica."""
        self._hot.expire()

    async def look(self, name: str) -> Conversation:
        """The current state, which stays true only until the caller next awaits."""
        journal = await self.take(name)
        self.keep(journal)
        return journal.conversation


def _weight(journal: Journal) -> int:
    """Capped, since a huge journal that is not kept would be read whole on every turn."""
    return min(journal.size + 4096, HOT_BYTES // 4)
