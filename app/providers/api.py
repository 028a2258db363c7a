"""What a model API has to supply. All of it is pure: bytes or parsed JSON in, and the same out."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

from msgspec import Struct

from app.core.jsontext import JsonObject, dumps
from app.core.models import ModelRequest, Prompt, Usage
from app.core.transcript import Call, Reply, Result, Stop
from app.providers.failures import Failure
from app.providers.profiles import Profile
from app.providers.sdks import OpenSdk


class DraftCall(Struct):
    """A call as it came: any field may be missing or of any type."""

    id: Any
    name: Any
    arguments: Any


class Draft(Struct):
    """A reply before mending. `end_turn` stands for any normal end: whether there are calls decides the rest."""

    stop: Stop
    provider_stop: str | None
    text: str
    calls: Sequence[DraftCall] = ()


class Assembly(ABC):
    """Builds, from a stream's events, the message that a plain request would have got."""

    def __init__(self) -> None:
        self.message: JsonObject = {}
        """Holds the usage so far at any time, and the rest after `finish`."""
        self.deltas: list[str] = []
        """Visible text that the reader has not taken yet."""
        self.has_ended = False

    @abstractmethod
    def add(self, event: JsonObject) -> bool:
        """Whether the event was progress. Raises `Failure` for an error event."""

    @abstractmethod
    def finish(self) -> bool:
        """Completes `message`. False if the stream stopped before the reply's end."""

    def end_of_data(self) -> None:
        """The stream said `[DONE]`. Only in Chat Completions is that the reply's own end."""
        raise Failure("cut_short")

    def add_usage(self, usage: JsonObject | None) -> None:
        if usage:
            _overwrite(self.message.setdefault("usage", {}), usage)


class ModelApi(ABC):
    path: ClassVar[str]
    legal_id: ClassVar[re.Pattern[str]]
    open_sdk: ClassVar[OpenSdk]
    assembly: ClassVar[type[Assembly]]

    @abstractmethod
    def prefix(self, prompt: Prompt) -> bytes:
        """The body's members that `prompt` decides, up to where the first item of history goes."""

    @abstractmethod
    def options(self, request: ModelRequest, profile: Profile, output_cap: int) -> JsonObject:
        """The members that may change between requests. They go after the history."""

    def user(self, text: str) -> bytes:
        return dumps({"role": "user", "content": text})

    @abstractmethod
    def portable(self, text: str, calls: Sequence[Call], ids: Sequence[str]) -> bytes:
        """A reply from its text and calls alone. Here and below, several items are joined by commas."""

    @abstractmethod
    def replayed(self, reply: Reply, *, with_reasoning: bool, is_abandoned: bool) -> bytes:
        """A reply from its native form. It `is_abandoned` if it `awaits_server` and was never continued."""

    @abstractmethod
    def results(self, results: Sequence[Result], ids: Sequence[str]) -> bytes: ...

    def awaits_server(self, reply: Reply) -> bool:
        """Whether the reply holds a call that the provider itself has yet to run."""
        return False

    @abstractmethod
    def usage(self, message: JsonObject) -> Usage | None:
        """Never raises: it also reads the messages of failed requests."""

    @abstractmethod
    def draft(self, message: JsonObject) -> Draft:
        """Raises `Failure` if the message reports one."""

    @abstractmethod
    def native(self, message: JsonObject, calls: Sequence[Call]) -> Any:
        """What to replay of a message that ended normally. `calls` are its draft's calls, mended."""


def token_count(usage: Any, *path: str) -> int:
    for key in path:
        usage = usage.get(key) if type(usage) is dict else None
    return int(usage) if type(usage) in (int, float) and 0 <= usage < 2**40 else 0


def _overwrite(totals: JsonObject, latest: JsonObject) -> None:
    """Counts in a stream are cumulative, so the latest value of each wins."""
    for key, value in latest.items():
        if type(value) is dict and type(totals.get(key)) is dict:
            _overwrite(totals[key], value)
        elif value is not None:
            totals[key] = value
