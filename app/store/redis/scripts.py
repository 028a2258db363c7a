"""The Lua scripts.

Each begins with `#!lua` and none says `no-writes`, not even those that only read. A primary that has been demoted
therefore refuses them all, where it would otherwise answer from stale data.
"""

from hashlib import sha1
from importlib.resources import files

SOURCES: dict[str, bytes] = {}
"""By digest, for a server that does not know a script."""


def _load(name: str) -> str:
    folder = files(__package__) / "lua"
    flags, body = (folder / f"{name}.lua").read_bytes().split(b"\n", 1)
    source = b"\n".join([flags, (folder / "prelude.lua").read_bytes(), body])
    digest = sha1(source, usedforsecurity=False).hexdigest()
    SOURCES[digest] = source
    return digest


LAYOUT = _load("layout")
APPEND = _load("append")
READ = _load("read")
RENEW = _load("renew")
INTERRUPT = _load("interrupt")
ERASE = _load("erase")
DUE = _load("due")
GET = _load("get")
PUT = _load("put")
INDEX_ADD = _load("index_add")
INDEX_RANGE = _load("index_range")
INCREMENT = _load("increment")
