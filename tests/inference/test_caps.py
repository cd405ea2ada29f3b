"""A capped run ends with a tested result, and the server's own count stays within the cap."""

import random
from math import inf
from pathlib import Path

import pytest
from inference.helpers import (
    build_requests,
    echo_row,
    get_row_index,
    get_texts,
    list_echoes,
    open_client,
    read_records,
)
from server import (
    FAULTS,
    Server,
    build_completion,
    build_error,
    get_prompt_text,
    hash_to_unit_interval,
    simulate_ticket_model,
)
from support import build_remote_run, get_deterministic_fields, make_tickets, write_tickets

from acing_cli import AcingError, Ape, Budget, FileTask, Fixed, ListTask, OpenAIChat, Price, Race
from acing_cli.core.budget import Usage
from acing_cli.inference.ledger import CapReachedError

CAP_RANGES = {"requests": (120, 500), "tokens": (15_000, 30_000), "usd": (0.05, 0.1)}


def compute_server_usd(server):
    return (server.input_tokens * 2 + server.output_tokens * 8) / 1e6


def assert_within_caps(server, budget):
    assert server.requests <= (budget.requests or inf)
    assert server.tokens <= (budget.tokens or inf)
    assert compute_server_usd(server) <= (budget.usd or inf)


def simulate_any_role(body):
    """Answer any sampled request with a proposal, whichever optimiser wrote its prompt."""
    if body["temperature"] == 0:
        return simulate_ticket_model(body)
    level = hash_to_unit_interval(get_prompt_text(body))
    return f"Name the team, with skill {int(100 * level)} and style {level:.6f}."


def install_fault_schedule(server, rng):
    """Up to 20% 429s, and 5% 5xx or drops, from a random request on; 3% of rows always refused."""
    throttle_rate = rng.choice([0.2, rng.uniform(0, 0.2)])
    error_rate = rng.choice([0.05, rng.uniform(0, 0.05)])
    start = rng.choice([0, 0, rng.randrange(400)])
    refused_rows = rng.sample(range(120), 4)
    refusal = build_error(400, "Blocked", code=rng.choice(["content_filter", "unknown_filter"]))

    def answer_with_faults(body):
        draw = rng.random() if server.requests > start else 1
        if draw < throttle_rate:
            return "429"
        if draw < throttle_rate + error_rate:
            fault = rng.choice(["500", "502", "drop"])
            if fault != "500":  # the model behind the gateway ran, and is billed
                with server.lock:
                    server.input_tokens += len(get_prompt_text(body)) // 4 + 5
                    server.output_tokens += body["max_tokens"]
            return fault
        text = get_prompt_text(body)
        is_refused = any(f"ticket {index} " in text for index in refused_rows)
        return refusal if is_refused else simulate_any_role(body)

    server.model = answer_with_faults


@pytest.mark.parametrize("cap", CAP_RANGES)
@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 12))]
)
def test_under_any_fault_schedule_a_run_ends_within_its_cap_and_its_replay_agrees(
    seed, cap, server
):
    rng = random.Random(f"{cap}{seed}")
    is_race = seed % 2
    amount = rng.uniform(*CAP_RANGES[cap])
    if is_race and cap != "requests":  # its proposals and prompts have a larger worst case
        amount *= 4
    budget = Budget(**{cap: amount if cap == "usd" else int(amount)})
    optimizer = Race() if is_race else Ape(batch_size=rng.choice([3, 12]))
    model = {"concurrency": rng.choice([1, 4, 32]), "max_tokens": 64}
    install_fault_schedule(server, rng)
    run = build_remote_run(
        server, Path("run"), model, budget=budget, optimizer=optimizer, seed=seed
    )
    result = run.execute()
    assert_within_caps(server, budget)
    assert result["usage"]["paid_requests"] == server.requests
    assert result["usage"]["paid_tokens"] >= server.tokens
    assert result["test"]["size"] == result["baseline"]["size"] == len(result["test_examples"]) > 1

    server.bodies.clear()
    Path("run/result.json").unlink()
    assert get_deterministic_fields(run.execute()) == get_deterministic_fields(result)
    assert server.requests == 0


@pytest.mark.parametrize(
    ("budget", "failure_rate", "fault"),
    [(Budget(usd=0.1), 0.01, "502"), (Budget(requests=500), 0.15, "429")],
)
def test_faults_beyond_the_margin_shorten_the_search_but_not_the_test(budget, failure_rate, fault):
    with Server(failure_rate=failure_rate, faults=[fault]) as server:
        run = build_remote_run(server, Path("run"), budget=budget)
        result = run.execute()
    assert_within_caps(server, budget)
    assert result["test"]["size"] >= len(run.make_plans()[0].problem.splits.test)
    assert result["usage"]["queries"] >= 10
    assert result["stop_reason"].startswith("budget.usd" if budget.usd else "budget.requests")
    assert read_records(Path("run"), "shortfall")
    assert any("left less for the search" in note for note in result["notes"])


