import pytest
from genai_prices import Usage, calc_price
from hypothesis import given, settings
from hypothesis import strategies as st

from acing_cli import OpenAIChat, Price
from acing_cli.models.base import Reply

LISTED_MODELS = [
    ("openai", "gpt-6-luna", "https://api.openai.com/v1"),
    ("openai", "gpt-5.4-mini", "https://api.openai.com/v1"),
    ("anthropic", "claude-haiku-5-5", "https://api.anthropic.com/v1"),
    ("google", "gemini-2.5-pro", "https://generativelanguage.googleapis.com/v1beta/openai"),
    ("mistral", "mistral-small-latest", "https://api.mistral.ai/v1"),
]


def build_reply(input_tokens, output_tokens, **fields):
    return Reply("a", "stop", input_tokens, output_tokens, "m", **fields)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(
    listed_model=st.sampled_from(LISTED_MODELS),
    counts=st.tuples(*[st.sampled_from([0, 7, 1024, 99_993, 272_000])] * 4),
)
def test_cost_agrees_with_genai_prices(listed_model, counts):
    provider_id, name, base_url = listed_model
    plain_tokens, cached_tokens, written_tokens, output_tokens = counts
    input_tokens = plain_tokens + cached_tokens + written_tokens
    usage = Usage(
        input_tokens=input_tokens,
        cache_read_tokens=cached_tokens,
        cache_write_tokens=written_tokens,
        output_tokens=output_tokens,
    )
    reply = build_reply(
        input_tokens, output_tokens, cached_tokens=cached_tokens, cache_write_tokens=written_tokens
    )
    expected = calc_price(usage, name, provider_id=provider_id).total_price
    actual = OpenAIChat(model=name, base_url=base_url).compute_usage(reply).usd
    assert actual == pytest.approx(float(expected), abs=1e-9)


@pytest.mark.parametrize(
    ("settings", "input_rate"),
    [
        ({}, 0.1),
        ({"tier": "flex"}, 0.05),
        ({"tier": "batch"}, 0.1),
        ({"base_url": "https://eu.api.openai.com/v1"}, 0.11),
        ({"provider": "azure", "base_url": "https://r.openai.azure.com"}, 0.1),
        ({"price": Price(input=3, output=4), "tier": "flex"}, 3),
        ({"provider": "ollama"}, 0),
        ({"model": "no-such-model"}, None),
        ({"base_url": "http://127.0.0.1:8000/v1"}, None),
        ({"base_url": "https://gateway.example/v1"}, None),
        ({"parameters": {"service_tier": "priority"}}, None),
        ({"model": "sonar", "base_url": "https://api.perplexity.ai"}, None),  # a fee per request
    ],
)
def test_price_follows_the_server_and_the_tier(settings, input_rate):
    price = OpenAIChat(**settings).known_price
    assert (price and price.input) == input_rate


def test_charge_follows_the_tier_that_served_the_reply():
    flex = OpenAIChat(tier="flex")
    batch = OpenAIChat(tier="batch", price=Price(input=2, output=2))
    assert flex.compute_paid_usage(build_reply(1000, 0)).usd == 0.00005
    assert flex.compute_paid_usage(build_reply(1000, 0, tier="default")).usd == 0.0001
    assert batch.compute_paid_usage(build_reply(1000, 0)).usd == 0.002
    assert batch.compute_paid_usage(build_reply(1000, 0, tier="batch")).usd == 0.001
    assert batch.compute_usage(build_reply(1000, 0, tier="batch")).usd == 0.002


@pytest.mark.parametrize("price", [Price(), Price(input=0.1, output=0.5)])
def test_cache_writes_are_counted_and_reserved(price):
    model = OpenAIChat(model="gpt-6-luna", price=price, max_tokens=1)
    request = model.build_request([{"role": "user", "content": "x" * 1928}])
    usage = model.compute_usage(build_reply(2000, 1, cache_write_tokens=2000))
    assert usage.nanodollars == 2000 * 125 + 500
    assert model.estimate_max_usage(request) == usage


def test_record_holds_the_resolved_rates():
    record = OpenAIChat().known_price.to_record()
    assert (record["cached_input"], record["cache_write"]) == (0.01, 0.125)
    assert record["long_context"]["272000"]["output"] == 0.75
    assert record["source"].startswith("genai-prices ")
    assert Price(input=1, output=2).to_record() == {"input": 1, "output": 2, "date": None}
