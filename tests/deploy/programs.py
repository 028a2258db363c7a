"""Outside programs, from the PATH or from .tools, where scripts/test puts them."""

import asyncio
import os
import secrets
import shutil
import socket
import subprocess
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]
DEPLOY = CHECKOUT / "deploy"
TOOLS = CHECKOUT / ".tools"

starts_many_processes = pytest.mark.timeout(900)


def run(*command, **options):
    """Its output, if it succeeds."""
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def find_program(name, *aliases, advice=None):
    """Its path. The test skips without it, unless TOOLGATE_TEST_NEEDS_PROGRAMS is set, as it is in CI."""
    for candidate in (name, f"{TOOLS}/{name}/bin/{name}", *aliases):
        if found := shutil.which(candidate):
            return found
    stop = pytest.fail if os.environ.get("TOOLGATE_TEST_NEEDS_PROGRAMS") else pytest.skip
    return stop(
        f"{name} is missing: {advice or 'put it on the PATH, or run scripts/test with micromamba or conda there'}"
    )


def free_ports(count):
    """Neighbours, below the range that the system hands out, so that no connection takes one while it is unused."""
    while True:
        ports = range(first := 20_000 + secrets.randbelow(12_000), first + count)
        with suppress(OSError), ExitStack() as probes:
            for port in ports:
                probes.enter_context(socket.socket()).bind(("127.0.0.1", port))
            return ports


@asynccontextmanager
async def running(*command, **options):
    process = await asyncio.create_subprocess_exec(*command, **options)
    try:
        yield process
    finally:
        if process.returncode is None:
            process.kill()
        await process.communicate()
