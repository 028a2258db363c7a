import asyncio
import socket

import pytest
from aiohttp.abc import AbstractResolver

from app.core.caller import Caller
from app.tools.outbound import NeverSent, Outbound
from tests.harness.backend import respond
from tests.tools.wire import Calls, WireServer, reply, tool


class FakeResolver(AbstractResolver):
    def __init__(self, *addresses):
        self.addresses = addresses

    async def resolve(self, host, port=0, family=socket.AF_INET):
        if not self.addresses:
            await asyncio.Event().wait()
        return [
            {"hostname": host, "host": address, "port": port, "proto": 0, "flags": 0}
            | {"family": socket.AF_INET6 if ":" in address else socket.AF_INET}
            for address in self.addresses
        ]

    async def close(self):
        pass


async def pretend_to_dial(url, *resolved):
    """No socket is ever made. Returns the failure's code and the addresses that would have been dialled."""
    dialled = []

    def open_socket(info):
        dialled.append(info[4][0])
        raise ConnectionRefusedError

    async with Outbound(resolver=FakeResolver(*resolved), open_socket=open_socket) as outbound:
        with pytest.raises(NeverSent) as raised:
            await outbound.request("POST", url, {}, b"{}", timeout_seconds=10 if resolved else 0.05, max_bytes=100)
    return raised.value.code, dialled


@pytest.mark.parametrize(
    "address",
    [
        *("169.254.169.254", "169.254.0.1", "100.100.100.200", "fe80::1", "fd00:ec2::254"),
        *("::ffff:169.254.169.254", "::ffff:a9fe:a9fe", "64:ff9b::a9fe:a9fe", "2002:a9fe:a9fe::"),
    ],
)
async def test_link_local_and_metadata_addresses_are_refused_at_connect(address):
    literal = f"[{address}]" if ":" in address else address
    assert await pretend_to_dial(f"http://{literal}/", "10.0.0.1") == ("address_refused", [])
    assert await pretend_to_dial("http://orders.test/", address) == ("address_refused", [])


async def test_only_checked_addresses_are_dialled():
    assert await pretend_to_dial("http://orders.test/", "10.0.0.1") == ("connect_failed", ["10.0.0.1"])
    assert await pretend_to_dial("http://[::1]/", "10.0.0.1") == ("connect_failed", ["::1"])
    assert set((await pretend_to_dial("http://orders.test/", "169.254.0.1", "10.0.0.1"))[1]) == {"10.0.0.1"}
    assert (await pretend_to_dial("http://2852039166/", "169.254.169.254"))[1] == []


async def test_a_timeout_before_there_is_a_connection_is_never_sent():
    assert await pretend_to_dial("http://orders.test/") == ("connect_timeout", [])


async def test_cookies_are_not_kept_between_users(server):
    server.script = [reply(Set_Cookie="session=ada; Path=/")]
    async with Outbound(resolver=FakeResolver("127.0.0.1")) as outbound:
        calls = Calls(outbound, f"http://Orders.test:{server.port}")
        await calls(tool())
        await calls(tool(), caller=Caller("key:shop", "bob"))
    assert [seen.headers.get("Cookie") for seen in server.seen] == [None, None]
    assert server.seen[0].headers["Host"] == f"orders.test:{server.port}"


async def test_redirects_proxy_settings_and_netrc_are_ignored(server, monkeypatch, tmp_path):
    (tmp_path / "netrc").write_text("default login a password b")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    async with WireServer() as second:
        for name in ("http_proxy", "HTTP_PROXY", "ALL_PROXY"):
            monkeypatch.setenv(name, second.url)
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        server.script = [reply(302, Location=second.url)]
        async with Outbound() as outbound:
            assert (await Calls(outbound, server.url)(tool())).error == "rejected"
        assert not second.seen
    assert "Authorization" not in server.seen[0].headers


async def test_an_idle_connection_is_closed_by_us(calls, server):
    await calls(tool())
    assert server.open
    async with asyncio.timeout(10):
        await server.until(lambda: not server.open)


async def test_a_write_is_not_in_doubt_for_a_reply_with_hundreds_of_headers(calls, backend):
    backend.on("*", respond(b"Done.", headers=[("Content-Type", "text/plain"), *[("Set-Cookie", "a=b")] * 300]))
    outcome = await calls(tool(method="POST"), base_url=backend.url)
    assert (outcome.error, outcome.content) == (None, "Done.")
