import pytest

from app.store.opening import open_store
from app.telemetry.metrics import Metrics
from tests.harness.redis_server import RedisCluster, RedisSentinel, RedisServer


@pytest.fixture(scope="package")
def shared_single():
    with RedisServer() as server:
        yield server


@pytest.fixture(scope="package")
def shared_sentinel():
    with RedisSentinel(password="only-the-servers-ask") as servers:
        yield servers


@pytest.fixture(scope="package")
def shared_cluster():
    with RedisCluster() as servers:
        yield servers


@pytest.fixture
def metrics():
    return Metrics()


@pytest.fixture
def opened(tmp_path, metrics):
    """Opens the store at a URL; without one, the embedded store."""
    return lambda url=None: open_store(url, tmp_path, metrics)
