"""Outside programs and what is slow to build, kept in .tools between runs."""

import asyncio
import fcntl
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

may_download = pytest.mark.timeout(900)


def run(*command, **options):
    """Its output, if it succeeds."""
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def cached(name, make, version=""):
    """The folder that `make(folder)` fills. Of several test processes, one makes it while the others wait."""
    TOOLS.mkdir(exist_ok=True)
    folder = TOOLS / name
    stamp = folder / ".made"
    with (TOOLS / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (stamp.exists() and stamp.read_text() == version):
            shutil.rmtree(folder, ignore_errors=True)
            make(folder)
            stamp.write_text(version)
    return folder


def find_program(name):
    if on_path := shutil.which(name):
        return on_path
    folder = cached(name, lambda folder: run(CHECKOUT / "scripts/install-program", name, folder))
    return str(folder / "bin" / name)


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
