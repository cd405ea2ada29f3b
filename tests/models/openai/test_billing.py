"""Whole runs against a server that validates and bills by each provider's documented rules."""

import runpy
import subprocess
from dataclasses import replace

import pytest
from cli.helpers import wait_until
from server import simulate_ticket_model
from support import ACING_COMMAND, ROOT, get_deterministic_fields, read_journal, write_tickets

from acing_cli import OpenAIChat, Result
from acing_cli.compose import compose_run
from acing_cli.models.base import RequestError

BillingServer = runpy.run_path(ROOT / "scripts" / "billing_server.py")["BillingServer"]

POLICY_LINE = "Mind the policy on refunds and late deliveries.\n"  # 12 tokens


def generate_reply(text):
    return simulate_ticket_model({"messages": [{"content": text}]})


@pytest.fixture
def build_overrides(tmp_path, monkeypatch):
    """Return a function that gives the overrides of a small search on `server`."""
    monkeypatch.setenv("MOCK_KEY", "mock-key")
    write_tickets(tmp_path / "tickets.csv", 60)

    def build_for_server(server, prompt_tokens=2000, output_directory="run", **model_settings):
        prompt = f"Route it, with skill 30.\n{POLICY_LINE * (prompt_tokens // 12)}"
        (tmp_path / "prompt.txt").write_text(prompt)
        settings = {"base_url": server.url, "provider": server.provider, "api_key_env": "MOCK_KEY"}
        overrides = ["task=file", "task.path=tickets.csv", "task.input=text", "task.target=label"]
        overrides += ["task.instruction_file=prompt.txt", "optimizer=ape", "budget.queries=3"]
        overrides += ["tracker=none", f"output_dir={output_directory}"]
        for role in ("black_box", "decoder"):
            overrides.append(f"{role}={server.provider}")
            overrides += [f"{role}.{k}={v}" for k, v in (settings | model_settings).items()]
        return overrides

    return build_for_server


def sum_usage(server, name):
    return sum(usage["prompt_tokens_details"][name] for usage in server.usages)


@pytest.mark.parametrize(
    ("provider", "settings", "reads_cache"),
    [
        ("openai", {}, True),
        ("openai", {"model": "gpt-5.4-mini"}, True),
        ("openai", {"model": "gpt-5.5", "tier": "flex"}, True),
        ("openai", {"model": "gpt-6.2-sol"}, True),
        ("azure", {"tier": "flex"}, True),
        ("anthropic", {}, False),
        ("gemini", {"prompt_tokens": 4500}, True),
        ("gemini", {"tier": "flex"}, False),
        ("openrouter", {}, True),
        ("ollama", {}, False),
    ],
)
def test_defaults_are_accepted_and_the_reported_cost_equals_the_bill(
    provider, settings, reads_cache, build_overrides
):
    with BillingServer(provider, generate_reply) as server:
        usage = compose_run(*build_overrides(server, **settings)).execute()["usage"]
    assert server.rejected_count == 0
    assert usage["paid_requests"] == len(server.bodies)
    assert usage["paid_usd"] == pytest.approx(float(server.usd), abs=1e-9 * len(server.bodies))
    assert (server.usd > 0) == (provider != "ollama")
    assert (sum_usage(server, "cached_tokens") > 0) == reads_cache


@pytest.mark.slow
@pytest.mark.parametrize(
    ("provider", "cap"),
    [("openai", 0.04), ("azure", 0.04), ("openrouter", 0.04), ("anthropic", 0.08), ("gemini", 0.3)],
)
def test_money_cap_holds(provider, cap, build_overrides):
    def propose_long_prompts(text):
        reply = generate_reply(text)
        return f"{reply}\n{POLICY_LINE * 120}" if "skill" in reply else reply

    with BillingServer(provider, propose_long_prompts) as server:
        overrides = [*build_overrides(server), "budget.queries=null", f"budget.usd={cap}"]
        result = compose_run(*overrides).execute()
    assert "budget.usd" in result["stop_reason"]
    assert 0.3 * cap < server.usd <= cap


def test_concurrent_rows_write_their_prompt_to_the_cache_once(build_overrides):
    with BillingServer("openai", generate_reply, latency=0.03) as server:
        overrides = [*build_overrides(server), "optimizer=fixed", "cache_dir=null"]
        overrides.remove("optimizer=ape")
        compose_run(*overrides).execute()
    assert 1990 < sum_usage(server, "cache_write_tokens") < 2010
    assert sum(not usage["prompt_tokens_details"]["cached_tokens"] for usage in server.usages) == 1


