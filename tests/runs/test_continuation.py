"""`continue_from`, raised caps, and finished runs whose metric has changed."""

import json
import shutil
from pathlib import Path

import pytest
from runs.helpers import build_task, execute_with_winner
from server import build_error, hash_to_unit_interval, simulate_ticket_model
from support import build_remote_run, get_deterministic_fields, make_tickets

from acing_cli import AcingError, Ape, Budget, Paused, Race, RandomSearch, Suite
from acing_cli.inference.drift import BLOCK_SIZE
from acing_cli.testing.synthetic import build_synthetic_run, build_synthetic_task

MAX_REPEATS = 2 * BLOCK_SIZE  # that check whether the model has changed


def answer_or_propose(body):
    if body["messages"][-1]["content"].endswith("today\nOutput:"):
        return simulate_ticket_model(body)
    return f"<prompt>Route it, with skill {int(hash_to_unit_interval(body) * 100)}.</prompt>"


def count_repeated_bodies(server, start):
    return sum(body in server.bodies[:start] for body in server.bodies[start:])


def get_tested_inputs(result):
    return {row["input"] for row in result["test_examples"]}


@pytest.mark.parametrize("optimizer", [Ape(batch_size=3), Race()])
def test_continued_run_pays_only_for_new_requests(optimizer, server, tmp_path):
    server.model = answer_or_propose
    first = build_remote_run(server, tmp_path / "first", optimizer=optimizer).execute()
    start = server.requests
    overrides = {"optimizer": optimizer, "continue_from": first.folder}
    second = build_remote_run(server, tmp_path / "second", **overrides).execute()
    assert count_repeated_bodies(server, start) <= MAX_REPEATS
    assert second["usage"]["queries"] <= 6
    assert second["continued_from"] == str(first.folder)
    assert get_tested_inputs(second) == get_tested_inputs(first)
    candidates = [
        json.loads((result.folder / "search_state.json").read_text())["candidates"]
        for result in (first, second)
    ]
    for before, after in zip(*candidates, strict=False):
        assert before["prompt"] == after["prompt"]
        assert set(before["examples"]) <= set(after["examples"])
    assert len(candidates[1]) >= len(candidates[0]) + isinstance(optimizer, Ape)


def test_added_rows_never_move_a_searched_row_into_the_test(server, tmp_path):
    first = build_remote_run(server, tmp_path / "first", task=build_task()).execute()
    searched = {text for text, _ in make_tickets()} - get_tested_inputs(first)
    task = build_task(make_tickets(180)[::-1])
    fresh_run = build_remote_run(server, None, task=task)
    assert searched & {e.input for e in fresh_run.make_plans()[0].problem.splits.test}
    second = fresh_run.model_copy(update={"continue_from": first.folder}).execute()
    assert get_tested_inputs(second) > get_tested_inputs(first)
    assert not searched & get_tested_inputs(second)


