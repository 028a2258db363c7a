"""Probes and metrics."""

import asyncio

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from app.api.auth import Gateway, Scraper
from app.core.shapes.ops import Health

router = APIRouter(tags=["health"])


@router.get("/healthz", response_model=Health)
async def check_health() -> dict[str, str]:
    """The process lives."""
    return {"status": "ok"}


@router.get("/readyz", response_model=Health)
async def check_readiness(gateway: Gateway) -> dict[str, str]:
    """The store answers, the registry can be read, and the replica is not draining."""
    gateway.workers.require_accepting()
    await gateway.store.ping()
    await gateway.catalog.sync()
    return {"status": "ok"}


@router.get(
    "/metrics", response_class=Response, responses={200: {"content": {"text/plain": {"schema": {"type": "string"}}}}}
)
async def read_metrics(_: Scraper, gateway: Gateway) -> Response:
    await gateway.refresh_gauges()
    return Response(
        await asyncio.to_thread(generate_latest, gateway.metrics.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4
    )
