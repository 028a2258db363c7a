"""Which tools an agent's patterns match."""

from collections.abc import Iterable

from app.core.jsontext import JsonObject


class Grants:
    def __init__(self, patterns: Iterable[str]) -> None:
        patterns = set(patterns)
        self.everything = "*" in patterns
        self.backends = {pattern[:-2] for pattern in patterns if pattern.endswith("/*")}
        self.names = {pattern for pattern in patterns if not pattern.endswith("*")}

    def closeness(self, name: str, tool: JsonObject) -> int:
        """3 for a match by name, 2 by backend, 1 by `*`, and 0 for none."""
        if name in self.names:
            return 3
        return 2 if tool["backend"] in self.backends else int(self.everything and not tool.get("restricted"))

    def allow(self, name: str, tool: JsonObject) -> bool:
        return self.closeness(name, tool) > 0
