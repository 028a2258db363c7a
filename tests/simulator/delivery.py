"""Puts a step on the socket, including the ways in which that goes wrong."""

import asyncio
import socket
import struct

from aiohttp import web

from . import anthropic_render, chat_render, responses_render
from .errors import error_body
from .steps import Drop, Fail, Raw
from .wire import encode, new_id

RENDERERS = {"anthropic": anthropic_render, "responses": responses_render, "chat": chat_render}
JSON, EVENTS = "application/json", "text/event-stream"
PING_SECONDS = 0.02
# Long enough for a client on the same loop to read one write before the next arrives.
GAP_SECONDS = 0.001


async def deliver(http, request, step, sim):
    if isinstance(step, Fail):
        return failure(request.api, step)
    if isinstance(step, Drop):
        return _reset(http)
    if isinstance(step, Raw):
        return await _raw(http, request, step)
    return await (_stream if request.stream else _plain)(http, request, step, sim)


def failure(api, fail):
    body = encode(error_body(api, fail))
    return web.Response(status=fail.status, body=body, headers=_headers(api, JSON, fail.headers))


def _headers(api, content_type, extra=None):
    request_id = "request-id" if api == "anthropic" else "x-request-id"
    extra = {key: str(value) for key, value in (extra or {}).items()}
    return {"Content-Type": content_type, request_id: new_id("req_"), **extra}


def _reset(http):
    if http.transport is not None:
        # With no time to linger, closing sends a reset instead of an orderly end.
        http.transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        http.transport.abort()
    return web.Response()


async def _raw(http, request, raw):
    content_type = raw.content_type or (EVENTS if request.stream and raw.status == 200 else JSON)
    headers = _headers(request.api, content_type, raw.headers)
    if isinstance(raw.body, bytes):
        return web.Response(status=raw.status, body=raw.body, headers=headers)
    response = web.StreamResponse(status=raw.status, headers=headers)
    await response.prepare(http)
    for piece in raw.body:
        await response.write(piece)
        await asyncio.sleep(GAP_SECONDS)
    return response


async def _plain(http, request, reply, sim):
    if reply.hold:
        await reply.hold.wait()
    if reply.hang:
        await asyncio.Future()
    if reply.error:
        return failure(request.api, reply.error)
    if reply.drop:
        return _reset(http)
    body = encode(RENDERERS[request.api].plain(request, reply, sim))
    return web.Response(body=body[: len(body) // 2] if reply.cut else body, headers=_headers(request.api, JSON))


async def _stream(http, request, reply, sim):
    renderer = RENDERERS[request.api]
    content, closing = renderer.stream(request, reply, sim)
    events = content + closing
    if reply.broken:
        events = content if reply.after is None else events[:-1][: reply.after]
    if reply.error:
        events.append(renderer.error_event(reply.error))
    response = web.StreamResponse(headers=_headers(request.api, EVENTS))
    await response.prepare(http)
    if reply.hold:
        # However large the count, the reply stays unfinished until it is released.
        early = min(reply.hold_after, len(content))
        await response.write(b"".join(events[:early]))
        await reply.hold.wait()
        events = events[early:]
    for event in events:
        await response.write(event)
    if reply.hang and not reply.pings:
        await asyncio.Future()
    while reply.hang:
        await response.write(renderer.PING)
        await asyncio.sleep(PING_SECONDS)
    if reply.drop:
        await asyncio.sleep(GAP_SECONDS)
        _reset(http)
    return response
