"""An interrupted run resumes to the same result, and runs share replies through the cache."""

import json
import random
import resource
import shutil
import signal
import subprocess
import threading
from functools import partial
from pathlib import Path

import pytest
from inference.helpers import count_sent_replies, read_records
from server import Server, simulate_ticket_model
from support import (
    ACING_COMMAND,
    build_remote_arguments,
    build_remote_run,
    get_deterministic_fields,
    make_tickets,
    run_acing,
    write_tickets,
)

from acing_cli import AcingError, Budget, FileTask, Fixed, ListTask, Result


@pytest.fixture
def arguments(server, tmp_path):
    return build_remote_arguments(server, write_tickets(tmp_path / "t.csv"))


def interrupt_command(server, request_number, arguments, signal_number):
    """Run the command, and signal it while the server holds that request."""
    lock = threading.Lock()

    def signal_once(body):
        if server.requests >= request_number and lock.acquire(blocking=False):
            process.send_signal(signal_number)
        return simulate_ticket_model(body)

    server.model = signal_once
    process = subprocess.Popen(
        [*ACING_COMMAND, *arguments],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(
            signal.SIGINT, signal.SIG_DFL
        ),  # ignored in a background job
    )
    stderr = process.communicate(timeout=120)[1]
    server.model = simulate_ticket_model
    return process.returncode, stderr


def get_keys(directory):
    return {record["key"] for record in read_records(directory, "reply")}


@pytest.mark.slow
@pytest.mark.parametrize("cap", ["null", "600"])
def test_a_run_killed_at_ten_random_points_ends_like_an_uninterrupted_one(cap, server, arguments):
    concurrency = 32
    arguments += ["cache_dir=null", f"black_box.concurrency={concurrency}"]
    arguments += ["budget.queries=25", f"budget.requests={cap}"]
    assert run_acing(*arguments, "output_dir=whole").returncode == 0
    whole = Result.read(Path("whole"))
    server.bodies.clear()
    candidate_points = range(1, whole["usage"]["requests"] - 10, concurrency + 2)
    arguments.append("output_dir=killed")
    for point in sorted(random.Random(0).sample(candidate_points, 10)):
        assert interrupt_command(server, point, arguments, signal.SIGKILL)[0] == -signal.SIGKILL
    assert run_acing(*arguments).returncode == 0
    killed = Result.read(Path("killed"))
    assert get_deterministic_fields(killed) == get_deterministic_fields(whole)
    max_paid_requests = whole["usage"]["paid_requests"] + 10 * concurrency
    assert server.requests <= killed["usage"]["paid_requests"] <= max_paid_requests


@pytest.mark.slow
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_a_catchable_signal_loses_no_reply(signal_number, server, arguments):
    arguments.append("budget.queries=5")
    status, stderr = interrupt_command(server, 70, arguments, signal_number)
    assert (status, "Traceback" in stderr) == (130, False)
    assert "Resuming" in run_acing(*arguments).stdout
    [directory] = Path("outputs").iterdir()
    usage = Result.read(directory)["usage"]
    assert (usage["paid_requests"], usage["failed_requests"]) == (server.requests, 0)


@pytest.mark.slow
def test_a_full_disk_stops_the_sending_and_loses_only_what_was_in_flight(server, arguments):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, 30_000))

    arguments += ["cache_dir=null", "output_dir=run"]
    stopped = run_acing(*arguments, preexec_fn=limit_file_size)
    assert (stopped.returncode, "Traceback" in stopped.stderr) == (1, False)
    assert "File too large" in stopped.stderr
    assert run_acing(*arguments).returncode == 0
    answered_count = count_sent_replies(Path("run")) + len(read_records(Path("run"), "check"))
    concurrency = 4
    assert server.requests <= answered_count + concurrency


def test_a_journal_cut_at_any_byte_resumes(server):
    whole = build_remote_run(server, Path("whole")).execute()
    content = Path("whole/journal.jsonl").read_bytes()
    for size in random.Random(0).sample(range(len(content)), 5):
        directory = Path(f"cut{size}")
        directory.mkdir()
        (directory / "journal.jsonl").write_bytes(content[:size])
        resumed = build_remote_run(server, directory).execute()
        assert get_deterministic_fields(resumed) == get_deterministic_fields(whole)
        assert len(read_records(directory, "reply")) == whole["usage"]["requests"]


