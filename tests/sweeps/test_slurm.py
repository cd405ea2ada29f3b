import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from cli.helpers import wait_until
from server import Server
from support import (
    ACING_COMMAND,
    ROOT,
    build_remote_arguments,
    get_deterministic_fields,
    install_package,
    read_results,
    run_acing,
    write_tickets,
)

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not shutil.which("slurmctld", path=f"{os.environ['PATH']}:/usr/sbin"),
        reason="SLURM is not installed",
    ),
]
SLURM_ARGUMENTS = ["-m", "hydra/launcher=submitit_slurm", "cache_dir=null"]


@pytest.fixture
def slurm(monkeypatch):
    command = [ROOT / "scripts" / "with_slurm.sh", "sh", "-c", "echo $SLURM_CONF; cat"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as cluster:
        config_path = cluster.stdout.readline().decode().strip()
        assert config_path, "SLURM did not start"
        monkeypatch.setenv("SLURM_CONF", config_path)
        yield


def test_a_sweep_runs_as_jobs_and_a_failed_or_killed_one_does_not_stop_the_others(
    slurm, server, tmp_path
):
    (tmp_path / "metrics.py").write_text(
        "import os\n"
        "def raise_error(answer, target):\n"
        "    return 1 / ('SLURM_JOB_ID' not in os.environ)\n"
        "def exit_process(answer, target):\n"
        "    return os._exit(9) if 'SLURM_JOB_ID' in os.environ else 1\n"
    )
    arguments = [
        *build_remote_arguments(server, write_tickets(tmp_path / "t.csv")),
        "budget.queries=3",
    ]
    process = run_acing(
        *SLURM_ARGUMENTS, *arguments, "task.metric=metrics:exit_process,metrics:raise_error,exact"
    )
    assert process.returncode == 1
    assert "2 of 3 cells failed" in process.stderr
    assert re.search(r"gave no result.*\n +task.metric=metrics:exit_process", process.stderr)
    assert re.search(r"ZeroDivisionError.*\n +task.metric=metrics:raise_error", process.stderr)
    assert [result["settings"]["task"]["metric"] for result in read_results("outputs")] == ["exact"]


def test_the_worked_example_runs_as_its_page_says(slurm, tmp_path):
    page = (ROOT / "docs" / "extending.md").read_text()
    commands = "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL))
    directory = shutil.copytree(ROOT / "examples" / "plurals", tmp_path / "mine")
    options = {
        "cwd": directory,
        "env": install_package(tmp_path / "site"),
        "timeout": 500,
        "text": True,
    }
    process = subprocess.run(["bash", "-ec", commands], capture_output=True, **options)
    assert process.returncode == 0, process.stderr
    assert "1 passed" in process.stdout
    assert "2 cells: 1 to run, 1 already finished" in process.stdout
    table = (directory / "outputs" / "report" / "report.tex").read_text()
    assert re.search(r"Task & .*hill\\_climb", table)
    assert re.search(r"plurals & .*0\.\d+.* & .*0\.\d+", table)
    hill_climbs = [
        r for r in read_results(directory) if r["settings"]["optimizer"]["kind"] == "HillClimb"
    ]
    edited_run_requests, first_run_requests = sorted(
        result["usage"]["paid_requests"] for result in hill_climbs
    )
    assert edited_run_requests < first_run_requests


def read_job_logs():
    return "".join(
        path.read_text() for path in Path().glob("outputs/.sweeps/*/.submitit/*/*_log.*")
    )


@pytest.mark.parametrize("sends_sigterm", [False, True])
def test_a_signalled_job_stops_is_requeued_and_ends_as_an_unbroken_run_without_paying_twice(
    sends_sigterm, slurm, tmp_path
):
    with Server() as server:
        arguments = build_remote_arguments(server, write_tickets(tmp_path / "t.csv"))
        arguments += ["budget.queries=12", "optimizer.batch_size=3"]
        assert run_acing(*arguments, "cache_dir=null", "output_dir=unbroken").returncode == 0
        expected_count = server.requests
        server.latency = 0.05
        # With ten minutes or fewer, submitit takes any signal for a timeout.
        sweep = subprocess.Popen(
            [*ACING_COMMAND, *SLURM_ARGUMENTS, *arguments, "hydra.launcher.timeout_min=9"]
        )
        try:
            wait_until(lambda: server.requests > expected_count + expected_count // 3)
            if sends_sigterm:  # as SLURM does at the start of a pre-empted job's grace time
                subprocess.run(["scancel", "--signal=TERM", "--me"], check=True)
                wait_until(lambda: "stopped sending requests" in read_job_logs())
                assert server.requests < 2 * expected_count
            subprocess.run(["scancel", "--signal=USR2", "--me"], check=True)
            assert sweep.wait(timeout=200) == 0
        finally:
            sweep.kill()
        assert server.requests == 2 * expected_count
    assert "Requeued job" in read_job_logs()
    assert "Resuming in" in read_job_logs()
    assert get_deterministic_fields(*read_results("outputs")) == get_deterministic_fields(
        *read_results("unbroken")
    )
