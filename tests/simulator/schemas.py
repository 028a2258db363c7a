"""What each provider asks of any tool schema, strict or not."""

import re

from .errors import Refusal, need

TYPES = {"object", "array", "string", "number", "integer", "boolean", "null"}
SHAPES = {"properties": dict, "required": list, "enum": list, "anyOf": list, "oneOf": list, "allOf": list}
PROPERTY_KEY = re.compile(r"[a-zA-Z0-9_.-]{1,64}")


def types_of(node):
    declared = node.get("type", [])
    return declared if isinstance(declared, list) else [declared]


def walk(schema):
    """Yields (path, subschema), never mistaking a property's name for a keyword."""
    stack = [((), schema)]
    while stack:
        path, node = stack.pop()
        if not isinstance(node, dict):
            continue
        yield path, node
        for keyword, value in node.items():
            if keyword in ("properties", "patternProperties", "$defs", "definitions") and isinstance(value, dict):
                stack += [((*path, keyword, name), child) for name, child in value.items()]
            elif keyword in ("anyOf", "oneOf", "allOf", "prefixItems") and isinstance(value, list):
                stack += [((*path, keyword, str(index)), child) for index, child in enumerate(value)]
            elif keyword in ("items", "additionalProperties", "not", "if", "then", "else"):
                stack.append(((*path, keyword), value))


def resolve(schema, reference):
    """The target of a local reference, or None."""
    if reference != "#" and not reference.startswith("#/"):
        return None
    for name in reference.split("/")[1:]:
        key = name.replace("~1", "/").replace("~0", "~")
        if isinstance(schema, list):
            schema = {str(index): child for index, child in enumerate(schema)}
        schema = schema.get(key) if isinstance(schema, dict) else None
    return schema


def well_formed(node):
    return (
        all(isinstance(kind, str) and kind in TYPES for kind in types_of(node))
        and all(isinstance(node[keyword], shape) for keyword, shape in SHAPES.items() if keyword in node)
        and not any(isinstance(node.get(bound), bool) for bound in ("exclusiveMinimum", "exclusiveMaximum"))
    )


def check_anthropic(schema, where):
    need(isinstance(schema, dict), f"{where}: Input should be an object")
    need("type" in schema, f"{where}.type: Field required")
    need(schema["type"] == "object", f"{where}.type: Input should be 'object'")
    need(
        not schema.keys() & {"oneOf", "allOf", "anyOf"},
        f"{where}: input_schema does not support oneOf, allOf, or anyOf at the top level",
    )
    for _, node in walk(schema):
        need(well_formed(node), f"{where}: JSON schema is invalid. It must match JSON Schema draft 2020-12.")
        need(
            all(PROPERTY_KEY.fullmatch(key) for key in node.get("properties", ())),
            f"{where}.properties: Property keys should match pattern '^{PROPERTY_KEY.pattern}$'",
        )


def check_openai(schema, rejected_keywords):
    need(
        isinstance(schema, dict) and schema.get("type") == "object" and not schema.keys() & {"oneOf", "anyOf", "allOf"},
        "schema must have type 'object' and not have 'oneOf'/'anyOf'/'allOf'/'enum'/'not' at the top level.",
    )
    need("properties" in schema, "In context=(), object schema missing properties.")
    for path, node in walk(schema):
        if not well_formed(node):
            raise Refusal(f"In context={path}, the schema is not valid under any of the given schemas.")
        if "array" in types_of(node) and "items" not in node:
            raise Refusal(f"In context={path}, array schema missing items.")
        for keyword in rejected_keywords:
            need(keyword not in node, f"In context={path}, '{keyword}' is not permitted.")
