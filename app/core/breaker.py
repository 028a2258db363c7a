"""A circuit breaker: after a run of failures, one probe at a time until the peer answers again."""

import asyncio
import time
from collections.abc import Callable

FAILURES_TO_OPEN = 8
PROBE_EVERY_SECONDS = 5.0
FORGET_AFTER_SECONDS = 60.0


class Breaker:
    def __init__(self, on_change: Callable[[bool], None]) -> None:
        self._on_change = on_change
        self._failures = 0
        self._next_probe = 0.0
        self._forgetting: asyncio.TimerHandle | None = None

    @property
    def is_open(self) -> bool:
        return self._failures >= FAILURES_TO_OPEN

    @property
    def seconds_to_probe(self) -> float:
        return max(0.0, self._next_probe - time.monotonic())

    def admit(self) -> bool:
        if not self.is_open:
            return True
        self._forget_later()
        if self.seconds_to_probe:
            return False
        # The slot goes by time and not by outcome, so a probe that is cancelled cannot hold it.
        self._next_probe = time.monotonic() + PROBE_EVERY_SECONDS
        return True

    def succeeded(self) -> None:
        if self._forgetting:
            self._forgetting.cancel()
            self._forgetting = None
            self._on_change(False)
        self._failures = 0

    def failed(self) -> None:
        self._failures += 1
        if self._failures == FAILURES_TO_OPEN:
            self._next_probe = time.monotonic() + PROBE_EVERY_SECONDS
            self._forget_later()
            self._on_change(True)

    def _forget_later(self) -> None:
        """A peer that is deleted, or no longer asked, gets no probe that could close its breaker."""
        if self._forgetting:
            self._forgetting.cancel()
        self._forgetting = asyncio.get_running_loop().call_later(FORGET_AFTER_SECONDS, self.succeeded)
