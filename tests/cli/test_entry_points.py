"""Each installed command in a process of its own. CI runs this file on every supported Python."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import (
    build_remote_arguments,
    read_results,
    run_acing,
    run_acing_report,
    write_tickets,
)

INTERRUPT_FIRST_SLOW_IMPORT = """
import signal, sys

def interrupt(event, arguments):
    if event == "import" and arguments[0] in ("hydra", "numpy", "pydantic"):
        signal.raise_signal(signal.SIGINT)

signal.signal(signal.SIGINT, signal.default_int_handler)
sys.addaudithook(interrupt)
"""


def test_a_run_ends_with_a_tested_winner_that_the_report_command_reads(server, tmp_path):
    arguments = build_remote_arguments(server, write_tickets(tmp_path / "t.csv"))
    process = run_acing(*arguments, "budget.queries=3")
    assert process.returncode == 0, process.stderr
    assert "Warning" not in process.stderr
    [result] = read_results("outputs")
    assert result["instruction"] in process.stdout
    assert f"{result['test']['score']:.2f}" in run_acing_report().stdout


def test_the_eval_command_exits_with_3_on_a_regression(server, tmp_path):
    arguments = build_remote_arguments(server, write_tickets(tmp_path / "t.csv", 30))
    (tmp_path / "old.txt").write_text("Use skill 100.")
    (tmp_path / "new.txt").write_text("Use skill 0.")
    command = [
        Path(sys.executable).with_name("acing-eval"),
        "baseline=old.txt",
        "candidate=new.txt",
    ]
    assert subprocess.run([*command, *arguments], capture_output=True).returncode == 3


@pytest.mark.parametrize("command", ["acing", "acing-eval", "acing-report"])
def test_ctrl_c_during_imports_prints_one_line(command, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(INTERRUPT_FIRST_SLOW_IMPORT)
    python_path = os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])
    process = subprocess.run(
        [Path(sys.executable).with_name(command)],
        env=os.environ | {"PYTHONPATH": python_path},
        capture_output=True,
        text=True,
    )
    assert process.returncode == 130
    assert process.stderr == "Interrupted. Run the same command to resume.\n"
