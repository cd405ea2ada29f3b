"""Whole runs with a Python program as the black box and a Python function as the decoder."""

import subprocess
from pathlib import Path

import pytest
from cli.helpers import run_in_process, wait_until
from support import ACING_COMMAND, get_deterministic_fields, write_tickets

from acing_cli import AcingError
from acing_cli.compose import compose_run

APP_SOURCE = """
import asyncio, pathlib, re, zlib
from acing_cli import Prediction

def route_ticket(prompts, row):
    with open("calls.log", "a") as log:
        log.write(row["text"] + "\\n")
    skill = int(re.search(r"skill (\\d+)", prompts["instruction"])[1])
    is_correct = zlib.crc32(row["text"].encode()) % 100 < skill
    return row["label"] if is_correct else "unknown"

async def route_with_usage(prompts, row):
    await asyncio.sleep(0)
    usage = {"input_tokens": 90, "output_tokens": 10, "usd": 0.005}
    return Prediction(route_ticket(prompts, row), trace={"lookup": row["text"]}, usage=usage)

async def route_until_blocked(prompts, row):
    while pathlib.Path("block").exists() and "skill 30" not in prompts["instruction"]:
        pathlib.Path("is_blocked").touch()
        await asyncio.sleep(0.05)
    return await route_with_usage(prompts, row)

def fail_on_some_rows(prompts, row):
    if "7 today" in row["text"]:
        raise LookupError("no passage for " + row["text"])
    return route_ticket(prompts, row)

def fail_on_every_row(prompts, row):
    route_ticket(prompts, row)
    return row["question"]

def propose_instruction(prompt):
    usage = {"input_tokens": 1, "output_tokens": 1, "usd": 0}
    return Prediction(f"Route it, with skill {60 + zlib.crc32(prompt.encode()) % 40}.", usage=usage)
"""


@pytest.fixture(autouse=True)
def write_project(tmp_path):
    (tmp_path / "app.py").write_text(APP_SOURCE)
    (tmp_path / "prompt.txt").write_text("Route it, with skill 30.")
    write_tickets(tmp_path / "tickets.csv")


def build_overrides(function_name, *overrides):
    return [
        *("task=file", "task.path=tickets.csv", "task.input=text", "task.target=label"),
        *("task.instruction_file=prompt.txt", "optimizer=ape", "budget.queries=3", "tracker=none"),
        *("decoder=python", "decoder.function=app.py:propose_instruction"),
        *("black_box=python", f"black_box.function=app.py:{function_name}"),
        *("black_box.retry_wait=0", *overrides),
    ]


def run_program(function_name, *overrides):
    return compose_run(*build_overrides(function_name, *overrides)).execute()


def count_calls():
    return len(Path("calls.log").read_text().splitlines())


def test_editing_the_program_never_returns_the_old_score():
    original = run_program("route_ticket")
    assert original["difference"]["verdict"] == "better"
    call_count = count_calls()
    assert run_program("route_ticket").folder == original.folder
    assert count_calls() == call_count
    Path("app.py").write_text(APP_SOURCE.replace("% 100 < skill", "% 100 < skill * 0"))
    assert run_program("route_ticket")["test"]["score"] == 0


def test_exception_fails_only_its_row_and_is_shown_with_its_traceback():
    result = run_program("fail_on_some_rows")
    failed_rows = [row for row in result["test_examples"] if "7 today" in row["input"]]
    assert failed_rows
    assert all(row["score"] == 0 and "raise LookupError" in row["error"] for row in failed_rows)
    assert result["difference"]["verdict"] == "better"
    assert result["usage"]["paid_tokens"] == result["usage"]["tokens"]  # failures add none
    assert "raise LookupError" in (result.folder / "report.html").read_text()


def test_exceptions_on_every_row_stop_the_run_with_the_traceback():
    done = run_in_process(*build_overrides("fail_on_every_row"))
    assert done.returncode == 1
    assert "KeyError: 'question'" in done.stderr
    assert 'return row["question"]' in done.stderr
    assert count_calls() <= 20


@pytest.mark.parametrize("cap", ["budget.usd=5", "budget.tokens=5000000"])
def test_cap_is_refused_at_the_first_unmetered_call(cap):
    with pytest.raises(AcingError, match="cannot be enforced"):
        run_program("route_ticket", cap)
    assert count_calls() == 1


def test_reported_cost_is_capped_and_stored():
    result = run_program("route_with_usage", "budget.queries=null", "budget.usd=1.5")
    assert "budget.usd" in result["stop_reason"]
    assert result["usage"]["paid_usd"] == pytest.approx(0.005 * count_calls())
    assert 0.75 < result["usage"]["paid_usd"] <= 1.5


def test_program_cannot_be_its_own_judge():
    with pytest.raises(AcingError, match="judge"):
        run_program("route_ticket", "task.metric=judge")
    assert not Path("calls.log").exists()


@pytest.mark.slow
def test_killed_run_ends_as_an_unbroken_one():
    expected = run_program("route_until_blocked", "cache_dir=null", "output_dir=unbroken")
    overrides = build_overrides("route_until_blocked", "cache_dir=null", "output_dir=killed")
    Path("block").touch()
    with subprocess.Popen([*ACING_COMMAND, *overrides], stdout=subprocess.DEVNULL) as process:
        try:
            wait_until(lambda: Path("is_blocked").exists() or process.poll() is not None)
        finally:
            process.kill()
    assert Path("is_blocked").exists()
    Path("block").unlink()
    resumed = compose_run(*overrides).execute()
    assert get_deterministic_fields(resumed) == get_deterministic_fields(expected)


@pytest.mark.parametrize(
    "source",
    [
        "def look_up(prompts, row): return read_answer()",
        "async def look_up(prompts, row): return read_answer()",
        "ANSWER = read_answer()\ndef look_up(prompts, row): return ANSWER",
    ],
)
def test_finished_run_is_refused_after_its_programs_data_changes(source):
    reader = "def read_answer(): return pathlib.Path('answer.txt').read_text()"
    Path("app.py").write_text(f"{APP_SOURCE}\n{reader}\n{source}")
    Path("answer.txt").write_text("billing")
    original = run_program("look_up")
    assert original["test"]["score"] > 0
    assert run_program("look_up").fields == original.fields
    Path("answer.txt").write_text("unknown")
    with pytest.raises(AcingError, match=r"stale.*answer\.txt.*black_box\.model"):
        run_program("look_up")
    assert run_program("look_up", "black_box.model=v2")["test"]["score"] == 0


def test_cached_outputs_are_not_used_after_one_row_of_the_programs_data_changes():
    source = """
def look_up(prompts, row):
    return "unknown" if row["text"] in pathlib.Path("removed.txt").read_text() else row["label"]
"""
    Path("app.py").write_text(APP_SOURCE + source)
    Path("removed.txt").write_text("")
    first = run_program("look_up", "output_dir=first")
    assert run_program("look_up", "output_dir=cached")["usage"]["paid_requests"] < 30
    Path("removed.txt").write_text(first["test_examples"][-1]["input"])
    scores = [row["score"] for row in run_program("look_up", "output_dir=new")["test_examples"]]
    assert scores.count(0) == 1
