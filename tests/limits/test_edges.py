"""Each limit of docs/limits.md that is cheap to reach: at its edge, one past it, and far past it.

The rows share one process, so a refusal that leaves it damaged fails the rows after it.
"""

import base64
import json

from tests.harness.backend import respond
from tests.harness.client import expect
from tests.simulator import Call, Reply

MIB = 2**20
ORDERS = {"backend": "shop", "description": "Orders.", "http": {"method": "POST", "path": "/orders"}}


def padded(body, size):
    return json.dumps(body).encode().ljust(size)


def nested(levels):
    return '{"a":' * levels + "1" + "}" * levels


def file(media_type, start, size):
    return {"media_type": media_type, "data": base64.b64encode(start.ljust(size, b"x")).decode()}


def png(size):
    return file("image/png", b"\x89PNG", size)


def record(count, member=lambda _: {}):
    return {"type": "object", "properties": {f"p{n}": member(n) for n in range(count)}}


def of_bytes(size):
    return {"type": "object", "description": "x" * (size - len('{"type":"object","description":""}'))}


def pattern(number):
    return {"type": "string", "pattern": f"^a{number}$"}


def chat(headers=None, **fields):
    return "POST", "/chat", {"message": "Hi", **fields}, headers


def tool(**fields):
    return "PUT", "/tools/edge", ORDERS | fields


def agent(**fields):
    return "PUT", "/agents/edge", fields


def thread(messages=1, parts=1):
    latest = {"id": "last", "role": "user", "parts": [{"type": "text", "text": "Hi"}] * parts}
    earlier = [{"id": "a", "role": "assistant", "parts": []}] * (messages - 1)
    return {"id": "thread", "messages": [*earlier, latest]}


# What, the limit, far past it, the status past it, and a request of a given size.
REQUESTS = [
    ("body", 4 * MIB, 40 * MIB, 413, lambda n: ("POST", "/tokens", padded({}, n))),
    ("chat body", 16 * MIB, 64 * MIB, 413, lambda n: ("POST", "/chat", padded({"message": "Hi"}, n))),
    ("history body", 48 * MIB, 96 * MIB, 413, lambda n: ("POST", "/ai-sdk/chat", padded(thread(), n))),
    ("body levels", 64, 100_000, 422, lambda n: ("POST", "/tokens", b'{"claims":%b}' % nested(n - 1).encode())),
    ("values", 10**6, 10**7, 413, lambda n: ("POST", "/ai-sdk/chat", thread() | {"x": "," * (n - 10)})),
    ("history messages", 20_000, 100_000, 422, lambda n: ("POST", "/ai-sdk/chat", thread(messages=n))),
    ("message parts", 2000, 50_000, 422, lambda n: ("POST", "/ai-sdk/chat", thread(parts=n))),
    ("message", 200_000, 10**7, 422, lambda n: chat(message=("word " * n)[:n])),
    ("conversation id", 128, 10**6, 422, lambda n: chat(conversation_id="c" * n)),
    ("user", 256, 8000, 422, lambda n: chat({"Toolgate-User": "u" * n})),
    ("idempotency key", 256, 8000, 422, lambda n: chat({"Idempotency-Key": "k" * n})),
    ("attachments", 10, 10_000, 422, lambda n: chat(attachments=[png(9)] * n)),
    ("image", 5 * MIB, 11 * MIB, 422, lambda n: chat(attachments=[png(n)])),
    ("attached bytes", 10 * MIB, 11 * MIB, 422, lambda n: chat(attachments=[file("application/pdf", b"%PDF-", n)])),
    ("output schema bytes", 256_000, 10**7, 422, lambda n: chat(output_schema=of_bytes(n))),
    ("output subschemas", 5000, 20_000, 422, lambda n: chat(output_schema=record(n - 1))),
    ("output patterns", 100, 4000, 422, lambda n: chat(output_schema=record(n, pattern))),
    ("claims", 4096, 10**6, 422, lambda n: ("POST", "/tokens", {"claims": {"a": "x" * (n - 8)}})),
    ("token life", 30 * 86_400, 10**30, 422, lambda n: ("POST", "/tokens", {"ttl_seconds": n})),
    ("page", 1000, 10**30, 422, lambda n: ("GET", f"/conversations?limit={n}")),
    ("search query", 8192, 15_000, 422, lambda n: ("GET", f"/tools/search?q={'q' * n}")),
    ("system prompt", 200_000, 10**6, 422, lambda n: agent(system="s" * n)),
    ("agent's patterns", 1000, 100_000, 422, lambda n: agent(tools=["*"] * n)),
    ("steps", 100, 10**30, 422, lambda n: agent(max_steps=n)),
    ("deadline", 3600, 10**30, 422, lambda n: agent(deadline_seconds=n)),
    ("name", 64, 8000, 422, lambda n: ("PUT", f"/tools/{'t' * n}", ORDERS)),
    ("description", 8192, 10**6, 422, lambda n: tool(description="d" * n)),
    ("schema bytes", 256_000, 10**6, 422, lambda n: tool(input_schema=of_bytes(n))),
    ("subschemas", 5000, 20_000, 422, lambda n: tool(input_schema=record(n - 1))),
    ("expression", 2000, 10**6, 422, lambda n: tool(select="s" * n)),
    ("result size", 10**6, 10**30, 422, lambda n: tool(max_result_bytes=n)),
]

