import pytest

from app.core import retry
from tests.providers.wire import APIS, open_talk, open_wire


@pytest.fixture(autouse=True)
def _short_backoff(monkeypatch):
    monkeypatch.setattr(retry, "FIRST_DELAY", 0.001)


@pytest.fixture
async def talk():
    async with open_talk() as opened:
        yield opened


@pytest.fixture
async def wire():
    async with open_wire() as opened:
        yield opened


@pytest.fixture(params=APIS)
def api(request):
    return request.param


@pytest.fixture(params=[False, True], ids=["plain", "stream"])
def stream(request):
    return request.param
