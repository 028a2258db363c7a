"""Converts a document away from the event loop.

A large or slow one gets a process of its own. In a thread, its parser and the garbage collector would hold the
interpreter's lock for longer than a chat may wait.
"""

import asyncio
import gc
import os
import sys
from contextlib import suppress

import msgspec

from app.catalog.openapi.candidates import MAX_SECONDS, Candidate, Selection, Source, TooSlow, bad_document
from app.catalog.openapi.document import Destination, read_openapi
from app.catalog.pacing import Paced
from app.core.errors import Invalid, Unavailable
from app.core.jsontext import dumps
from app.tools.compiler import compile_tool
from app.tools.request.names import is_reserved_header

THREAD_BYTES = 16_000
THREAD_SECONDS = 1.0
MAX_PROCESS_BYTES = 2 * 2**30


class _Job(msgspec.Struct):
    backend: Destination
    selection: Selection

    def run(self, data: bytes, seconds: float) -> Source:
        return read_openapi(data, self.backend, self.selection, compile_tool, is_reserved_header, seconds)


class _Answer(msgspec.Struct):
    """The first line of the process's output. Each further line is a candidate."""

    source: Source | None = None
    refusal: str = ""


async def convert(data: bytes, backend: Destination, selection: Selection) -> Source:
    job = _Job(backend, selection)
    may_have_aliases = b"&" in data and b"*" in data
    if len(data) <= THREAD_BYTES and not may_have_aliases:
        # References can make a small document slow, too.
        with suppress(TooSlow):
            return await asyncio.to_thread(job.run, data, THREAD_SECONDS)
    first, *lines = (await _in_process(dumps(job) + b"\n" + data)).splitlines()
    answer = msgspec.json.decode(first, type=_Answer)
    if answer.source is None:
        raise bad_document(answer.refusal)
    answer.source.candidates = [msgspec.json.decode(line, type=Candidate) async for line in Paced(lines)]
    return answer.source


async def _in_process(request: bytes) -> bytes:
    pipe = asyncio.subprocess.PIPE
    # It finds modules where this process does, and gets none of its secrets.
    environment = {name: value for name, value in os.environ.items() if name.startswith(("PYTHON", "LD_", "DYLD_"))}
    environment["PYTHONPATH"] = os.pathsep.join(sys.path)
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-P", "-m", __name__, stdin=pipe, stdout=pipe, env=environment
    )
    try:
        async with asyncio.timeout(MAX_SECONDS):
            output, _ = await process.communicate(request)
    except TimeoutError:
        raise TooSlow from None
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()
    if process.returncode:
        raise Unavailable("The process that converts documents failed. It may have run out of memory.")
    return output


def _serve() -> None:
    gc.set_threshold(100_000)
    if sys.platform == "linux":
        import resource

        # Otherwise the kernel would choose what to end, and might choose the gateway. A lower limit stands.
        with suppress(ValueError):
            resource.setrlimit(resource.RLIMIT_DATA, (MAX_PROCESS_BYTES, MAX_PROCESS_BYTES))
    job = msgspec.json.decode(sys.stdin.buffer.readline(), type=_Job)
    try:
        source = job.run(sys.stdin.buffer.read(), MAX_SECONDS)
        lines = [_Answer(Source(source.title, source.warnings)), *source.candidates]
    except Invalid as error:
        lines = [_Answer(refusal=error.message)]
    sys.stdout.buffer.write(msgspec.json.Encoder().encode_lines(lines))


if __name__ == "__main__":
    _serve()
