"""Backoff, adaptive concurrency, rate limits, prefix order and prefetching."""

import heapq
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from math import inf

import pytest
from inference.helpers import (
    answer_first_with,
    build_requests,
    echo_row,
    get_row_index,
    get_texts,
    list_echoes,
    open_client,
)
from server import Server, build_error, get_prompt_text

from acing_cli import Budget, Price
from acing_cli.core.budget import ZERO_USAGE
from acing_cli.inference.concurrency import ServerLimiter


def simulate_server(get_end_time, timeout, request_count=400, concurrency=32):
    """Drive a limiter in simulated time. Return the timeouts and the peak of attempts in flight."""
    limiter = ServerLimiter()
    in_flight = []
    now = 0.0
    answered_count = 0
    timeout_count = 0
    peak = 0
    while answered_count < request_count:
        limit = concurrency if answered_count else 1
        while len(in_flight) < limit and limiter.next_start_time < inf:
            end_time = get_end_time(now)
            slot = limiter.acquire_slot(now)
            is_answered = end_time <= now + timeout
            heapq.heappush(
                in_flight, (min(end_time, now + timeout), slot.number, slot, is_answered)
            )
        peak = max(peak, len(in_flight))
        now, _, slot, is_answered = heapq.heappop(in_flight)
        if is_answered:
            limiter.record_success(slot, now, "black_box", timeout)
        else:
            limiter.record_throttling(slot, now)
        answered_count += is_answered
        timeout_count += not is_answered
        limiter.release_slot()
    return timeout_count, peak


@pytest.mark.parametrize("first_seconds", [0.01, 1])
@pytest.mark.parametrize("seconds", [1, 10, 30])
def test_the_limit_adapts_to_a_server_that_answers_one_request_at_a_time(seconds, first_seconds):
    end_times = []

    def get_end_time(now):  # abandoned requests are served too
        end_times.append(
            max(now, end_times[-1]) + seconds if end_times else first_seconds * seconds
        )
        return end_times[-1]

    timeout_count, _ = simulate_server(get_end_time, timeout=120)
    # A first reply that is 100 times faster than the others cannot prevent the first burst.
    assert timeout_count <= (0 if first_seconds == 1 else 100)


@pytest.mark.parametrize("seconds", [0.5, 20, 100])
def test_a_slow_parallel_server_gets_the_full_concurrency(seconds):
    assert simulate_server(lambda now: now + seconds, timeout=120) == (0, 32)


def test_a_server_that_throttles_concurrent_requests_gets_few_of_them(tmp_path):
    lock = threading.Lock()

    def serve_one_request(body):
        if not lock.acquire(blocking=False):
            return "503"
        time.sleep(0.005)
        lock.release()
        return echo_row(body)

    with (
        Server(serve_one_request) as server,
        open_client(server, tmp_path, model={"retry_wait": 0.02}) as client,
    ):
        assert get_texts(client, range(150)) == list_echoes(range(150))
    assert server.requests < 150 + 80


@pytest.mark.parametrize(
    "error",
    [
        build_error(429, headers={"Retry-After": "0.3"}),
        build_error(429, headers={"retry-after-ms": "300"}),
        build_error(429, details=[{"retryDelay": "0.3s"}]),
    ],
)
def test_one_retry_after_delays_every_request_to_the_server(error, tmp_path):
    with (
        Server(answer_first_with(["first", error], echo_row)) as server,
        open_client(server, tmp_path, model={"concurrency": 1}) as client,
    ):
        get_texts(client, range(4))
    assert server.times[2] - server.times[1] >= 0.3


def test_a_rate_limit_window_costs_few_attempts_and_never_pauses_the_run(tmp_path):
    lock = threading.Lock()
    window = {"end": 0.0, "count": 0}

    def limit_rate(body):
        with lock:
            now = time.monotonic()
            if window["count"] == 40 and now >= window["end"]:
                window["count"] = 0
            if window["count"] == 40:
                return build_error(429, headers={"Retry-After": f"{window['end'] - now:.3f}"})
            window.update(end=now + 0.2, count=window["count"] + 1)
        return echo_row(body)

    with Server(limit_rate) as server, open_client(server, tmp_path) as client:
        assert get_texts(client, range(280)) == list_echoes(range(280))
    assert server.requests <= 280 + 90  # with a backoff for each worker, 32 fail in each window


