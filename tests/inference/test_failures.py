"""Retries, outages, and failures that belong to one row."""

import socket
import time
from email.utils import formatdate
from itertools import count

import pytest
from inference.helpers import (
    answer_first_with,
    build_requests,
    count_sent_replies,
    echo_row,
    get_row_index,
    get_texts,
    list_echoes,
    open_client,
    read_records,
)
from server import (
    FAULT_RESPONSES,
    Server,
    build_completion,
    build_error,
    get_prompt_text,
    simulate_ticket_model,
)
from support import build_remote_run, get_deterministic_fields, make_tickets, write_tickets

from acing_cli import AcingError, Budget, FileTask, Fixed, ListTask, OpenAIChat, Paused

POLICY_ERROR = build_error(400, code="cyber_policy")
ROW_ERRORS = {
    "known filter code": POLICY_ERROR,
    "unknown filter code": build_error(400, "Blocked", code="data_inspection_failed"),
    "proxy's code": build_error(400, "Blocked", code="400"),
    "router's moderation": build_error(403, "Flagged", code=403, metadata={"reasons": ["x"]}),
    "output limit": build_error(400, "Could not finish: max_tokens or output limit was reached"),
    "context length": build_error(400, "maximum context length exceeded"),
    "server error": "500",
    "dropped connection": "drop",
    "rate limit": "429",
    "overload": "503",
}


def test_a_fifth_of_requests_failing_changes_nothing_and_caches_nothing_wrong(server, tmp_path):
    clean = build_remote_run(server, tmp_path / "clean").execute()
    server.failure_rate = 0.2
    faulty = build_remote_run(server, tmp_path / "faulty", cache_dir="cache").execute()
    cached = build_remote_run(server, tmp_path / "cached", cache_dir="cache").execute()
    assert faulty["usage"]["failed_requests"] > 20
    assert get_deterministic_fields(faulty) == get_deterministic_fields(clean)
    assert get_deterministic_fields(cached) == get_deterministic_fields(clean)
    assert count_sent_replies(tmp_path / "cached") == 0


@pytest.mark.parametrize(
    "fault",
    [
        *FAULT_RESPONSES,
        build_error(408),
        build_error(402, headers={"Retry-After": "0"}),
        (200, {"choices": []}, {}),
        build_completion(None, None),
        build_completion(""),
        POLICY_ERROR,
    ],
)
def test_each_transient_fault_is_retried(fault, tmp_path):
    with (
        Server(answer_first_with([fault, fault], echo_row)) as server,
        open_client(server, tmp_path) as client,
    ):
        assert get_texts(client, range(3)) == list_echoes(range(3))
        assert client.account.failed.requests == 2
        assert client.account.paid.requests == server.requests


def test_a_timeout_is_retried_and_charged_at_its_worst_case(tmp_path):
    call_numbers = count()

    def answer_slowly_once(body):
        time.sleep(2 if next(call_numbers) == 0 else 0)
        return echo_row(body)

    with (
        Server(answer_slowly_once) as server,
        open_client(server, tmp_path, model={"timeout": 1}) as client,
    ):
        [request] = build_requests(client, [0])
        assert client.get_replies("black_box", [request])[0].text == "answer 0"
        assert client.account.unconfirmed == client.models["black_box"].estimate_max_usage(request)


@pytest.mark.parametrize(
    ("answer", "expected_message"),
    [
        (build_error(401), "requires a key"),
        (build_error(404, "The model m does not exist", code="model_not_found"), "no such model"),
        (build_error(429, "Add credit", type="insufficient_quota"), "no quota"),
        (build_error(400, "Unsupported value: 'temperature'"), "black_box.temperature=null"),
        (build_completion(None, "length"), "spent all 256 tokens on reasoning"),
        (build_completion("<think>Well, let me", "length"), "spent all 256 tokens on reasoning"),
        (build_completion("", reasoning_content="billing"), "reasoning_content"),
    ],
)
def test_a_permanent_fault_costs_one_request_and_does_not_outlive_its_fix(
    answer, expected_message, tmp_path
):
    with Server(answer_first_with([answer])) as server:
        run = build_remote_run(server, tmp_path / "run", optimizer=Fixed(), cache_dir="cache")
        with pytest.raises(AcingError, match=expected_message) as raised:
            run.execute()
        assert not isinstance(raised.value, Paused)
        assert "\n" not in str(raised.value)
        assert server.requests == 1
        assert run.execute()["models"]["black_box"]["empty"] == 0


