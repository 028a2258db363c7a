"""Copies of the stores' own bytes, taken and put back without the gateway's code. They lose their expiry times."""

import gzip
import json
import sqlite3
from contextlib import closing
from math import inf
from pathlib import Path

FIXTURES = Path(__file__).with_name("fixtures")
_READ = {"hash": ["HGETALL"], "zset": ["ZRANGE", 0, -1, "WITHSCORES"], "string": ["GET"]}


def save_sqlite(data_dir, image):
    with closing(sqlite3.connect(data_dir / "toolgate.db")) as live, closing(sqlite3.connect(":memory:")) as copy:
        live.backup(copy)
        with copy:
            for table in ("journals", "indexes", "documents", "counters"):
                copy.execute(f"UPDATE {table} SET expires_at = ? WHERE expires_at > unixepoch() + 1", (inf,))
        copy.execute("VACUUM")
        image.write_bytes(gzip.compress(copy.serialize(), mtime=0))


def load_sqlite(image, data_dir):
    data_dir.mkdir()
    (data_dir / "toolgate.db").write_bytes(gzip.decompress(image.read_bytes()))


def redis_contents(redis):
    """Not an RDB file, which only the same or a later server reads."""
    contents = {}
    for key in sorted(redis.command("KEYS", "*")):
        if (kind := redis.command("TYPE", key)) != "none":
            verb, *options = _READ[kind]
            contents[key] = [kind, redis.command(verb, key, *options)]
    return contents


def save_redis(redis, image):
    image.write_bytes(gzip.compress(json.dumps(redis_contents(redis)).encode(), mtime=0))


def load_redis(image, redis):
    for key, (kind, value) in json.loads(gzip.decompress(image.read_bytes())).items():
        if kind == "string":
            redis.command("SET", key, value)
        elif kind == "hash":
            redis.command("HSET", key, *value)
        else:
            redis.command("ZADD", key, *reversed(value))
