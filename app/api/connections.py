"""uvicorn's HTTP protocol, with the limits on a request's size and pace that it lacks."""

import asyncio

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_HEAD_BYTES = 64 * 1024
MAX_PIPELINED = 16
ARRIVAL_SECONDS = 60
SLOWEST_BYTES_A_SECOND = 10_000

_STEP = 16 * 1024
_TOO_LARGE = b"HTTP/1.1 431 Request Header Fields Too Large\r\nconnection: close\r\ncontent-length: 0\r\n\r\n"


class BoundedHttp(HttpToolsProtocol):
    _unparsed = 0
    """Bytes since the last head ended or piece of a body came. A chunked body's trailers count too."""
    _body_bytes = 0
    _timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._expect()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_expecting()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._expect()
        for start in range(0, len(data), _STEP):
            self._unparsed += len(piece := data[start : start + _STEP])
            super().data_received(piece)
            if self._unparsed > MAX_HEAD_BYTES:
                self.transport.write(_TOO_LARGE)
                self.transport.close()
            elif len(self.pipeline) > MAX_PIPELINED:
                self.transport.abort()
            if self.transport.is_closing():
                return

    def on_message_begin(self) -> None:
        self._expect()
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._unparsed = 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._unparsed = 0
        self._body_bytes += len(body)
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._stop_expecting()
        if self.cycle.response_complete:  # refused early, so uvicorn's idle timer has been cancelled
            self._expect()
        super().on_message_complete()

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
