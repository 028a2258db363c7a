"""What a running turn does next, as a pure function of its state."""

from dataclasses import dataclass

from app.agent.state import CallState, Turn
from app.core.entries import Status
from app.core.models import ToolChoice

_AUTO = ToolChoice()
_NO_TOOLS = ToolChoice("none")


@dataclass(slots=True)
class AskModel:
    tool_choice: ToolChoice


@dataclass(slots=True)
class RunCalls:
    calls: list[CallState]


@dataclass(slots=True)
class CloseCalls:
    """The turn is ending, and each call still needs its one result."""

    calls: list[CallState]
    reason: str


@dataclass(slots=True)
class Pause:
    pass


@dataclass(slots=True)
class End:
    status: Status
    stop_reason: str


def decide(turn: Turn, now: float, cancelled: bool) -> AskModel | RunCalls | CloseCalls | Pause | End:
    halt = _reason_to_halt(turn, now, cancelled)
    if open_calls := turn.open_calls:
        if halt:
            return CloseCalls(open_calls, halt)
        ready = [state for state in open_calls if not state.pending_approval]
        return RunCalls(ready) if ready else Pause()
    if turn.problem:
        return End("failed", "error")
    if turn.reply and turn.reply.stop not in ("tool_use", "pause_turn"):
        if turn.reply.stop != "end_turn":
            return End("incomplete", turn.reply.stop)
        # An answer given when tools were forbidden may not be the one that the model was working towards.
        was_cut_short = 1 < turn.steps == turn.started.limits.max_steps
        return End("incomplete", "max_steps") if was_cut_short else End("completed", "end_turn")
    if halt:
        return End("cancelled" if halt == "cancelled" else "incomplete", halt)
    if turn.steps + 1 == turn.started.limits.max_steps:
        return AskModel(_NO_TOOLS)
    return AskModel(turn.started.tool_choice if turn.steps == 0 else _AUTO)


def _reason_to_halt(turn: Turn, now: float, cancelled: bool) -> str | None:
    limits = turn.started.limits
    if cancelled:
        return "cancelled"
    if turn.steps >= limits.max_steps:
        return "max_steps"
    if turn.steps == 1 and turn.calls and turn.started.tool_choice.mode == "none":
        return "tool_choice_ignored"
    if limits.max_turn_tokens is not None and turn.tokens >= limits.max_turn_tokens:
        return "budget"
    return "deadline" if now >= turn.deadline else None