@pytest.mark.slow
def test_eight_processes_share_a_cache_that_then_answers_an_identical_run(arguments):
    arguments += ["budget.queries=4", "cache_dir=cache"]
    processes = [
        subprocess.Popen(
            [*ACING_COMMAND, *arguments, f"seed={index % 4}", f"output_dir=run{index}"],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        for index in range(8)
    ]
    assert [process.wait(timeout=240) for process in processes] == [0] * 8
    cached_texts = {
        path.parent.name + path.stem: json.loads(path.read_bytes())["text"]
        for path in Path("cache").glob("v1/*/*")
    }
    assert cached_texts == {
        record["key"]: record["reply"]["text"]
        for index in range(8)
        for record in read_records(Path(f"run{index}"), "reply")
    }

    assert run_acing(*arguments, "seed=1", "output_dir=again").returncode == 0
    assert count_sent_replies(Path("again")) == 0
    again, first = (get_deterministic_fields(Result.read(Path(name))) for name in ("again", "run1"))
    assert again == first


def test_a_larger_budget_requests_only_what_is_new(server):
    smaller, larger = (
        build_remote_run(server, None, cache_dir="cache", budget=Budget(queries=count)).execute()
        for count in (5, 9)
    )
    shared_keys = get_keys(smaller.folder) & get_keys(larger.folder)
    assert len(shared_keys) > smaller["usage"]["requests"] / 2
    assert count_sent_replies(larger.folder) == len(get_keys(larger.folder) - shared_keys) > 0


def test_the_cache_keys_on_the_whole_request(server):
    def get_sent_share(model=None, **overrides):
        shutil.rmtree("outputs", ignore_errors=True)
        run = build_remote_run(server, None, model, optimizer=Fixed(), cache_dir="c", **overrides)
        result = run.execute()
        return count_sent_replies(result.folder) / result["usage"]["requests"]

    assert get_sent_share() == 1
    assert get_sent_share({"concurrency": 3, "temperature": 0.0}) == 0
    for change in ({"model": "other"}, {"max_tokens": 9}, {"parameters": {"top_p": 0.5}}):
        assert get_sent_share(change) == 1
    assert get_sent_share(seed=1) < 1  # seeds share greedy replies, but not sampled ones
    assert get_sent_share({"temperature": 1}) == get_sent_share({"temperature": 1}, seed=1) == 1


def test_an_output_directory_refuses_other_settings_or_data(server, tmp_path):
    data = write_tickets(tmp_path / "t.csv")
    task = FileTask(path=data, input="text", target="label")
    build_run = partial(build_remote_run, server, Path("run"), task=task)
    first = build_run().execute()
    content = Path("run/journal.jsonl").read_bytes()
    server.bodies.clear()
    with pytest.raises(AcingError, match=r"budget\.queries"):
        build_run(budget=Budget(queries=7)).execute()
    assert build_run({"concurrency": 2}).execute() == first
    data.write_text(data.read_text().replace("ticket 7 today", "ticket 7 now"))
    with pytest.raises(AcingError, match=r"\(data\."):
        build_run().execute()
    assert (Path("run/journal.jsonl").read_bytes(), server.requests) == (content, 0)


def test_editing_a_metric_makes_a_new_run_on_cached_replies(server):
    results = []
    for expression in ("answer == target", "answer != target"):
        Path("mine.py").write_text(f"def score(answer, target):\n    return {expression}\n")
        task = ListTask(
            examples=make_tickets(), metric="mine.py:score", instruction="Use skill 100."
        )
        run = build_remote_run(server, None, task=task, optimizer=Fixed(), cache_dir="cache")
        results.append(run.execute())
    assert [result["test"]["score"] for result in results] == [1, 0]
    assert count_sent_replies(results[1].folder) == 0


@pytest.mark.slow
def test_two_processes_never_write_one_run(tmp_path):
    second_attempts = []

    def start_second_process(body):
        if not second_attempts:
            second_attempts.append(run_acing(*arguments))
        return simulate_ticket_model(body)

    with Server(start_second_process) as server:
        data = write_tickets(tmp_path / "t.csv")
        arguments = [*build_remote_arguments(server, data), "budget.queries=2"]
        assert run_acing(*arguments).returncode == 0
    assert "Another process is running" in second_attempts[0].stderr


def test_metrics_that_differ_only_in_their_values_are_different_runs():
    def return_tolerance(answer, target, tolerance):
        return tolerance

    def build_metric(tolerance):
        return lambda answer, target: tolerance

    metrics = [partial(return_tolerance, tolerance=value) for value in (0.1, 0.2)]
    metrics += [build_metric(0.1), build_metric(0.2)]
    metrics += [lambda answer, target: 0, lambda answer, target: 1]
    identities = {
        str(ListTask(examples=[], metric=metric).get_identity())
        for metric in [*metrics, build_metric(0.1)]
    }
    assert len(identities) == len(metrics)


def test_a_revised_optimiser_is_another_run(server, monkeypatch):
    run = build_remote_run(server, None)
    directory = run.get_output_directory(run.make_plans())
    monkeypatch.setattr(type(run.optimizer), "revision", 7)
    assert run.get_output_directory(run.make_plans()) != directory