@pytest.mark.slow
@pytest.mark.parametrize("budget", [Budget(requests=400), Budget(tokens=20_000), Budget(usd=0.05)])
def test_faults_within_the_margin_change_no_result(budget, server):
    clean = build_remote_run(server, Path("clean"), budget=budget).execute()
    assert clean["usage"]["paid_tokens"] == server.tokens
    assert clean["usage"]["paid_usd"] == pytest.approx(compute_server_usd(server))
    server.failure_rate = 0.04
    server.faults = ["429", "500"]
    faulty = build_remote_run(server, Path("faulty"), budget=budget).execute()
    assert faulty["usage"]["failed_requests"] > 0
    assert get_deterministic_fields(faulty) == get_deterministic_fields(clean)


def test_faults_that_begin_in_the_final_test_shorten_it(server):
    budget = Budget(requests=320)
    clean = build_remote_run(server, Path("clean"), budget=budget).execute()
    assert clean["instruction"] != clean["baseline"]["instruction"]
    test_start = clean["usage"]["requests"] - clean["test"]["size"]
    server.bodies.clear()
    server.model = lambda body: (
        "429"
        if server.requests > test_start and server.requests % 3
        else simulate_ticket_model(body)
    )
    result = build_remote_run(server, Path("faulty"), {"concurrency": 1}, budget=budget).execute()
    assert_within_caps(server, budget)
    assert result["instruction"] == clean["instruction"]
    assert 10 < result["test"]["size"] == result["baseline"]["size"] < clean["test"]["size"]


def test_a_cutoff_is_replayed_until_the_cap_is_raised(tmp_path):
    def get_reply_count(**options):
        with open_client(server, tmp_path, caps=Budget(requests=40).caps, **options) as client:
            try:
                return len(get_texts(client, range(30)))
            except CapReachedError as error:
                leading_rows = range(error.reply_count)
                assert get_texts(client, leading_rows) == list_echoes(leading_rows)
                return error.reply_count

    with Server(lambda body: echo_row(body) if server.requests % 2 else "429") as server:
        reply_count = get_reply_count()
        assert 15 <= reply_count <= 20
        server.model = echo_row
        assert (get_reply_count(), server.requests) == (reply_count, 40)
        for _ in range(2):
            assert get_reply_count(hard_caps=Budget(requests=60).caps) == 30
        assert server.requests == 50


def test_an_inner_limit_neither_exceeds_nor_removes_an_outer_one(server, tmp_path):
    with open_client(server, tmp_path) as client, client.ledger.limit_usage(Usage(10, 10, 10)):
        with client.ledger.limit_usage(Usage(5, 20, 10)):
            assert client.remaining_budget == Usage(5, 10, 10)
        assert client.remaining_budget == Usage(10, 10, 10)


def test_the_search_cannot_spend_what_is_reserved_for_the_final_test(tmp_path):
    with (
        Server(echo_row, failure_rate=0.25, faults=["429"]) as server,
        open_client(server, tmp_path, caps=Budget(requests=300).caps) as client,
    ):
        client.ledger.reserved_usage += Usage(requests=60)
        with pytest.raises(CapReachedError):
            client.get_replies("black_box", build_requests(client, range(210)))
        client.ledger.reserved_usage -= Usage(requests=60)
        assert get_texts(client, range(60), "Test") == list_echoes(range(60))
    assert server.requests <= 300


@pytest.mark.parametrize("budget", [Budget(tokens=60_000), Budget(usd=0.3)])
def test_caps_hold_when_every_reply_costs_its_worst_case(budget, tmp_path):
    billed_tokens = []

    def bill_worst_case(body):
        input_tokens = sum(len(message["content"].encode()) for message in body["messages"]) + 64
        billed_tokens.append((input_tokens, body["max_tokens"]))
        usage = {"prompt_tokens": input_tokens, "completion_tokens": body["max_tokens"]}
        text = simulate_ticket_model(body)
        return build_completion(text.ljust(600, "!") if "skill" in text else text) | {
            "usage": usage
        }

    with Server(bill_worst_case) as server:
        result = build_remote_run(server, tmp_path, budget=budget).execute()
    input_tokens, output_tokens = map(sum, zip(*billed_tokens, strict=True))
    assert input_tokens + output_tokens == result["usage"]["paid_tokens"] <= (budget.tokens or inf)
    assert (input_tokens * 2 + output_tokens * 8) / 1e6 <= (budget.usd or inf)
    assert result["stop_reason"].startswith("budget.tokens" if budget.tokens else "budget.usd")


