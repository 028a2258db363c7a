"""Random and derived identifiers."""

import hashlib
import os
from typing import Any

import msgspec

_canonical = msgspec.json.Encoder(order="sorted").encode


def random_id(size: int = 12) -> str:
    return os.urandom(size).hex()


def digest(*parts: Any) -> str:
    """A stable 128-bit name for JSON values. The parts cannot run into each other, and key order does not count."""
    return hashlib.blake2b(_canonical(parts), digest_size=16).hexdigest()
