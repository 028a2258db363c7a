"""Lists what is stored, as a step of a transaction."""

from math import inf
from sqlite3 import Cursor

from app.core.store import Kind, Stored

BATCH_ROWS = 500

_TABLE_NAME_AND_TOTAL = {
    "journal": ("journals", "name", "0"),
    "index": ("indexes", "name", "0"),
    "document": ("documents", "key", "0"),
    "counter": ("counters", "key", "total"),
}


def scan(sql: Cursor, now: float, kind: Kind, prefix: str, after: str | None) -> list[Stored]:
    table, name, total = _TABLE_NAME_AND_TOTAL[kind]
    # The + keeps the planner on the index of names.
    sql.execute(
        f"SELECT {name}, expires_at, {total} FROM {table} WHERE {name} {'>=' if after is None else '>'} ?"
        f" AND {name} < ? AND +expires_at > ? ORDER BY {name} LIMIT {BATCH_ROWS}",
        (prefix if after is None else after, prefix + "\U0010ffff", now),
    )
    return [Stored(key, None if expires_at == inf else expires_at - now, value) for key, expires_at, value in sql]