def test_an_error_on_every_row_stops_the_run_after_a_few_requests(tmp_path):
    with Server(lambda body: build_error(400, "No such option")) as server:
        with pytest.raises(AcingError, match="No such option") as raised:
            build_remote_run(server, tmp_path, optimizer=Fixed()).execute()
        assert not isinstance(raised.value, Paused)
        assert server.requests == 5
    assert not read_records(tmp_path, "reply")


def test_a_broken_proposer_is_found_before_the_baseline_is_paid_for(tmp_path):
    with Server(answer_first_with(["billing", build_error(404)])) as server:
        with pytest.raises(AcingError, match=r"decoder\.model"):
            build_remote_run(server, tmp_path).execute()
        assert server.requests == 2


def test_a_server_that_never_recovers_pauses_the_run_after_ten_attempts(tmp_path):
    with Server(failure_rate=1, faults=["503"]) as server:
        with pytest.raises(Paused, match="10 times"):
            build_remote_run(server, tmp_path).execute()
        assert server.requests < 20  # ten for each role at most


@pytest.mark.parametrize("fault", ["503", "502", POLICY_ERROR])
def test_an_outage_pauses_a_capped_run_and_does_not_change_its_result(fault, server, tmp_path):
    budget = Budget(requests=500, queries=6)
    clean = build_remote_run(server, tmp_path / "clean", budget=budget).execute()
    server.bodies.clear()
    server.model = lambda body: fault if server.requests > 70 else simulate_ticket_model(body)
    run = build_remote_run(server, tmp_path / "run", budget=budget, cache_dir="cache")
    with pytest.raises(Paused, match="10 times"):
        run.execute()
    assert server.requests < 70 + 50
    server.model = simulate_ticket_model
    assert get_deterministic_fields(run.execute()) == get_deterministic_fields(clean)


def test_a_port_with_no_server_is_named_and_costs_nothing(server, tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}/v1"
        with pytest.raises(AcingError, match="cannot connect"):
            build_remote_run(server, tmp_path, {"base_url": url}).execute()
    assert [record["paid"] for record in read_records(tmp_path, "fault")] == [[0, 0, 0]] * 3


def test_a_long_retry_after_pauses_the_run(tmp_path):
    retry_date = formatdate(time.time() + 3600, usegmt=True)
    answers = [build_error(429, headers={"Retry-After": retry_date})]
    with Server(answer_first_with(answers)) as server:
        with pytest.raises(Paused, match=r"wait of 3\d\d\d seconds"):
            build_remote_run(server, tmp_path).execute()
        assert server.requests == 1


@pytest.mark.parametrize("failed_row", [0, 9])
@pytest.mark.parametrize("error_name", ROW_ERRORS)
def test_an_error_that_follows_one_row_is_its_refusal(error_name, failed_row, tmp_path):
    def refuse_row(body):
        return ROW_ERRORS[error_name] if get_row_index(body) == failed_row else echo_row(body)

    with Server(refuse_row) as server, open_client(server, tmp_path, tmp_path / "cache") as client:
        requests = build_requests(client, range(10))
        client.probe_model("black_box", requests[0])
        replies = client.get_replies("black_box", requests)
        assert [i for i, reply in enumerate(replies) if reply.finish == "refused"] == [failed_row]
        assert client.reply_counts["black_box"]["refused"] == 1
        assert f"(row {failed_row})" in client.get_notes()[0]
        assert len(list(tmp_path.glob("cache/v1/*/*"))) == 9

        server.bodies.clear()
        assert get_texts(client, [failed_row], "Another prompt") == [""]
        assert server.requests <= 2


def test_a_rows_error_after_a_series_of_rate_limits_does_not_stop_the_run(tmp_path):
    def refuse_row(body):
        return ROW_ERRORS["proxy's code"] if get_row_index(body) == 1 else echo_row(body)

    with (
        Server(answer_first_with(["answer 0", *["429"] * 6], refuse_row)) as server,
        open_client(server, tmp_path) as client,
    ):
        assert get_texts(client, [0]) + get_texts(client, [1]) == ["answer 0", ""]


