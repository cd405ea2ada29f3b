"""Stored replies are used only while the model behind the name still gives them."""

import json
import random
import runpy
from pathlib import Path

import pytest
from inference.helpers import (
    build_requests,
    count_sent_replies,
    echo_row,
    get_row_index,
    get_texts,
    list_echoes,
    open_client,
)
from server import LABELS, Server, build_completion, hash_to_unit_interval, simulate_ticket_model
from support import ROOT, build_remote_run

from acing_cli import AcingError, Budget, Fixed
from acing_cli.inference.drift import BLOCK_SIZE, MAX_CHECK_REQUESTS, Repeatability
from acing_cli.storage.journal import read_replies

CACHE = Path("cache")

simulate_trial = runpy.run_path(ROOT / "scripts" / "simulate_drift.py")["simulate_trial"]


def build_prompt_blind_model(accuracy):
    """Return a model on which every prompt has the same accuracy."""

    def answer_ticket(body):
        proposal = simulate_ticket_model(body)
        if "skill" in proposal:
            return proposal
        index = get_row_index(body)
        return LABELS[index % 3] if hash_to_unit_interval(index) < accuracy else "no idea"

    return answer_ticket


@pytest.mark.parametrize(
    ("changed_share", "noise", "min_rate", "max_rate"),
    [
        (0, 0, 0, 0),
        (0, 0.05, 0, 0.05),
        (0, 0.5, 0, 0.05),
        (0.4, 0, 0.99, 1),
        (0.2, 0, 0.9, 1),
        (0.4, 0.05, 0.95, 1),
    ],
)
def test_the_rate_at_which_a_change_is_declared(changed_share, noise, min_rate, max_rate):
    rng = random.Random(0)
    trials = [simulate_trial(rng, changed_share, noise) for _ in range(400)]
    assert min_rate <= sum(has_changed for has_changed, _, _ in trials) / len(trials) <= max_rate
    assert max(request_count for _, _, request_count in trials) <= MAX_CHECK_REQUESTS


def test_a_model_that_improved_since_it_was_cached_gives_no_gain(server):
    server.model = build_prompt_blind_model(0.4)
    old = build_remote_run(server, None, cache_dir=CACHE).execute()
    server.model = build_prompt_blind_model(0.8)
    new = build_remote_run(server, None, cache_dir=CACHE, budget=Budget(queries=9)).execute()
    assert new["baseline"]["score"] > old["baseline"]["score"] + 0.2
    assert new["difference"]["mean"] == 0
    assert any("Cached black_box replies differ" in note for note in new["notes"])


def test_a_fully_cached_run_reports_the_present_model(server):
    scores = []
    for index, accuracy in enumerate((0, 1)):
        server.model = build_prompt_blind_model(accuracy)
        run = build_remote_run(server, Path(f"run{index}"), optimizer=Fixed(), cache_dir=CACHE)
        scores.append(run.execute()["test"]["score"])
    assert scores == [0, 1]


def test_an_unchanged_model_costs_one_block_of_checks_however_many_runs_filled_the_cache():
    with Server(echo_row) as server:
        for index, row_count in enumerate((20, 40, 60, 60)):
            server.bodies.clear()
            with open_client(server, Path(f"run{index}"), CACHE) as client:
                client.probe_model("black_box", build_requests(client, [0])[0])
                assert get_texts(client, range(row_count)) == list_echoes(range(row_count))
        assert client.account.paid.requests == server.requests == BLOCK_SIZE


def test_a_noisy_model_keeps_its_cached_replies():
    rng = random.Random(1)
    texts = []
    with Server(lambda body: "other" if rng.random() < 0.2 else echo_row(body)) as server:
        for name in ("first", "second"):
            with open_client(server, Path(name), CACHE, model={"concurrency": 1}) as client:
                texts.append(get_texts(client, range(150)))
    assert texts[0] == texts[1]
    assert count_sent_replies(Path("second")) == 0