def test_cache_writes_are_reserved_and_counted(tmp_path):
    def write_whole_input(body):
        details = {"cache_write_tokens": 80}
        usage = {"prompt_tokens": 80, "completion_tokens": 1, "prompt_tokens_details": details}
        return build_completion("ok") | {"usage": usage}

    model = {"price": Price(input=2, output=0, cache_write=2.5)}
    with Server(write_whole_input) as server, open_client(server, tmp_path, model=model) as client:
        [request] = build_requests(client, [0])
        client.get_replies("black_box", [request])
        assert client.account.paid.nanodollars == client.logical_usage.nanodollars == 80 * 2500
        max_input_tokens = client.models["black_box"].get_token_bounds(request)[0]
    assert read_records(tmp_path, "reserve")[0]["worst"][2] == max_input_tokens * 2500


def test_a_cap_sizes_the_search_and_ends_it_with_a_tested_winner(server, tmp_path):
    run = build_remote_run(server, tmp_path, budget=Budget(requests=800))
    [plan] = run.make_plans()
    result = run.execute()
    assert result["stop_reason"].startswith("budget.requests")
    assert result["usage"]["queries"] >= plan.assured_queries >= 25
    assert result["test"]["size"] == len(plan.problem.splits.test) > 30
    assert result["difference"]["verdict"] == "better"


def test_a_small_cap_shrinks_the_test_to_half_of_it_and_says_so_first(server, tmp_path):
    shown = []
    task = ListTask(examples=make_tickets(600))
    run = build_remote_run(server, tmp_path, task=task, budget=Budget(requests=120))
    result = run.execute(show=lambda text: shown.append((text, server.requests)))
    assert result["test"]["size"] == 30
    assert "shrinks the test" in shown[0][0]
    assert shown[0][1] == 0


@pytest.mark.parametrize("cap", [{"requests": 25}, {"tokens": 500}, {"usd": 0.001}])
def test_a_cap_that_affords_no_candidate_is_refused_before_spending(cap, server, tmp_path):
    with pytest.raises(AcingError, match=f"budget.{next(iter(cap))}.* is too small"):
        build_remote_run(server, tmp_path, budget=Budget(**cap)).execute()
    assert server.requests == 0


def test_a_money_cap_needs_a_price_for_that_server(server, tmp_path):
    model = {"price": Price(), "model": "gpt-5.4-mini"}
    with pytest.raises(AcingError, match=r"set black_box\.price\.input"):
        build_remote_run(server, tmp_path, model, budget=Budget(usd=1)).execute()
    assert server.requests == 0


def test_the_stated_worst_case_bounds_an_uncapped_run(server, tmp_path):
    run = build_remote_run(server, tmp_path)
    max_usage = run.make_plans()[0].max_usage
    run.execute()
    assert 0 < server.requests <= max_usage.requests
    assert server.tokens <= max_usage.tokens
    assert compute_server_usd(server) <= max_usage.usd


@pytest.mark.parametrize(
    ("input_tokens", "output_tokens", "remedy"),
    [(10, 5000, "length_parameter"), (5000, 1, "hidden_tokens")],
)
def test_a_server_that_exceeds_the_worst_case_is_stopped_at_the_probe(
    input_tokens, output_tokens, remedy, tmp_path
):
    usage = {"prompt_tokens": input_tokens, "completion_tokens": output_tokens}
    with Server(lambda body: build_completion("billing") | {"usage": usage}) as server:
        with pytest.raises(AcingError, match=remedy):
            build_remote_run(server, tmp_path, budget=Budget(usd=1)).execute()
        assert server.requests == 1


def test_replies_without_token_counts_are_charged_at_their_worst_case(tmp_path):
    def omit_usage(body):
        return build_completion(simulate_ticket_model(body)) | {"usage": None}

    with Server(omit_usage) as server:
        result = build_remote_run(server, tmp_path, budget=Budget(tokens=60_000)).execute()
    assert server.tokens < 256 * server.requests < result["usage"]["paid_tokens"] <= 60_000
    assert any("without token counts" in note for note in result["notes"])


def test_a_proposer_that_repeats_itself_cannot_spend_the_cap(tmp_path):
    def repeat_proposal(body):
        text = simulate_ticket_model(body)
        return "Always the same." if "skill" in text else text

    with Server(repeat_proposal) as server:
        result = build_remote_run(server, tmp_path, budget=Budget(usd=50)).execute()
    assert result["stop_reason"].startswith("budget.draws")
    assert result["usage"]["draws"] == 96


