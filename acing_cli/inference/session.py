"""What the clients of a run share: the reply store, the ledger, the limiters and the workers."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from math import inf
from typing import Any, Self

from acing_cli.core.budget import ZERO_USAGE, Usage
from acing_cli.core.errors import Paused
from acing_cli.inference.concurrency import RateLimiter, ServerLimiter
from acing_cli.inference.drift import DriftTest
from acing_cli.inference.failures import ModelHealth
from acing_cli.inference.ledger import Ledger, Reservation
from acing_cli.inference.reply_store import ReplyStore
from acing_cli.inference.validation import ReplyValidator, SaturationDetector, check_input_tokens
from acing_cli.models.base import ChatModel, RemoteModel, Reply, Request
from acing_cli.models.worker_pool import WorkerPool
from acing_cli.storage.cache import Cache
from acing_cli.storage.file_digests import hash_files
from acing_cli.storage.journal import Journal

INTERACTIVE_DRAIN_SECONDS = 3.0
JOB_DRAIN_SECONDS = 20.0  # nobody is waiting at a terminal, and SLURM kills after 30
PROGRESS_INTERVAL_SECONDS = 0.1


@dataclass
class RemoteRole:
    """The state of one role whose model is remote."""

    name: str
    model: RemoteModel
    server: ServerLimiter
    rate_limiter: RateLimiter
    health: ModelHealth
    in_flight_count: int = 0
    prefix_times: dict[str, float] = field(default_factory=dict)  # when each was last answered
    saturation: SaturationDetector = field(default_factory=SaturationDetector)
    drift_tests: defaultdict[str, DriftTest] = field(default_factory=lambda: defaultdict(DriftTest))
    check_overhead: Usage = ZERO_USAGE  # checks that no cache hit offsets

    @property
    def next_start_time(self) -> float:
        """When an attempt may start. The first goes alone, so that a bad key costs one request."""
        if self.in_flight_count >= (self.model.concurrency if self.health.has_answered else 1):
            return inf
        return max(self.server.next_start_time, self.rate_limiter.next_start_time)


@dataclass(eq=False)
class WorkerGroup:
    """The workers that serve one call, and the keys of its requests."""

    keys: Collection[str]
    stop: Callable[[BaseException], None]
    end_events: list[threading.Event]
    is_prefetch: bool


class InferenceSession:
    """The state that the `ModelClient`s of a run share. Use it as a context manager.

    Attributes:
        condition: Guards the ledger, the store and the remote roles. It is notified whenever an
            attempt ends.
    """

    def __init__(
        self,
        models: Mapping[str, ChatModel],
        caps: Usage,
        seed: int,
        journal: Journal,
        cache: Cache,
        show_status: Callable[[str, str], None],
        hard_caps: Usage | None = None,
        inherited_replies: Mapping[str, Mapping[str, Any]] | None = None,
    ) -> None:
        """Restore the state that `journal` records.

        Args:
            models: The model of each role, such as black_box, decoder and judge.
            caps: The caps that the run was planned for.
            seed: The run's seed, which is part of the key of a sampled request.
            journal: The run's open journal.
            cache: The cache that runs share.
            show_status: Receives the current activity, and the progress within it or "".
            hard_caps: Higher caps for a resumed run; the difference adds to the retry margin.
            inherited_replies: An earlier run's `read_replies`, which are used like cache entries.
        """
        self.models = models
        self.journal = journal
        self.cache = cache
        self.ledger = Ledger(caps, journal, hard_caps)
        self.store = ReplyStore(models, seed, journal, cache, inherited_replies or {})
        self.condition = threading.Condition()
        self.remote_roles = _build_remote_roles(models)
        self._show_status = show_status
        self._activity = ""
        self._progress_time = -inf
        self._pool = WorkerPool()
        self._groups: list[WorkerGroup] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        self._drain_workers(INTERACTIVE_DRAIN_SECONDS)
        self._pool.close()
        for role, model in self.models.items():
            if digests := hash_files(model.list_input_files()):
                self.journal.record_input_files(digests)
                self.store.record_input_files(role, digests)

    def set_status(self, activity: str) -> None:
        """Show a new activity."""
        self._activity = activity
        self._show_status(activity, "")

    def show_progress(self, progress: str, is_urgent: bool = False) -> None:
        """Show progress within the current activity, at most ten times a second unless urgent."""
        now = time.monotonic()
        if is_urgent or now >= self._progress_time + PROGRESS_INTERVAL_SECONDS:
            self._progress_time = now
            self._show_status(self._activity, progress)

    def validate_reply(
        self, role: str, key: str, request: Request, reply: Reply, validator: ReplyValidator | None
    ) -> str | None:
        """Return the reason why a fresh reply must stop the run, or None. Hold `condition`."""
        reason = (
            (validator and validator(reply))
            or self.store.check_served_model(role, reply)
            or self.models[role].explain_overrun(request, reply, self.ledger.caps, role)
        )
        remote = self.remote_roles.get(role)
        if reason or not (remote and remote.model.checks_input_tokens):
            return reason
        if reason := remote.saturation.check_reply(role, key, request, reply):
            self.store.discard_replies(list(remote.saturation.sizes))
        return reason or check_input_tokens(role, request, reply)

    def accept_reply(
        self,
        task_index: int,
        role: str,
        key: str,
        reply: Reply,
        paid: Usage = ZERO_USAGE,
        reservation: Reservation | None = None,
    ) -> None:
        """Journal a validated reply, and add it to the store."""
        with self.condition:
            self.ledger.settle_reply(task_index, reservation, paid, role, key, reply)
            self.store.add_reply(role, key, reply)

    def share_reply(self, role: str, key: str, reply: Reply) -> None:
        """Cache an accepted reply, unless its input may have been truncated."""
        remote = self.remote_roles.get(role)
        if not (remote and key in remote.saturation.sizes):
            self.store.write_cache(role, key, reply)

    def start_workers(
        self,
        job: Callable[[], None],
        count: int,
        keys: Collection[str],
        stop: Callable[[BaseException], None],
        is_prefetch: bool = False,
    ) -> WorkerGroup:
        """Run `job` on `count` threads. `stop(error)` must make them return soon."""
        group = WorkerGroup(keys, stop, [], is_prefetch)
        with self.condition:
            self._groups = [*filter(_is_running, self._groups), group]
            for _ in range(count):
                group.end_events.append(self._pool.submit_job(job))
        return group

    def wait_for_workers(self, group: WorkerGroup) -> None:
        """Wait for `group`. If interrupted, first keep the replies that are about to arrive."""
        try:
            for has_ended in group.end_events:
                has_ended.wait()
        except BaseException as cause:
            is_interactive = isinstance(cause, KeyboardInterrupt)
            self._drain_workers(INTERACTIVE_DRAIN_SECONDS if is_interactive else JOB_DRAIN_SECONDS)
            raise

    def get_prefetches(self) -> list[WorkerGroup]:
        """Return the prefetches that have not ended."""
        return [group for group in self._groups if group.is_prefetch and _is_running(group)]

    def _drain_workers(self, timeout: float) -> None:
        """A second signal can interrupt this, so the groups stay for `__exit__` to drain."""
        groups = list(self._groups)
        for group in groups:
            group.stop(Paused("The run was interrupted. Run the same command to resume it."))
        deadline = time.monotonic() + timeout
        for group in groups:
            for has_ended in group.end_events:
                has_ended.wait(deadline - time.monotonic())
        self._groups = []


def _is_running(group: WorkerGroup) -> bool:
    return not all(has_ended.is_set() for has_ended in group.end_events)


def _build_remote_roles(models: Mapping[str, ChatModel]) -> dict[str, RemoteRole]:
    servers: defaultdict[str, ServerLimiter] = defaultdict(ServerLimiter)
    rate_limiters: defaultdict[tuple[str, str], RateLimiter] = defaultdict(RateLimiter)
    roles = {}
    for name, model in models.items():
        if isinstance(model, RemoteModel):
            rate_limiter = rate_limiters[model.address, model.model]
            rate_limiter.limit_rate(model.requests_per_minute)
            health = ModelHealth(name, model.retry_wait)
            roles[name] = RemoteRole(name, model, servers[model.address], rate_limiter, health)
    return roles
