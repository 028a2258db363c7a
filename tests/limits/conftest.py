import resource
import sys

import pytest

MEMORY_CAP = 2 * 2**30


@pytest.fixture
async def capped(start_gateway, sim, backend):
    """`toolgate serve` under a cap on memory, with the backend `shop` and a model that answers `{}`."""
    if sys.platform != "linux":
        pytest.skip("only Linux caps the memory of another process")
    gateway = await start_gateway(process=True)
    resource.prlimit(gateway.process.pid, resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
    sim.responder = lambda _: "{}"
    await gateway.put_backend(backend.url)
    return gateway
