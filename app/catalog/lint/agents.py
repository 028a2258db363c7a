"""Lint for all the tools that one agent may use, and what they cost."""

from collections.abc import Iterator, Mapping
from difflib import get_close_matches

from msgspec import Struct

from app.catalog.catalog import Catalog
from app.catalog.history import History, Version
from app.catalog.lint.findings import Finding, findings_on, overlap, tokens_of
from app.catalog.lint.neighbours import Neighbours
from app.catalog.pacing import Paced
from app.core.errors import NotFound
from app.core.models import Prompt
from app.core.tokens import estimate_tokens

_SUGGESTIONS = 20
"""Each one reads every name."""


class Tokens(Struct):
    prefix: int
    """Sent with every request: the system prompt, and the tools that are not deferred."""
    system: int
    tools: dict[str, int]
    """Those in the prefix, the costliest first."""
    deferred: dict[str, int]
    """Paid for only once a search has found them."""


class Report(Struct):
    findings: list[Finding]
    tokens: Tokens


async def lint_agent(catalog: Catalog, history: History, name: str) -> Report:
    """In slices on the event loop. A busy thread would slow the loop at each of its socket calls."""
    # Copies, because the registry goes on changing meanwhile.
    agent, release = _agent(history, name), history.release
    tools, backends = dict(history.live["tool"]), dict(history.live["backend"])
    granted = {
        tool_name: tools[tool_name]
        async for tool_name in Paced(sorted(tools))
        if agent.grants.allow(tool_name, tools[tool_name].body) and catalog.compiled(tools[tool_name])
    }
    findings = [finding async for finding in Paced(_unknown_names(agent, tools, backends))] + await _overlaps(granted)
    findings += [finding async for tool in Paced(granted.values()) for finding in findings_on(tool, backends)]
    return Report(findings, await _tokens(catalog.offers_in(history).get(name, release).prompt, granted))


def _agent(history: History, name: str) -> Version:
    if (agent := history.live["agent"].get(name)) is None:
        raise NotFound("There is no such agent.")
    return agent


def _unknown_names(agent: Version, tools: Mapping[str, Version], backends: Mapping[str, Version]) -> Iterator[Finding]:
    for number, name in enumerate(sorted(agent.grants.names - tools.keys())):
        near = get_close_matches(name, tools, 1, 0.8) if number < _SUGGESTIONS else []
        hint = f" Did you mean `{near[0]}`?" if near else ""
        yield Finding(
            "unknown_tool", [name], f"There is no tool `{name}`. Register it, or take it off the agent.{hint}"
        )
    for name in sorted(agent.grants.backends - backends.keys()):
        yield Finding(
            "unknown_backend", [], f"There is no backend `{name}`. Register it, or take `{name}/*` off the agent."
        )


async def _overlaps(granted: Mapping[str, Version]) -> list[Finding]:
    neighbours = Neighbours()
    async for name, tool in Paced(granted.items()):
        neighbours.add({name: tool})
    pairs = {
        (min(name, rival), max(name, rival))
        async for name, tool in Paced(granted.items())
        for rival in neighbours.overlapping(tool, granted.get)
    }
    return [overlap(*pair) for pair in sorted(pairs)]


async def _tokens(prompt: Prompt, granted: Mapping[str, Version]) -> Tokens:
    sent = {offer.name: tokens_of(offer) for offer in prompt.tools}
    deferred = {
        name: tokens_of(tool.tool.offer)
        async for name, tool in Paced(granted.items())
        if tool.tool and name not in sent
    }
    system = estimate_tokens(prompt.system)
    return Tokens(system + sum(sent.values()), system, _costliest_first(sent), _costliest_first(deferred))


def _costliest_first(costs: dict[str, int]) -> dict[str, int]:
    return dict(sorted(costs.items(), key=lambda pair: -pair[1]))
