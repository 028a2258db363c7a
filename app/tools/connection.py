"""One connection to a backend, where aiohttp's own handling would lose a status or mix up replies."""

from aiohttp import ClientPayloadError
from aiohttp.client_proto import ResponseHandler


class StrictHandler(ResponseHandler):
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
        self.abort()

    def _break_body(self) -> None:
        """Otherwise its reader would wait until the deadline, or take a part for the whole."""
        if self._payload:
            self._payload.set_exception(ClientPayloadError())
