"""This process's copy of the registry, and the one way to change it."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from app.catalog.draft import Draft
from app.catalog.history import CHANGES, Change, History, Version
from app.catalog.offers import Offers
from app.catalog.vault import Vault, join_secrets
from app.core.calls import Backend, CompileTool, Tool
from app.core.definitions.agent import AgentDefinition
from app.core.definitions.backend import BackendDefinition
from app.core.definitions.base import parse
from app.core.definitions.tool import ToolDefinition
from app.core.errors import Conflict, Invalid
from app.core.ids import random_id
from app.core.models import Prompt
from app.core.store import Append, Position, Store, read_since
from app.telemetry.logs import log

JOURNAL = "registry"

T = TypeVar("T")


class Catalog:
    def __init__(self, store: Store, vault: Vault, compile_tool: CompileTool) -> None:
        self._store = store
        self._reading = asyncio.Lock()
        self._writing = asyncio.Lock()
        self.vault = vault
        self.compile_tool = compile_tool
        self._start_over()

    def _start_over(self) -> None:
        self._position = Position()
        self.history = History()
        self.offers = Offers(self.history, self.compiled)

    async def sync(self) -> None:
        """Asks the store every time, so no replica depends on having been told of a change."""
        known = self._position
        if (await self._store.read(JOURNAL, known.length, unless_head=known.head)).head == known.head:
            return
        async with self._reading:
            known, page = await read_since(self._store, JOURNAL, self._position)
            changes = [CHANGES.decode(record) for record in page.entries]
            if known is not self._position and self._position.length:
                self._start_over()
            for change in changes:
                self.history.apply(change)
            self._position = known.advanced(page.head, page.entries)

    async def change(self, by: str, write: Callable[[Draft], Awaitable[T]]) -> T:
        """Publishes all that `write` drafts, or nothing. `write` runs again if another replica was first."""
        async with self._writing:
            for _ in range(50):
                await self.sync()
                position, draft = self._position, Draft(self.history, self.compiled)
                result = await write(draft)
                draft.check()
                if not draft.versions or await self._publish(by, draft, position):
                    return result
        raise Conflict("The registry kept changing meanwhile. Try again.", retry_after=1)

    async def _publish(self, by: str, draft: Draft, position: Position) -> bool:
        edits = [version.edit for version in draft.versions.values()]
        backends = self.history.live["backend"]
        replaced = [(backends.get(edit.name), edit) for edit in edits if edit.kind == "backend"]
        record = CHANGES.encode(Change(time.time(), by, edits))
        append = Append(entries=[record], after=position.head, head=random_id(), replicate=True)
        if (await self._store.append(JOURNAL, append)).refused:
            return False
        await self.sync()
        for old, new in replaced:
            if old and old.edit.secret not in ("", new.secret):
                await self.vault.discard(old.edit.secret)
        return True

    def compiled(self, version: Version) -> Tool | None:
        if version.tool is None:
            try:
                version.tool = self.compile_tool(version.name, parse(ToolDefinition, version.body))
            except Invalid as error:
                # Another version of Toolgate accepted it. It must not take the other tools down.
                log.error("tool_unusable", tool=version.name, reason=error.message)
        return version.tool

    def prompt(self, agent: str, release: str) -> Prompt:
        return self.offers.get(agent, release).prompt

    def live_agent(self, name: str) -> AgentDefinition | None:
        version = self.history.live["agent"].get(name)
        return version.agent if version else None

    def live_tool(self, name: str, *, granted_to: str | None = None) -> Tool | None:
        live = self.history.live
        if (version := live["tool"].get(name)) is None:
            return None
        if granted_to is not None and not (
            (agent := live["agent"].get(granted_to)) and agent.grants.allow(name, version.body)
        ):
            return None
        return self.compiled(version)

    async def live_backend(self, name: str) -> Backend | None:
        if (version := self.history.live["backend"].get(name)) is None:
            return None
        if version.backend is None:
            secrets = await self.vault.get(version.edit.secret) if version.edit.secret else {}
            if secrets is None:
                await self.sync()
                return None if self.history.live["backend"].get(name) is version else await self.live_backend(name)
            definition = BackendDefinition.model_validate(join_secrets(version.body, secrets))
            version.backend = version.backend or Backend(name, definition)
        return version.backend
