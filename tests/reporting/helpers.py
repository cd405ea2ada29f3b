"""Results for the tests of reports."""

import csv
import json
from pathlib import Path

from cli.helpers import run_in_process

from acing_cli import Budget, RandomSearch, Result
from acing_cli.cli import run_report_command
from acing_cli.testing.synthetic import build_synthetic_run, build_synthetic_task

MARKUP = "</pre></td><script>document.title='run'</script><img src=x onerror=alert(1)> {{7*7}}"


def execute_synthetic_run(optimizer=None, seed=0, name="bump", **parts):
    defaults = {
        "task": build_synthetic_task(name=name),
        "budget": Budget(queries=2),
        "optimizer": optimizer or RandomSearch(),
    }
    run = build_synthetic_run(noisy=True, **defaults | parts)
    return run.model_copy(update={"seed": seed}).execute()


def rewrite_result(result, **fields):
    """Replace `fields` in the stored result, and delete its page."""
    (result.folder / "result.json").write_text(json.dumps(result.fields | fields))
    (result.folder / "report.html").unlink()
    return Result.read(result.folder)


def run_report(*arguments):
    return run_in_process(*map(str, arguments), command=run_report_command)


def read_sheet(name):
    with Path("outputs", "report", f"{name}.csv").open(newline="") as file:
        return list(csv.DictReader(file))
