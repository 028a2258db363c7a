"""How often a request extends the one before it, and what prompt caching saves, against the simulated providers."""

import argparse
import asyncio
import itertools
import os
import random
import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from tempfile import TemporaryDirectory
from typing import Any

import httpx2

from app.core.definitions.endpoint import EndpointDefinition
from app.core.models import Usage
from app.core.transcript import Api
from app.providers.prices import Tariff, find_listing, load_price_list
from app.telemetry.logs import configure_logs
from tests.harness.backend import MockBackend
from tests.harness.client import Client
from tests.harness.gateway import ADMIN_KEY, ENCRYPTION_KEY, Gateway
from tests.harness.redis_server import RedisServer
from tests.simulator import Call, PromptCache, Reply, Simulator, Thinking

MODELS: dict[Api, str] = {"anthropic": "claude-sonnet-5-6", "responses": "gpt-6.2-sol", "chat": "gpt-6.2-sol"}
FIRST_TOOLS = 10
REGISTRATIONS = 20
AT_ONCE = 20
_WORDS = ("order", "refund", "parcel", "the", "a", "customer", "is", "when", "invoice", "for", "address", "not")


def words(chance: random.Random, tokens: int) -> str:
    return " ".join(chance.choices(_WORDS, k=tokens))[: 4 * tokens]


def endpoint_of(api: Api, url: str, key: str) -> EndpointDefinition:
    vendor, path = ("anthropic", "") if api == "anthropic" else ("openai", "/v1")
    return EndpointDefinition.model_validate({"api": api, "base_url": url + path, "api_key": key, "vendor": vendor})


@dataclass
class Provider:
    """Plays the model, and bills each request twice: as it was cached, and as if nothing had been."""

    tariff: Tariff
    requests: int = 0
    later_requests: int = 0
    extending: int = 0
    tokens: int = 0
    tokens_read: int = 0
    billed: float = 0
    billed_uncached: float = 0
    latest: dict[str, Any] = field(default_factory=dict)

    def answer(self, request: Any) -> Any:
        conversation, counted = request.user_texts[0], request.input_usage
        if previous := self.latest.get(conversation):
            self.later_requests += 1
            self.extending += request.extends(previous)
        self.latest[conversation] = request
        self.requests += 1
        self.tokens += counted.prompt
        self.tokens_read += counted.cache_read
        self.billed += self.tariff.cost(Usage(counted.prompt, 0, counted.cache_read, counted.cache_write), 0) or 0
        self.billed_uncached += self.tariff.cost(Usage(counted.prompt), 0) or 0

        chance = random.Random(request.user_texts[-1])
        thinking = [] if request.api == "chat" else [Thinking()]
        if request.new_results or chance.random() < 0.5:
            return Reply(*thinking, words(chance, 60))
        names = chance.choices([f"tool_{n}" for n in range(FIRST_TOOLS)], k=chance.choice([1, 1, 1, 3]))
        return Reply(*thinking, *(Call(name, {"id": "1042"}) for name in names))


@asynccontextmanager
async def replica(api: Api, sim: Any, redis_url: str, hash_seed: int) -> AsyncIterator[Any]:
    with TemporaryDirectory() as home:
        environment = {
            "PYTHONHASHSEED": str(hash_seed),
            "TOOLGATE_DATA_DIR": home,
            "TOOLGATE_REDIS_URL": redis_url,
            "TOOLGATE_ADMIN_KEY": ADMIN_KEY,
            "TOOLGATE_ENCRYPTION_KEY": ENCRYPTION_KEY,
            "TOOLGATE_MODEL": f"simulated:{MODELS[api]}",
            "TOOLGATE_TURNS_PER_MINUTE": "0",
        }
        command = (sys.executable, "-m", "bench.caching", "--replica", api, sim.url, sim.api_key)
        process = await asyncio.create_subprocess_exec(*command, env=environment, stdin=-1, stdout=-1)
        try:
            assert process.stdout
            url = (await process.stdout.readline()).decode().strip()
            async with httpx2.AsyncClient(base_url=url, timeout=120, trust_env=False) as http:
                yield Client(http, ADMIN_KEY, "ann", set())
        finally:
            process.kill()
            await process.communicate()


async def serve_replica(api: Api, url: str, key: str) -> None:
    configure_logs("error")
    gateway = await Gateway(dict(os.environ), set(), {"simulated": endpoint_of(api, url, key)}).start()
    print(gateway.url, flush=True)
    await asyncio.to_thread(sys.stdin.read)


async def register(client: Any, name: str) -> None:
    chance = random.Random(name)
    properties = {key: {"type": "string", "description": words(chance, 12)} for key in ("id", "note", "since")}
    await client.put_tool(name, "GET", "/records/{id}", properties, description=words(chance, 60))


async def measure(api: Api, conversations: int, turns: int) -> Provider:
    provider = Provider(Tariff(find_listing(load_price_list(), MODELS[api], EndpointDefinition(api=api)), None))
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        redis = stack.enter_context(RedisServer())
        sim = await enter(Simulator(responder=provider.answer, keep_requests=False, cache=PromptCache()))
        backend = await enter(MockBackend())
        backend.on("*", {"record": words(random.Random(0), 150)})
        replicas = [await enter(replica(api, sim, redis.url, hash_seed)) for hash_seed in (1, 2)]
        await replicas[0].put_backend(backend.url)
        for n in reversed(range(FIRST_TOOLS)):
            await register(replicas[0], f"tool_{n}")
        await replicas[0].put_agent(system=words(random.Random(1), 500))
        places, finished = asyncio.Semaphore(AT_ONCE), itertools.count(1)

        async def converse(number: int) -> None:
            chance = random.Random(number)
            async with places:
                for turn in range(turns):
                    client = replicas[(number + turn) % 2].as_user(f"user-{number}")
                    ended = await client.chat(f"{number}: {words(chance, 25)}", conversation_id=f"talk-{number}")
                    assert ended["status"] == "completed", ended
                    if (count := next(finished)) % max(1, conversations * turns // REGISTRATIONS) == 0:
                        # It sorts before the first tools, so a prompt that took it in would lose all of its cache.
                        await register(client, f"added_{count}")

        await asyncio.gather(*map(converse, range(conversations)))
        assert not sim.refusals, sim.refusals
    return provider


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.caching", description=__doc__)
    parser.add_argument("--conversations", type=int, default=200)
    parser.add_argument("--turns", type=int, default=20)
    parser.add_argument("--api", choices=MODELS, action="append", help="default: each")
    parser.add_argument("--replica", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.replica:
        asyncio.run(serve_replica(*options.replica))
        return
    if options.conversations < 1 or options.turns < 2:
        parser.error("it takes at least one conversation of two turns")
    print("| API | Model | Requests | Extend the last | Input read from cache | Billed | Without caching | Saving |")
    print("|---" * 8 + "|")
    for api in options.api or MODELS:
        seen = asyncio.run(measure(api, options.conversations, options.turns))
        print(
            f"| `{api}` | {MODELS[api]} | {seen.requests:,} | {seen.extending / seen.later_requests:.2%} "
            f"| {seen.tokens_read / seen.tokens:.1%} | ${seen.billed:.2f} | ${seen.billed_uncached:.2f} "
            f"| {seen.billed_uncached / seen.billed:.1f}x |",
            flush=True,
        )


if __name__ == "__main__":
    main()
