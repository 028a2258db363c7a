"""A turn, or the part of it that follows an approval, as one AG-UI run."""

from copy import deepcopy

from msgspec import Raw

from app.agent.events import Batch
from app.agent.turn import Turn
from app.core.entries import ModelAsked
from app.core.jsontext import JsonObject, dumps
from app.core.views import ApprovalView, ToolFinishedEvent, TurnEndedEvent
from app.protocols.ag_ui.request import RunAgentInput, turn_of, verbatim_messages
from app.protocols.writing import frames, step_of, summary

_DECISION = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}, "reason": {"type": "string"}},
    "required": ["approved"],
}


class RunStream:
    def __init__(self, run: RunAgentInput, body: bytes, already_seen: int) -> None:
        self._run = run
        self._body = body
        self._already_seen = already_seen
        self._events: list[JsonObject] = []
        self._messages: dict[str, JsonObject] = {}
        """Those of this run, for a snapshot."""
        self._calls: set[str] = set()
        self._text_id: str | None = None
        self._text_step = 0
        self._deltas: list[str] = []

    def encode(self, batch: Batch, turn: Turn) -> bytes:
        self._events = []
        for event, _ in batch:
            if event["type"] == "text.delta":
                self._add_text(turn, event["step"], event["delta"])
                continue
            self._close_text()
            if event["type"] == "turn.started":
                self._start(turn)
            elif event["type"] == "step.reset":
                self._messages.pop(f"{turn.id}-{event['step']}", None)
                self._snapshot(turn)
            elif event["type"] == "tool.started":
                self._add_call(turn, event["id"], event["name"], event.get("arguments", {}))
            elif event["type"] == "tool.finished":
                self._finish_call(turn, event)
            elif event["type"] == "approval.requested":
                self._add_call(turn, event["call_id"], event["tool"], event["arguments"])
            else:
                self._end(turn, event)
        return frames(self._events)

    def _start(self, turn: Turn) -> None:
        self._events.append({"type": "RUN_STARTED", "threadId": self._run.thread_id, "runId": self._run.run_id})
        if self._already_seen:
            self._calls = {
                id_ for id_, state in turn.calls.items() if state.approval in turn.entries[: self._already_seen]
            }
        elif self._run.messages and self._run.messages[-1].role != "user":
            self._snapshot(turn)

    def _snapshot(self, turn: Turn) -> None:
        """The one way to take something back. A replay also takes back all that the client had of this answer."""
        theirs = zip(self._run.messages, verbatim_messages(self._body), strict=True)
        kept = [raw for message, raw in theirs if self._already_seen or turn_of(message.id) != turn.id]
        # A client's JSON may be spread over lines, which would end the frame. Inside strings, line breaks are escaped.
        lines = [Raw(bytes(raw).translate(None, b"\r\n")) for raw in kept]
        self._events.append(
            {"type": "MESSAGES_SNAPSHOT", "messages": [*lines, *deepcopy(list(self._messages.values()))]}
        )

    def _add_text(self, turn: Turn, step: int, delta: str) -> None:
        if self._text_id is None or step != self._text_step:
            self._close_text()
            self._text_id, self._text_step = f"{turn.id}-{step}", step
            self._events.append({"type": "TEXT_MESSAGE_START", "messageId": self._text_id, "role": "assistant"})
        self._deltas.append(delta)
        self._events.append({"type": "TEXT_MESSAGE_CONTENT", "messageId": self._text_id, "delta": delta})

    def _close_text(self) -> None:
        if self._text_id:
            self._answer(self._text_id)["content"] = "".join(self._deltas)
            self._events.append({"type": "TEXT_MESSAGE_END", "messageId": self._text_id})
            self._text_id, self._deltas = None, []

    def _answer(self, message_id: str) -> JsonObject:
        return self._messages.setdefault(message_id, {"id": message_id, "role": "assistant"})

    def _add_call(self, turn: Turn, call_id: str, name: str, arguments: JsonObject) -> None:
        if call_id in self._calls:
            return
        self._calls.add(call_id)
        parent, text = f"{turn.id}-{step_of(turn, call_id)}", dumps(arguments).decode()
        call = {"id": call_id, "type": "function", "function": {"name": name, "arguments": text}}
        self._answer(parent).setdefault("toolCalls", []).append(call)
        self._events += [
            {"type": "TOOL_CALL_START", "toolCallId": call_id, "toolCallName": name, "parentMessageId": parent},
            {"type": "TOOL_CALL_ARGS", "toolCallId": call_id, "delta": text},
            {"type": "TOOL_CALL_END", "toolCallId": call_id},
        ]

    def _finish_call(self, turn: Turn, call: ToolFinishedEvent) -> None:
        message_id, hidden = f"{turn.id}-{call['id']}", {"error": call["error"]} if call["error"] else {}
        result = {"role": "tool", "toolCallId": call["id"], "content": call.get("result") or dumps(hidden).decode()}
        self._messages[message_id] = {"id": message_id, **result}
        self._events.append({"type": "TOOL_CALL_RESULT", "messageId": message_id, **result})

    def _end(self, turn: Turn, view: TurnEndedEvent) -> None:
        self._events.append({"type": "CUSTOM", "name": "toolgate.turn", "value": summary(view)})
        if view["status"] == "failed" and "error" in view:
            self._events.append(
                {"type": "RUN_ERROR", "message": view["error"]["message"], "code": view["error"]["code"]}
            )
            return
        outcome: JsonObject = {"type": "cancelled" if view["status"] == "cancelled" else "success"}
        if view["status"] == "awaiting_approval":
            outcome = {"type": "interrupt", "interrupts": [_interrupt(approval) for approval in view["approvals"]]}
        finished = {"type": "RUN_FINISHED", "threadId": self._run.thread_id, "runId": self._run.run_id}
        result = {} if view["output"] is None else {"result": view["output"]}
        self._events.append({**finished, "outcome": outcome, "usage": self._usage(turn), **result})

    def _usage(self, turn: Turn) -> list[JsonObject]:
        """Of this run alone, by model."""
        totals: dict[str, JsonObject] = {}
        for entry in turn.entries[self._already_seen :]:
            for attempt in entry.attempts if type(entry) is ModelAsked else ():
                if usage := attempt.usage:
                    total = totals.setdefault(attempt.model, {"model": attempt.model})
                    for name, count in (
                        ("inputTokens", usage.input_tokens),
                        ("outputTokens", usage.output_tokens),
                        ("cachedInputTokens", usage.cache_read_tokens),
                        ("cacheWriteInputTokens", usage.cache_write_tokens),
                    ):
                        total[name] = total.get(name, 0) + count
        return list(totals.values())


def _interrupt(approval: ApprovalView) -> JsonObject:
    interrupt = {"id": approval["id"], "toolCallId": approval["call_id"], "expiresAt": approval["expires_at"]}
    if approval["approver"] == "operator":
        return interrupt | {"reason": "operator_approval", "message": f"{approval['tool']} waits for an operator."}
    return {**interrupt, "reason": "tool_call", "message": f"Run {approval['tool']}?", "responseSchema": _DECISION}
