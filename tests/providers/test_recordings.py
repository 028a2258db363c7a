"""Real exchanges with real providers, served again from a socket."""

import json
import random
from itertools import pairwise

import pytest

from app.core.models import ModelFailed
from tests.providers.wire import Answer

ERROR_CODES = {200: "model_unavailable", 401: "model_auth", 429: "model_rate_limited"}
STOPS = {"refusal": "refusal", "max_tokens": "max_tokens"}


@pytest.fixture
def recordings(test_data, api):
    found = {path.name: json.loads(path.read_bytes()) for path in sorted(test_data.glob(f"wire/{api}-*.json"))}
    assert found
    return found


def served(recording, cuts=0):
    body = recording["body"].encode()
    places = [0, *sorted(random.Random(len(body)).sample(range(1, len(body)), cuts)), len(body)]
    pieces = [body[start:end] for start, end in pairwise(places)]
    return Answer(pieces, recording["status"], recording["content_type"])


@pytest.mark.parametrize("cuts", [0, 40], ids=["whole", "split"])
async def test_recorded_replies_give_their_text_calls_and_usage(wire, api, recordings, cuts):
    for name, recording in recordings.items():
        expect = recording["expect"]
        if expect["error"]:
            continue
        reply = await wire.ask(api, served(recording, cuts), max_output_tokens=1000)
        calls = [{"name": call.name, "arguments": call.arguments} for call in reply.calls]
        assert reply.stop == STOPS.get(expect["stop"], "tool_use" if expect["calls"] else "end_turn"), name
        assert reply.provider_stop == (expect["stop"] or None), name
        assert calls == ([] if expect["stop"] in STOPS else expect["calls"]), name
        assert reply.stop == "refusal" or reply.text == expect["text"], name
        (attempt,) = wire.progress.attempts
        tokens = attempt.usage and (attempt.usage.input_tokens, attempt.usage.output_tokens)
        assert (tokens or (None, None)) == (expect["input_tokens"], expect["output_tokens"]), name
        assert wire.progress.resets == 0 or reply.stop == "refusal", name


async def test_recorded_errors_are_classified(wire, api, recordings):
    for name, recording in recordings.items():
        if not (said := recording["expect"]["error"]):
            continue
        with pytest.raises(ModelFailed) as caught:
            await wire.ask(api, served(recording))
        code = "model_auth" if "API key" in said else ERROR_CODES.get(recording["status"], "model_rejected")
        assert caught.value.code == code, name
        assert (said in caught.value.message) == (code != "model_auth"), name
