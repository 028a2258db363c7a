"""What a model is shown: an agent's system prompt and tools, as they were in one release."""

from collections.abc import Callable
from dataclasses import dataclass

from cachetools import LRUCache

from app.catalog.history import History, Version
from app.core.calls import Tool
from app.core.ids import digest
from app.core.jsontext import dumps
from app.core.models import Prompt
from app.telemetry.logs import log

MAX_TOOLS = 128
"""Chat Completions refuses more."""


@dataclass(frozen=True, slots=True)
class Offer:
    release: str
    prompt: Prompt
    digest: str
    tools: list[Version]


class Offers:
    def __init__(self, history: History, compiled: Callable[[Version], Tool | None]) -> None:
        self._history = history
        self._compiled = compiled
        self._offers: LRUCache[tuple[str, str], Offer] = LRUCache(512)
        self._prompts: LRUCache[str, Prompt] = LRUCache(512)

    def get(self, agent: str, release: str) -> Offer:
        try:
            return self._offers[agent, release]
        except KeyError:
            offer = self._offers[agent, release] = self._build(agent, release)
            return offer

    def still_holds(self, agent: str, release: str) -> bool:
        """False once a schema that this release showed has changed, or is gone."""
        if release == self._history.release:
            return True
        live = self._history.live
        return self.get(agent, release).release == release and all(
            (now := live["tool"].get(shown.name))
            and live["agent"][agent].grants.allow(now.name, now.body)
            and (now is shown or self._schema(now) == self._schema(shown))
            for shown in self.get(agent, release).tools
        )

    def _schema(self, version: Version) -> object:
        tool = self._compiled(version)
        return tool and tool.offer.schema

    def _build(self, name: str, release: str) -> Offer:
        history = self._history
        number = history.number_of(release)
        agent = None if number is None else history.version_at(number, "agent", name)
        if number is None or agent is None:
            release, number, agent = history.release, len(history.changes), history.live["agent"][name]
        granted = [
            version for version in history.all_at(number, "tool") if agent.grants.allow(version.name, version.body)
        ]
        if len(granted) > MAX_TOOLS:
            log.warning("too_many_tools", agent=name, granted=len(granted), offered=MAX_TOOLS)
            granted = sorted(granted, key=lambda tool: (tool.name not in agent.grants.names, tool.name))[:MAX_TOOLS]
        prompt = Prompt(agent.agent.system, [tool.offer for tool in map(self._compiled, granted) if tool])
        content = digest(prompt.system, dumps(prompt.tools).decode())
        # Releases that show the same share one prompt, and with it the bytes that providers made of it.
        return Offer(release, self._prompts.setdefault(content, prompt), content, granted)
