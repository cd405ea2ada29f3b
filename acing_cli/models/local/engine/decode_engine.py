"""The engine's interface and its loop, which runs on a thread while there is work."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future

import torch

from acing_cli.models.local.engine.scheduler import Job, Scheduler, SequenceState
from acing_cli.models.local.engine.step_runner import StepRunner
from acing_cli.models.local.sequences import Detokenizer, Generation, GenerationRequest


class DecodeEngine:
    """Generates for any number of calling threads.

    Calls share steps and cached prefixes only if the kernels are batch-invariant. Otherwise they
    run one after another, each from an empty cache unless it asks for `keeps_prefixes`. Either
    way, a call's result does not depend on the other calls.
    """

    def __init__(self, runner: StepRunner, detokenizer: Detokenizer, read_lag: int) -> None:
        """`read_lag` is the number of later steps that are queued before a step is read."""
        self._read_lag = read_lag
        self.max_length = runner.transformer.max_length
        self.is_batch_invariant = runner.is_batch_invariant
        self.step_count = 0
        self.token_count = 0  # encoded so far, without padding
        self._runner = runner
        self._detokenizer = detokenizer
        self._scheduler = self._create_scheduler()
        self._lock = threading.Lock()  # guards the scheduler's jobs and `_is_running`
        self._is_running = False
        # On the default stream, every read by another model would wait for the queued steps.
        device = runner.transformer.device
        self._stream = torch.cuda.Stream(device) if runner.is_asynchronous else None

    def submit_requests(
        self, requests: Sequence[GenerationRequest], batch_size: int, keeps_prefixes: bool = False
    ) -> "list[Future[Generation]]":
        """Queue requests of at most `max_length` tokens. A cancelled future frees its slot."""
        job = Job(batch_size, keeps_prefixes)
        sequences = [SequenceState(request, job) for request in requests]
        job.waiting.extend(sequences)
        with self._lock:
            self._scheduler.jobs.append(job)
            if not self._is_running:
                self._is_running = True
                threading.Thread(target=self._run_until_idle, name="decode-engine").start()
        return [sequence.future for sequence in sequences]

    def _run_until_idle(self) -> None:
        try:
            with torch.inference_mode():
                if self._stream:
                    torch.cuda.set_stream(self._stream)
                self._run_steps()
        except Exception as error:
            self._fail_sequences(error)

    def _run_steps(self) -> None:
        pending: deque[tuple[list[SequenceState], Callable[[], list[int]]]] = deque()
        while threading.main_thread().is_alive():
            with self._lock:
                admitted = self._scheduler.admit_sequences(self.is_batch_invariant)
                if not (self._scheduler.jobs or pending):
                    self._is_running = False
                    return
            for sequence in admitted:
                self._runner.start_sequence(sequence)
            if chunks := self._scheduler.schedule_step():
                sequences = [chunk.sequence for chunk in chunks if chunk.has_output]
                pending.append((sequences, self._runner.run_step(chunks)))
                self.step_count += 1
                self.token_count += sum(chunk.end - chunk.start for chunk in chunks)
            if len(pending) > (self._read_lag if chunks else 0):
                sequences, wait_for_tokens = pending.popleft()
                for sequence, token in zip(sequences, wait_for_tokens(), strict=True):
                    self._append_token(sequence, token)
        raise RuntimeError("The interpreter is shutting down.")

    def _append_token(self, sequence: SequenceState, token: int) -> None:
        if sequence.slot < 0:  # it ended while this step was queued
            return
        is_done = self._detokenizer.append_token(sequence.generation, token, sequence.request)
        if is_done or sequence.future.cancelled():
            self._scheduler.remove_sequence(sequence)
            if sequence.future.set_running_or_notify_cancel():
                sequence.future.set_result(sequence.generation)

    def _fail_sequences(self, error: Exception) -> None:
        """The cache may be half written, so later calls start from a new scheduler."""
        with self._lock:
            failed = self._scheduler
            self._scheduler = self._create_scheduler()
            self._is_running = False
        for sequence in [*failed.running, *(s for job in failed.jobs for s in job.waiting)]:
            if sequence.future.set_running_or_notify_cancel():
                sequence.future.set_exception(error)

    def _create_scheduler(self) -> Scheduler:
        transformer = self._runner.transformer
        slot_count = len(transformer.page_table)
        return Scheduler(transformer.capacity, slot_count, self._runner.max_step_tokens)
