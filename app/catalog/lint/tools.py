"""Warnings about one tool, as it is registered."""

from weakref import WeakKeyDictionary

from app.catalog.history import Change, History, Version
from app.catalog.lint.findings import findings_on, overlap
from app.catalog.lint.neighbours import Neighbours
from app.core.definitions.agent import DEFAULT_AGENT


class _Follower:
    """Keeps an index of names up with a registry's journal."""

    def __init__(self) -> None:
        self.neighbours = Neighbours()
        self._settled = 0
        self._last: Change | None = None

    def catch_up(self, changes: list[Change]) -> None:
        for change in changes[self._settled :]:
            if change is not self._last:
                self.neighbours.add(edit.name for edit in change.edits if edit.kind == "tool")
        if changes:
            # A preview ends in a change that is not in the journal, so the last place is always looked at again.
            self._settled, self._last = len(changes) - 1, changes[-1]


_followers: WeakKeyDictionary[Version, _Follower] = WeakKeyDictionary()


def warnings_for(version: Version, history: History) -> list[str]:
    def comparable(name: str) -> Version | None:
        other = history.live["tool"].get(name)
        is_private = other and other.body.get("restricted") and other.body["backend"] != version.body["backend"]
        return None if is_private else other

    rivals = _neighbours_in(history).overlapping(version, comparable)
    findings = [*(overlap(version.name, rival) for rival in rivals), *findings_on(version, history.live["backend"])]
    return [finding.message for finding in findings]


def _neighbours_in(history: History) -> Neighbours:
    # A history and its previews begin with the same object, and so share one index.
    origin = next(version for version in history.all_at(0, "agent") if version.name == DEFAULT_AGENT)
    if (follower := _followers.get(origin)) is None:
        follower = _followers[origin] = _Follower()
    follower.catch_up(history.changes)
    return follower.neighbours
