"""Field checks in the words of Anthropic's validator."""

from .errors import Refusal, need

NOUNS = {str: "a valid string", int: "a valid integer", bool: "a valid boolean", list: "a valid list"}


def fields(value, where, required, optional=None):
    """Both tables map a field to its type; `object` takes anything, null included."""
    need(isinstance(value, dict), f"{where}: Input should be an object")
    prefix = f"{where}." if where else ""
    for key in required:
        if key not in value:
            raise Refusal(f"{prefix}{key}: Field required")
    for key, item in value.items():
        kind = required.get(key) or (optional or {}).get(key)
        if kind is None:
            raise Refusal(f"{prefix}{key}: Extra inputs are not permitted")
        if not isinstance(item, kind) or (kind is int and isinstance(item, bool)):
            raise Refusal(f"{prefix}{key}: Input should be {NOUNS.get(kind, 'an object')}")


def one_of(value, where, choices):
    if value not in choices:
        raise Refusal(f"{where}: Input should be {' or '.join(map(repr, choices))}")


def matches(value, where, pattern):
    if not pattern.fullmatch(value):
        raise Refusal(f"{where}: String should match pattern '^{pattern.pattern}$'")