def test_requests_per_minute_covers_both_roles_and_retries(tmp_path):
    with (
        Server(echo_row, failure_rate=0.1) as server,
        open_client(server, tmp_path, model={"requests_per_minute": 6000}) as client,
        ThreadPoolExecutor() as threads,
    ):
        get_texts(client, [99])
        start_time = time.monotonic()
        proposals = threads.submit(get_texts, client, range(20), "Propose", "decoder")
        get_texts(client, range(20))
        assert proposals.result() == list_echoes(range(20))
    assert server.times[-1] - start_time >= 0.01 * (server.requests - 2)


def test_the_first_request_goes_alone_and_later_ones_fill_the_concurrency(tmp_path):
    barrier = threading.Barrier(12, timeout=60)

    def wait_for_others(body):
        if get_row_index(body) == 0:
            assert server.requests == 1
        else:
            barrier.wait()
        return echo_row(body)

    with (
        Server(wait_for_others) as server,
        open_client(server, tmp_path, model={"concurrency": 12}) as client,
    ):
        assert get_texts(client, range(25)) == list_echoes(range(25))
    assert (server.requests, server.max_in_flight) == (25, 12)


def test_one_request_warms_each_shared_prefix_before_its_siblings_start(tmp_path):
    events = []

    def record_events(body):
        prompt = body["messages"][0]["content"][0]["text"][0]
        events.append((prompt, "start"))
        time.sleep(0.02)
        events.append((prompt, "end"))
        return "ok"

    model = {"price": Price(input=2, output=8, cached_input=0.2, cache_write=2.5)}
    with Server(record_events) as server, open_client(server, tmp_path, model=model) as client:
        requests = [
            request.with_shared_prefix([{"role": "user", "content": f"{letter * 6000}: "}])
            for letter in "ABC"
            for request in build_requests(client, range(8), letter * 6000)
        ]
        client.get_replies("black_box", requests)
    for letter in "ABC":
        kinds = [kind for prompt, kind in events if prompt == letter]
        assert kinds[:2] == ["start", "end"]
        assert ("start", "start") in pairwise(kinds)


def test_prefetched_requests_are_sent_once_and_counted_only_when_used(tmp_path):
    may_answer = threading.Event()

    def hold_proposals(body):
        assert "Propose" not in get_prompt_text(body) or may_answer.wait(60)
        return echo_row(body)

    with Server(hold_proposals) as server, open_client(server, tmp_path) as client:
        get_texts(client, [99])
        usage = client.logical_usage
        for row_indices in (range(4), range(2, 6)):
            assert client.prefetch_replies(
                "decoder", build_requests(client, row_indices, "Propose")
            )
        assert client.logical_usage == usage
        assert get_texts(client, range(5)) == list_echoes(range(5))
        may_answer.set()
        assert get_texts(client, range(5), "Propose", "decoder") == list_echoes(range(5))
        assert client.logical_usage.requests == 1 + 5 + 5
        assert client.account.paid.requests == server.requests == 1 + 5 + 6


def test_an_error_in_a_prefetch_is_left_to_the_call_that_needs_the_reply(tmp_path):
    with (
        Server(answer_first_with([build_error(401)], echo_row)) as server,
        open_client(server, tmp_path) as client,
    ):
        client.prefetch_replies("decoder", build_requests(client, range(3)))
        assert get_texts(client, range(3), role="decoder") == list_echoes(range(3))


@pytest.mark.parametrize(
    ("budget", "input_price", "is_accepted"),
    [(Budget(requests=900), 0, False), (Budget(usd=1), 1, False), (Budget(usd=1), 0, True)],
)
def test_a_prefetch_never_draws_on_a_cap(budget, input_price, is_accepted, server, tmp_path):
    model = {"price": Price(input=input_price, output=0)}
    with open_client(server, tmp_path, caps=budget.caps, model=model) as client:
        assert client.prefetch_replies("decoder", build_requests(client, [0])) == is_accepted
        assert is_accepted or client.account.paid == ZERO_USAGE
