"""Span ids are derived, so a backend can be told of a span before it is made, and by any replica."""

from app.core.ids import digest


def span_id(name: str, place: int = 0) -> str:
    """Of a call, or of what began at one of a turn's entries."""
    return digest(name, place)[:16]


def traceparent_of_call(traceparent: str, call_id: str) -> str:
    version, trace_id, _, flags = traceparent.split("-")
    return f"{version}-{trace_id}-{span_id(call_id)}-{flags}"