# What, the limit, far past it, and the text of arguments of a given size.
ARGUMENTS = [
    ("bytes", 2**19, 5 * MIB, lambda n: '{"a":"%s"}' % ("x" * (n - 8))),
    ("levels", 32, 5000, nested),
    ("values", 20_000, 200_000, lambda n: json.dumps({"a": [0] * (n - 1)}, separators=",:")),
    ("digits", 100, 100_000, lambda n: '{"a":%s}' % ("9" * n)),
    ("query value", 8000, 400_000, lambda n: '{"q":"%s"}' % ("x" * (n - len("&q=")))),
]


async def test_a_request_passes_at_each_limit_and_is_refused_briefly_past_it(capped):
    wrong = []
    for what, limit, far, status, request in REQUESTS:
        at_edge, *past = [await capped.request(*request(size)) for size in (limit, limit + 1, far)]
        if not at_edge.is_success or any(it.status_code != status or len(it.text) > 2000 for it in past):
            wrong.append(f"{what}: {[(it.status_code, it.text[:200]) for it in (at_edge, *past)]}")
    assert not wrong, "\n".join(wrong)


async def test_a_models_call_is_sent_at_each_limit_and_answered_with_an_error_past_it(capped, sim, backend):
    http = {"method": "POST", "path": "/notes", "parameters": {"q": {"in": "query"}}}
    await capped.put_tool("note", properties={"a": {}, "q": {"type": "string"}}, http=http, approval="none")
    await capped.put_agent(max_context_tokens=10**6)
    for what, limit, far, arguments in ARGUMENTS:
        calls = [Call("note", arguments(size)) for size in (limit, limit + 1, far)]
        sim.script(Reply(*calls, delta_size=10**5))
        errors = [call["error"] for call in (await capped.chat(stream=True))["tool_calls"]]
        assert errors == [None, "invalid_arguments", "invalid_arguments"], what
    assert len(backend.requests) == len(ARGUMENTS)


async def test_a_flood_from_a_model_or_a_backend_is_bounded(capped, sim, backend):
    await capped.put_tool("get_order", "GET", "/orders/{id}")
    for count, stop_reason, sent in ((128, "end_turn", 128), (129, "interrupted", 0), (5000, "interrupted", 0)):
        backend.requests.clear()
        sim.script(Reply(*[Call("get_order", {"id": str(n)}) for n in range(count)]))
        assert ((await capped.chat())["stop_reason"], len(backend.requests)) == (stop_reason, sent)
    for size, is_cut in ((32_000, False), (32_001, True), (50 * MIB, True)):
        backend.on("*", respond(b"x" * size, headers={"Content-Type": "text/plain"}))
        trial = expect(await capped.post("/tools/get_order/test", {"arguments": {"id": "1"}}), 200)
        assert (len(trial["result"]["content"]), "truncated" in trial["result"]["content"]) == (32_000, is_cut)
    for size, status in ((16 * MIB - 2000, 200), (16 * MIB + 1, 503)):
        sim.responder = lambda _, size=size: "x" * size
        assert (await capped.post("/chat", {"message": "Hi"})).status_code == status
