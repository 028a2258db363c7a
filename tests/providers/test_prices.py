"""What a request costs, and how much input a model takes."""

import genai_prices
import pytest

from app.core.definitions.endpoint import EndpointDefinition
from app.core.models import Prompt
from app.core.models import Usage as Counted
from app.providers.prices import Tariff, find_listing, load_price_list
from tests.providers.wire import CLAUDE, GPT, open_talk
from tests.simulator import Reply, ServerCall, Usage

USED = Usage(input=1000, output=100, cache_read=10_000, cache_write=2000)


async def cost(talk, model, *parts, **options):
    await talk.step(model, Reply(*parts, "Hi.", usage=USED), **options)
    return talk.progress.attempts[0].usage.cost_usd


@pytest.mark.parametrize("tokens", [13_000, 200_000, 200_001, 272_000, 272_001, 900_000])
def test_cost_agrees_with_the_library_across_tiers(tokens):
    counts = {"input_tokens": tokens, "output_tokens": 100, "cache_read_tokens": 10_000, "cache_write_tokens": 2000}
    providers = [provider for provider in load_price_list() if provider.id in ("anthropic", "openai", "google", "x-ai")]
    for provider in providers:
        for listing in provider.models:
            expected = listing.calc_price(genai_prices.Usage(**counts), provider).total_price
            assert Tariff(listing, None).cost(Counted(**counts), 0) == pytest.approx(float(expected)), listing.id


@pytest.mark.parametrize("model", [CLAUDE, GPT])
async def test_web_searches_are_billed(talk, model, stream):
    options = {"prompt": Prompt("", [], ["web_search"]), "stream": stream}
    searching = await cost(talk, model, ServerCall(), ServerCall(), **options)
    assert searching - await cost(talk, model, **options) == pytest.approx(0.02)


@pytest.mark.parametrize(
    ("url", "model", "is_known"),
    [
        (None, "gpt-6.2-sol", True),
        (None, "no-such-model", False),
        ("https://api.groq.com/openai/v1", "openai/gpt-oss-120b", True),
        ("http://litellm.internal", "anthropic/claude-sonnet-5-6", True),
        ("http://vllm.internal", "openai/gpt-oss-120b", False),
        ("http://vllm.internal", "mistral-small-latest", False),
        ("http://localhost:11434/v1", "gpt-4o", False),
        ("http://models.internal", "claude-sonnet-5-6:latest", False),
    ],
)
def test_listed_price_applies_only_where_the_seller_is_known(url, model, is_known):
    assert bool(find_listing(load_price_list(), model, EndpointDefinition(api="chat", base_url=url))) == is_known


async def test_endpoint_gives_or_overrides_a_price(talk):
    assert await cost(talk, "chat:local") is None
    prices = {"*": {"input": 1, "output": 2}, "gpt-6.2-sol": {"input": 0, "output": 0, "cache_read": 1}}
    async with open_talk(prices=prices) as priced:
        assert await cost(priced, "chat:local") == pytest.approx(0.0132)
        assert await cost(priced, GPT) == pytest.approx(0.01)


async def test_input_limit_leaves_room_for_the_reply(talk):
    limits = [talk.models.input_limit(model) for model in (CLAUDE, "responses:gpt-5.2", "chat:local", "nowhere:m")]
    assert limits == [872_000, 272_000, None, None]
    async with open_talk(context_tokens=4096) as small:
        assert small.models.input_limit("chat:local") + (await small.goes_on("chat:local")).max_tokens == 4096


async def test_cost_reaches_the_turn_and_the_metrics(gateway, sim):
    await gateway.put_agent(model=CLAUDE)
    sim.script(Reply("Hi.", usage=USED))
    expected = pytest.approx((1000 * 2 + 100 * 10 + 10_000 * 0.1 + 2000 * 2.5) / 1e6)
    assert (await gateway.chat())["usage"]["cost_usd"] == expected
    assert await gateway.metric("toolgate_cost_usd_total", agent="default") == expected
