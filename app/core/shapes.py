"""The answers of the API, other than turns and their events, as the OpenAPI document describes them."""

from typing import Any, Literal, NotRequired

from pydantic import ConfigDict, Field
from typing_extensions import TypedDict

from app.core.calls import ErrorCode
from app.core.definitions.agent import AgentDefinition
from app.core.definitions.backend import BackendKind
from app.core.definitions.base import Name
from app.core.definitions.key import Role
from app.core.definitions.tool import Approver, Effect, ToolDefinition
from app.core.entries import EscalationReason
from app.core.escalations import Verdict
from app.core.jsontext import JsonObject
from app.core.views import ApprovalView, TurnView, UsageView


class FieldError(TypedDict):
    field: str
    reason: str


class OpenAIError(TypedDict):
    message: str
    type: str
    param: str | None
    code: str


class Problem(TypedDict):
    """RFC 9457. Act on `code`, which is stable, and show `detail`.

    A 422 has `errors`. A failed turn has `turn`, with the calls that ran, and a failed rehearsal `usage`.
    `staged_outdated` has `outdated`, and the routes under /v1 add `error`.
    """

    type: str
    title: str
    status: int
    code: str
    detail: str
    errors: NotRequired[list[FieldError]]
    turn: NotRequired[TurnView]
    usage: NotRequired[UsageView]
    outdated: NotRequired[list[str]]
    error: NotRequired[OpenAIError]


class Token(TypedDict):
    token: str
    expires_at: str


class ConversationSummary(TypedDict):
    conversation_id: str
    agent: str
    title: str
    created_at: str
    updated_at: str


class AttachmentSummary(TypedDict):
    media_type: str
    name: str | None


class PastTurn(TurnView):
    """`rewound` marks a turn that an edit or a regeneration has replaced."""

    message: str
    started_at: str
    attachments: NotRequired[list[AttachmentSummary]]
    message_id: NotRequired[str]
    rewound: NotRequired[bool]


class Conversation(TypedDict):
    conversation_id: str
    agent: str
    turns: list[PastTurn]


class PublicAuth(TypedDict):
    """A backend's `auth`, less its secret."""

    type: Literal["bearer", "header", "basic", "oauth2", "user_jwt"]
    name: NotRequired[str]
    username: NotRequired[str]
    token_url: NotRequired[str]
    client_id: NotRequired[str]
    scope: NotRequired[str | None]
    audience: NotRequired[str | None]
    resource: NotRequired[str | None]
    client_auth: NotRequired[Literal["basic", "body"] | None]


class PublicTls(TypedDict):
    ca: str | None
    certificate: str | None
    key: NotRequired[None]


class Backend(TypedDict):
    """Secrets are left out, or masked in `base_url`. Only the answer to a change has `warnings`."""

    name: str
    kind: BackendKind
    base_url: str
    auth: PublicAuth | None
    tls: PublicTls | None
    timeout_seconds: float
    max_concurrency: int
    trust_hints: bool
    warnings: NotRequired[list[str]]
    staged: NotRequired[bool]


class Resolved(TypedDict):
    """What holds once the defaults are applied."""

    effect: Effect
    approval: Approver | Literal["none"]


_STORED = ConfigDict(extra="ignore", defer_build=True)


class Tool(ToolDefinition):
    model_config = _STORED

    name: Name
    resolved: Resolved
    imported: bool
    """An import made it, and the next one updates it. Read-only: a PUT ignores it."""
    warnings: list[str] = Field(default_factory=list)
    staged: bool = False


class Agent(AgentDefinition):
    model_config = _STORED

    name: Name
    warnings: list[str] = Field(default_factory=list)
    staged: bool = False


class RankedTool(TypedDict):
    name: str
    score: float


class Ranking(TypedDict):
    items: list[RankedTool]


class Finding(TypedDict):
    code: str
    tools: list[str]
    message: str


class TokenCosts(TypedDict):
    """`prefix` is sent with every request. A `deferred` tool is paid for only once a search has found it."""

    prefix: int
    system: int
    tools: dict[str, int]
    deferred: dict[str, int]


class Lint(TypedDict):
    findings: list[Finding]
    tokens: TokenCosts


class BuiltRequest(TypedDict):
    method: str
    url: str
    headers: dict[str, str]
    body: str | None


class TrialAttempt(TypedDict):
    at: float
    seconds: float
    outcome: str


class TrialCheck(TypedDict):
    tool: str
    error: ErrorCode | None
    attempts: list[TrialAttempt]


class TrialResult(TypedDict):
    content: str
    error: ErrorCode | None
    attempts: list[TrialAttempt]


