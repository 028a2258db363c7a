"""The `Models` port, over every configured endpoint."""

import asyncio
from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache
from typing import Self

from app.core.definitions.endpoint import EndpointDefinition
from app.core.models import ModelFailed, ModelProgress, ModelRequest, Need
from app.core.transcript import Reply
from app.providers.endpoint import Endpoint, Target
from app.providers.inquiry import Inquiry
from app.providers.profiles import profile_of
from app.providers.sdks import Sdk
from app.providers.transport import open_session
from app.telemetry.metrics import Metrics

_KEY_VARIABLES = {"anthropic": "ANTHROPIC_API_KEY", "openai": "OPENAI_API_KEY", "openai-chat": "OPENAI_API_KEY"}


class ModelGateway:
    def __init__(self, endpoints: Mapping[str, EndpointDefinition], metrics: Metrics, default_model: str = "") -> None:
        self.default_model = default_model
        self._endpoints = {name: Endpoint(name, definition, metrics) for name, definition in endpoints.items()}
        self._target = lru_cache(maxsize=1024)(self._find_target)
        self._connecting = asyncio.Lock()

    async def __aenter__(self) -> Self:
        self._session = open_session()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def warm(self, models: Iterable[str]) -> None:
        """Loads the SDKs of these models now, so that no turn waits for it."""
        for target in filter(None, map(self._target, models)):
            await self._connect(target.endpoint)

    def objection(self, model: str, needs: Collection[Need] = ()) -> str | None:
        if self._target(model):
            return None
        name, _, model_id = model.partition(":")
        if not model_id:
            return "a model is named `<endpoint>:<model id>`"
        if name in _KEY_VARIABLES:
            return f"the endpoint `{name}` has no key; set {_KEY_VARIABLES[name]}"
        return f"there is no endpoint `{name}`; those configured are: {', '.join(sorted(self._endpoints)) or 'none'}"

    def input_limit(self, model: str) -> int | None:
        return None

    def can_be_forced(self, model: str) -> bool:
        target = self._target(model)
        return target is not None and target.profile.can_be_forced

    async def ask(self, request: ModelRequest, progress: ModelProgress) -> Reply:
        targets = [target for target in map(self._target, request.models) if target]
        if not targets:
            raise ModelFailed("model_unavailable", f"{request.models[0]}: {self.objection(request.models[0])}.")
        if request.tool_choice.is_forced and not (targets := [t for t in targets if t.profile.can_be_forced]):
            raise ModelFailed("model_rejected", f"{request.models[0]}: this model cannot be forced to call a tool.")
        return await Inquiry(request, progress, self._connect).run(targets)

    def _find_target(self, model: str) -> Target | None:
        name, _, model_id = model.partition(":")
        if not model_id or (endpoint := self._endpoints.get(name)) is None:
            return None
        return Target(model, model_id, endpoint, profile_of(model_id, endpoint.definition))

    async def _connect(self, endpoint: Endpoint) -> Sdk:
        # One at a time, or a burst of first turns would fill the thread pool with the same import.
        async with self._connecting:
            return await endpoint.connect(self._session)