def test_continued_run_resumes_and_can_be_continued_without_its_parent():
    def execute_run(name, previous=None):
        overrides = {"optimizer": RandomSearch(batch_size=2), "budget": Budget(queries=4)}
        run = build_synthetic_run(noisy=True, output_dir=name, continue_from=previous, **overrides)
        return run.execute()

    execute_run("first")
    second = execute_run("second", "first")
    lines = Path("second/journal.jsonl").read_bytes().splitlines(keepends=True)
    Path("second/journal.jsonl").write_bytes(b"".join(lines[: len(lines) // 2]))
    Path("second/result.json").unlink()
    assert get_deterministic_fields(execute_run("second", "first")) == get_deterministic_fields(
        second
    )
    shutil.rmtree("first")  # each run spent three queries on candidates and one on selection
    assert (
        "Carried over from second: 6 candidates and 160 scores."
        in execute_run("third", "second")["notes"]
    )


def test_outcomes_of_another_black_box_are_not_carried_over(server, tmp_path):
    first = execute_with_winner(server, tmp_path / "first", "Use skill 100.")
    second = build_remote_run(
        server, None, {"model": "other"}, task=build_task(), continue_from=first.folder
    ).execute()
    assert any("0 candidates and 0 scores" in note for note in second["notes"])
    assert second["history"][0]["instruction"] == "Use skill 100."


def test_suite_is_continued_task_by_task():
    suite = Suite(members=[build_synthetic_task(name=name) for name in "ab"])
    overrides = {
        "task": suite,
        "optimizer": RandomSearch(batch_size=2),
        "budget": Budget(queries=2),
    }
    first = build_synthetic_run(**overrides).execute()
    second = build_synthetic_run(continue_from=first.folder, **overrides).execute()
    assert [len(member["leaders"]) for member in second.members] == [4, 4]


@pytest.mark.parametrize(
    ("source", "message"), [("absent", "holds no finished run"), ("run", "output_dir must differ")]
)
def test_invalid_source_is_refused(source, message):
    with pytest.raises(AcingError, match=message):
        build_synthetic_run(output_dir="run", continue_from=source).execute()


def test_unfinished_run_accepts_a_higher_cap(server, tmp_path):
    def execute_run(name, request_cap):
        return build_remote_run(
            server, tmp_path / name, budget=Budget(requests=request_cap)
        ).execute()

    expected = get_deterministic_fields(execute_run("unbroken", 200))
    outage_start = server.requests + 100
    server.model = lambda body: (
        simulate_ticket_model(body) if server.requests <= outage_start else build_error(401)
    )
    with pytest.raises(AcingError):
        execute_run("run", 200)
    server.model = simulate_ticket_model
    start = server.requests
    result = execute_run("run", 300)
    assert get_deterministic_fields(result) == expected
    assert server.requests - start <= result["usage"]["requests"] - 60
    assert execute_run("run", 300).fields == result.fields
    with pytest.raises(AcingError, match="continue_from="):
        execute_run("run", 400)
    with pytest.raises(AcingError, match=r"budget\.requests"):
        execute_run("run", 150)


def test_finished_run_is_graded_again_after_the_metrics_data_changes(server, tmp_path):
    Path("metric.py").write_text(
        "import json, pathlib\n"
        "def score(answer, target):\n"
        "    accepted = json.loads(pathlib.Path('accepted.json').read_text())\n"
        "    return float(answer == target or answer in accepted)\n"
    )

    def execute_run(accepted):
        Path("accepted.json").write_text(json.dumps(accepted))
        task = build_task(metric="metric.py:score")
        return execute_with_winner(server, tmp_path / "run", "Use skill 90.", task)

    first = execute_run([])
    request_count = server.requests
    page = (first.folder / "report.html").read_text()
    assert execute_run([]).fields == first.fields
    second = execute_run(["no idea"])
    assert (first.verdict, first.recommended) == ("better", "winner")
    assert (second["test"]["score"], second["baseline"]["score"]) == (1, 1)
    assert (second.verdict, second.recommended) == ("no detectable gain", "baseline")
    assert "skill 30" in (second.folder / "best_prompt.txt").read_text()
    assert "graded again" in second["notes"][-1]
    assert (first.folder / "report.html").read_text() != page
    assert server.requests == request_count


def test_run_whose_cap_failed_attempts_used_up_finishes_with_a_higher_cap(server, tmp_path):
    def execute_run(request_cap):
        return build_remote_run(server, tmp_path, budget=Budget(requests=request_cap)).execute()

    server.model = lambda body: simulate_ticket_model(body) if server.requests < 5 else "500"
    while server.requests < 90:
        with pytest.raises(Paused):
            execute_run(100)
    server.model = simulate_ticket_model
    with pytest.raises(Paused, match=r"higher budget\.requests and output_dir="):
        execute_run(100)
    assert server.requests <= 100
    result = execute_run(200)
    assert result["usage"]["paid_requests"] == server.requests <= 200
    assert len(result["leaders"]) > 1