def test_flex_reuses_cached_replies_of_the_standard_tier(build_overrides):
    with BillingServer("openai", generate_reply) as server:
        standard = compose_run(*build_overrides(server, 100)).execute()
        flex = compose_run(*build_overrides(server, 100, "flex", tier="flex")).execute()
    assert flex["test"] == standard["test"]
    assert flex["usage"]["usd"] == pytest.approx(standard["usage"]["usd"] / 2)
    assert flex["usage"]["paid_requests"] < standard["usage"]["paid_requests"] / 3


def test_router_stays_on_one_provider_across_runs_that_share_a_cache(build_overrides):
    with BillingServer("openrouter", generate_reply) as server:
        compose_run(*build_overrides(server, 100)).execute()
        assert len(set(server.upstream_providers)) == 1
        overrides = [*build_overrides(server, 100, "second"), "budget.queries=5"]
        result = compose_run(*overrides).execute()
    replies = [r["reply"] for r in read_journal(result.folder) if r["kind"] == "reply"]
    assert {reply["provider"] for reply in replies} == {server.upstream_providers[0]}


def test_reply_from_another_provider_is_not_accepted():
    with BillingServer("openrouter", generate_reply) as server:
        preferences = {"provider": {"only": ["Azure"]}}
        model = OpenAIChat(base_url=server.url, parameters=preferences)
        request = model.build_request([{"role": "user", "content": "ticket 1"}])
        with pytest.raises(RequestError, match="to Azure, although this run is pinned to OpenAI"):
            model.send_request(replace(request, provider="OpenAI"), "black_box")


def test_batch_results_are_matched_by_key_and_found_by_token(monkeypatch):
    monkeypatch.setattr("acing_cli.models.openai.batch.PAGE_SIZE", 1)
    with BillingServer("openai", str.upper) as server:
        model = OpenAIChat(base_url=server.url, provider="openai", tier="batch")
        requests = {key: model.build_request([{"role": "user", "content": key}]) for key in "abcd"}
        requests["c"].parameters["reasoning_effort"] = "high"  # conflicts with the temperature
        batch_id = model.submit_batch({key: requests[key] for key in "abc"}, "black_box", "first")
        model.submit_batch({"d": requests["d"]}, "black_box", "second")
        assert model.find_batch("first", "black_box") == batch_id
        assert model.find_batch("never submitted", "black_box") is None
        server.is_holding_batches = True
        assert model.collect_batch(batch_id, requests, "black_box") is None
        server.is_holding_batches = False
        results = model.collect_batch(batch_id, requests, "black_box")
        model.delete_batch_files(batch_id, "black_box")
    assert [results[key].text for key in "ab"] == ["A", "B"]
    assert results["c"].kind == "fatal"
    assert (results["d"].is_retryable, results["d"].cost) == (True, "nothing")
    assert len(server.files) == 2  # the second batch's input and output


def test_batch_tier_serves_the_tests_at_half_price(build_overrides):
    with BillingServer("openai", generate_reply) as server:
        standard = compose_run(*build_overrides(server, 100), "cache_dir=null").execute()
    with BillingServer("openai", generate_reply) as server:
        overrides = [*build_overrides(server, 100, "batch", tier="batch"), "cache_dir=null"]
        batch = compose_run(*overrides).execute()
    assert get_deterministic_fields(batch) == get_deterministic_fields(standard)
    assert batch["usage"]["paid_usd"] == pytest.approx(float(server.usd))
    assert batch["usage"]["paid_usd"] < standard["usage"]["paid_usd"]
    assert server.batches
    assert not server.files


@pytest.mark.slow
def test_killed_run_collects_its_batch_without_paying_twice(build_overrides, tmp_path):
    with BillingServer("openai", generate_reply) as server:
        server.is_holding_batches = True
        overrides = [*build_overrides(server, 100, tier="batch"), "cache_dir=null"]
        with subprocess.Popen([*ACING_COMMAND, *overrides], stdout=subprocess.DEVNULL) as process:
            try:
                wait_until(lambda: server.batches or process.poll() is not None)
            finally:
                process.kill()
        server.is_holding_batches = False
        compose_run(*overrides).execute()
    assert len(server.batches) == 2  # the baseline's test and the winner's
    assert Result.read(tmp_path / "run")["usage"]["paid_usd"] == pytest.approx(float(server.usd))
