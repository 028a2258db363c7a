"""Carries the SDK's requests through `Outbound`, and notes what the SDK would lose: statuses, and what was sent."""

import codecs
import re
import time
from collections.abc import AsyncIterator
from ssl import SSLContext

import httpx2
from mcp.shared.inbound import MCP_METHOD_HEADER, mcp_param_headers, x_mcp_header_map

from app.core.jsontext import BadJson, dumps, loads
from app.tools.channel import Errand
from app.tools.mcp.plan import McpRequest
from app.tools.outbound import Incoming, MaybeSent, NeverSent, Outbound, Response
from app.tools.results import MAX_PARSED_BYTES

SESSION_HEADER = "mcp-session-id"
GOODBYE_SECONDS = 1.0

_ERROR_MEMBER = re.compile(r'"error"\s*:\s*\{')
_PASSED_ON = ("content-type", SESSION_HEADER)


class Transport(httpx2.AsyncBaseTransport):
    """Serves one client. The address is the errand's, whatever the SDK asks for."""

    def __init__(self, outbound: Outbound, tls: SSLContext | None, errand: Errand, deadline: float) -> None:
        self._outbound = outbound
        self._tls = tls
        self._errand = errand
        self._deadline = deadline
        self.call_left = False
        """`tools/call` may have reached the server."""
        self.failure: Response | NeverSent | MaybeSent | None = None
        """Of the latest request, at the level of HTTP."""
        self.lost_session = False
        self.too_large = False
        self.heard_error = False
        """The server itself sent an error. The SDK makes up others, with the same codes, for a reply it cannot use."""

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        if request.method == "DELETE":
            await self._end_session(request)
            return httpx2.Response(204)
        # Nothing that a server says unasked is of use to one call. A GET that resumes a reply's stream is.
        resumes = "last-event-id" in request.headers
        if request.method == "GET" and not resumes:
            return httpx2.Response(405)
        message = loads(request.content) if request.content else {}
        is_call = message.get("method") == "tools/call"
        if (self._is_hopeless() and not resumes) or (is_call and self.call_left):
            return httpx2.Response(503)
        # Only a request's fate counts: a server may well refuse a notification and serve the call.
        is_request = "method" in message and "id" in message
        if is_request:
            self.failure, self.heard_error = None, False
        try:
            incoming = await self._open(request, is_call, self._deadline - time.monotonic())
        except (NeverSent, MaybeSent) as error:
            if is_request:
                self.failure = error
            return httpx2.Response(503)
        if resumes and incoming.status == 200:
            self.failure = None
        return await self._answer(incoming, request, is_request)

    def _is_hopeless(self) -> bool:
        """The SDK answers any failure of its first request by trying an older revision's."""
        if isinstance(self.failure, Response):
            return self.failure.status < 400 or self.failure.status == 429
        return self.failure is not None

    async def _open(self, request: httpx2.Request, is_call: bool, seconds: float) -> Incoming:
        errand = self._errand
        headers = {name: value for name, value in request.headers.items() if _is_protocols(name)}
        headers["accept-encoding"] = "identity"
        for name, value in errand.addressed.headers.items():
            # A key on the handshake would have the server answer the call with the handshake's stored reply.
            if name != "Content-Type" and (is_call or name != "Idempotency-Key"):
                headers[name] = value
        if is_call and MCP_METHOD_HEADER in headers and isinstance(errand.request, McpRequest):
            headers |= mcp_param_headers(x_mcp_header_map(errand.request.input_schema), errand.request.arguments)
        return await self._outbound.open(
            request.method,
            errand.addressed.url,
            headers,
            request.content or None,
            timeout_seconds=max(seconds, 0),
            may_send=self._release_call if is_call else None,
            tls=self._tls,
        )

    def _release_call(self) -> bool:
        """Asked once there is a connection, just before the first byte."""
        self.call_left = self._errand.may_send is None or self._errand.may_send()
        return self.call_left

    def passed_on(self, text: str) -> str:
        """One message, as the SDK can parse it. A server in JavaScript sends a lone surrogate when it cuts an emoji."""
        has_surrogate = "\\ud" in text or "\\uD" in text
        if not (has_surrogate or _ERROR_MEMBER.search(text)):
            return text
        try:
            message = loads(text)
        except BadJson:
            return text
        self.heard_error |= isinstance(message, dict) and isinstance(message.get("error"), dict)
        return dumps(message).decode() if has_surrogate else text

    async def _answer(self, incoming: Incoming, request: httpx2.Request, is_request: bool) -> httpx2.Response:
        headers = [
            (name.encode(), incoming.headers[name].encode(errors="replace"))
            for name in _PASSED_ON
            if name in incoming.headers
        ]
        succeeded = 200 <= incoming.status < 300
        if succeeded and incoming.is_event_stream:
            return httpx2.Response(incoming.status, headers=headers, stream=_Events(incoming, self))
        response = await incoming.read(MAX_PARSED_BYTES if succeeded else self._errand.max_bytes)
        if is_request and not succeeded:
            self.failure = response
            self.lost_session = response.status == 404 and SESSION_HEADER in request.headers
        elif is_request and response.broken:
            self.failure = MaybeSent("timeout" if time.monotonic() >= self._deadline else "connection_lost")
        self.too_large |= succeeded and response.truncated
        # With no `Location` among the headers, there is no redirect for the SDK to follow.
        status = response.status if succeeded or response.status >= 400 else 400
        body = b"" if response.truncated else self.passed_on(response.body.decode("utf-8-sig", "replace")).encode()
        return httpx2.Response(status, headers=headers, content=body)

    async def _end_session(self, request: httpx2.Request) -> None:
        if not self.lost_session:
            try:
                (await self._open(request, False, GOODBYE_SECONDS)).close()
            except (NeverSent, MaybeSent):
                return


class _Events(httpx2.AsyncByteStream):
    """Passed on as they come: a server may wait for an answer to a ping, or leave the stream open after its reply."""

    def __init__(self, incoming: Incoming, transport: Transport) -> None:
        self._incoming = incoming
        self._transport = transport

    async def __aiter__(self) -> AsyncIterator[bytes]:
        decoder = codecs.getincrementaldecoder("utf-8-sig")("replace")
        pending: list[str] = []
        size = 0
        try:
            while chunk := await self._incoming.read_chunk():
                if (size := size + len(chunk)) > MAX_PARSED_BYTES:
                    self._transport.too_large = True
                    return
                whole, line_end, rest = decoder.decode(chunk).rpartition("\n")
                if line_end:
                    lines = "".join([*pending, whole]).split("\n")
                    pending.clear()
                    yield "".join(f"{self._line(line)}\n" for line in lines).encode()
                pending.append(rest)
            yield "".join(pending).encode()
        except MaybeSent as error:
            self._transport.failure = error

    def _line(self, line: str) -> str:
        return f"data:{self._transport.passed_on(line[5:])}" if line.startswith("data:") else line

    async def aclose(self) -> None:
        self._incoming.close()


def _is_protocols(header: str) -> bool:
    return header.startswith("mcp-") or header in ("accept", "content-type", "last-event-id")
