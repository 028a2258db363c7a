"""For the `openai` SDK, Open WebUI and others that speak Chat Completions."""

import hashlib
from collections.abc import Awaitable
from functools import partial

from fastapi import APIRouter, Request, Response

from app.api.auth import authenticate, services_of, text_header
from app.api.bodies import Json, read_bytes
from app.api.problems import problem, problem_of
from app.api.routes.protocols.chats import MAX_HISTORY_BYTES, STREAMS, carry_out, look, seed, streamed, takes_struct
from app.api.routes.protocols.retries import Retries
from app.api.turns import answer
from app.core.errors import GatewayError
from app.core.ids import digest
from app.core.jsontext import dumps, loads
from app.core.principal import Principal
from app.protocols.openai.reply import CompletionStream, completion, error_of, failure_of, model_of
from app.protocols.openai.request import Completion, CompletionRequest, completion_of, no_such_model, read_request
from app.protocols.threads import has_sent_a_write
from app.service.following import Following
from app.service.opening import Context

router = APIRouter(prefix="/v1")


@router.post("/chat/completions", responses=STREAMS, openapi_extra=takes_struct(CompletionRequest))
async def create_completion(request: Request) -> Response:
    """Runs one turn of the agent that `model` names.

    Takes the headers `Toolgate-User`, `Toolgate-Conversation`, `Toolgate-Message`, `Toolgate-Task` and
    `Idempotency-Key`.
    """
    return await _with_their_errors(_complete(request))


@router.get("/models")
async def list_models(request: Request) -> Response:
    """The agents that the caller may use."""
    return await _with_their_errors(_models(request, None))


@router.get("/models/{agent}")
async def read_model(request: Request, agent: str) -> Response:
    return await _with_their_errors(_models(request, agent))


async def _models(request: Request, only: str | None) -> Response:
    principal = await authenticate(request, "chat")
    agents = sorted(filter(principal.may_use, services_of(request).catalog.history.live["agent"]))
    if only is None:
        return Json({"object": "list", "data": [model_of(agent) for agent in agents]})
    if only not in agents:
        raise no_such_model()
    return Json(model_of(only))


async def _complete(request: Request) -> Response:
    principal = await authenticate(request, "chat")
    body = read_request(raw := await read_bytes(request, MAX_HISTORY_BYTES))
    is_task = text_header(request, "Toolgate-Task") is not None
    conversation_id = None if is_task else text_header(request, "Toolgate-Conversation")
    asked = completion_of(body, conversation_id, is_task=is_task)
    if conversation_id and (answer_id := text_header(request, "Toolgate-Message")):
        following = await carry_out(request, principal, conversation_id, partial(asked.plan, answer_id))
    else:
        following = await _start(request, principal, asked, raw, is_task=is_task)
    if body.stream:
        include_usage = bool(body.stream_options and body.stream_options.include_usage)
        return streamed(following, CompletionStream(following.turn, include_usage=include_usage))
    view = await following.result()
    if not (failure := failure_of(view)):
        return Json(completion(view, following.turn))
    if view["status"] == "failed":
        response = _with_error(await answer(following, stream=False))
    else:
        response = _with_error(problem(502, failure["code"], failure["message"], turn=view))
    if has_sent_a_write(following.turn) or view["status"] != "failed":
        response.headers["X-Should-Retry"] = "false"
    return response


async def _start(request: Request, principal: Principal, asked: Completion, raw: bytes, *, is_task: bool) -> Following:
    gateway, chat = services_of(request), asked.request
    key = None if is_task else text_header(request, "Idempotency-Key")
    if key is None and (retry_count := request.headers.get("x-stainless-retry-count")):
        same = digest(hashlib.sha256(raw).hexdigest(), chat.conversation_id, is_task)
        key = await Retries(gateway.store, principal.caller, same).key_of_counted(is_retry=retry_count != "0")
    seeds = asked.before and not (chat.conversation_id and (await look(gateway, principal, chat.conversation_id)).turns)
    earlier = seed(gateway, chat.agent, asked.earlier()) if seeds else ()
    context = Context(key, request.headers.get("traceparent"), earlier=earlier, listed=not is_task)
    return await gateway.turns.chat(principal, chat, context)


async def _with_their_errors(answering: Awaitable[Response]) -> Response:
    try:
        return await answering
    except GatewayError as error:
        return _with_error(problem_of(no_such_model() if error.code == "unknown_agent" else error))


def _with_error(response: Response) -> Response:
    """Adds to a problem the member that OpenAI's clients read."""
    body = loads(bytes(response.body))
    param = body["errors"][0]["field"] or None if "errors" in body else None
    response.body = dumps(body | {"error": error_of(body["status"], body["code"], body["detail"], param)})
    response.headers["Content-Length"] = str(len(response.body))
    return response
