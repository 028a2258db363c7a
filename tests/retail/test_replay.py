"""A real support domain as registered tools, with identity and approvals on."""

import json
from contextlib import suppress

import pytest
from aiohttp import web

from tests.harness.client import expect
from tests.harness.gateway import MODELS
from tests.retail.desk import Desk, Refused
from tests.simulator import Call


def definition(tool):
    arguments = tool["input_schema"]["properties"]
    body = {field: tool[field] for field in ("description", "input_schema", "effect")}
    body |= {"backend": "shop", "http": {"method": "POST", "path": f"/{tool['name']}"}}
    if "user_id" in arguments:
        return body | {"bind": {"user_id": "user.id"}}
    if "order_id" in arguments:
        return body | ({"owned_by": "user_id"} if tool["effect"] == "read" else {"check_with": "get_order_details"})
    return body


def customer_of(actions, db):
    for arguments in (action["arguments"] for action in actions):
        if user := arguments.get("user_id") or db["orders"].get(arguments.get("order_id"), {}).get("user_id"):
            return user
    return "nobody"


@pytest.mark.parametrize(("api", "third"), list(zip(MODELS, range(3), strict=True)))
async def test_each_tasks_actions_leave_the_database_as_direct_calls_do(gateway, sim, backend, test_data, third):
    files = {name: (test_data / "retail" / f"{name}.json").read_text() for name in ("db", "tools", "tasks")}
    tools, untouched = {tool["name"]: tool for tool in json.loads(files["tools"])}, json.loads(files["db"])
    await gateway.put_backend(backend.url)
    expect(await gateway.post("/registry/apply", {"tools": {name: definition(it) for name, it in tools.items()}}), 200)
    await gateway.put_agent(system=(test_data / "retail" / "policy.md").read_text())

    def serve(request):
        try:
            return web.json_response(getattr(served, request.path[1:])(**json.loads(request.body or "{}")))
        except (LookupError, Refused) as error:
            return web.json_response({"detail": str(error)}, status=409 if isinstance(error, Refused) else 404)

    backend.on("*", serve)
    changed = 0
    for task in json.loads(files["tasks"])[third::3]:
        direct, served = Desk(json.loads(files["db"])), Desk(json.loads(files["db"]))
        actions = task["evaluation_criteria"]["actions"]
        customer = gateway.as_user(customer_of(actions, untouched))
        for action in actions:
            name, arguments = action["name"], action["arguments"]
            with suppress(LookupError, Refused):
                getattr(direct, name)(**arguments)
            sim.script(Call(name, {key: value for key, value in arguments.items() if key != "user_id"}), "Done.")
            turn = await customer.chat("Next, please.", conversation_id=task["id"])
            assert bool(turn["approvals"]) == (tools[name]["effect"] == "write" and not turn["tool_calls"][0]["error"])
            if turn["approvals"]:
                expect(await customer.decide(turn), 200)
        is_same = served.db == direct.db
        assert is_same, task["id"]
        changed += direct.db != untouched

    assert changed >= 20
    assert "user_id" not in sim.requests[-1].tools["modify_user_address"].schema["properties"]
