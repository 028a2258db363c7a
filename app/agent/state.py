"""The fold from a journal's entries to a conversation's state. It reads no clock and does no I/O."""

from collections.abc import Iterable
from dataclasses import dataclass

from app.core.entries import (
    ApprovalAsked,
    ApprovalDecided,
    CallFinished,
    CallStarted,
    Entry,
    ModelAsked,
    Problem,
    TurnEnded,
    TurnPaused,
    TurnResumed,
    TurnStarted,
)
from app.core.transcript import Call, Reply, Result, Step, Transcript, UserMessage

WITHHELD = "[Left out, because the model's provider refused it.]"
_REFUSED_FOR_CONTENT = ("refusal", "content_filter", "content_refused", "context_overflow")


@dataclass(slots=True)
class CallState:
    call: Call
    approval: ApprovalAsked | None = None
    decision: ApprovalDecided | None = None
    started: CallStarted | None = None
    finished: CallFinished | None = None

    @property
    def pending_approval(self) -> ApprovalAsked | None:
        return self.approval if self.decision is None and self.finished is None else None

    @property
    def may_have_taken_effect(self) -> bool:
        return self.started is not None and self.started.effect != "read"


class Turn:
    __slots__ = (
        "calls", "deadline", "ended", "entries", "first_item", "number", "paused", "problem", "reply", "started",
        "steps", "tokens",
    )  # fmt: skip

    def __init__(self, started: TurnStarted, number: int, first_item: int) -> None:
        self.started = started
        self.number = number
        self.first_item = first_item
        """Where the turn begins in the transcript."""
        self.entries: list[Entry] = [started]
        self.deadline = started.at + started.limits.deadline_seconds
        self.steps = 0
        self.tokens = 0
        self.reply: Reply | None = None
        """The latest."""
        self.problem: Problem | None = None
        self.calls: dict[str, CallState] = {}
        self.paused = False
        self.ended: TurnEnded | None = None

    @property
    def id(self) -> str:
        return self.started.turn_id

    @property
    def is_running(self) -> bool:
        return self.ended is None and not self.paused

    @property
    def open_calls(self) -> list[CallState]:
        return [state for state in self.calls.values() if state.finished is None]

    @property
    def pending_approvals(self) -> list[ApprovalAsked]:
        return [asked for state in self.calls.values() if (asked := state.pending_approval)]

    def apply(self, entry: Entry) -> None:
        self.entries.append(entry)
        match entry:
            case CallStarted():
                self.calls[entry.call_id].started = entry
            case CallFinished():
                self.calls[entry.call_id].finished = entry
            case ModelAsked():
                self._apply_answer(entry)
            case TurnEnded():
                self.ended, self.paused = entry, False
            case ApprovalAsked():
                self.calls[entry.call_id].approval = entry
            case ApprovalDecided():
                self.calls[entry.call_id].decision = entry
            case TurnPaused():
                self.paused = True
            case TurnResumed(cause="approval" | "retry"):
                self.ended, self.paused, self.problem = None, False, None
                self.deadline = entry.at + self.started.limits.deadline_seconds

    def _apply_answer(self, asked: ModelAsked) -> None:
        for attempt in asked.attempts:
            if attempt.usage:
                self.tokens += attempt.usage.input_tokens + attempt.usage.output_tokens
        self.problem = asked.problem
        if asked.reply:
            self.steps += 1
            self.reply = asked.reply
            for call in asked.reply.calls:
                self.calls[call.id] = CallState(call)


class Conversation:
    __slots__ = ("transcript", "turns", "untold_escalations")

    def __init__(self) -> None:
        self.turns: list[Turn] = []
        self.transcript = Transcript()
        self.untold_escalations: dict[str, None] = {}
        """Ids, in order, of the escalations whose resolution the model has not heard."""

    @property
    def latest(self) -> Turn | None:
        return self.turns[-1] if self.turns else None

    def find_turn(self, turn_id: str) -> Turn | None:
        return next((turn for turn in reversed(self.turns) if turn.id == turn_id), None)

    def apply(self, entry: Entry) -> None:
        if isinstance(entry, TurnStarted):
            self._start_turn(entry)
            return
        turn = self.turns[-1]
        turn.apply(entry)
        if isinstance(entry, ModelAsked) and entry.reply:
            if entry.reply.dropped_reasoning:
                self.transcript = self.transcript.without_reasoning()
            self._add_step_once_whole(turn, entry.reply)
        elif isinstance(entry, CallFinished) and turn.reply:
            if entry.escalation:
                self.untold_escalations[entry.escalation.id] = None
            self._add_step_once_whole(turn, turn.reply)

    def _add_step_once_whole(self, turn: Turn, reply: Reply) -> None:
        results = []
        for call in reply.calls:
            if (finished := turn.calls[call.id].finished) is None:
                return
            results.append(Result(finished.outcome.content, finished.outcome.error is not None))
        if reply.stop not in _REFUSED_FOR_CONTENT and (reply.text or reply.calls or reply.native):
            self.transcript.add(Step(reply, tuple(results)))

    def _start_turn(self, started: TurnStarted) -> None:
        if previous := self.latest:
            self._round_off(previous)
            if previous.started.prompt != started.prompt:
                self.transcript = self.transcript.without_reasoning()
        for notice in started.notices:
            self.untold_escalations.pop(notice.escalation_id, None)
        self.turns.append(Turn(started, len(self.turns) + 1, len(self.transcript.items)))
        self.transcript.add(UserMessage(_with_notices(started, started.message)))

    def _round_off(self, turn: Turn) -> None:
        """Makes a turn that went wrong safe to replay. It waits for the next message, since a retry can resume it."""
        reason = turn.problem.code if turn.problem else turn.ended.stop_reason if turn.ended else ""
        items = self.transcript.items
        if reason in _REFUSED_FOR_CONTENT:
            steps = [_withheld(item) for item in items[turn.first_item :] if isinstance(item, Step) and item.results]
            message = UserMessage(_with_notices(turn.started, WITHHELD))
            self.transcript = Transcript([*items[: turn.first_item], message, *steps])
        elif isinstance(items[-1], Step) and items[-1].reply.stop == "pause_turn":
            # It may hold a provider-side call with no result, which no user message may follow.
            while isinstance(items[-1], Step) and items[-1].reply.stop == "pause_turn":
                items = items[:-1]
            self.transcript = Transcript(items)
        last = self.transcript.items[-1]
        if isinstance(last, UserMessage) or last.results:
            # Otherwise the model would take the abandoned request as still standing, and some servers refuse the order.
            text = f"[This turn ended without an answer ({reason}). Its request is closed.]"
            self.transcript.add(Step(Reply(model="", stop="end_turn", text=text)))


def _with_notices(started: TurnStarted, message: str) -> str:
    return "\n\n".join([*(notice.text for notice in started.notices), message]) if started.notices else message


def _withheld(step: Step) -> Step:
    """Any part of the turn may be what was refused. Which calls ran, and whether they failed, must stay."""
    reply = Reply(model=step.reply.model, stop="tool_use", calls=step.reply.calls)
    return Step(
        reply, tuple(result if result.is_error else Result(f"Done. {WITHHELD}", False) for result in step.results)
    )


def fold(entries: Iterable[Entry]) -> Conversation:
    conversation = Conversation()
    for entry in entries:
        conversation.apply(entry)
    return conversation
