"""What a test tells the simulator to answer, in terms that fit all three APIs."""

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass, replace

from .wire import dumps

OMIT = object()  # Leaves a call's id or arguments, or a reply's usage, off the wire.

# The ways in which Chat Completions servers stray from OpenAI's format.
QUIRKS = {
    "index_zero",  # every call has index 0
    "no_index",
    "repeat_name",  # the name comes again with every fragment
    "empty_name",  # later fragments have name ""
    "object_arguments",
    "interleave",  # fragments of parallel calls take turns
    "changing_chunk_id",
    "chunk_after_usage",
    "no_done",  # a finish reason, but no [DONE]
}


@dataclass
class Text:
    text: str
    phase: str | None = None  # Responses only
    cites: str | None = None  # The address of a page, which gets the title "Source".


@dataclass
class ServerCall:
    """A use of a provider-side tool, with its result. Not for Chat."""

    name: str = "web_search"  # or "code_execution"
    is_finished: bool = True  # Anthropic only: False leaves the result to the next reply, which must continue this one.
    text = ""


@dataclass
class Call:
    name: str
    arguments: object = None  # A str goes out verbatim; None is the empty object.
    id: object = None
    namespace: str | None = None  # Responses only

    @property
    def arguments_text(self):
        if self.arguments is OMIT:
            return ""
        if isinstance(self.arguments, str):
            return self.arguments
        return dumps({} if self.arguments is None else self.arguments)


@dataclass
class Thinking:
    text: str = ""


@dataclass
class RedactedThinking:
    text = ""


@dataclass
class Usage:
    """`input` leaves out cached tokens; each API adds them up in its own way."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    reasoning: int = 0

    @property
    def prompt(self):
        return self.input + self.cache_read + self.cache_write


@dataclass
class Fail:
    status: int = 500
    _: KW_ONLY
    type: str | None = None
    code: str | None = None
    message: str = "The server could not complete the request."
    param: str | None = None
    headers: dict | None = None


@dataclass
class Raw:
    body: bytes | Iterable[bytes]
    status: int = 200
    content_type: str | None = None  # By default, what the request asked for.
    headers: dict | None = None


@dataclass
class Drop:
    """Resets the connection without answering."""


class Reply:
    """One model reply.

    usage       a Usage, a dict that goes out as it is, or OMIT
    delta_size  characters per streamed fragment
    cut         end cleanly before the closing events (True), or after that many events
    drop        the same, but reset the connection
    hang        the same, but then send only pings ("pings" or True) or nothing ("silent") for ever
    error       send an error event in place of the closing events: True or a Fail
    after       how many events come before cut, drop, hang or error
    hold        an asyncio.Event to wait for, once `hold_after` events are out
    quirks      names from QUIRKS

    A request that is not streamed gets the nearest thing: half a body, no answer, or an error status.
    """

    def __init__(
        self,
        *parts,
        stop=None,
        usage=None,
        delta_size=8,
        cut=False,
        drop=False,
        hang=False,
        error=None,
        after=None,
        hold=None,
        hold_after=0,
        quirks=(),
    ):
        self.parts = [Text(part) if isinstance(part, str) else part for part in parts]
        self.stop = stop
        self.usage = usage
        self.delta_size = delta_size
        self.after = next((count for count in (after, cut, drop, hang) if type(count) is int), None)
        self.cut, self.drop, self.hang = (value is not False and value is not None for value in (cut, drop, hang))
        self.pings = hang != "silent"
        self.error = Fail(529, message="Overloaded") if error is True else error
        self.hold = hold
        self.hold_after = hold_after
        self.quirks = {quirks} if isinstance(quirks, str) else set(quirks)
        if self.quirks - QUIRKS:
            raise ValueError(f"unknown quirks: {sorted(self.quirks - QUIRKS)}")

    @property
    def calls(self):
        return [part for part in self.parts if isinstance(part, Call)]

    @property
    def broken(self):
        return bool(self.cut or self.drop or self.hang or self.error)

    def fragments(self, text):
        return [text[start : start + self.delta_size] for start in range(0, len(text), self.delta_size)]

    def usage_for(self, request, render):
        """The usage object for the wire, or None to send none."""
        if self.usage is OMIT:
            return None
        if isinstance(self.usage, dict):
            return self.usage
        written = sum(len(part.arguments_text if isinstance(part, Call) else part.text) for part in self.parts)
        counted = request.input_usage or Usage(input=len(request.raw) // 4 + 1)
        return render(self.usage or replace(counted, output=written // 4 + 1))
