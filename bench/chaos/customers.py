"""Clients that repeat each request, on any replica, until they have an answer."""

import asyncio
import json
import random
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import aiohttp

from bench.chaos.replica import Replica
from bench.chaos.shop import message_for
from tests.harness.gateway import ADMIN_KEY

ATTEMPT_SECONDS = 5
GIVE_UP_SECONDS = 45

View = dict[str, Any]


@dataclass
class Customers:
    http: aiohttp.ClientSession
    replicas: list[Replica]
    chance: random.Random
    turns: int = 0
    acknowledged: dict[str, View | None] = field(default_factory=dict)
    """By turn id: how the client was told that it ended, or None if it only saw it start."""
    approved_calls: set[str] = field(default_factory=set)
    conversations: dict[str, str] = field(default_factory=dict)
    """Each one's user."""
    stuck: set[str] = field(default_factory=set)
    """The users who gave up. Each has one conversation."""
    retries: Counter[str] = field(default_factory=Counter)

    async def talk(self, is_enough: Callable[[], bool]) -> None:
        while not is_enough():
            user = f"user-{self.turns}"
            conversation = self.chance.choice((None, f"chosen-{self.turns}"))
            for _ in range(self.chance.randint(1, 6)):
                if is_enough() or (conversation := await self._turn(user, conversation)) is None:
                    break

    async def _turn(self, user: str, conversation: str | None) -> str | None:
        number, self.turns = self.turns, self.turns + 1
        stream = self.chance.random() < 0.3
        body = {"message": message_for(number, self.chance), "conversation_id": conversation, "stream": stream}
        view = await self._insist(user, "/chat", body, {"Idempotency-Key": f"turn-{number}"})
        while view and view["status"] == "awaiting_approval":
            approve = self.chance.random() < 0.8
            self.approved_calls |= {asked["call_id"] for asked in view["approvals"] if approve}
            body = {"decisions": [{"id": asked["id"], "approve": approve} for asked in view["approvals"]]}
            path = f"/conversations/{view['conversation_id']}/approvals"
            view = await self._insist(user, path, body | {"stream": stream}, {})
        if view:
            self.acknowledged[view["turn_id"]] = view
        return view and view["conversation_id"]

    async def say_one_more(self, conversation: str) -> None:
        user, body = self.conversations[conversation], {"message": "And now?", "conversation_id": conversation}
        if user not in self.stuck:
            view = await self._insist(user, "/chat", body, {"Idempotency-Key": "last"})
            if view and view["status"] != "completed":
                self.stuck.add(user)

    async def _insist(self, user: str, path: str, body: View, headers: dict[str, str]) -> View | None:
        headers = {"Authorization": f"Bearer {ADMIN_KEY}", "Toolgate-User": user, **headers}
        give_up_at = time.monotonic() + GIVE_UP_SECONDS
        while time.monotonic() < give_up_at:
            url = self.chance.choice(self.replicas).url + path
            try:
                async with asyncio.timeout(ATTEMPT_SECONDS), self.http.post(url, json=body, headers=headers) as reply:
                    answer = await self._read(user, reply)
            except (aiohttp.ClientError, TimeoutError):
                answer = {"code": "no_answer"}
            if "turn_id" in answer and "error" not in answer:
                return answer
            self.retries[answer.get("error", answer)["code"]] += 1
            await asyncio.sleep(0.05)
        self.stuck.add(user)
        return None

    async def _read(self, user: str, reply: aiohttp.ClientResponse) -> View:
        """A turn, or a problem."""
        if reply.content_type != "text/event-stream":
            return self._noted(user, await reply.json()) if "json" in reply.content_type else {"code": "no_answer"}
        async for line in reply.content:
            if line.startswith(b"data: ") and line.endswith(b"\n"):
                event = self._noted(user, json.loads(line[6:]))
                if event["type"] == "turn.ended":
                    return event
        return {"code": "no_answer"}

    def _noted(self, user: str, told: View) -> View:
        if "turn_id" in told:
            self.acknowledged.setdefault(told["turn_id"], None)
            self.conversations[told["conversation_id"]] = user
        return told
