"""Asks a live model where an order is, on each API that is set up, plain and streamed."""

import argparse
import asyncio
import json
import time

import httpx2

from app.core.errors import StartupError
from app.demo.running import running_demo
from app.demo.samples import ORDERS
from app.providers.profiles import DEFAULT_MODELS
from app.server import listen
from app.settings.endpoints import vendor_endpoints
from app.settings.environment import load_settings
from app.telemetry.logs import configure_logs
from tests.harness.client import Client, shown_text

ORDER = ORDERS[0]
QUESTION = f"Where is my order {ORDER.order_id}?"
DEADLINE_SECONDS = 600  # A model on a CPU is slow.
ENDPOINTS = ("anthropic", "openai", "openai-chat")


def choose_models(settings, asked):
    if not (endpoints := vendor_endpoints(settings)):
        raise StartupError("Set ANTHROPIC_API_KEY or OPENAI_API_KEY, or ANTHROPIC_BASE_URL or OPENAI_BASE_URL.")
    models = []
    for model in asked or filter(None, [settings.model]):
        models += [model] if model.partition(":")[0] in ENDPOINTS else [f"{name}:{model}" for name in endpoints]
    if not models and not all(endpoint.api_key for endpoint in endpoints.values()):
        raise StartupError("A server without a key has no default model. Name one: scripts/live-check <model id>")
    return models or [f"{name}:{DEFAULT_MODELS[name.removesuffix('-chat')]}" for name in endpoints]


def find_fault(turn):
    if turn.get("status") != "completed":
        return f"the turn did not complete: {json.dumps(turn.get('error') or turn)}"
    if not any(
        call["status"] == "ok" and call["arguments"]["order_id"] == ORDER.order_id for call in turn["tool_calls"]
    ):
        return "the order was not fetched"
    if not any(fact.lower() in turn["reply"].lower() for fact in (ORDER.status, ORDER.arrives)):
        return "the reply holds neither the order's status nor its arrival day"
    return None


async def check(customer, model, stream):
    print(f"\n{model}, {'streamed' if stream else 'plain'}\n  user:   {QUESTION}", flush=True)
    began, fault = time.monotonic(), None
    if stream:
        events = await customer.stream(QUESTION)
        turn = events[-1]
        if shown_text(events)[-1:] != [turn["reply"]]:
            fault = "the text deltas do not add up to the reply"
    else:
        answer = (await customer.post_chat(QUESTION)).json()
        turn = answer.get("turn") if isinstance(answer.get("turn"), dict) else answer
    for call in turn.get("tool_calls", ()):
        print(f"  call:   {call['name']} {json.dumps(call.get('arguments'))}")
        print(f"  result: {call.get('result') or call['error']}")
    print(f"  reply:  {turn.get('reply')}\n  usage:  {json.dumps(turn.get('usage'))}")
    fault = find_fault(turn) or fault
    print(f"  {f'FAILED: {fault}' if fault else 'passed'} ({time.monotonic() - began:.1f} s)", flush=True)
    return fault is None


async def run(asked):
    settings = load_settings()
    models, outcomes = choose_models(settings, asked), []
    for model in models:
        async with (
            running_demo(settings.model_copy(update={"model": model}), listen("127.0.0.1", 0)) as demo,
            httpx2.AsyncClient(base_url=demo.url, timeout=DEADLINE_SECONDS + 30, trust_env=False) as http,
        ):
            admin = Client(http, demo.admin_key, None, set())
            await admin.put_agent(tools=["get_order"], max_steps=3, deadline_seconds=DEADLINE_SECONDS)
            customer = admin.with_key(demo.chat_key, ORDER.customer_id)
            outcomes += [await check(customer, model, stream) for stream in (False, True)]
    print(f"\n{sum(outcomes)} of {len(outcomes)} checks passed.")
    return all(outcomes)


def main():
    parser = argparse.ArgumentParser("scripts/live-check", description=__doc__)
    parser.add_argument("model", nargs="*", help="<endpoint>:<model id>, or a model id to try on every API")
    asked = parser.parse_args().model
    configure_logs("warning")
    try:
        raise SystemExit(0 if asyncio.run(run(asked)) else 1)
    except StartupError as error:
        raise SystemExit(f"live-check: {error}") from None


if __name__ == "__main__":
    main()