def test_a_run_finishes_and_names_the_rows_that_are_always_refused(tmp_path):
    def refuse_rows(body):
        is_refused = any(f"ticket {n} " in get_prompt_text(body) for n in (11, 40, 77))
        return ROW_ERRORS["unknown filter code"] if is_refused else simulate_ticket_model(body)

    data = write_tickets(tmp_path / "t.csv", 90)
    task = FileTask(path=data, input="text", target="label", instruction="Use skill 50.")
    with Server(refuse_rows) as server:
        result = build_remote_run(server, tmp_path / "run", task=task).execute()
    assert result["models"]["black_box"]["refused"] > 0
    [note] = [note for note in result["notes"] if "black_box requests failed" in note]
    assert any(f"t.csv, row {n + 2}" in note for n in (11, 40, 77))
    assert "Blocked" in note


def test_a_prompt_that_is_refused_on_every_row_does_not_stop_the_others(tmp_path):
    def refuse_prompt(body):
        return POLICY_ERROR if "Bad" in get_prompt_text(body) else echo_row(body)

    with Server(refuse_prompt) as server, open_client(server, tmp_path) as client:
        get_texts(client, [99])
        assert get_texts(client, range(20), "Bad") == [""] * 20
        assert get_texts(client, range(20)) == list_echoes(range(20))


def test_a_decoder_whose_first_requests_all_quote_a_refused_row_is_not_stopped(tmp_path):
    def refuse_tickets(body):
        return POLICY_ERROR if get_row_index(body) >= 0 else "OK"

    with Server(refuse_tickets) as server, open_client(server, tmp_path) as client:
        assert get_texts(client, range(6), role="decoder") == [""] * 6


@pytest.mark.parametrize("start", [0, 1, 5])
def test_forty_empty_replies_are_retried_and_not_cached(start, tmp_path):
    def answer_emptily(body):
        is_degraded = start <= next(call_numbers) < start + 40
        return build_completion("") if is_degraded else simulate_ticket_model(body)

    task = ListTask(examples=make_tickets(), instruction="Use skill 100.")
    call_numbers = count()
    with Server(answer_emptily) as server:
        run = build_remote_run(
            server, tmp_path / "run", task=task, optimizer=Fixed(), cache_dir="c"
        )
        assert run.execute()["baseline"]["score"] == 1
    assert not any(b'"text": ""' in path.read_bytes() for path in tmp_path.glob("c/v1/*/*"))


def test_a_row_whose_reply_is_always_empty_keeps_it_but_does_not_share_it(tmp_path):
    def answer_even_rows(body):
        return build_completion("") if get_row_index(body) % 2 else echo_row(body)

    with (
        Server(answer_even_rows) as server,
        open_client(server, tmp_path, tmp_path / "c") as client,
    ):
        assert get_texts(client, range(4)) == ["answer 0", "", "answer 2", ""]
        assert client.reply_counts["black_box"]["empty"] == 2
    assert len(list(tmp_path.glob("c/v1/*/*"))) == 2


def test_random_empty_replies_are_not_taken_for_answers(tmp_path):
    with (
        Server(echo_row, failure_rate=0.1, faults=[build_completion("")]) as server,
        open_client(server, tmp_path, model={"concurrency": 1}) as client,
    ):
        assert get_texts(client, range(200)) == list_echoes(range(200))


def test_empty_truncated_and_refused_replies_are_counted_separately(tmp_path):
    answers = [
        "billing",
        build_completion(""),
        build_completion("bill", "length"),
        build_completion(None, refusal="No."),
        build_completion("billing", "content_filter"),
        (200, {"choices": [{"finish_reason": "content_filter: PROHIBITED_CONTENT"}]}, {}),
        POLICY_ERROR,
    ]
    with (
        Server(lambda body: answers[get_row_index(body)]) as server,
        open_client(server, tmp_path) as client,
    ):
        get_texts(client, range(len(answers)))
    counts = client.reply_counts["black_box"]
    assert (counts["empty"], counts["truncated"], counts["refused"]) == (1, 1, 4)
    assert client.served_models["black_box"] == {"served-1"}


