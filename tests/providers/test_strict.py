"""Strict mode: each provider gets a schema that it can enforce, or the tool goes without."""

import json

import pytest

from app.core.models import Prompt, ToolOffer
from tests.providers.wire import record

TEXT = {"type": "string"}


async def offered(talk, api, *schemas, strict=True):
    tools = [ToolOffer(f"tool_{n:03}", "Does it.", schema, strict) for n, schema in enumerate(schemas)]
    before = json.dumps(schemas)
    await talk.step("anthropic:claude-opus-5-6" if api == "anthropic" else api, "Hi.", prompt=Prompt("", tools))
    assert json.dumps(schemas) == before
    return list(talk.sim.requests[-1].tools.values())


async def test_tool_is_not_strict_unless_it_opts_in(talk, api):
    schema = record(status=TEXT) | {"additionalProperties": False}
    (tool,) = await offered(talk, api, schema, strict=False)
    assert (tool.schema, tool.strict) == (schema, False if api == "responses" else None)


async def test_schema_is_rewritten_for_the_provider(talk, api):
    schema = record(
        ["id", "lines"],
        id={"type": "string", "pattern": "^(?!0)[0-9]+$", "maxLength": 9, "description": "The order."},
        lines={"type": "array", "minItems": 2, "items": {"$ref": "#/$defs/Line"}},
        link={"type": "string", "format": "uri"},
        reason={"enum": ["late", "broken"], "default": "late"},
        amount={"oneOf": [{"type": "number", "minimum": 0}, {"const": "all"}]},
    ) | {"$defs": {"Line": record(["sku"], sku=TEXT, note=TEXT)}}
    (tool,) = await offered(talk, api, schema)
    properties = tool.schema["properties"]
    assert tool.strict
    assert properties["id"]["description"] == 'The order. {"pattern":"^(?!0)[0-9]+$","maxLength":9}'
    assert properties["lines"]["items"]["required"] == (["sku"] if api == "anthropic" else ["sku", "note"])
    assert ({"type": "null"} in properties["amount"]["anyOf"]) == (api != "anthropic")


@pytest.mark.parametrize(
    "schema",
    [
        record(["tags"], tags={"type": "object", "additionalProperties": TEXT}),
        record(["data"], data={"type": "object", "properties": {}}),
        record(["value"], value={}),
        record(["a"], a={"type": "string", "not": {"const": "x"}}),
        record(["node"], node={"$ref": "#/$defs/N"}) | {"$defs": {"N": record(next={"$ref": "#/$defs/N"})}},
    ],
    ids=["map", "free-form", "untyped", "not", "recursive"],
)
async def test_inexpressible_tool_goes_without_strict_mode_and_spares_the_others(talk, api, schema):
    loose, other = await offered(talk, api, schema, record(id=TEXT))
    assert (bool(loose.strict), loose.schema, other.strict) == (False, schema, True)


async def test_optional_null_is_ambiguous_only_for_openai(talk, api):
    note = {"type": ["string", "null"]}
    optional, required = await offered(talk, api, record(note=note), record(["note"], note=note))
    assert (bool(optional.strict), required.strict) == (api == "anthropic", True)


@pytest.mark.parametrize(
    ("schema", "fit"),
    [
        (record(["a"], a=TEXT), 20),
        (record(a=TEXT, b=TEXT, c=TEXT), 8),
        (record("ab", a={"type": ["string", "null"]}, b={"anyOf": [TEXT, {"type": "number"}]}), 8),
    ],
    ids=["tools", "optional", "unions"],
)
async def test_strict_is_dropped_where_anthropics_budget_is_spent(talk, schema, fit):
    tools = await offered(talk, "anthropic", *[schema] * 25)
    assert [bool(tool.strict) for tool in tools] == [True] * fit + [False] * (25 - fit)


async def test_real_schemas_are_accepted_in_strict_mode(talk, api, test_data):
    schemas = [tool["input_schema"] for tool in json.loads((test_data / "retrieval/tools.json").read_bytes())]
    strict, size = 0, 3 if api == "anthropic" else 100
    for start in range(0, len(schemas), size):
        batch = [schema for schema in schemas[start : start + size] if all(map(str.isascii, schema["properties"]))]
        talk.transcript.items[1:] = []
        talk.transcript.encoded.clear()
        strict += sum(bool(tool.strict) for tool in await offered(talk, api, *batch))
    assert strict > 0.9 * len(schemas)
