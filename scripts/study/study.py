"""Compare race with GEPA, CAPO, MIPROv2 and two baselines on real models; see docs/study.md.

Finished cells are skipped, and an interrupted one replays its cached replies.
"""

import argparse
import csv
import sys
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import asdict, fields
from functools import partial
from multiprocessing import get_context
from pathlib import Path

from cells import Directories, run_cell
from design import METHODS, SEEDS, TASKS, Cell, Design
from filelock import FileLock
from study_report import write_report
from task_files import fetch_task

from acing_cli import AcingError
from acing_cli.core.files import write_atomically
from acing_cli.core.hashing import compute_digest
from acing_cli.reporting.console import print_error, print_text
from acing_cli.reporting.renderers import render_csv


def parse_arguments() -> argparse.Namespace:
    """Parse the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", type=Path, default=Path("outputs/study/results"))
    parser.add_argument("--work", type=Path, default=Path("outputs/study/work"))
    parser.add_argument("--data", type=Path, default=Path("outputs/study/data"))
    parser.add_argument("--environments", type=Path, default=Path(".venv-peers"))
    parser.add_argument("--tasks", nargs="+", default=TASKS)
    parser.add_argument("--seeds", nargs="+", type=int, default=SEEDS)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--workers", type=int, default=2, help="processes, of one thread each")
    for field in fields(Design):
        name = field.name.replace("_", "-")
        parser.add_argument(f"--{name}", type=type(field.default), default=field.default)
    return parser.parse_args()


def read_rows(path: Path) -> list[dict[str, str]]:
    """Return the rows of cells.csv, or none if it does not exist."""
    if not path.exists():
        return []
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def get_cell(row: dict[str, str]) -> Cell:
    """Return the cell that a row of cells.csv belongs to."""
    return Cell(row["task"], int(row["seed"]), row["method"])


def compute_design_digest(design: Design) -> str:
    """Return the value that marks the rows of `design`."""
    return compute_digest(asdict(design))[:6]


def run_cells(cells: Sequence[Cell], design: Design, directories: Directories, path: Path) -> None:
    """Run cells of one method in this process, and add each to the table at `path`."""
    import torch
    from local_models import LocalModels

    torch.set_num_threads(1)
    models = LocalModels(design, directories.work / "replies.sqlite")

    def run_and_store(cell: Cell) -> None:
        rows = run_cell(cell, design, models, directories)
        rows = [row | {"design": compute_design_digest(design)} for row in rows]
        with FileLock(directories.work / "cells.lock"):
            write_atomically(path, render_csv([*read_rows(path), *rows]).encode())
        print_text(f"{' '.join(map(str, cell))}: {rows[-1]['test_score']:.2f}")

    # These two ask for one proposal at a time, and concurrent cells share the proposer's batches.
    thread_count = len(cells) if cells[0].method in ("gepa", "miprov2") else 1
    with ThreadPoolExecutor(thread_count) as threads:
        list(threads.map(run_and_store, cells))


def run_study(options: argparse.Namespace) -> None:
    """Run the cells that cells.csv lacks, and write the report."""
    design = Design(**{field.name: getattr(options, field.name) for field in fields(Design)})
    path = options.results / "cells.csv"
    rows = read_rows(path)
    if any(row["design"] != compute_design_digest(design) for row in rows):
        raise AcingError(f"{path} holds cells of another design; set another --results.")
    finished_cells = set(map(get_cell, rows))
    jobs = [
        [cell for task in options.tasks if (cell := Cell(task, seed, method)) not in finished_cells]
        for seed in options.seeds
        for method in options.methods
    ]
    print_text(f"{len(finished_cells)} cells are done, and {sum(map(len, jobs))} are to run.")
    for task in {cell.task for job in jobs for cell in job}:
        fetch_task(task, options.data)
    options.work.mkdir(parents=True, exist_ok=True)
    directories = Directories(options.data, options.environments, options.work)
    run_job = partial(run_cells, design=design, directories=directories, path=path)
    with ProcessPoolExecutor(options.workers, get_context("spawn")) as processes:
        list(processes.map(run_job, filter(None, jobs)))
    print_text(write_report(read_rows(path), options.results))


if __name__ == "__main__":
    try:
        run_study(parse_arguments())
    except AcingError as error:
        sys.exit(print_error(error))
