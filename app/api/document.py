"""The OpenAPI document. Routes read their own bodies, so they declare them here."""

from typing import Any

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from pydantic import TypeAdapter

from app.core.jsontext import JsonObject

_PROBLEM = {
    "description": "An RFC 9457 problem, with a stable `code`.",
    "content": {"application/problem+json": {"schema": {"type": "object", "required": ["code", "status", "detail"]}}},
}
_OPEN_PATHS = ("/healthz", "/readyz")


def takes(model: Any) -> JsonObject:
    """The `openapi_extra` of a route with this JSON body."""
    schema = TypeAdapter(model).json_schema(ref_template="#/components/schemas/{model}")
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": schema}}}}


def build_document(app: FastAPI) -> JsonObject:
    document = get_openapi(title=app.title, version=app.version, summary=app.summary, routes=app.routes)
    components = document.setdefault("components", {})
    schemas = components.setdefault("schemas", {})
    for unused in ("HTTPValidationError", "ValidationError"):
        schemas.pop(unused, None)
    components["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    for path, operations in document["paths"].items():
        for operation in operations.values():
            operation["security"] = [] if path in _OPEN_PATHS else [{"key": []}]
            operation["responses"].pop("422", None)
            operation["responses"]["default"] = _PROBLEM
            for content in operation.get("requestBody", {}).get("content", {}).values():
                schemas |= content["schema"].get("$defs", {})
                content["schema"] = {key: value for key, value in content["schema"].items() if key != "$defs"}
    return document
