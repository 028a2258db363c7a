"""Connections to backends and models, where aiohttp's own handling would lose a status or mix up replies."""

from functools import partial
from typing import Any

from aiohttp import ClientPayloadError, TCPConnector
from aiohttp.client_proto import ResponseHandler

_FLUSH_SECONDS = 30


class StrictConnector(TCPConnector):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._factory = partial(_StrictHandler, loop=self._loop)  # type: ignore[assignment]


class _StrictHandler(ResponseHandler):
    _is_accepted = False

    def set_response_params(self, **params: Any) -> None:
        """Called as each request begins."""
        self._is_accepted = False
        super().set_response_params(**params)

    def feed_data(self, data: Any, size: int = 0) -> None:
        """Called with each head."""
        self._is_accepted = 200 <= data[0].code < 300
        super().feed_data(data, size)

    def data_received(self, data: bytes) -> None:
        # The parser drops all that it found in one read if any of it is malformed, so the head goes first.
        if self._payload is None or self._payload.is_eof():
            head, gap, data = data.partition(b"\r\n\r\n")
            super().data_received(head + gap)
            if not data:
                return
        super().data_received(data)
        if self._exception:
            self._break_body()

    def connection_lost(self, exc: BaseException | None) -> None:
        # A body without a length ends when the connection closes, but a reset has cut it short.
        if exc and self._payload and not self._payload.is_eof():
            self._break_body()
        super().connection_lost(exc)

    def is_connected(self) -> bool:
        """The pool asks before reuse. A reply that came while it was idle would be taken for the next request's."""
        return super().is_connected() and not self.should_close

    def close(self) -> None:
        """A graceful close would go on sending a request that was given up, and wait for a peer that hangs."""
        if self._is_accepted and self.transport and self.transport.get_write_buffer_size():
            # The peer answered before it had read the request, which now counts as delivered.
            self._loop.call_later(_FLUSH_SECONDS, self.transport.abort)
            super().close()
        else:
            self.abort()

    def _break_body(self) -> None:
        """Otherwise its reader would wait until the deadline, or take a part for the whole."""
        if self._payload:
            self._payload.set_exception(ClientPayloadError())
