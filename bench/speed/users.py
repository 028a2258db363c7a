"""A user who sends turns through one interface, and checks every reply."""

import re
import secrets
import time
from dataclasses import dataclass, field
from typing import Any

import aiohttp
import orjson

from bench.speed import shop

Json = dict[str, Any]


class RunFailed(Exception):
    """A process did not start, or a turn was not exactly right."""


@dataclass(frozen=True)
class Scenario:
    users: int = 32
    warmup: int = 2  # unmeasured turns for each of the first 32 users
    turns: int = 100  # measured turns for each user, at most
    seconds: float = 4  # no measured turn starts later than this
    delay: float = 0
    stream: bool = False
    write: bool = False
    one_conversation: bool = False
    size: int = 1
    # The rest is for Toolgate alone.
    model: str = f"anthropic:{shop.MODEL}"
    protocol: str = "chat"
    embedded: bool = False
    durable: bool = False  # Redis syncs every write to disk
    tools: int = len(shop.TOOLS)
    stored_conversations: int = 0
    max_context_tokens: int | None = None
    compacts: bool = False


def events(raw: bytes) -> list[Json]:
    return [orjson.loads(data) for data in re.findall(rb"(?m)^data: ?(\{.+)", raw)]


@dataclass
class User:
    client: aiohttp.ClientSession
    scenario: Scenario
    headers: dict[str, str]
    conversation: dict[str, str] = field(default_factory=dict)
    done: int = 0

    async def turn(self) -> float:
        """Sends one message, checks the reply and returns the seconds that it took."""
        scenario, ref, started = self.scenario, secrets.token_hex(6), time.perf_counter()
        path, body = self.request(f"Please {'cancel' if scenario.write else 'find'} order {ref}.", ref)
        async with self.client.post(path, json=body, headers=self.headers) as response:
            raw = await response.read()
        elapsed = time.perf_counter() - started
        if response.status != 200:
            raise RunFailed(f"{path} answered {response.status}: {raw[:500]!r}")

        nonces = [shop.nonce(tool.method, tool.path.format_map(args)) for tool, args in shop.calls(ref, scenario.write)]
        expected = shop.answer(nonces, 4 * (self.done if scenario.one_conversation else 0) + 2, scenario.size)
        reply = self.reply(raw)
        if scenario.compacts:  # the model then sees fewer results than there were
            reply, expected = (re.sub(r"among \d+", "among some", text or "") for text in (reply, expected))
        if reply != expected:
            raise RunFailed(f"expected {expected!r}, got {reply!r} in {raw[-500:]!r}")
        self.done += 1
        return elapsed

    async def talk(self, turns: int, until: float = float("inf")) -> list[float]:
        return [await self.turn() for _ in range(turns) if time.perf_counter() < until]

    def request(self, text: str, ref: str) -> tuple[str, Json]:
        match self.scenario.protocol:
            case "ai-sdk":
                message = {"id": f"m{ref}", "role": "user", "parts": [{"type": "text", "text": text}]}
                return "/ai-sdk/chat", {"id": ref, "trigger": "submit-message", "messages": [message]}
            case "ag-ui":
                message = {"id": f"m{ref}", "role": "user", "content": text}
                return "/ag-ui", {"threadId": ref, "runId": f"r{ref}", "messages": [message]}
            case "openai":
                body = {"model": "default", "stream": self.scenario.stream}
                return "/v1/chat/completions", body | {"messages": [{"role": "user", "content": text}]}
        return "/chat", {"message": text, "stream": self.scenario.stream, **self.conversation}

    def reply(self, raw: bytes) -> str | None:
        """None if the turn did not end well."""
        match self.scenario.protocol, self.scenario.stream:
            case "ai-sdk" | "ag-ui", _:
                found = events(raw)
                text = "".join(e["delta"] for e in found if e["type"] in ("text-delta", "TEXT_MESSAGE_CONTENT"))
                return text if found[-1]["type"] in ("finish", "RUN_FINISHED") else None
            case "openai", True:
                return "".join(choice["delta"].get("content") or "" for e in events(raw) for choice in e["choices"])
            case "openai", False:
                return str(orjson.loads(raw)["choices"][0]["message"]["content"])
            case _, True:
                *found, turn = events(raw)
                if turn.get("reply") != "".join(event["delta"] for event in found if event["type"] == "text.delta"):
                    return None
            case _:
                turn = orjson.loads(raw)
        if self.scenario.one_conversation:
            self.conversation = {"conversation_id": turn["conversation_id"]}
        return turn["reply"] if turn.get("status", "completed") == "completed" else None


class McpUser(User):
    """Its turn is one tool call, with no model."""

    async def turn(self) -> float:
        (tool, arguments), _ = shop.calls(ref := secrets.token_hex(6), self.scenario.write)
        body = {
            "jsonrpc": "2.0",
            "id": ref,
            "method": "tools/call",
            "params": {"name": tool.name, "arguments": arguments},
        }
        headers, started = self.headers | {"Accept": "application/json, text/event-stream"}, time.perf_counter()
        async with self.client.post("/mcp", json=body, headers=headers) as response:
            raw = await response.text()
        if shop.nonce(tool.method, tool.path.format_map(arguments)) not in raw:
            raise RunFailed(f"/mcp answered {response.status}: {raw[:500]!r}")
        self.done += 1
        return time.perf_counter() - started
