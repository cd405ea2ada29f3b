"""Release 0.1.0 wrote tests/stored/v1 with `build_stored_run`. It is never regenerated."""

import shutil
from pathlib import Path

import pytest
from reporting.helpers import run_report

from acing_cli import Budget, RandomSearch, Result
from acing_cli.reporting.run_page import add_missing_pages
from acing_cli.testing.synthetic import build_synthetic_run, build_synthetic_task

STORED_DIRECTORY = Path(__file__).parents[1] / "stored" / "v1"


def build_stored_run(**parts):
    task = build_synthetic_task(instruction="pay 1000ppm", test_size=4, validation_size=4)
    parts |= {"task": task, "optimizer": RandomSearch(batch_size=2), "budget": Budget(queries=3)}
    return build_synthetic_run(noisy=True, **parts)


def get_outcomes(result):
    rows = [(row["input"], row["reply"], row["baseline_reply"]) for row in result["test_examples"]]
    history = [(row["instruction"], row["reward"]) for row in result["history"]]
    return result["instruction"], result["usage"]["requests"], rows, history


@pytest.fixture
def stored(tmp_path, monkeypatch):
    # Later revisions rename the run. Without them, its files must work as they are.
    monkeypatch.setattr("acing_cli.tasks.base.get_metric_revision", lambda metric: 0)
    monkeypatch.setattr(RandomSearch, "uses_final_selection", False)
    shutil.copytree(STORED_DIRECTORY, tmp_path, dirs_exist_ok=True)
    [directory] = tmp_path.glob("outputs/*")
    return Result.read(directory)


def test_result_is_reported(stored):
    add_missing_pages(stored)
    assert stored["instruction"] in (stored.folder / "report.html").read_text()
    assert stored["instruction"] in run_report("outputs").stdout


def test_finished_run_is_found(stored):
    assert build_stored_run().execute().fields == stored.fields


def test_journal_resumes_without_a_request(stored):
    (stored.folder / "result.json").unlink()
    journal = (stored.folder / "journal.jsonl").read_bytes()
    result = build_stored_run().execute()
    assert result.folder.samefile(stored.folder)
    assert get_outcomes(result) == get_outcomes(stored)
    assert (stored.folder / "journal.jsonl").read_bytes() == journal


def test_cache_answers_every_request(stored):
    entries = sorted(Path("cache").rglob("*.json"))
    result = build_stored_run(cache_dir="cache", output_dir="again").execute()
    assert get_outcomes(result) == get_outcomes(stored)
    assert result["usage"]["paid_requests"] == 0
    assert sorted(Path("cache").rglob("*.json")) == entries
