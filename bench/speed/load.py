"""How one replica behaves under load: added latency, stalls, open streams, a long soak, and its start."""

import argparse
import asyncio
import random
import statistics
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import replace

import psutil
import redis
import uvloop

from app.core.tasks import batches, for_each
from bench.speed import shop
from bench.speed.filling import extra_tools
from bench.speed.rig import Rig, measure, peak_rss_mb, print_table, rigged, sample
from bench.speed.users import RunFailed, Scenario

STREAM = Scenario(stream=True)
QUEUES = ("/conversations?limit=1000", "/approvals?limit=1000", "/escalations?limit=1000")


@asynccontextmanager
async def arrivals(per_second: float, work: Callable[[int], Awaitable[object]]) -> AsyncIterator[None]:
    """Starts `work` at random moments, whether or not earlier ones have ended."""

    async def arrive() -> None:
        pace, due, number = random.Random(1), time.perf_counter(), 0
        while True:
            due, number = due + pace.expovariate(per_second), number + 1
            await asyncio.sleep(due - time.perf_counter())
            tasks.create_task(work(number))

    async with asyncio.TaskGroup() as tasks:
        source = tasks.create_task(arrive())
        yield
        source.cancel()


async def half_capacity() -> float:
    return (await sample(STREAM))["turns_per_s"] / 2


async def first_token() -> None:
    """One model step, so that only the gateway stands between the two measurements."""
    rate = await half_capacity()
    results = [{"role": "user", "content": f"Summarise {shop.nonce('GET', '/')}"}]
    direct = {"model": shop.MODEL, "stream": True, "messages": results, "tools": [{"name": n} for n in shop.TOOLS]}
    async with rigged(STREAM) as rig:
        await measure(rig)

        async def seconds_to(marker: bytes, url: str, body: object) -> float:
            started = time.perf_counter()
            async with rig.client.post(url, json=body, headers=rig.user(0).headers) as response:
                await response.content.readuntil(marker)
                elapsed = time.perf_counter() - started
                await response.read()
            return elapsed * 1000

        through, beside = [], []
        async with arrivals(rate, lambda number: rig.user(number).turn()):
            for _ in range(300):
                through.append(
                    await seconds_to(b"text.delta", "/chat", {"message": results[0]["content"], "stream": True})
                )
                beside.append(await seconds_to(b"text_delta", f"{rig.upstream}/v1/messages", direct))
                await asyncio.sleep(0.01)
    medians = [statistics.median(through), statistics.median(beside)]
    titles = ["load, turns/s", "first token through the gateway, ms", "from the model directly", "added"]
    print_table(titles, [[round(rate), *medians, medians[0] - medians[1]]])


def _document(operations: int) -> dict[str, object]:
    paths = {
        f"/imported/{name}": {
            "post": {
                "operationId": name,
                "description": tool["description"],
                "requestBody": {"content": {"application/json": {"schema": tool["input_schema"]}}},
            }
        }
        for name, tool in extra_tools(operations, "imported").items()
    }
    return {"openapi": "3.1.0", "info": {"title": "Many", "version": "1"}, "paths": paths}


async def _compact(rig: Rig) -> None:
    agent = {"tools": list(shop.TOOLS), "max_context_tokens": 100_000}
    await rig.admin("PUT", "/agents/long", agent)
    while not await rig.metric("toolgate_compactions_total"):
        for _ in range(20):
            await rig.admin(
                "POST", "/chat", {"message": "Please find order 1.", "conversation_id": "c", "agent": "long"}
            )


async def _fill_queues(rig: Rig, length: int) -> None:
    """With approvals that wait for an operator, and with escalations of calls that the backend forbids."""
    tool = await rig.admin("GET", "/tools/cancel_order")
    for change in ({"approval": "operator"}, {"http": {"method": "POST", "path": "/forbidden/{order_id}"}}, {}):
        await rig.admin("PUT", "/tools/cancel_order", tool | change)
        for numbers in batches(range(length if change else 0), 50):
            await for_each(numbers, lambda n: rig.admin("POST", "/chat", {"message": f"Please cancel order {n}."}))
    for path in QUEUES:
        if (found := len((await rig.admin("GET", path))["items"])) != length:
            raise RunFailed(f"{path} lists {found}, not {length}")


