"""Chooses the store."""

from contextlib import AbstractAsyncContextManager
from pathlib import Path

from app.core.store import Store
from app.store.sqlite.store import open_sqlite
from app.telemetry.metrics import Metrics


def open_store(redis_url: str | None, data_dir: Path, metrics: Metrics) -> AbstractAsyncContextManager[Store]:
    """Raises `StartupError` for a bad URL or data directory. A Redis that does not answer is no reason to."""
    if not redis_url:
        return open_sqlite(data_dir, metrics)
    from app.store.redis.store import open_redis  # The embedded store starts without the cost of importing redis-py.

    return open_redis(redis_url, metrics)
