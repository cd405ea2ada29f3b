"""What W&B receives, and where its files go."""

import os
import stat
from pathlib import Path

import pytest
import wandb
from golden.scenarios import write_benchmark_files
from server import Server, simulate_ticket_model
from support import (
    build_remote_arguments,
    build_remote_run,
    make_tickets,
    parse_wandb_items,
    read_wandb,
    run_acing,
    write_tickets,
)

from acing_cli import Acing, Ape, BenchmarkTask, Budget, ListTask, WandbTracker
from acing_cli.reporting.tracker import WITHHELD
from acing_cli.testing.synthetic import build_synthetic_run, build_synthetic_task


def read_all_bytes(directory):
    return b"".join(path.read_bytes() for path in directory.rglob("*") if path.is_file())


def read_summary(directory):
    updates = [record.summary.update for record in read_wandb(directory)]
    return parse_wandb_items(item for update in updates for item in update)


def test_history_summary_and_table_are_logged(tmp_path):
    parts = {"optimizer": Acing(batch_size=2), "budget": Budget(queries=6), "output_dir": tmp_path}
    result = build_synthetic_run(tracker=WandbTracker(share_rows=True), **parts).execute()
    records = read_wandb(tmp_path)
    rows = [parse_wandb_items(r.history.item) for r in records if r.HasField("history")]
    for key, history_key in {
        "reward": "reward",
        "best_reward": "best_reward",
        "usage/requests": "requests",
    }.items():
        assert [row[key] for row in rows] == [row[history_key] for row in result["history"]]
    assert any("critic_loss" in row for row in rows)
    summary = read_summary(tmp_path)
    assert summary["best_prompt"] == (tmp_path / "best_prompt.txt").read_text().strip()
    assert summary["test_score"] == result["test"]["score"]
    [table] = tmp_path.glob("wandb/offline-run-*/files/media/table/**/*.json")
    assert all(row["instruction"] in table.read_text() for row in result["history"])


class StoppingApe(Ape):
    hint: str = "hint-secret"

    def search(self, env):
        env.score(env.sample(2))
        env.stop("stop-secret")


@pytest.mark.parametrize("mode", ["offline", "online"])
@pytest.mark.parametrize("share_rows", [False, True])
def test_user_text_is_logged_only_with_share_rows(mode, share_rows, tmp_path, monkeypatch):
    init = wandb.init  # the online code path, without a server
    monkeypatch.setattr(wandb, "init", lambda **o: init(**o | {"mode": "offline", "resume": None}))
    task = ListTask(
        examples=make_tickets(),
        instruction="prompt-secret, with skill 30.",
        description="description-secret",
        answer_pattern="(.+)|pattern-secret",
    )

    def paraphrase_rows(body):
        reply = simulate_ticket_model(body)
        return f"paraphrase-secret. {reply}".replace(". N", ", n") if "skill" in reply else reply

    with Server(paraphrase_rows) as server:
        model = {"parameters": {"metadata": {"key-secret": "value-secret"}}}
        tracker = WandbTracker(mode=mode, share_rows=share_rows)
        parts = {"task": task, "optimizer": StoppingApe(), "tracker": tracker}
        build_remote_run(server, tmp_path / "run", model, **parts).execute()
    logged = read_all_bytes(tmp_path / "run" / "wandb")
    for name in ("prompt", "description", "pattern", "paraphrase", "key", "value", "hint", "stop"):
        assert (f"{name}-secret".encode() in logged) is share_rows, name
    assert b"help with ticket" not in logged
    assert b"StoppingApe" in logged


@pytest.mark.parametrize("instruction", [None, "Pay 5ppm, says the user"])
def test_public_task_logs_prompts_unless_the_user_wrote_one(instruction, tmp_path):
    files = write_benchmark_files("reward", lambda index: "1.0")
    task = BenchmarkTask(**files, instruction=instruction, metric=build_synthetic_task().metric)
    parts = {"task": task, "optimizer": Ape(), "budget": Budget(queries=2), "data_source": "data"}
    result = build_synthetic_run(tracker=WandbTracker(), **parts).execute()
    expected = WITHHELD if instruction else result["instruction"]
    assert read_summary(result.folder)["best_prompt"] == expected


@pytest.mark.slow
def test_nothing_is_written_outside_the_run_and_the_cache(server, tmp_path):
    outside = tmp_path / "outside"
    (outside / "tmp").mkdir(parents=True)
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith(("WANDB", "XDG"))
    }
    environment |= {"HOME": str(outside), "TMPDIR": str(outside / "tmp")}
    arguments = build_remote_arguments(server, write_tickets(tmp_path / "tickets.csv"))
    options = ["tracker=wandb", "tracker.share_rows=true", "budget.queries=2", "cache_dir=cache"]
    process = run_acing(*arguments, *options, "output_dir=run", env=environment)
    assert process.returncode == 0, process.stderr
    assert [path for path in outside.rglob("*") if path.is_file()] == []
    assert stat.S_IMODE(Path("run/wandb").stat().st_mode) == 0o700


def test_resumed_run_keeps_its_id_and_names_no_host(server, tmp_path, capfd):
    def execute_and_read_run_record():
        build_remote_run(server, tmp_path, tracker=WandbTracker()).execute()
        (tmp_path / "result.json").unlink()
        return next(record.run for record in read_wandb(tmp_path) if record.HasField("run"))

    first = execute_and_read_run_record()
    second = execute_and_read_run_record()
    assert (second.run_id, second.host) == (first.run_id, "")
    assert "WANDB_CACHE_DIR" not in os.environ
