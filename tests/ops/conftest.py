import asyncio

import pytest

from tests.cli.command import run_command


@pytest.fixture
def ops(environment, tmp_path, monkeypatch):
    """Runs `toolgate ops` with the gateway's settings. Keywords are environment variables; None unsets one."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("app.telemetry.logs.configure_logs", lambda _: None)  # it would end the capture of logs

    async def run(*arguments, fails=False, **variables):
        given = {name: str(value) for name, value in (environment | variables).items() if value is not None}
        ran = await asyncio.to_thread(run_command, ["ops", *arguments], "", given)
        assert bool(ran.code) == fails, ran
        return ran

    return run
