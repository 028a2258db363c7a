"""Who changed which definition or key. It is a view of the registry's own journal, so it cannot miss a change."""

from collections.abc import Iterator
from itertools import islice

from app.catalog.diff import heading
from app.catalog.history import Edit, History
from app.core.jsontext import JsonObject
from app.core.paging import Listing, decode_cursor, encode_cursor
from app.core.views import timestamp


def audit_page(history: History, limit: int, cursor: str | None) -> Listing[JsonObject]:
    """Newest first."""
    start = decode_cursor(cursor, tuple[int, int]) if cursor else (len(history.changes), 0)
    places = list(islice(_places(history, *start), limit + 1))
    return {
        "items": [_item(history, number, history.changes[number - 1].edits[index]) for number, index in places[:limit]],
        "next": encode_cursor(places[limit]) if len(places) > limit else None,
    }


def _places(history: History, first_number: int, first_index: int) -> Iterator[tuple[int, int]]:
    for number in range(min(first_number, len(history.changes)), 0, -1):
        start = max(0, first_index) if number == first_number else 0
        for index in range(start, len(history.changes[number - 1].edits)):
            yield number, index


def _item(history: History, number: int, edit: Edit) -> JsonObject:
    change, old = history.changes[number - 1], history.version_at(number - 1, edit.kind, edit.name)
    new = history.version_at(number, edit.kind, edit.name)
    item: JsonObject = {"at": timestamp(change.at), "by": change.by, **heading(old, new)}
    if old and edit.body is not None:
        fields = [field for field in edit.body | old.body if edit.body.get(field) != old.body.get(field)]
        item["fields"] = fields + ["secret"] * (edit.secret != old.edit.secret)
    return item
