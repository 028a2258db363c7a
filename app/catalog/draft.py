"""Edits on their way into the registry, and the rules that hold between definitions."""

from collections.abc import Callable

from app.catalog.history import Edit, History, Kind, Version
from app.core.calls import Tool
from app.core.definitions.agent import DEFAULT_AGENT
from app.core.errors import Conflict, Invalid


class Draft:
    def __init__(self, history: History, compiled: Callable[[Version], Tool | None]) -> None:
        self._history = history
        self._compiled = compiled
        self.versions: dict[tuple[Kind, str], Version] = {}

    def get(self, kind: Kind, name: str) -> Version | None:
        version = self.versions.get((kind, name)) or self._history.live[kind].get(name)
        return version if version and version.edit.body is not None else None

    def put(self, edit: Edit) -> Version:
        """Putting what is there already changes nothing, and makes no release."""
        if (live := self._history.live[edit.kind].get(edit.name)) and live.edit == edit:
            self.versions.pop((edit.kind, edit.name), None)
            return live
        version = self.versions[edit.kind, edit.name] = Version(edit)
        return version

    def delete(self, kind: Kind, name: str) -> None:
        self.versions[kind, name] = Version(Edit(kind, name))

    def check(self) -> None:
        for kind, name in self.versions:
            version = self.get(kind, name)
            if kind == "tool":
                if version:
                    self._check_tool(version)
                self._check_guarded_by(name)
            elif kind == "backend" and not version:
                self._check_unused(name)
            elif kind == "agent" and name == DEFAULT_AGENT and not version:
                raise Conflict("The default agent cannot be deleted. Replace it instead.")

    def _check_tool(self, tool: Version) -> None:
        if not self.get("backend", tool.body["backend"]):
            raise Invalid("backend", "no backend has this name; register it first")
        if reason := self._broken_link(tool):
            raise Invalid("check_with", reason)

    def _check_guarded_by(self, name: str) -> None:
        for guarded in sorted(self._history.tools_checked_by.get(name, ())):
            if (tool := self.get("tool", guarded)) and (reason := self._broken_link(tool)):
                raise Conflict(f"`{guarded}` has this tool as its `check_with`, which {reason}.", code="in_use")

    def _check_unused(self, backend: str) -> None:
        names = sorted(self._history.tools_of_backend.get(backend, ()))
        if left := [name for name in names if (tool := self.get("tool", name)) and tool.body["backend"] == backend]:
            raise Conflict(f"Delete the backend's {len(left)} tools first: {', '.join(left[:10])}.", code="in_use")

    def _broken_link(self, version: Version) -> str | None:
        if not (name := version.body.get("check_with")):
            return None
        found = self.get("tool", name)
        tool, check = self._compiled(version), found and self._compiled(found)
        if not (tool and check):
            return "must name a tool that exists"
        if check.definition.resolved_effect != "read" or check.definition.approver or check.definition.check_with:
            return "must be a read, with no approval or check of its own"
        if missing := sorted(check.declared - check.definition.bind.keys() - tool.declared):
            return f"must be able to get every argument that it declares, and cannot get `{missing[0]}`"
        return None
