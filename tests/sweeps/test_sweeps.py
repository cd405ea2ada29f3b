import os
import pty
import re
import subprocess
from contextlib import suppress

import psutil
import pytest
from cli.helpers import PRICES, run_in_process, wait_until
from support import (
    ACING_COMMAND,
    build_remote_arguments,
    get_deterministic_fields,
    read_results,
    read_wandb,
    run_acing,
    write_tickets,
)


@pytest.fixture
def arguments(server, tmp_path):
    return [*build_remote_arguments(server, write_tickets(tmp_path / "t.csv")), "budget.queries=2"]


@pytest.fixture
def run_sweep(arguments):
    return lambda *overrides: run_in_process("-m", *arguments, *overrides)


def has_exited(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


@pytest.mark.slow
def test_cells_get_their_own_directories_and_wandb_runs_in_one_group(arguments, tmp_path):
    overrides = ["seed=0,1", "black_box.concurrency=2,3", "output_dir=here", "tracker=wandb"]
    assert "2 to run, 2 the same as another" in run_acing("-m", *arguments, *overrides).stdout
    directories = [result.folder for result in read_results("here")]
    assert [directory.parent.name for directory in directories] == ["here", "here"]
    assert not (tmp_path / "outputs").exists()
    runs = [next(r.run for r in read_wandb(path) if r.HasField("run")) for path in directories]
    assert runs[0].run_id != runs[1].run_id
    assert runs[0].run_group == runs[1].run_group != ""


def test_a_repeated_sweep_runs_only_missing_cells_and_shares_runs_with_single_commands(
    run_sweep, arguments, server
):
    assert run_in_process(*arguments, "cache_dir=null").returncode == 0
    assert "1 to run, 1 already finished" in run_sweep("seed=0,1", "cache_dir=null").stdout
    results = read_results("outputs")
    assert server.requests == sum(result["usage"]["paid_requests"] for result in results)
    server.bodies.clear()
    assert "2 already finished" in run_sweep("seed=0,1", "cache_dir=null").stdout
    assert server.requests == 0


@pytest.mark.slow
def test_parallel_cells_give_the_results_of_serial_ones(arguments):
    sweep = ["-m", *arguments, "seed=0,1,2"]
    assert run_acing(*sweep, "output_dir=parallel", "hydra/launcher=joblib").returncode == 0
    assert run_acing(*sweep, "output_dir=serial", "cache_dir=null").returncode == 0
    parallel, serial = (
        [get_deterministic_fields(result) for result in read_results(directory)]
        for directory in ("parallel", "serial")
    )
    assert len(parallel) == 3
    assert parallel == serial


def test_a_finished_cell_is_graded_again_when_its_metrics_data_changes(run_sweep, server, tmp_path):
    (tmp_path / "stored_score.py").write_text(
        "from pathlib import Path\n"
        "def read_score(answer, target):\n"
        "    return float(Path('score.txt').read_text())\n"
    )
    for score in (0.25, 0.75):
        server.bodies.clear()
        (tmp_path / "score.txt").write_text(str(score))
        assert run_sweep("seed=0", "task.metric=stored_score:read_score").returncode == 0
        assert [result["test"]["score"] for result in read_results("outputs")] == [score]
    assert server.requests == 0


def test_a_metric_is_imported_from_each_new_working_directory(run_sweep, tmp_path, monkeypatch):
    for name in ("first_metric", "second_metric"):
        (tmp_path / name).mkdir()
        (tmp_path / name / f"{name}.py").write_text("def score(answer, target):\n    return 1\n")
        monkeypatch.chdir(tmp_path / name)
        assert run_sweep("seed=0", f"task.metric={name}:score", "dry_run=true").returncode == 0


def test_the_log_directory_is_private(run_sweep, tmp_path):
    (tmp_path / "outputs" / ".sweeps").mkdir(parents=True)
    assert run_sweep("seed=0").returncode == 0
    [log_directory] = (tmp_path / "outputs" / ".sweeps").iterdir()
    assert log_directory.stat().st_mode & 0o077 == 0


def test_failed_cells_do_not_stop_the_others_and_are_listed_last(run_sweep, server):
    answer = server.model
    server.model = lambda body: (404, {}, {}) if body["model"] == "gone" else answer(body)
    process = run_sweep("task.path=absent.csv,t.csv", "black_box.model=gone,m")
    assert process.returncode == 1
    summary = process.stderr[process.stderr.index("3 of 4 cells failed") :]
    assert re.findall(r"^    (.*)", summary, re.M) == [
        "task.path=absent.csv black_box.model=gone",
        "task.path=absent.csv black_box.model=m",
        "task.path=t.csv black_box.model=gone",
    ]
    assert len(read_results("outputs")) == 1


@pytest.mark.slow
def test_a_killed_worker_does_not_stop_the_other_cells(arguments, tmp_path):
    (tmp_path / "metrics.py").write_text(
        "import os\n"
        "def exit_process(answer, target):\n"
        "    return os._exit(9) if answer == 'no idea' else 1\n"
    )
    overrides = ["task.metric=metrics:exit_process,exact,contains", "hydra/launcher=joblib"]
    assert "1 of 3 cells failed" in run_acing("-m", *arguments, *overrides).stderr
    assert len(read_results("outputs")) == 2


@pytest.mark.slow
@pytest.mark.parametrize("launcher", ["joblib", "submitit_local"])
def test_local_jobs_exit_when_the_sweep_is_killed(launcher, arguments, server):
    server.latency = 0.05
    overrides = ["seed=0,1,2", "budget.queries=200", f"hydra/launcher={launcher}"]
    sweep = subprocess.Popen([*ACING_COMMAND, "-m", *arguments, *overrides])
    try:
        wait_until(lambda: server.requests > 20)
        descendants = psutil.Process(sweep.pid).children(recursive=True)
    finally:
        sweep.kill()
    try:
        assert descendants
        wait_until(lambda: all(map(has_exited, descendants)), timeout_seconds=60)
    finally:
        sweep.wait()
        for process in descendants:
            with suppress(psutil.NoSuchProcess):
                process.kill()
    assert not read_results("outputs")


@pytest.mark.parametrize(("answer", "expected_count"), [(b"\n", 0), (b"y\n", 2)])
def test_a_paid_sweep_prints_its_total_and_asks_on_a_terminal(
    answer, expected_count, arguments, server
):
    controller, terminal = pty.openpty()
    os.write(controller, answer)
    process = run_acing("-m", *arguments, *PRICES, "seed=0,1", "budget.usd=1", stdin=terminal)
    os.close(controller)
    os.close(terminal)
    assert re.search(r"for the whole sweep, .*\$\d.*Go ahead\?", process.stdout, re.DOTALL)
    assert len(read_results("outputs")) == expected_count
    assert bool(server.requests) == bool(expected_count)


def test_a_dry_run_totals_the_sweep_and_says_that_caps_are_per_cell(run_sweep, server, tmp_path):
    def count_requests(*overrides):
        output = run_sweep(*PRICES, *overrides, "dry_run=true").stdout
        return int(re.search(r"whole sweep, (\d+) requests", output)[1])

    assert count_requests("seed=0,1") == count_requests("seed=0") + count_requests("seed=1")
    capped = run_sweep(*PRICES, "seed=0,1,2", "budget.queries=null", "budget.usd=2", "dry_run=true")
    assert "$6.00" in capped.stdout
    assert "each cap is per cell" in capped.stdout
    assert server.requests == 0
    assert [path.name for path in tmp_path.iterdir()] == ["t.csv"]


@pytest.mark.parametrize(
    "key", ["black_box.api_key", "black_box.api_key_env", "+black_box.api_key"]
)
def test_an_api_key_given_by_mistake_is_neither_printed_nor_stored(run_sweep, key, tmp_path):
    process = run_sweep("seed=0,1", f"{key}=sk-very-secret-1234")
    assert process.returncode == 1
    assert "secret-1234" not in process.stdout + process.stderr
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert not any(b"secret-1234" in path.read_bytes() for path in files)


@pytest.mark.parametrize(
    ("override", "expected"),
    [("seed=range(0,1000000000)", "over 20,000 cells"), ("seed=interval(0,1)", "use range()")],
)
def test_a_sweep_that_cannot_be_enumerated_is_refused(override, expected):
    assert expected in run_in_process("-m", override).stderr


def test_the_one_gpu_launcher_requests_one_gpu():
    process = run_in_process("hydra/launcher=one_gpu", "--cfg=hydra", "--package=hydra.launcher")
    assert "gpus_per_node: 1" in process.stdout
    assert "SlurmLauncher" in process.stdout
