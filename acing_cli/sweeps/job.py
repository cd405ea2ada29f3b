"""What a launcher's job does: run one cell, record its failure, and stop with its sweep."""

import json
import os
import signal
import threading
import time
import traceback
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import psutil
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from acing_cli.compose.builder import add_user_code_paths, build_run
from acing_cli.core.errors import AcingError, Paused
from acing_cli.core.files import write_atomically
from acing_cli.models.local.sharing import use_decoder_server
from acing_cli.reporting.console import print_error, print_text
from acing_cli.reporting.terminal import describe_result

PARENT_POLL_SECONDS = 0.1
TERMINATION_TIMEOUT_SECONDS = 600


class _TerminationRequest(BaseException):
    """Raised by SIGTERM. Like `KeyboardInterrupt`, it passes through `except Exception`."""


@dataclass(frozen=True)
class CellJob:
    """Hydra's task function for the cells of one sweep. Launchers pickle it into their jobs."""

    sweep_name: str
    log_directory: Path
    parent_pid: int | None  # the sweep's process, if the jobs are local and must exit with it
    decoder_address: str | None  # where that process serves local decoders
    is_slurm: bool

    def __call__(self, config: DictConfig) -> AcingError | None:
        """Run the cell, and return its failure.

        Hydra would report only a sweep's first exception, with that job's command line.
        """
        add_user_code_paths(HydraConfig.get())
        if self.parent_pid not in (None, os.getpid()):
            _exit_with_process(self.parent_pid)
            use_decoder_server(self.decoder_address)
        if self.is_slurm:  # submitit ignores SIGTERM, so the run would keep sending requests
            signal.signal(signal.SIGTERM, _raise_termination_request)
        try:
            run = build_run(config)[0].model_copy(update={"sweep": self.sweep_name})
            print_text(f"{describe_result(run.execute(show=print_text))}\n")
            return None
        except _TerminationRequest:
            failure: AcingError = Paused("The job received SIGTERM and stopped sending requests.")
            print_error(failure)
            # A pre-empted job that returned now would count as complete. It must stay alive until
            # SLURM kills and requeues it, or sends the signal on which submitit requeues it.
            time.sleep(TERMINATION_TIMEOUT_SECONDS)
        except AcingError as error:
            failure = error
            print_error(failure)
        except Exception as error:  # such as a bug in the user's optimiser
            traceback.print_exc()
            failure = AcingError(f"{type(error).__name__}: {error}")
        record = json.dumps([isinstance(failure, Paused), str(failure)])
        write_atomically(self._get_failure_path(HydraConfig.get().job.num), record.encode())
        return failure

    def read_failure(self, job_index: int) -> AcingError | None:
        """Return the failure that a job recorded. A launcher returns none if any job is killed."""
        if not (path := self._get_failure_path(job_index)).exists():
            return None
        is_paused, message = json.loads(path.read_bytes())
        return (Paused if is_paused else AcingError)(message)

    def delete_failures(self) -> None:
        """Delete the records of an earlier launch, whose job indices will be reused."""
        for path in self.log_directory.glob("*.failure"):
            path.unlink()

    def _get_failure_path(self, job_index: int) -> Path:
        return self.log_directory / f"{job_index}.failure"


def _raise_termination_request(*_: object) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # SLURM repeats it; replies are being journalled
    raise _TerminationRequest


@cache  # joblib reuses its workers, and one thread in each is enough
def _exit_with_process(pid: int) -> None:
    """Exit this process as soon as process `pid` has ended, even by SIGKILL."""

    def exit_if_ended() -> None:
        try:
            has_ended = psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            has_ended = True
        if has_ended:
            os._exit(1)

    def poll_process() -> None:
        while True:
            time.sleep(PARENT_POLL_SECONDS)
            exit_if_ended()

    exit_if_ended()
    threading.Thread(target=poll_process, daemon=True).start()
