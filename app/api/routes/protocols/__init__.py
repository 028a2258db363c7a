"""The same turns in the protocols of other clients."""

from fastapi import APIRouter

from app.api.routes.protocols import ag_ui, ai_sdk, mcp, openai

router = APIRouter(tags=["protocols"])
for protocol in (ai_sdk, ag_ui, openai, mcp):
    router.include_router(protocol.router)