def test_truncated_and_oversized_proposals_are_skipped_and_counted(tmp_path):
    unusable = [build_completion("Use skill 100 and", "length"), "skill 100 " * 2000]

    def propose_unusably(body):
        text = simulate_ticket_model(body)
        return unusable.pop() if "skill" in text and unusable else text

    with Server(propose_unusably) as server:
        result = build_remote_run(server, tmp_path).execute()
    assert result["usage"]["unusable_draws"] == 2
    assert result["usage"]["queries"] == 6
    assert not any("skill 100" in row["instruction"] for row in result["history"])


def test_reasoning_that_truncates_most_of_the_baseline_stops_the_run_before_the_search(tmp_path):
    answers = ["billing", "Route it.", *[build_completion(None, "length")] * 20]
    with Server(answer_first_with(answers)) as server:
        with pytest.raises(AcingError, match=r"on 20 of \d+ rows, the model spent all 256 tokens"):
            build_remote_run(server, tmp_path).execute()
        assert sum("I gave a friend" in get_prompt_text(body) for body in server.bodies) == 1


def test_a_judge_that_mostly_gives_no_verdict_stops_the_run_before_the_search(server, tmp_path):
    with Server(answer_first_with(["yes"], lambda body: "Hmm")) as judge_server:
        task = ListTask(examples=make_tickets(), metric="judge")
        judge = OpenAIChat(model="j", base_url=judge_server.url)
        with pytest.raises(AcingError, match=r"judge: \d+ of \d+ verdicts"):
            build_remote_run(server, tmp_path, task=task, judge=judge).execute()


@pytest.mark.parametrize("fault", ["429", "503", "500", "drop"])
@pytest.mark.parametrize("concurrency", [1, 8])
def test_retryable_errors_that_follow_many_rows_are_their_refusals(fault, concurrency, tmp_path):
    def refuse_rows(body):
        return fault if 2 <= get_row_index(body) < 14 else echo_row(body)

    with (
        Server(refuse_rows) as server,
        open_client(server, tmp_path, model={"concurrency": concurrency}) as client,
    ):
        expected = [*list_echoes([0, 1]), *[""] * 12, *list_echoes([14, 15])]
        assert get_texts(client, range(16)) == expected


@pytest.mark.parametrize("fault", ["429", "503"])
def test_heavy_random_throttling_is_never_a_rows_refusal(fault, tmp_path):
    with (
        Server(echo_row) as server,
        open_client(server, tmp_path, model={"concurrency": 1, "retry_wait": 1e-6}) as client,
    ):
        get_texts(client, [99])
        server.faults = [fault]
        server.failure_rate = 0.7
        assert get_texts(client, range(60)) == list_echoes(range(60))


@pytest.mark.parametrize("fault", ["503", "502", "drop"])
def test_an_outage_of_thirty_round_trips_ends_without_a_pause(fault, tmp_path):
    with (
        Server(answer_first_with(["answer 0", *[fault] * 30], echo_row)) as server,
        open_client(server, tmp_path, model={"concurrency": 1, "retry_wait": 1e-6}) as client,
    ):
        assert get_texts(client, range(5)) == list_echoes(range(5))


def test_an_outage_pauses_the_run_after_forty_round_trips(tmp_path):
    with (
        Server(answer_first_with(["answer 0"], lambda body: "503")) as server,
        open_client(server, tmp_path, model={"concurrency": 1, "retry_wait": 1e-6}) as client,
    ):
        with pytest.raises(Paused, match="40 times"):
            get_texts(client, range(5))
        assert server.requests == 41


@pytest.mark.parametrize("fault", ["503", "502"])
def test_an_outage_behind_a_caching_gateway_gives_a_test_no_refusals(fault, tmp_path):
    def answer_cached_row(body):
        return fault if get_row_index(body) else echo_row(body)

    with Server(answer_cached_row) as server, open_client(server, tmp_path) as client:
        get_texts(client, [0])
        with pytest.raises(Paused, match="of 12 test requests"):
            client.get_replies("black_box", build_requests(client, range(12)), is_test=True)
    assert len(read_records(tmp_path, "reply")) == 1