async def stalls() -> None:
    rate, quiet = await half_capacity(), await _stalls(10, conversations=10**6)
    busy = [await _stalls(rate) for _ in range(5)]
    waits = {name: sorted(run[name][1] for run in busy) for name in quiet}
    titles = ["job", "takes, ms", "longest wait at 10 turns/s", f"at {rate:.0f} turns/s, median of 5", "worst of 5"]
    print_table(titles, [[name, *found, waits[name][2], waits[name][4]] for name, found in quiet.items()])
    full = [await _stalls(rate, conversations=10**6) for _ in range(3)]
    titles = ["job, with a million conversations at that rate", "longest wait in each of 3 runs"]
    print_table(titles, [[name, sorted(run[name][1] for run in full)] for name in quiet])


async def _stalls(rate: float, conversations: int = 0) -> dict[str, tuple[int, int]]:
    """For each job, its time and the longest wait meanwhile for /healthz, which does nothing."""
    found = {}
    async with rigged(replace(STREAM, tools=5000, stored_conversations=conversations)) as rig:
        await measure(rig)
        await _fill_queues(rig, 1000)
        document = _document(1000)
        jobs: dict[str, Callable[[], Awaitable[object]]] = {
            "nothing": lambda: asyncio.sleep(2),
            "first search of 5,000 tools": lambda: rig.admin("GET", "/tools/search?q=export+a+ledger"),
            "lint of 5,000 tools": lambda: rig.admin("GET", "/agents/default/lint"),
            "import of 1,000 operations": lambda: rig.admin("POST", "/backends/shop/import", document),
            "a conversation up to its compaction": lambda: _compact(rig),
            **{
                f"GET {path}": lambda path=path: rig.admin("GET", path)
                for path in ("/metrics", "/tools?limit=1000", "/releases", *QUEUES)
            },
        }
        async with arrivals(rate, lambda number: rig.user(number).turn()):
            for name, job in jobs.items():
                started, running, waits = time.perf_counter(), asyncio.ensure_future(job()), []
                while not running.done():
                    asked = time.perf_counter()
                    await rig.admin("GET", "/healthz")
                    waits.append(time.perf_counter() - asked)
                    await asyncio.wait([running], timeout=0.01)
                await running
                found[name] = round((time.perf_counter() - started) * 1000), round(max(waits) * 1000)
    return found


async def streams() -> None:
    """Streams start over ten seconds, and each model reply takes fifteen."""
    async with rigged(replace(STREAM, delay=15)) as rig:

        async def later(number: int) -> None:
            await asyncio.sleep(number / 500)
            await rig.user(number).turn()

        turns = asyncio.gather(*map(later, range(5000)))
        await asyncio.sleep(14)
        open_now = await rig.metric("toolgate_turns_in_flight")
        await turns
        print_table(["open streams", "peak RSS MB"], [[round(open_now), round(peak_rss_mb(rig.pid))]])


async def soak() -> None:
    """Each turn has a user of its own, and half are streamed."""
    rows = []
    async with rigged(STREAM) as rig:
        process, server = psutil.Process(rig.pid), redis.Redis.from_url(rig.redis_url)

        async def talk(numbers: range) -> None:
            for number in numbers:
                await replace(rig.user(number), scenario=Scenario(stream=number % 2 == 0)).turn()

        for done in range(0, 200_000, 25_000):
            await asyncio.gather(*(talk(range(done + n, done + 25_000, 32)) for n in range(32)))
            tasks = round(await rig.metric("toolgate_tasks"))
            stored = server.info("memory")["used_memory"] // (done + 25_000)
            rows.append([done + 25_000, process.memory_info().rss // 2**20, tasks, process.num_fds(), stored])
    print_table(["turns", "RSS MB", "tasks", "open files", "Redis bytes/turn"], rows)


async def start() -> None:
    rows = []
    for model in ("anthropic:claude-sonnet-5-6", "openai:gpt-6.2-sol"):
        seconds = []
        for _ in range(3):
            async with rigged(Scenario(model=model)) as rig:
                seconds.append(rig.seconds_to_ready)
        rows.append([model, statistics.median(seconds)])
    print_table(["default model", "seconds from the command to ready"], rows)


CHECKS = {check.__name__.replace("_", "-"): check for check in (first_token, stalls, streams, soak, start)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--checks", nargs="+", choices=CHECKS, default=list(CHECKS))
    for check in parser.parse_args().checks:
        uvloop.run(CHECKS[check]())
