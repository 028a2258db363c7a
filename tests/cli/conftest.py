import asyncio
import io
import json
import os
import sys
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from unittest import mock

import pytest

from app.cli import main
from tests.harness.gateway import ADMIN_KEY


@dataclass
class Ran:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def complaint(self):
        """The last line, which has to be the only one that explains a failure."""
        assert self.code == 1, self
        (line,) = [line for line in self.err.splitlines() if line.startswith("toolgate: ")]
        assert self.err.endswith(line + "\n")
        return line


def _run(arguments, typed, variables):
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    with (
        mock.patch.dict(os.environ, variables, clear=True),
        mock.patch.multiple(sys, argv=["toolgate", *map(str, arguments)], stdin=io.StringIO(typed)),
        redirect_stdout(out),
        redirect_stderr(err),
        pytest.raises(SystemExit) as exited,
    ):
        main()
    if isinstance(code := exited.value.code, str):
        err.write(f"{code}\n")
        code = 1
    return Ran(code, out.buffer.getvalue().decode(), err.buffer.getvalue().decode())


@pytest.fixture
def toolgate(gateway, tmp_path, monkeypatch):
    """Runs the command in a thread, in `tmp_path`. Keywords are environment variables; None unsets one."""
    monkeypatch.chdir(tmp_path)

    async def run(*arguments, typed="", fails=False, **variables):
        given = {"HOME": str(tmp_path), "TOOLGATE_URL": gateway.url, "TOOLGATE_KEY": ADMIN_KEY} | variables
        ran = await asyncio.to_thread(_run, arguments, typed, {name: v for name, v in given.items() if v is not None})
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
