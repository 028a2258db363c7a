"""The one way out to backends, webhooks and other hosts that people register."""

import asyncio
import gzip
import io
import socket
import zlib
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import Any, Literal, Self

import aiohttp
from aiohttp.abc import AbstractResolver
from aiohttp.connector import Connection
from msgspec import Struct
from yarl import URL

# Below the shortest common idle limit of servers (Gunicorn's 2 s): a write on a connection that the server is just
# closing has an unknown outcome.
KEEP_ALIVE_SECONDS = 1.5
MAX_HEADER_BYTES = 65_536

_METADATA = tuple(
    map(ip_network, ("100.100.100.200/32", "168.63.129.16/32", "192.0.0.192/32", "fd00:ec2::/32", "fd20:ce::254/128"))
)
_HOLDS_IPV4 = tuple(map(ip_network, ("::ffff:0:0/96", "::/96", "64:ff9b::/96", "64:ff9b:1::/48")))
_COMPRESSIONS = ("gzip", "x-gzip", "deflate", "compress", "br", "zstd")
_FAILURES = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError, ValueError)


class Response(Struct, frozen=True):
    status: int
    headers: Mapping[str, str]
    """Ignores case."""
    body: bytes
    """Decompressed, and at most `max_bytes` long."""
    truncated: bool = False
    """There was more than `max_bytes`."""
    broken: bool = False
    """The body timed out, broke off or could not be decoded."""


class NeverSent(Exception):
    """No byte of the request left this process."""

    def __init__(self, code: Literal["connect_failed", "connect_timeout", "address_refused", "withdrawn"]) -> None:
        super().__init__(code)
        self.code = code


class MaybeSent(Exception):
    """The peer may have acted on the request, but no status came back."""

    def __init__(self, code: Literal["timeout", "connection_lost"]) -> None:
        super().__init__(code)
        self.code = code


class _Progress(Struct):
    may_send: Callable[[], bool] | None
    connected: bool = False
    address_refused: bool = False


_progress: ContextVar[_Progress] = ContextVar("outbound_progress")


class _Connector(aiohttp.TCPConnector):
    """aiohttp writes nothing until `connect` returns, so that moment divides the two kinds of failure."""

    async def connect(self, *args: Any, **kwargs: Any) -> Connection:
        connection = await super().connect(*args, **kwargs)
        progress = _progress.get()
        if progress.may_send and not progress.may_send():
            connection.close()
            raise NeverSent("withdrawn")
        progress.connected = True
        return connection


def is_refused_address(host: str) -> bool:
    """Whether it is link-local, or where a cloud hands out its machines' credentials."""
    address = ip_address(host)
    if isinstance(address, IPv6Address):
        holds_ipv4 = any(address in network for network in _HOLDS_IPV4)
        address = IPv4Address(address.packed[-4:]) if holds_ipv4 else address.sixtofour or address
    return address.is_link_local or any(address in network for network in _METADATA)


class Outbound:
    """Keeps no cookies, follows no redirects, reads no proxy or netrc settings, and never resends."""

    def __init__(
        self,
        *,
        resolver: AbstractResolver | None = None,
        open_socket: Callable[[aiohttp.AddrInfoType], socket.socket] = lambda info: socket.socket(*info[:3]),
    ) -> None:
        self._resolver = resolver
        self._open_socket = open_socket

    async def __aenter__(self) -> Self:
        self._session = aiohttp.ClientSession(
            # Callers limit each peer; a shared limit would let a slow one starve the rest.
            connector=_Connector(
                limit=0,
                keepalive_timeout=KEEP_ALIVE_SECONDS,
                resolver=self._resolver,
                socket_factory=self._checked_socket,
            ),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(),
            headers={"User-Agent": "toolgate", "Accept-Encoding": "gzip"},
            # aiohttp would drop the status along with a body in an encoding that it lacks.
            auto_decompress=False,
            max_field_size=MAX_HEADER_BYTES,
        )
        # aiohttp resends PUT and DELETE when a connection drops, and has no public switch for that.
        self._session._retry_connection = False
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def request(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str],
        body: bytes | None,
        *,
        timeout_seconds: float,
        max_bytes: int,
        may_send: Callable[[], bool] | None = None,
    ) -> Response:
        """Raises `NeverSent` or `MaybeSent`, which quote nothing. Once a status has come, it is always returned.

        `url` is sent as it is, so it must be encoded already. `may_send` is asked once there is a connection.
        """
        progress = _Progress(may_send)
        token = _progress.set(progress)
        response = None
        received = bytearray()
        broken = is_packed = False
        try:
            async with asyncio.timeout(timeout_seconds):
                response = await self._session.request(
                    method,
                    URL(url, encoded=True),
                    headers=headers,
                    data=body,
                    allow_redirects=False,
                    skip_auto_headers=("Content-Type",) if body is None and method != "GET" else None,
                )
                is_packed = response.headers.get("Content-Encoding", "").lower() in _COMPRESSIONS
                # Compression can also make text longer.
                enough = 2 * max_bytes + 1024 if is_packed else max_bytes
                while len(received) <= enough and not response.content.at_eof():
                    received += await response.content.readany()
        except _FAILURES as error:
            if response is None:
                raise _classified(progress, isinstance(error, TimeoutError)) from None
            broken = True
        finally:
            _progress.reset(token)
            if response is not None:
                # This closes the connection unless the whole body has come.
                response.release()
        content = bytes(received)
        if is_packed and content:
            try:
                with gzip.open(io.BytesIO(content)) as packed:
                    content = packed.read(max_bytes + 1)
            except (OSError, EOFError, zlib.error):
                content, broken = b"", True
        return Response(response.status, response.headers, content[:max_bytes], len(content) > max_bytes, broken)

    def _checked_socket(self, info: aiohttp.AddrInfoType) -> socket.socket:
        """Sees the very address that is about to be dialled, so a name cannot resolve differently afterwards."""
        if is_refused_address(str(info[4][0])):
            _progress.get().address_refused = True
            raise PermissionError("refused address")
        return self._open_socket(info)


def _classified(progress: _Progress, timed_out: bool) -> Exception:
    if progress.connected:
        return MaybeSent("timeout" if timed_out else "connection_lost")
    if progress.address_refused:
        return NeverSent("address_refused")
    return NeverSent("connect_timeout" if timed_out else "connect_failed")
