"""The HTTP client under the SDKs: httpx2's interface, with aiohttp doing the work."""

import io
from collections.abc import AsyncIterator, Mapping
from typing import Any
from urllib.request import getproxies_environment, proxy_bypass_environment  # type: ignore[attr-defined]

import aiohttp
import httpx2
from yarl import URL

CONNECT_SECONDS = 10
KEEP_ALIVE_SECONDS = 4
MAX_ERROR_BYTES = 64 * 1024
MAX_HEADER_BYTES = 64 * 1024

_LARGE_BODY = 2**20
_NO_STREAM = httpx2.ByteStream(b"")


def open_session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=KEEP_ALIVE_SECONDS),
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(total=None, sock_connect=CONNECT_SECONDS),
        max_field_size=MAX_HEADER_BYTES,
    )


class Route:
    """Everything about a request but its body, worked out once."""

    def __init__(self, url: httpx2.URL, headers: dict[str, str]) -> None:
        self._sdk_url = url
        self.url = URL(str(url), encoded=True)
        self.headers = headers | {"accept-encoding": "identity"}
        proxy = getproxies_environment().get("https")
        is_proxied = proxy and url.scheme == "https" and not proxy_bypass_environment(url.netloc.decode())
        self.proxy = URL(proxy if "://" in proxy else f"http://{proxy}") if proxy and is_proxied else None

    def request(self, body: bytes, more_headers: Mapping[str, str] | None) -> httpx2.Request:
        headers = {**self.headers, **more_headers} if more_headers else self.headers
        extensions = {"route": self, "body": body, "headers": headers}
        return httpx2.Request("POST", self._sdk_url, stream=_NO_STREAM, extensions=extensions)


class Body(httpx2.AsyncByteStream):
    """An unread reply. It is also in the response's extensions, to be read without httpx2's layers of generators."""

    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self.content_type = response.headers.get("content-type", "").lower()
        self.read_some = response.content.readany
        self.at_end = response.content.at_eof
        self.release = response.release
        """Keeps the connection for another request if the reply was read to its end, and closes it otherwise."""

    async def read_up_to(self, limit: int) -> bytes:
        """The whole body, or more than `limit` bytes of it."""
        chunks, size = [], 0
        while size <= limit and not self.at_end():
            chunks.append(chunk := await self.read_some())
            size += len(chunk)
        return b"".join(chunks)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while chunk := await self.read_some():
            yield chunk

    async def aclose(self) -> None:
        self.release()


class _Transport(httpx2.AsyncBaseTransport):
    def __init__(self, session: aiohttp.ClientSession) -> None:
        self._session = session

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        route: Route = request.extensions["route"]
        content: bytes = request.extensions["body"]
        response = await self._session.post(
            route.url,
            # aiohttp writes a file in pieces, and so lets other tasks run.
            data=content if len(content) < _LARGE_BODY else io.BytesIO(content),
            headers=request.extensions["headers"],
            proxy=route.proxy,
            allow_redirects=False,
        )
        body = Body(response)
        if 200 <= response.status < 300:
            return httpx2.Response(response.status, stream=body, request=request, extensions={"body": body})
        try:
            error = await body.read_up_to(MAX_ERROR_BYTES)
        finally:
            body.release()
        advice = [(name, value) for name, value in response.raw_headers if b"retry" in name.lower()]
        return httpx2.Response(response.status, headers=advice, content=error, request=request)


class DirectClient(httpx2.AsyncClient):
    """Sends the requests of a `Route`, with no cookies, authentication flows, redirects or hooks."""

    def __init__(self, session: aiohttp.ClientSession) -> None:
        super().__init__(transport=_Transport(session), trust_env=False)

    async def send(self, request: httpx2.Request, **_: Any) -> httpx2.Response:
        return await self._transport.handle_async_request(request)
