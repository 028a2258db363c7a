"""Which tools an agent's patterns match."""

from collections.abc import Iterable

from app.core.jsontext import JsonObject


class Grants:
    def __init__(self, patterns: Iterable[str]) -> None:
        patterns = set(patterns)
        self.everything = "*" in patterns
        self.backends = {pattern[:-2] for pattern in patterns if pattern.endswith("/*")}
        self.names = {pattern for pattern in patterns if not pattern.endswith("*")}

    def allow(self, name: str, tool: JsonObject) -> bool:
        return (
            name in self.names or tool["backend"] in self.backends or (self.everything and not tool.get("restricted"))
        )
