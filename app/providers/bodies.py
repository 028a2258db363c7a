"""A request's body, joined from pieces that are each encoded once."""

from app.core.jsontext import JsonObject, dumps
from app.core.models import Prompt
from app.core.transcript import Step, Transcript, UserMessage
from app.providers.api import ModelApi
from app.providers.mending import portable_id


class _Encoded:
    __slots__ = ("count", "pieces")

    def __init__(self) -> None:
        self.count = 0
        self.pieces: list[bytes] = []


class BodyWriter:
    """Up to the end of its history, each body that it writes for a conversation extends the one before."""

    def __init__(self, api: ModelApi, origin: str, replays_reasoning: bool) -> None:
        self._api = api
        self._origin = origin
        self._replays_reasoning = replays_reasoning

    def write(self, model_id: str, prompt: Prompt, transcript: Transcript, options: JsonObject) -> bytes:
        if (prefix := prompt.encoded.get(self._api)) is None:
            prefix = prompt.encoded[self._api] = self._api.prefix(prompt)
        history = b",".join(self._history(transcript))
        return b"".join((b'{"model":', dumps(model_id), b",", prefix, history, b"],", dumps(options)[1:]))

    def may_send_reasoning(self, transcript: Transcript) -> bool:
        return self._replays_reasoning and any(map(self._is_own, transcript.items[transcript.reasoning_from :]))

    def _history(self, transcript: Transcript) -> list[bytes]:
        key = (self, transcript.reasoning_from)
        encoded: _Encoded = transcript.encoded.get(key) or transcript.encoded.setdefault(key, _Encoded())
        items = transcript.items
        for index in range(encoded.count, len(items)):
            item = items[index]
            if isinstance(item, UserMessage):
                encoded.pieces.append(self._api.user(item.text))
            elif not self._is_own(item):
                encoded.pieces += self._foreign(item)
            else:
                with_reasoning = self._replays_reasoning and index >= transcript.reasoning_from
                is_waiting = self._api.awaits_server(item.reply)
                if is_waiting and index + 1 == len(items):
                    # Its bytes depend on what comes next, so they are not kept yet.
                    return encoded.pieces + self._own(item, with_reasoning, False)
                encoded.pieces += self._own(item, with_reasoning, is_waiting and not self._is_own(items[index + 1]))
            encoded.count += 1
        return encoded.pieces

    def _is_own(self, item: UserMessage | Step) -> bool:
        return isinstance(item, Step) and item.reply.origin == self._origin and bool(item.reply.native)

    def _own(self, step: Step, with_reasoning: bool, is_abandoned: bool) -> list[bytes]:
        reply = self._api.replayed(step.reply, with_reasoning=with_reasoning, is_abandoned=is_abandoned)
        if step.results:
            return [reply, self._api.results(step.results, [call.wire_id for call in step.reply.calls])]
        return [reply] if reply else []

    def _foreign(self, step: Step) -> list[bytes]:
        reply = step.reply
        text = reply.text if reply.text.strip() else ""
        if not text and not reply.calls:
            return []
        ids = [portable_id(call.id) for call in reply.calls]
        pieces = [self._api.portable(text, reply.calls, ids)]
        if reply.calls:
            pieces.append(self._api.results(step.results, ids))
        elif reply.stop == "pause_turn":
            # Only the endpoint that paused takes a conversation that ends with the assistant.
            pieces.append(self._api.user("Continue."))
        return pieces


def opening(members: JsonObject, history_key: str) -> bytes:
    """The members that are not empty, then the start of the history's array."""
    return dumps({key: value for key, value in members.items() if value} | {history_key: []})[1:-2]
