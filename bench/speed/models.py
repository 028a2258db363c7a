"""The scripted model's replies, in the wire form of each API."""

from collections.abc import Iterator
from itertools import count
from typing import Any

import orjson

Json = dict[str, Any]
Call = tuple[str, dict[str, str]]

_ids = count()


def pieces(text: str) -> list[str]:
    return [text[at : at + 9] for at in range(0, len(text), 9)]


class Messages:
    path = "/v1/messages"

    def news(self, body: Json) -> list[Json]:
        """What has come since the model last spoke."""
        items = body.get("messages") or body["input"]
        spoke = (n for n in reversed(range(len(items))) if self.is_models(items[n]))
        return items[next(spoke, -1) + 1 :]

    def is_models(self, item: Json) -> bool:
        return item.get("role") == "assistant" or item.get("type") == "function_call"

    def offered(self, body: Json) -> set[str]:
        return {tool.get("function", tool)["name"] for tool in body["tools"]}

    def reply(self, model: str, text: str, calls: list[Call], tokens: int) -> Json:
        uses = [{"type": "tool_use", "id": f"toolu_{next(_ids):024}", "name": n, "input": a} for n, a in calls]
        return {
            "id": f"msg_{next(_ids):024}",
            "type": "message",
            "role": "assistant",
            "model": model,
            "content": uses or [{"type": "text", "text": text}],
            "stop_reason": "tool_use" if uses else "end_turn",
            "stop_sequence": None,
            "usage": {"input_tokens": tokens, "output_tokens": 80},
        }

    def frames(self, reply: Json) -> list[bytes]:
        return [b"event: %b\ndata: %b\n\n" % (e["type"].encode(), orjson.dumps(e)) for e in self.events(reply)]

    def events(self, reply: Json) -> Iterator[Json]:
        yield {"type": "message_start", "message": reply | {"content": [], "stop_reason": None}}
        for index, block in enumerate(reply["content"]):
            if block["type"] == "text":
                text, kind, field, empty = block["text"], "text_delta", "text", block | {"text": ""}
            else:
                text, kind, field = orjson.dumps(block["input"]).decode(), "input_json_delta", "partial_json"
                empty = block | {"input": {}}
            yield {"type": "content_block_start", "index": index, "content_block": empty}
            for piece in pieces(text):
                yield {"type": "content_block_delta", "index": index, "delta": {"type": kind, field: piece}}
            yield {"type": "content_block_stop", "index": index}
        stop = {"stop_reason": reply["stop_reason"], "stop_sequence": None}
        yield {"type": "message_delta", "delta": stop, "usage": reply["usage"]}
        yield {"type": "message_stop"}


class Responses(Messages):
    path = "/v1/responses"

    def reply(self, model: str, text: str, calls: list[Call], tokens: int) -> Json:
        output = [
            {
                "type": "function_call",
                "id": f"fc_{next(_ids):048}",
                "call_id": f"call_{next(_ids):024}",
                "name": name,
                "arguments": orjson.dumps(arguments).decode(),
                "status": "completed",
            }
            for name, arguments in calls
        ]
        part = {"type": "output_text", "text": text, "annotations": []}
        message = {"type": "message", "id": f"msg_{next(_ids):048}", "role": "assistant", "status": "completed"}
        return {
            "id": f"resp_{next(_ids):048}",
            "object": "response",
            "status": "completed",
            "model": model,
            "output": output or [message | {"content": [part]}],
            "usage": {"input_tokens": tokens, "output_tokens": 80, "input_tokens_details": {"cached_tokens": 0}},
        }

    def events(self, reply: Json) -> Iterator[Json]:
        begun = reply | {"status": "in_progress", "output": [], "usage": None}
        yield {"type": "response.created", "response": begun}
        yield {"type": "response.in_progress", "response": begun}
        for index, item in enumerate(reply["output"]):
            place, is_call = {"item_id": item["id"], "output_index": index}, item["type"] == "function_call"
            kind, field = ("function_call_arguments", "arguments") if is_call else ("output_text", "text")
            text = item["arguments"] if is_call else item["content"][0]["text"]
            empty = item | ({"arguments": ""} if is_call else {"content": []})
            yield {"type": "response.output_item.added", "output_index": index, "item": empty}
            if not is_call:
                place["content_index"] = 0
                yield {"type": "response.content_part.added", **place, "part": item["content"][0] | {"text": ""}}
            for piece in pieces(text):
                yield {"type": f"response.{kind}.delta", **place, "delta": piece}
            yield {"type": f"response.{kind}.done", **place, field: text}
            if not is_call:
                yield {"type": "response.content_part.done", **place, "part": item["content"][0]}
            yield {"type": "response.output_item.done", "output_index": index, "item": item}
        yield {"type": "response.completed", "response": reply}


class ChatCompletions(Messages):
    path = "/v1/chat/completions"

    def reply(self, model: str, text: str, calls: list[Call], tokens: int) -> Json:
        functions = [{"name": name, "arguments": orjson.dumps(arguments).decode()} for name, arguments in calls]
        uses = [{"id": f"call_{next(_ids):024}", "type": "function", "function": each} for each in functions]
        message = {"role": "assistant", "content": text or None} | ({"tool_calls": uses} if uses else {})
        return {
            "id": f"chatcmpl-{next(_ids):029}",
            "object": "chat.completion",
            "created": 1_800_000_000,
            "model": model,
            "choices": [{"index": 0, "message": message, "finish_reason": "tool_calls" if uses else "stop"}],
            "usage": {"prompt_tokens": tokens, "completion_tokens": 80},
        }

    def frames(self, reply: Json) -> list[bytes]:
        return [*(b"data: %b\n\n" % orjson.dumps(event) for event in self.events(reply)), b"data: [DONE]\n\n"]

    def events(self, reply: Json) -> Iterator[Json]:
        [choice], head = reply["choices"], reply | {"object": "chat.completion.chunk", "usage": None}
        deltas: list[Json] = [{"role": "assistant", "content": ""}]
        deltas += [{"content": piece} for piece in pieces(choice["message"]["content"] or "")]
        for index, use in enumerate(choice["message"].get("tool_calls", ())):
            deltas.append({"tool_calls": [use | {"index": index, "function": use["function"] | {"arguments": ""}}]})
            for piece in pieces(use["function"]["arguments"]):
                deltas.append({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
        for delta in deltas:
            yield head | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
        yield head | {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]}
        yield head | {"choices": [], "usage": reply["usage"]}


APIS = (Messages(), Responses(), ChatCompletions())
