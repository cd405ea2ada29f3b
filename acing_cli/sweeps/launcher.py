"""Passing cells to Hydra's launcher, and collecting their failures."""

import os
import time
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from hydra.core.plugins import Plugins
from hydra.plugins.launcher import Launcher
from omegaconf import DictConfig

from acing_cli.core.errors import AcingError
from acing_cli.core.files import create_private_directory
from acing_cli.core.hashing import compute_digest
from acing_cli.models.local.sharing import serve_decoders
from acing_cli.reporting.console import print_text
from acing_cli.sweeps.cells import Cell
from acing_cli.sweeps.job import CellJob
from acing_cli.sweeps.slurm_queue import QueueWatcher

_REPLACED_DEFAULTS = {  # key -> (the launcher's default, acing's default)
    "max_num_timeout": (0, 20),  # a job that times out is requeued, and resumes
    "n_jobs": (-1, 2),  # each joblib worker loads its own black box
}


def launch_cells(
    cells: Sequence[Cell], sweep_name: str, hydra_context: Any, config: DictConfig
) -> None:
    """Run `cells`, wait for all of them, and set `failure` on each that ends without a result."""
    settings = config.hydra.launcher
    launcher_name = settings._target_.rpartition(".")[2]
    is_slurm = launcher_name == "SlurmLauncher"
    has_local_workers = launcher_name in ("JoblibLauncher", "LocalLauncher")
    log_directory = Path(config.hydra.sweep.dir)
    create_private_directory(log_directory)  # jobs' logs and arguments contain prompts
    _replace_launcher_defaults(config)
    queue = _watch_slurm_queue(settings, log_directory) if is_slurm else None
    batch_size = config.hydra.sweeper.max_batch_size or len(cells)
    with serve_decoders() if has_local_workers else nullcontext() as decoder_address:
        parent_pid = os.getpid() if has_local_workers else None
        job = CellJob(sweep_name, log_directory, parent_pid, decoder_address, is_slurm)
        job.delete_failures()  # a table with retests launches twice
        launcher = Plugins.instance().instantiate_launcher(
            hydra_context=hydra_context, task_function=job, config=config
        )
        for start in range(0, len(cells), batch_size):
            _launch_batch(cells[start : start + batch_size], start, launcher, job, queue)


def _launch_batch(
    cells: Sequence[Cell],
    first_index: int,
    launcher: Launcher,
    job: CellJob,
    queue: QueueWatcher | None,
) -> None:
    try:
        job_returns = launcher.launch([cell.arguments for cell in cells], first_index)
    except RuntimeError as error:  # a job was killed or rejected, so the launcher returns nothing
        while queue and not queue.is_done():
            time.sleep(1)
        cause = str(error).strip().partition("\n")[0]
        for index, cell in enumerate(cells, first_index):
            cell.failure = job.read_failure(index)
            if cell.failure or cell.is_finished:
                continue
            # joblib drops all its jobs when one worker dies.
            if type(launcher).__name__ == "JoblibLauncher" and len(cells) > 1:
                _launch_batch([cell], index, launcher, job, queue)
            else:
                message = f"Its job gave no result; see {job.log_directory}. {cause}"
                cell.failure = AcingError(message)
    else:
        for cell, job_return in zip(cells, job_returns, strict=True):
            cell.failure = job_return.return_value


def _replace_launcher_defaults(config: DictConfig) -> None:
    settings = config.hydra.launcher
    overridden_keys = {argument.partition("=")[0] for argument in config.hydra.overrides.hydra}
    for key, (launcher_default, acing_default) in _REPLACED_DEFAULTS.items():
        if settings.get(key) == launcher_default and f"hydra.launcher.{key}" not in overridden_keys:
            settings[key] = acing_default


def _watch_slurm_queue(settings: DictConfig, log_directory: Path) -> QueueWatcher:
    """Give the sweep's jobs a unique name, and make submitit poll the queue for that name."""
    from submitit import SlurmJob

    settings.name = f"acing-{compute_digest(str(log_directory))[:6]}"
    queue = QueueWatcher(settings.name)
    SlurmJob.watcher = queue  # type: ignore[assignment]
    print_text(
        f"Logs go to {log_directory}/.submitit. To stop the jobs: scancel --name {settings.name}"
    )
    return queue
