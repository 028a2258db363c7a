"""Streams through a real nginx, which buffers replies and drops a connection that is silent for 60 seconds.

Here that limit is cut to 12 seconds. With TOOLGATE_TEST_SLOW=1 it is left alone, and the tool takes 90.
"""

import asyncio
import json
import os
import socket
import subprocess

import pytest

from tests.deploy.programs import find_program
from tests.harness.backend import held_until
from tests.protocols.samples import LONG, READ
from tests.protocols.test_mcp import ORDER, connected
from tests.simulator import Reply

SILENCE, LIMIT = (90, "") if os.environ.get("TOOLGATE_TEST_SLOW") else (13, "proxy_read_timeout 12s;")
MESSAGES = [{"id": "u", "role": "user", "content": "Hi", "parts": [{"type": "text", "text": "Hi"}]}]
REQUESTS = {
    "/chat": {"message": "Hi", "stream": True},
    "/ai-sdk/chat": {"id": "a", "messages": MESSAGES},
    "/ag-ui": {"threadId": "b", "runId": "r", "messages": MESSAGES},
    "/v1/chat/completions": {"model": "default", "messages": MESSAGES, "stream": True},
}


@pytest.fixture
def nginx(shop, tmp_path):
    """Its address. nginx takes over a socket that is open already, so no port can be lost to another test."""
    folders = " ".join(f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"127.0.0.1:{listener.getsockname()[1]}"
        listener.setblocking(False)
        # With `master_process off`, Debian's nginx 1.22 answers nothing on the socket that it took over.
        (tmp_path / "nginx.conf").write_text(f"""
            user root; daemon off; pid nginx.pid; error_log stderr; events {{}}
            http {{
                access_log off; {folders}
                server {{ listen {address}; location / {{ proxy_pass {shop.url}; {LIMIT} }} }}
            }}""")
        command = [find_program("nginx"), "-e", "stderr", "-p", tmp_path, "-c", tmp_path / "nginx.conf"]
        environment = os.environ | {"NGINX": f"{listener.fileno()};"}
        with subprocess.Popen(command, env=environment, pass_fds=[listener.fileno()]) as process:
            yield f"http://{address}"
            process.terminate()


async def test_the_first_token_passes_at_once_and_a_silent_tool_breaks_no_stream(nginx, shop, sim, backend):
    await shop.put_backend(backend.url, timeout_seconds=110)
    backend.on("*", held_until(tool_done := asyncio.Event()))
    # The model says no more until every client has its first words, so a buffer on the way would stall the test.
    all_heard, heard = asyncio.Event(), set()
    sim.responder = lambda request: "Done." if request.results else Reply(LONG, READ, hold=all_heard, hold_after=4)

    async def stream(path):
        text = ""
        async with shop.http.stream(
            "POST", nginx + path, content=json.dumps(REQUESTS[path]), headers=shop.headers()
        ) as reply:
            async for piece in reply.aiter_text():
                if "One two" in (text := text + piece):
                    heard.add(path)
                if len(heard) == len(REQUESTS):
                    all_heard.set()
        return text

    async def call_tool(mode):
        async with connected(shop, nginx, mode) as client:
            return await client.call_tool("get_order", ORDER)

    async with asyncio.TaskGroup() as group:
        streams = [group.create_task(stream(path)) for path in REQUESTS]
        calls = [group.create_task(call_tool(mode)) for mode in ("auto", "legacy")]
        await backend.wait_for_requests(len(streams) + len(calls))
        await asyncio.sleep(SILENCE)
        tool_done.set()

    assert all("Done." in task.result() for task in streams)
    assert [task.result().is_error for task in calls] == [False, False]
    assert len(backend.requests) == 6
