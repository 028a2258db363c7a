"""Real exchanges with real providers, served again from a socket."""

import json
import random
import re
from itertools import pairwise

import pytest

from app.core.models import ModelFailed
from app.core.transcript import Transcript
from tests.providers.wire import APIS, Answer, conversation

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


async def test_recorded_citations_and_containers_are_found(wire, api, recordings):
    cited = re.compile(r'"(?:web_search_result_location|url_citation)"|"citations": ?\["http')
    found = 0
    for name, recording in recordings.items():
        if not recording["expect"]["error"]:
            reply = await wire.ask(api, served(recording), max_output_tokens=1000)
            assert bool(reply.citations) == bool(cited.search(recording["body"])), name
            assert all(citation.url in recording["body"] for citation in reply.citations), name
            assert all(container in reply.origin for container in re.findall(r'"(container_01\w+)', recording["body"]))
            found += len(reply.citations)
    assert found


async def test_recorded_errors_are_classified(wire, api, recordings):
    for name, recording in recordings.items():
        if not (said := recording["expect"]["error"]):
            continue
        with pytest.raises(ModelFailed) as caught:
            await wire.ask(api, served(recording))
        code = "model_auth" if "API key" in said else ERROR_CODES.get(recording["status"], "model_rejected")
        assert caught.value.code == code, name
        assert (said in caught.value.message) == (code != "model_auth"), name


async def test_recorded_replies_can_be_replayed_everywhere(wire, talk, api, recordings):
    for name, recording in recordings.items():
        if recording["expect"]["error"] or recording["expect"]["stop"] in STOPS:
            continue
        reply = await wire.ask(api, served(recording))
        transcript = conversation(reply, *([] if reply.calls else ["And then?"]))
        await wire.ask(api, transcript=transcript)
        assert bytes(reply.native)[1:-1] in wire.bodies[-1], name
        for other in APIS:
            talk.sim.script("Fine.")
            await talk.ask(other, transcript=transcript)
            assert [call.arguments for call in talk.sim.requests[-1].calls] == [c.arguments for c in reply.calls], name

        # The simulator cannot check a real signature, but it can judge the endpoint's own form without them.
        # Its rule for item ids is OpenAI's, which a compatible server need not share.
        await wire.ask(api, transcript=Transcript(transcript.items))
        if "server_tool" not in recording["tags"] and not name.startswith("responses-deepseek"):
            assert await talk.sim_accepts(wire.requests[-1].path, wire.bodies[-1]), name


async def test_streamed_server_tools_citations_and_reasoning_are_kept(wire, api, recordings):
    opaque = re.compile(r'"(?:signature|encrypted_content|encrypted_index|tool_use_id|data)": ?"([\w+/=-]{20,})"')
    checked = 0
    for name, recording in recordings.items():
        if "stream" in recording["tags"] and not recording["expect"]["error"]:
            reply = await wire.ask(api, served(recording), max_output_tokens=1000)
            lines = recording["body"].splitlines()
            whole = [line for line in lines if api != "responses" or "response.output_item.done" in line]
            for value in opaque.findall("\n".join(whole)):
                assert value.encode() in bytes(reply.native), name
                checked += 1
    assert checked
