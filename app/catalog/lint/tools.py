"""Warnings about one tool, as it is registered."""

from app.catalog.history import History, Version


def warnings_for(version: Version, history: History) -> list[str]:
    properties = version.body["input_schema"].get("properties", {})
    bare = [name for name, schema in properties.items() if isinstance(schema, dict) and not schema.get("description")]
    return [f"Describe the parameter `{name}`." for name in bare if name not in version.body["bind"]]
