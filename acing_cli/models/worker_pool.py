"""A pool of daemon threads."""

import threading
from collections.abc import Callable
from queue import SimpleQueue


class WorkerPool:
    """Reusable daemon threads, as many as there are concurrent jobs.

    `ThreadPoolExecutor` joins its threads at exit, so Ctrl-C would wait for a request's timeout.
    """

    def __init__(self) -> None:
        self._jobs: SimpleQueue[tuple[Callable[[], None], threading.Event] | None] = SimpleQueue()
        self._idle_workers = threading.Semaphore(0)
        self._worker_count = 0

    def submit_job(self, job: Callable[[], None]) -> threading.Event:
        """Start `job`, which must not raise, and return an event that is set when it ends."""
        has_ended = threading.Event()
        self._jobs.put((job, has_ended))
        if not self._idle_workers.acquire(blocking=False):
            self._worker_count += 1
            threading.Thread(target=self._run_jobs, daemon=True).start()
        return has_ended

    def close(self) -> None:
        """Let each thread exit once its job has ended."""
        for _ in range(self._worker_count):
            self._jobs.put(None)

    def _run_jobs(self) -> None:
        while item := self._jobs.get():
            job, has_ended = item
            job()
            self._idle_workers.release()
            has_ended.set()