def test_a_model_too_noisy_to_verify_answers_tests_anew_but_not_the_search():
    rng = random.Random(0)

    def get_both_texts(directory):
        with open_client(server, directory, CACHE, model={"concurrency": 1}) as client:
            requests = build_requests(client, range(60), "Test")
            replies = client.get_replies("black_box", requests, is_test=True)
            return {reply.text for reply in replies}, get_texts(client, range(60))

    with Server(lambda body: f"{rng.random()}") as server:
        first_test, first_search = get_both_texts(Path("first"))
        second_test, second_search = get_both_texts(Path("second"))
    assert first_test.isdisjoint(second_test)
    assert first_search == second_search


def test_entries_from_two_versions_of_a_model_are_verified_separately():
    with Server(lambda body: "old") as server:
        with open_client(server, Path("old"), CACHE) as client:
            get_texts(client, range(30), "Candidate")
        server.model = lambda body: "new"
        with open_client(server, Path("new"), CACHE) as client:
            get_texts(client, range(30), "Baseline")
        with open_client(server, Path("both"), CACHE) as client:
            texts = get_texts(client, range(30), "Baseline") + get_texts(
                client, range(30), "Candidate"
            )
    assert set(texts) == {"new"}


@pytest.mark.parametrize("is_changed", [False, True])
def test_an_earlier_runs_replies_are_verified_like_cached_ones(is_changed):
    with Server(lambda body: "old") as server:
        with open_client(server, Path("first")) as client:
            get_texts(client, range(30))
        server.model = lambda body: "new" if is_changed else "old"
        inherited = read_replies(Path("first"))
        with open_client(server, Path("second"), inherited_replies=inherited) as client:
            assert set(get_texts(client, range(30))) == {"new" if is_changed else "old"}
    assert count_sent_replies(Path("second")) == (30 - BLOCK_SIZE if is_changed else 0)


@pytest.mark.parametrize(
    "entry",
    [
        {"text": "", "finish": "stop", "input_tokens": 9},
        {"text": "", "finish": "refused", "input_tokens": 0},
    ],
)
def test_cached_empty_replies_and_errors_are_not_used(entry):
    with Server(echo_row) as server:
        with open_client(server, Path("first"), CACHE) as client:
            get_texts(client, range(20))
        for path in CACHE.glob("v1/*/*"):
            path.write_text(json.dumps(entry | {"output_tokens": 0, "model": "m", "metered": True}))
        with open_client(server, Path("second"), CACHE) as client:
            assert get_texts(client, range(20)) == list_echoes(range(20))
            assert client.account.checks.requests == 0


@pytest.mark.parametrize(
    ("text", "expected"),
    [("old", Repeatability(12, 0, False)), ("new", Repeatability(12, 12, True))],
)
def test_repeats_detect_a_change_within_a_run_and_are_journalled(text, expected, tmp_path):
    with Server(lambda body: "old") as server:
        for _ in range(2):
            server.bodies.clear()
            with open_client(server, tmp_path) as client:
                get_texts(client, range(40))
                server.model = lambda body: text
                requests = build_requests(client, range(40))
                assert client.measure_repeatability("black_box", requests) == expected
                assert client.logical_usage.requests == 40
    assert server.requests == 0


def test_another_served_model_answers_anew_what_the_cache_has(server):
    build_remote_run(server, Path("old"), cache_dir=CACHE).execute()
    server.model = lambda body: (
        build_completion(simulate_ticket_model(body)) | {"model": "served-2"}
    )
    result = build_remote_run(server, Path("new"), cache_dir=CACHE).execute()
    assert result["models"]["black_box"]["served"] == ["served-2"]


def test_a_served_model_that_changes_within_a_run_stops_it(server):
    def change_served_model(body):
        name = f"served-{server.requests // 60}"
        return build_completion(simulate_ticket_model(body)) | {"model": name}

    server.model = change_served_model
    with pytest.raises(AcingError, match="from served-0, but the server now runs served-1"):
        build_remote_run(server, None).execute()
