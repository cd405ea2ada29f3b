"""Polling SLURM's queue for the end of a sweep's jobs."""

import subprocess
import time

POLL_INTERVAL_SECONDS = 15


class QueueWatcher:
    """A replacement for submitit's watcher, which never returns on a cluster without accounting.

    Jobs count as ended once `squeue` lists none with `job_name`. submitit also checks each job's
    result file, so a job that ends normally is noticed sooner. The methods are submitit's.
    """

    def __init__(self, job_name: str) -> None:
        self._command = ["squeue", "--noheader", "--all", "--me", "--name", job_name]
        self._last_poll_time = 0.0
        self._is_queue_empty = False

    def register_job(self, job_id: str) -> None:
        """Note that a job was submitted just now."""
        self._last_poll_time = time.time()
        self._is_queue_empty = False

    def is_done(self, job_id: str = "", mode: str = "") -> bool:
        """Return whether all the jobs had ended at the last poll, polling again if that is due."""
        if time.time() - self._last_poll_time > POLL_INTERVAL_SECONDS:
            process = subprocess.run(self._command, capture_output=True)
            self._last_poll_time = time.time()
            self._is_queue_empty = not (process.returncode or process.stdout.strip())
        return self._is_queue_empty

    def get_state(self, job_id: str, mode: str = "") -> str:
        """Return the state for submitit's error messages."""
        return "ENDED" if self.is_done() else "UNKNOWN"
