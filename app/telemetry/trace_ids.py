"""W3C trace context. Span ids are derived, so a backend can be told of a span before it is made, and by any replica."""

import re

from app.core.ids import digest, random_id

_TRACEPARENT = re.compile(r"00-(?!0{32})[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}")


def new_traceparent() -> str:
    return f"00-{random_id(16)}-{random_id(8)}-00"


def continue_trace(_turn_id: str, traceparent: str | None) -> str:
    """Stands for `Tracer.begin` while no spans are exported: the caller's trace is passed on as it came."""
    return traceparent if traceparent and _TRACEPARENT.fullmatch(traceparent) else new_traceparent()


def trace_id_of(traceparent: str) -> str:
    return traceparent.split("-")[1]


def span_id(name: str, place: int = 0) -> str:
    """Of a call, or of what began at one of a turn's entries."""
    return digest(name, place)[:16]


def traceparent_of_call(traceparent: str, call_id: str) -> str:
    version, trace_id, _, flags = traceparent.split("-")
    return f"{version}-{trace_id}-{span_id(call_id)}-{flags}"
