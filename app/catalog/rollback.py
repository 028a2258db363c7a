"""What it takes to make an earlier release current again."""

from msgspec.structs import replace

from app.catalog.diff import without_defaults
from app.catalog.history import Edit, History, Kind, Version
from app.catalog.pacing import Paced
from app.catalog.vault import PARTS_WITH_SECRETS
from app.core.errors import Conflict, NotFound

_ROLLED_BACK: tuple[Kind, ...] = ("backend", "tool", "agent")
"""Never keys: a revoked one must stay revoked."""
_SIGN_IN = ("base_url", *PARTS_WITH_SECRETS)


async def versions_back_to(history: History, number: int, backend: str | None) -> list[Version]:
    """With `backend`, for that backend and its tools only."""
    if backend is not None and not history.ever_had("backend", backend):
        raise NotFound("No backend has ever had this name.")
    versions = []
    for kind in _ROLLED_BACK:
        async for name in Paced(history.changed_since(number, kind)):
            live, then = history.live[kind].get(name), history.version_at(number, kind, name)
            if backend is not None:
                then = then if then and then.team == backend else None
                if live and live.team != backend:
                    if then:
                        raise Conflict(f"The tool `{name}` belongs to another backend now.", code="name_taken")
                    continue
            if then is None:
                if live:
                    versions.append(Version(Edit(kind, name)))
            elif not (live and live.edit.same_as(then.edit)):
                versions.append(_with_current_secret(then, live) if kind == "backend" else then)
    return versions


def _with_current_secret(then: Version, live: Version | None) -> Version:
    """The secret of that time is gone if it was replaced, and today's may go only where it goes today."""
    if not (then.edit.secret or (live and live.edit.secret)):
        return then
    if live and live.edit.secret and all(live.body.get(field) == then.body.get(field) for field in _SIGN_IN):
        return Version(replace(then.edit, secret=live.edit.secret))
    cause = "had another address or other auth settings in that release" if live else "has been deleted since"
    raise Conflict(
        f"The backend `{then.name}` {cause}, and replaced secrets are not kept. PUT /backends/{then.name} as in "
        "`definition`, with the secret that it needs, then roll back again.",
        code="secret_needed",
        backend=then.name,
        definition=without_defaults(then),
    )
