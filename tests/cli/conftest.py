import asyncio
import json

import pytest

from tests.cli.command import run_command
from tests.harness.gateway import ADMIN_KEY


@pytest.fixture
def toolgate(gateway, tmp_path, monkeypatch):
    """Runs the command in a thread, in `tmp_path`. Keywords are environment variables; None unsets one."""
    monkeypatch.chdir(tmp_path)

    async def run(*arguments, typed="", fails=False, **variables):
        given = {"HOME": str(tmp_path), "TOOLGATE_URL": gateway.url, "TOOLGATE_KEY": ADMIN_KEY} | variables
        ran = await asyncio.to_thread(
            run_command, arguments, typed, {name: v for name, v in given.items() if v is not None}
        )
        assert bool(ran.code) == fails, ran
        return ran

    return run


@pytest.fixture
def write(tmp_path):
    """Writes text or bytes as they are, and anything else as JSON."""

    def write(name, content):
        text = content if isinstance(content, str | bytes) else json.dumps(content)
        (path := tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return path

    return write