class TrialReport(TypedDict):
    dry_run: bool
    request: BuiltRequest | None
    approval: Approver | Literal["none"] | None
    check: TrialCheck | None
    result: TrialResult | None


class RehearsedCall(TypedDict):
    """`problem` says why a turn would not make the call."""

    name: str
    arguments: JsonObject | None
    problem: str | None


class RehearsedSearch(TypedDict):
    query: str
    found: list[str]


class Rehearsal(TypedDict):
    calls: list[RehearsedCall]
    reply: str
    stop_reason: str
    searches: list[RehearsedSearch]
    usage: UsageView
    model: str
    release: str


class ChangeHeading(TypedDict):
    kind: Literal["backend", "tool", "agent", "key"]
    name: str
    action: Literal["created", "replaced", "deleted"]


Difference = TypedDict("Difference", {"from": Any, "to": Any})


class Change(ChangeHeading):
    """`fields` are named by their dotted paths."""

    fields: dict[str, Difference]


class StagedChange(Change):
    """It is `outdated` if the definition has been published since."""

    at: str
    by: str
    outdated: bool


class Staged(TypedDict):
    changes: list[StagedChange]


class _ReleaseHeading(TypedDict):
    id: str
    number: int
    current: bool
    at: str | None
    by: str | None
    note: str


class Release(_ReleaseHeading):
    changes: list[Change]


class ChangeCounts(TypedDict):
    """`changes` holds only the first few."""

    created: int
    replaced: int
    deleted: int
    changes: list[ChangeHeading]


class ReleaseSummary(_ReleaseHeading):
    summary: ChangeCounts


class ReleasePage(TypedDict):
    items: list[ReleaseSummary]
    next: str | None
    current: str


class Published(TypedDict):
    """`release` is null where nothing was meant to be published."""

    release: str | None
    changes: list[Change]


class Applied(Published):
    unchanged: int
    warnings: list[str]


class AuditEntry(ChangeHeading):
    at: str
    by: str
    fields: NotRequired[list[str]]


class Key(TypedDict):
    id: str
    name: str
    role: Role
    agents: NotRequired[list[str]]
    backends: NotRequired[list[str]]
    hosts: NotRequired[list[str]]
    daily_tokens: NotRequired[int]
    daily_cost_usd: NotRequired[float]


class NewKey(Key):
    key: str


class _Origin(TypedDict):
    turn_id: str
    conversation_id: str
    source: str
    user: str | None


class QueuedApproval(ApprovalView, _Origin):
    requested_at: str
    agent: str


class Resolution(TypedDict):
    outcome: Verdict
    note: str | None
    by: str
    at: str


class Escalation(_Origin):
    """`call_id` is also the `Idempotency-Key` that the backend got."""

    id: str
    at: str
    status: Literal["open", "resolved"]
    reason: EscalationReason
    tool: str
    backend: str
    arguments: JsonObject
    call_id: str
    resolution: Resolution | None


class TracedAttempt(TypedDict):
    """One HTTP request. Only those to a model have `model` and `usage`."""

    at: str
    offset_ms: float
    duration_ms: float
    outcome: str
    model: NotRequired[str]
    usage: NotRequired[dict[str, float] | None]


class TracedCall(TypedDict):
    id: str
    name: str
    arguments: JsonObject


class _Moment(TypedDict):
    type: str
    at: str
    offset_ms: float


class TimelineEntry(_Moment, total=False):
    """`type` says which of the other fields it has. For `model_asked`, `error` is an object."""

    call_id: str
    tool: str
    requests: list[TracedAttempt]
    stop: str | None
    text: str
    calls: list[TracedCall]
    error: str | JsonObject | None
    fault: str | None
    before_turn: int
    summary: str | None
    check: str
    attempts: list[TracedAttempt]
    approval_id: str
    approver: Approver
    arguments: JsonObject
    verdict: str
    by: str
    reason: str | None
    backend: str
    effect: Effect
    result: str
    escalation_id: str | None
    cause: str


class Trace(TurnView):
    agent: str
    source: str
    user: str | None
    message: str
    trace_id: str
    started_at: str
    duration_ms: float
    timeline: list[TimelineEntry]


class Erased(TypedDict):
    """`erased` counts each kind of record. `open_escalations` names those that stay."""

    erased: dict[str, int]
    cancelled_turns: int
    open_escalations: list[str]


class Rotation(TypedDict):
    reencrypted: int
    already_current: int
    unreadable_backends: list[str]
    old_keys: int
    old_keys_can_go: bool


class Health(TypedDict):
    status: Literal["ok"]
