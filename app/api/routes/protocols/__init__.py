"""The same turns in the protocols of other clients."""

from fastapi import APIRouter

from app.api.routes.protocols import ag_ui, ai_sdk, mcp, openai
from app.api.shortcut import Handler

router = APIRouter(tags=["protocols"])
for protocol in (ai_sdk, ag_ui, openai, mcp):
    router.include_router(protocol.router)

# Without a query these skip FastAPI, and get nothing but the request.
TURN_HANDLERS: dict[str, Handler] = {
    "/ai-sdk/chat": ai_sdk.ai_sdk_chat,
    "/ag-ui": ag_ui.ag_ui_run,
    "/v1/chat/completions": openai.create_completion,
}