def test_a_judge_is_charged_to_the_same_cap(tmp_path):
    def answer_or_judge(body):
        if body["model"] != "judge":
            return simulate_ticket_model(body)
        return "No." if "no idea" in get_prompt_text(body) else "Yes"

    with Server(answer_or_judge, failure_rate=0.15, faults=FAULTS[:3]) as server:
        task = ListTask(examples=make_tickets(), metric="judge", instruction="Use skill 100.")
        judge = OpenAIChat(model="judge", base_url=server.url, retry_wait=0)
        budget = Budget(requests=400)
        result = build_remote_run(server, tmp_path, task=task, judge=judge, budget=budget).execute()
        assert result["usage"]["paid_requests"] == server.requests <= 400
    assert result["models"]["judge"]["requests"] > 50
    assert result["test"]["score"] == 1
    assert min(row["reward"] for row in result["history"]) < 1


def test_fixed_uses_one_query_and_one_test(server, tmp_path):
    result = build_remote_run(server, tmp_path, optimizer=Fixed()).execute()
    assert result["usage"]["requests"] == 20 + result["test"]["size"]
    assert server.requests == result["usage"]["requests"] + len(read_records(tmp_path, "check"))
    assert result["instruction"] == "Route it, with skill 30."
    assert result["difference"]["ci95"] == [0, 0]


@pytest.mark.parametrize("requests", [48, 51, 54, 63, 81, 99])
def test_a_request_cap_that_is_accepted_affords_a_proposal(requests, server, tmp_path):
    try:
        result = build_remote_run(server, tmp_path, budget=Budget(requests=requests)).execute()
    except AcingError:
        assert (server.requests, requests < 52) == (0, True)
    else:
        assert result["usage"]["queries"] >= 2


@pytest.mark.slow
@pytest.mark.parametrize("usd", [0.04, 0.2])
def test_a_test_that_a_cap_shrank_is_extended_within_its_half(usd, server, tmp_path):
    task = ListTask(examples=make_tickets(900), instruction="Use skill 10.")
    run = build_remote_run(server, tmp_path, task=task, budget=Budget(usd=usd, queries=4))
    [plan] = run.make_plans()
    result = run.execute()
    size = result["test"]["size"]
    rows = result["test_examples"]
    assert 5 * len(plan.problem.splits.test) < size == result["baseline"]["size"] == len(rows)
    assert (usd == 0.2) != any("shrinks" in note for note in result["notes"])
    assert size * sum(cost["usd"] for cost in result["per_thousand_calls"].values()) <= 500 * usd
    assert server.requests <= plan.max_usage.requests
    for row in rows:
        body = {"messages": [{"content": f"Use skill 10.\n\nInput: {row['input']}\nOutput:"}]}
        assert row["baseline_reply"] == simulate_ticket_model(body)


def test_a_row_that_is_too_long_for_the_model_is_named_and_does_not_stop_the_run(tmp_path):
    def reject_long_inputs(body):
        if get_row_index(body) == 999:
            return build_error(400, "maximum context length exceeded")
        return simulate_ticket_model(body)

    tests = write_tickets(tmp_path / "tests.csv", 30)
    tests.write_text(tests.read_text() + "ticket 999 " + "log " * 3000 + ",billing\n")
    data = tmp_path / "t.csv"
    data.write_text("text,label\n" + "".join(f"ticket {n},billing\n" for n in range(400, 440)))
    task = FileTask(path=data, test_path=tests, input="text", target="label", instruction="Go.")
    with Server(reject_long_inputs) as server:
        result = build_remote_run(server, tmp_path / "run", task=task, optimizer=Fixed()).execute()
    assert result["test"]["size"] == 31
    assert any("tests.csv, row 32" in note and "context" in note for note in result["notes"])


def test_the_test_of_a_given_prompt_is_extended(server, tmp_path):
    tests = write_tickets(tmp_path / "tests.csv", 300)
    data = tmp_path / "t.csv"
    data.write_text("text,label\n" + "".join(f"ticket {n},billing\n" for n in range(400, 440)))
    task = FileTask(path=data, test_path=tests, input="text", target="label", instruction="Go.")
    run = build_remote_run(server, tmp_path, task=task, optimizer=Fixed(), budget=Budget(usd=0.1))
    [plan] = run.make_plans()
    result = run.execute()
    assert len(plan.problem.splits.test) < result["test"]["size"] == len(result["test_examples"])
    assert result["test"]["score"] == result["baseline"]["score"]
