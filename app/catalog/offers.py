"""What a model is shown: an agent's system prompt and tools, as they were in one release."""

from collections.abc import Callable
from dataclasses import dataclass

from cachetools import LRUCache

from app.catalog.grants import Grants
from app.catalog.history import History, Version
from app.core.calls import Tool
from app.core.definitions.agent import AgentDefinition
from app.core.ids import digest
from app.core.jsontext import dumps
from app.core.models import Prompt
from app.core.tool_search import MOST_UNDEFERRED, SEARCH_TOOL, search_offer


@dataclass(frozen=True, slots=True)
class Offer:
    release: str
    prompt: Prompt
    digest: str
    size: int
    """Of the prompt, in bytes."""
    tools: list[Version]
    has_search: bool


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
        offer = self.get(agent, release)
        return offer.release == release and all(
            (now := self._history.granted(agent, shown.name))
            and (now is shown or self._schema(now) == self._schema(shown))
            for shown in offer.tools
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
        granted = [tool for tool in history.all_at(number, "tool") if agent.grants.allow(tool.name, tool.body)]
        shown = _undeferred(agent.agent, granted)
        offers = [tool.offer for tool in map(self._compiled, shown) if tool]
        if has_search := len(shown) < len(granted):
            offers.append(search_offer(tool.body["backend"] for tool in set(granted).difference(shown)))
        prompt = Prompt(agent.agent.system, offers, agent.agent.server_tools)
        content = dumps([prompt.system, prompt.tools, prompt.server_tools])
        name = digest(content.decode())
        # Releases that show the same share one prompt, and with it the bytes that providers made of it.
        return Offer(release, self._prompts.setdefault(name, prompt), name, len(content), shown, has_search)


def _undeferred(agent: AgentDefinition, granted: list[Version]) -> list[Version]:
    """The closer match wins: a name, then a backend, then `*`. At the same distance, `tools` does."""
    listed, deferred = Grants(agent.tools), Grants(agent.deferred_tools)
    shown = [
        tool
        for tool in granted
        if tool.name != SEARCH_TOOL
        and listed.closeness(tool.name, tool.body) >= deferred.closeness(tool.name, tool.body)
    ]
    return shown if len(shown) <= MOST_UNDEFERRED else [tool for tool in shown if tool.name in listed.names]
