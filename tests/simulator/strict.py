"""The two providers' strict-mode subsets of JSON Schema, and their budgets."""

import re
from graphlib import CycleError, TopologicalSorter

from .errors import Refusal, need
from .schemas import resolve, types_of, walk, well_formed

OPENAI_FORMATS = {"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}
ANTHROPIC_FORMATS = OPENAI_FORMATS | {"uri"}
NEITHER = {
    *("oneOf", "not", "if", "then", "else", "dependentRequired", "dependentSchemas", "minLength", "maxLength"),
    *("uniqueItems", "contains", "minContains", "maxContains", "unevaluatedItems", "unevaluatedProperties"),
    *("patternProperties", "propertyNames", "minProperties", "maxProperties"),
}
NOT_OPENAI = NEITHER | {"allOf"}
NOT_ANTHROPIC = NEITHER | {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "maxItems"}
STANDARD = {
    *("type", "properties", "required", "additionalProperties", "items", "prefixItems", "minItems", "enum", "const"),
    *("anyOf", "allOf", "$ref", "$defs", "definitions", "$schema", "$id", "$comment", "pattern", "format"),
    *("title", "description", "default", "examples", "deprecated", "readOnly", "writeOnly"),
    *("contentEncoding", "contentMediaType"),
}
LOOKAROUND = re.compile(r"\(\?<?[=!]")
NOT_ANTHROPIC_PATTERN = re.compile(r"\(\?<?[=!]|\\[1-9bB]|\{(\d*,)?\d{4,},?\d*\}")


def is_object(node):
    return "object" in types_of(node) or "properties" in node


def check_anthropic(schemas, standard_keywords_only):
    """Takes every strict schema of a request as (location, schema), since they share their budgets."""
    optional = unions = 0
    for where, schema in schemas:
        try:
            for _, node in walk(schema):
                _anthropic_node(node, standard_keywords_only)
                properties = node.get("properties", {})
                optional += len(properties.keys() - set(node.get("required", ())))
                unions += sum(_is_union(child) for child in properties.values())
            _anthropic_references(schema)
        except Refusal as refusal:
            raise Refusal(f"{where}: {refusal}") from None
    need(optional <= 24, f"Schemas contains too many optional parameters ({optional}). The limit is 24.")
    need(unions <= 16, f"Schemas contains too many parameters with union types ({unions}). The limit is 16.")


def _is_union(node):
    return isinstance(node, dict) and ("anyOf" in node or isinstance(node.get("type"), list))


def _anthropic_node(node, standard_keywords_only):
    need(well_formed(node), "JSON schema is invalid. It must match JSON Schema draft 2020-12.")
    subject = f"For '{next(iter(types_of(node)), 'any')}' type,"
    for keyword in node:
        allowed = keyword in STANDARD if standard_keywords_only else keyword not in NOT_ANTHROPIC
        need(allowed, f"{subject} property '{keyword}' is not supported")
    need(
        "anyOf" not in node or not node.keys() & {"type", "properties"},
        "For 'anyOf', 'type' and 'properties' are not supported",
    )
    need(
        not is_object(node) or node.get("additionalProperties") is False,
        "For 'object' type, 'additionalProperties' must be explicitly set to false",
    )
    need(node.get("minItems", 0) in (0, 1), f"{subject} 'minItems' values other than 0 or 1 are not supported")
    need(node.get("format", "uri") in ANTHROPIC_FORMATS, f"{subject} format '{node.get('format')}' is not supported")
    pattern = node.get("pattern", "").replace("\\\\", "")
    need(not NOT_ANTHROPIC_PATTERN.search(pattern), "Unsupported regex feature in pattern field")
    values = [*node.get("enum", ()), node.get("const")]
    need(not any(isinstance(value, dict | list) for value in values), "'enum' and 'const' must be scalar")
    branches = node.get("allOf", ())
    if len(branches) > 1:
        need(
            not any(branch.keys() & {"$ref", "anyOf", "allOf"} for branch in branches),
            "For 'allOf', branches with '$ref', 'anyOf' or 'allOf' are not supported",
        )
        kinds = [set(types_of(branch)) for branch in branches if "type" in branch]
        need(not kinds or set.intersection(*kinds), "For 'allOf', the branches conflict")


def _anthropic_references(schema):
    graph, pending = {}, ["#"]
    while pending:
        reference = pending.pop()
        if reference not in graph:
            target = resolve(schema, reference)
            need(target is not None, f"Reference '{reference}' is external or cannot be resolved")
            graph[reference] = [node["$ref"] for _, node in walk(target) if "$ref" in node]
            pending += graph[reference]
    try:
        TopologicalSorter(graph).prepare()
    except CycleError:
        raise Refusal("Circular reference detected in schema definitions. Recursion is not supported.") from None


def check_openai(schema):
    properties = values = characters = 0
    for path, node in walk(schema):
        _openai_node(schema, node, f"In context={path},")
        need(path.count("properties") <= 10, "The schema exceeds the limit of 10 levels of nesting.")
        enum = [str(value) for value in node.get("enum", ())]
        need(
            len(enum) <= 250 or sum(map(len, enum)) <= 15_000,
            "An enum of more than 250 values may hold at most 15000 characters.",
        )
        names = [*node.get("properties", ()), *node.get("$defs", ()), str(node.get("const", ""))]
        properties += len(node.get("properties", ()))
        values += len(enum)
        characters += sum(map(len, names + enum))
    need(properties <= 5000, f"{properties} parameters exceeds limit of 5000.")
    need(values <= 1000, f"Expected at most 1000 enum values in total within a single schema, but received {values}.")
    need(characters <= 120_000, "The total length of names and values exceeds the limit of 120000.")


def _openai_node(schema, node, context):
    for keyword in node:
        need(keyword not in NOT_OPENAI, f"{context} '{keyword}' is not permitted.")
    need(node.keys() & {"type", "anyOf", "$ref", "enum", "const"}, f"{context} schema must have a 'type' key.")
    need(node.get("format", "date") in OPENAI_FORMATS, f"{context} '{node.get('format')}' is not a valid format.")
    need(not LOOKAROUND.search(node.get("pattern", "")), f"{context} regex lookaround is not supported.")
    need(resolve(schema, node.get("$ref", "#")) is not None, f"{context} reference to a component that is not defined.")
    if not is_object(node):
        return
    need(
        node.get("additionalProperties") is False,
        f"{context} 'additionalProperties' is required to be supplied and to be false.",
    )
    properties, required = node.get("properties", {}).keys(), set(node.get("required", ()))
    rule = f"{context} 'required' is required to be supplied and to be an array including every key in properties."
    for key in properties:
        need(key in required, f"{rule} Missing '{key}'.")
    for key in required:
        need(key in properties, f"{rule} Extra required key '{key}' supplied.")
