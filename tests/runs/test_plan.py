import re

import pytest
from runs.helpers import build_task
from server import Server
from support import PRICE, build_remote_run, make_tickets

from acing_cli import AcingError, Ape, Budget, Fixed, OpenAIDecoder, Race
from acing_cli.runs.expected_usage import estimate_expected_usage


def test_budget_without_a_challenger_is_refused_before_spending(server, tmp_path):
    with pytest.raises(AcingError, match=r"budget\.queries=1 scores only your own prompt"):
        build_remote_run(server, tmp_path, budget=Budget(queries=1)).execute()
    assert server.requests == 0


@pytest.mark.parametrize("token_cap", [30_000, 40_000, 50_000, 60_000, 90_000])
def test_accepted_token_cap_pays_for_a_challenger(token_cap, server, tmp_path):
    task = build_task(
        instruction="Route it, with skill 30. <keep>" + "Be exact. " * 200 + "</keep>"
    )
    run = build_remote_run(server, tmp_path, task=task, budget=Budget(tokens=token_cap, queries=2))
    try:
        result = run.execute()
    except AcingError as error:
        assert "budget.tokens is too small" in str(error)
        assert server.requests == 0 and token_cap < 90_000
    else:
        assert len(result["leaders"]) == 2


@pytest.mark.parametrize("optimizer", [Fixed(), Ape(batch_size=3)])
@pytest.mark.parametrize("split_name", ["test", "validation"])
def test_one_huge_row_does_not_displace_the_others(split_name, optimizer, server, tmp_path):
    rows = make_tickets(300)
    overrides = {"optimizer": optimizer, "budget": Budget(usd=0.3, queries=3)}

    def execute_run(name):
        task = build_task(rows, template="{instruction}\n{input}")
        return build_remote_run(server, tmp_path / name, task=task, **overrides).execute()

    expected_size = execute_run("short")["test"]["size"]
    [plan] = build_remote_run(server, None, task=build_task(rows)).make_plans()
    example = getattr(plan.problem.splits, split_name)[9]
    index = rows.index((example.input, example.targets[0]))
    rows[index] = ("padding " * 25_000 + example.input, example.targets[0])
    result = execute_run("long")
    assert result["test"]["size"] >= expected_size - 1
    assert result["usage"]["queries"] == (1 if isinstance(optimizer, Fixed) else 3)
    assert result["usage"]["paid_usd"] <= 0.3
    assert re.search("too long for the cap|shrinks the test", " ".join(result["notes"]))


def test_winners_test_is_reserved_when_no_candidate_is_longer_than_the_baseline(server):
    [plan] = build_remote_run(server, None, optimizer=Race(objective="cost")).make_plans()
    assert plan.max_winner_test_usage.requests == len(plan.problem.splits.test)


def test_race_fits_a_cap_of_ten_cents_on_short_rows(server):
    [plan] = build_remote_run(server, None, optimizer=Race(), budget=Budget(usd=0.1)).make_plans()
    assert plan.problem.splits.test


def test_preview_names_the_rows_that_each_server_receives(server, tmp_path):
    with Server() as other:
        decoder = OpenAIDecoder(model="writer", base_url=other.url, price=PRICE)
        preview = build_remote_run(server, tmp_path, decoder=decoder, optimizer=Race()).preview()
    assert f"validation and test rows to m at {server.url} (black_box)" in preview
    assert f"validation rows, with their targets, to writer at {other.url} (decoder)" in preview
    assert server.requests == other.requests == 0


@pytest.mark.parametrize("budget", [Budget(queries=6), Budget(usd=0.03), Budget(requests=300)])
def test_expected_cost_is_close_to_the_real_cost(budget, server, tmp_path):
    run = build_remote_run(server, tmp_path, budget=budget)
    expected_usd = estimate_expected_usage(run.make_plans()[0]).usage.usd
    assert re.search(
        rf"Expected +about [\d,]+ requests, \${expected_usd:.4f} and 1 min", run.preview()
    )
    assert 0.5 < expected_usd / run.execute()["usage"]["usd"] < 2
