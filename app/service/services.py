"""All that a route can call."""

import asyncio
from dataclasses import dataclass

from app.catalog.catalog import Catalog
from app.catalog.search.finder import ToolFinder
from app.core.models import Models
from app.core.store import Store
from app.service.approvals import Approvals
from app.service.authentication import Authenticator
from app.service.bundles import Bundles
from app.service.conversations import Conversations
from app.service.erasure import Erasure
from app.service.escalations import Escalations
from app.service.imports import Imports
from app.service.keys import Keys
from app.service.registry import Registry
from app.service.releases import Releases
from app.service.tokens import BrowserTokens
from app.service.trials import Trials
from app.service.turns import Turns
from app.service.workers import Workers
from app.telemetry.metrics import Metrics


@dataclass(frozen=True, slots=True)
class Services:
    store: Store
    metrics: Metrics
    catalog: Catalog
    finder: ToolFinder
    models: Models
    keys: Keys
    tokens: BrowserTokens
    authenticator: Authenticator
    registry: Registry
    releases: Releases
    bundles: Bundles
    imports: Imports
    trials: Trials
    workers: Workers
    turns: Turns
    conversations: Conversations
    approvals: Approvals
    escalations: Escalations
    erasure: Erasure

    async def refresh_gauges(self) -> None:
        self.metrics.tasks.set(len(asyncio.all_tasks()))
        self.metrics.escalations_open.set(await self.escalations.count_open())

    async def sweep_approvals(self) -> None:
        """Reading the operators' queue drops what has expired or was withdrawn, and perhaps no operator reads it."""
        page = await self.approvals.queue.page(100, None)
        while page["next"]:
            page = await self.approvals.queue.page(100, page["next"])
