"""uvicorn's HTTP protocol, with the limits that it lacks: on a request's size and pace, and on open connections."""

import asyncio
import resource
from collections import OrderedDict
from typing import Any

from fastapi import Response
from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol, RequestResponseCycle
from uvicorn.server import ServerState

from app.api.problems import problem

MAX_HEAD_BYTES = 64 * 1024
MAX_PIPELINED = 16
ARRIVAL_SECONDS = 60
SLOWEST_BYTES_A_SECOND = 10_000

_STEP = 16 * 1024


def _last_words(answer: Response) -> bytes:
    headers = b"".join(b"%b: %b\r\n" % header for header in answer.raw_headers)
    return STATUS_LINE[answer.status_code] + headers + b"connection: close\r\n\r\n" + answer.body


_NOT_HTTP = _last_words(problem(400, "bad_request", "The request is not valid HTTP/1.1."))
_TOO_LARGE = _last_words(
    problem(431, "too_large", f"The address and headers are larger than {MAX_HEAD_BYTES // 1024} KB.")
)
_TOO_MANY = _last_words(problem(503, "overloaded", "This replica has too many connections. Try again.", 1))


class Connections(ServerState):
    def __init__(self, most: float) -> None:
        super().__init__()
        self.most = most
        self.idle: OrderedDict[BoundedHttp, None] = OrderedDict()
        """Those that are owed no answer, the longest so first."""


class BoundedHttp(HttpToolsProtocol):
    server_state: Connections
    _answering: RequestResponseCycle | None = None
    _unparsed = 0
    """Bytes since the last head or request ended, or piece of a body came. A chunked body's trailers count too."""
    _body_bytes = 0
    _is_deaf = False
    _timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._expect()
        (idle := self.server_state.idle)[self] = None
        # Half of the process's files are kept for turns, which must reach models, backends and the store.
        if len(self.connections) > min(self.server_state.most, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2):
            next(iter(idle))._refuse(_TOO_MANY)

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_expecting()
        self.server_state.idle.pop(self, None)
        if self.pipeline and self._answering:  # uvicorn would tell the last request, and not the one that runs
            self.cycle = self._answering
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        if self in self.server_state.idle:  # a blank line during an answer is no request
            self._unset_keepalive_if_required()
            self._expect()
        start = 0
        while start < len(data) and not (self._is_deaf or self.transport.is_closing()):
            piece = data[start : start + min(_STEP, MAX_HEAD_BYTES - self._unparsed)]
            self._unparsed += len(piece)
            start += self._parse(piece)
            if self._unparsed >= MAX_HEAD_BYTES:
                self._refuse(_TOO_LARGE)
            elif len(self.pipeline) > MAX_PIPELINED:
                self.transport.abort()

    def _parse(self, piece: bytes) -> int:
        """Returns how many bytes it took."""
        try:
            self.parser.feed_data(piece)
        except HttpParserError:
            self._refuse(_NOT_HTTP)
        except HttpParserUpgrade as stopped:
            self._decline_upgrade()
            return int(stopped.args[0])
        return len(piece)

    def _decline_upgrade(self) -> None:
        """The parser skips the body of a request that offers another protocol, so the head is read again without."""
        method, version = self.parser.get_method(), self.parser.get_http_version().encode()
        if method == b"CONNECT":
            self._refuse(_NOT_HTTP)
            return
        headers = b"".join(b"%b: %b\r\n" % header for header in self.headers if header[0] != b"upgrade")
        self.parser = HttpRequestParser(self)
        self.parser.set_dangerous_leniencies(lenient_data_after_close=True)  # as uvicorn sets up its own
        self._parse(b"%b %b HTTP/%b\r\n%b\r\n" % (method, self.url, version, headers))

    def on_message_begin(self) -> None:
        self._unset_keepalive_if_required()
        self._expect()
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._unparsed = 0
        if not self.parser.should_upgrade():
            super().on_headers_complete()
            self.headers = []  # uvicorn would add the trailers, which a proxy that vets the headers may let through

    def on_body(self, body: bytes) -> None:
        self._unparsed = 0
        self._body_bytes += len(body)
        super().on_body(body)

    def on_message_complete(self) -> None:
        if self.parser.should_upgrade():
            return
        self._unparsed = 0
        self._stop_expecting()
        if self.cycle.response_complete:  # refused early, and the rest of its body stopped the idle timer
            self.on_response_complete()
        super().on_message_complete()

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        self._answering = cycle
        self.server_state.idle.pop(self, None)
        super()._start_asgi_task(cycle, app)

    def on_response_complete(self) -> None:
        if not self.transport.is_closing():
            self.server_state.idle[self] = None
        super().on_response_complete()

    def _refuse(self, answer: bytes) -> None:
        self.server_state.idle.pop(self, None)
        if (cycle := self._answering) and not cycle.response_complete:
            if not cycle.more_body:  # the fault is in what follows it, and it may have run, so it gets its own answer
                cycle.keep_alive, self._is_deaf = False, True
                self._stop_expecting()
                return
            cycle.disconnected = True
            if cycle.response_started:
                self.transport.abort()
        if not self.transport.is_closing():
            self.transport.write(answer)
            self.transport.close()

    def _expect(self) -> None:
        if self._timer is None:
            self._body_bytes = 0
            self._timer = self.loop.call_later(ARRIVAL_SECONDS, self._check_pace)

    def _stop_expecting(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def _check_pace(self) -> None:
        self._timer = None
        if self._body_bytes < ARRIVAL_SECONDS * SLOWEST_BYTES_A_SECOND:
            self.transport.abort()
        else:
            self._expect()
