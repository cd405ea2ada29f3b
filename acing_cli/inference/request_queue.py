"""The schedule of one call's attempts: which request starts next, and what its outcome means."""

import heapq
import threading
import time
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from math import inf

from acing_cli.core.budget import Usage
from acing_cli.core.errors import AcingError, Paused
from acing_cli.inference.concurrency import Slot, compute_backoff
from acing_cli.inference.failures import (
    MAX_UNAVAILABLE_COUNT,
    MAX_UNAVAILABLE_SHARE,
    UNCONDITIONAL_ATTEMPTS,
    Failure,
)
from acing_cli.inference.ledger import Reservation
from acing_cli.inference.session import InferenceSession, RemoteRole
from acing_cli.inference.validation import ReplyValidator
from acing_cli.models.base import Reply, Request, RequestError

PREFIX_LIFETIME_SECONDS = 240.0  # providers keep a cached prefix for five minutes or more
RESERVED_RETRIES = 4  # near a cap: for each failed request, before a later one may start
RESERVED_SUSPECT_RETRIES = 16  # for a throttled suspect, which needs control requests too
CONTROL_INDEX = -1
DECODER_CONTROL_MESSAGES = [{"role": "user", "content": "Reply with OK."}]


@dataclass(order=True, slots=True)
class PendingRequest:
    """A request without a reply yet. Instances are ordered by `index` in the call."""

    index: int
    key: str = field(compare=False)
    request: Request = field(compare=False)
    max_usage: Usage = field(compare=False)
    prefix_key: str | None = field(default=None, compare=False)
    failures: Counter[str] = field(default_factory=Counter, compare=False)  # by kind
    failure_time: float = field(default=-inf, compare=False)
    retry_time: float = field(default=-inf, compare=False)
    is_throttled: bool = field(default=False, compare=False)  # in its last attempt


@dataclass(frozen=True, slots=True)
class Attempt:
    """A reserved attempt to send `request`."""

    pending: PendingRequest
    request: Request
    reservation: Reservation
    slot: Slot
    is_independent: bool  # whether another request succeeded since this one's last failure


class RequestQueue:
    """The requests of one call to a remote model, for any number of worker threads.

    A worker takes an attempt from `start_attempt`, sends it, and passes the outcome to
    `record_outcome`. Each request is in one of these states:

    - ready, and started in the order of the call;
    - held, until the first request with its prefix has warmed the provider's cache;
    - delayed, for the backoff after a transient error;
    - suspect, until another request succeeds; if none is left, a control request is sent. A
      throttled request waits for a control request in any case, and so goes last.

    Attributes:
        replies: The replies so far, by key.
        error: Why the queue stopped early, if it did.
    """

    def __init__(
        self,
        session: InferenceSession,
        task_index: int,
        role: RemoteRole,
        requests: Mapping[str, Request],
        validator: ReplyValidator | None = None,
        *,
        is_check: bool = False,
        is_probe: bool = False,
        is_prefetch: bool = False,
        test_size: int | None = None,
    ) -> None:
        """Queue `requests`, by key.

        Replies are journalled unless `is_check`. With `is_probe`, a request whose failure cannot
        be attributed yet is left without a reply. With `is_prefetch`, no progress is shown.
        `test_size` is the number of requests in the test that `requests` belong to, if any.
        """
        self.role = role
        self.replies: dict[str, Reply] = {}
        self.error: BaseException | None = None
        self.is_check = is_check
        self._session = session
        self._task_index = task_index
        self._validator = validator
        self._is_probe = is_probe
        self._is_prefetch = is_prefetch
        self._test_size = test_size
        self._failing_keys: set[str] = set()  # with repeated retryable errors and no success
        self._request_count = len(requests)
        self._timeout: float = getattr(role.model, "timeout", None) or inf
        self._gate = threading.Lock()  # so that one worker, not all, wakes when an attempt ends
        self._in_flight_count = 0
        self._held: dict[str, list[PendingRequest]] = {}
        self._delayed: list[PendingRequest] = []
        self._suspects: list[PendingRequest] = []
        self._ready = [
            PendingRequest(
                index,
                key,
                request,
                role.model.estimate_reservation(request, session.ledger.caps),
                role.model.get_prefix_key(request),
            )
            for index, (key, request) in enumerate(requests.items())
        ]

    def start_attempt(self) -> Attempt | None:
        """Wait until an attempt may start, and reserve it. Return None when none is left.

        Raises:
            CapReachedError: The next attempt does not fit under a cap.
        """
        with self._gate, self._session.condition:
            while self.error is None:
                now = time.monotonic()
                pending = self._select_request(now)
                if pending:
                    wake_time = self.role.next_start_time
                    if wake_time <= now:
                        if attempt := self._reserve_attempt(pending, now):
                            return attempt
                        wake_time = inf
                elif self._ready or self._delayed or self._suspects or any(self._held.values()):
                    wake_time = min((each.retry_time for each in self._delayed), default=inf)
                else:
                    break
                self._session.condition.wait(None if wake_time == inf else wake_time - now)
        return None

    def record_outcome(self, attempt: Attempt, outcome: Reply | BaseException) -> Reply | None:
        """Settle `attempt`. Return the reply if that is now stored for its request."""
        pending = attempt.pending
        with self._session.condition:
            try:
                if isinstance(outcome, Reply):
                    self._record_reply(attempt, outcome)
                elif isinstance(outcome, RequestError):
                    failure = Failure.from_error(outcome, self.role.model.model)
                    self._record_failure(attempt, failure)
                else:
                    message = type(outcome).__name__
                    self._session.ledger.settle_fault(attempt.reservation, None, message)
                    raise outcome
            except BaseException as error:
                self.stop(error)  # before the lock is released, or another attempt could start
            finally:
                self._in_flight_count -= 1
                self.role.in_flight_count -= 1
                self.role.server.release_slot()
                for sibling in self._held.pop(pending.prefix_key, []) if pending.prefix_key else []:
                    heapq.heappush(self._ready, sibling)
                self._session.condition.notify_all()
        return None if self.is_check else self.replies.get(pending.key)

    def stop(self, error: BaseException) -> None:
        """Start no more attempts. The first `error` is kept."""
        with self._session.condition:
            self.error = self.error or error
            self._session.condition.notify_all()

    # Starting attempts

    def _select_request(self, now: float) -> PendingRequest | None:
        if self._delayed or self._suspects:
            self._release_failed_requests(now)
        while self._ready and self._ready[0].prefix_key in self._held:
            sibling = heapq.heappop(self._ready)
            self._held[str(sibling.prefix_key)].append(sibling)
        health = self.role.health
        if health.is_control_due and (self._ready or self._delayed or self._suspects):
            assert health.control_request
            return None if self._in_flight_count else self._build_control(health.control_request)
        is_blocked = self._suspects and health.is_blocked
        if self._ready and not is_blocked and self._leaves_room_for_retries(self._ready[0]):
            return self._ready[0]
        if not self._suspects or self._in_flight_count or (self._delayed and not is_blocked):
            return None
        if request := self._get_control_request():
            return self._build_control(request)
        # Nothing has ever succeeded, so nothing can tell a row's failure from the server's.
        if not self._is_probe:
            self._delayed += self._suspects
        self._suspects = []
        return self._select_request(now) if not is_blocked else None

    def _build_control(self, request: Request) -> PendingRequest:
        max_usage = self.role.model.estimate_reservation(request, self._session.ledger.caps)
        return PendingRequest(CONTROL_INDEX, "", request, max_usage)

    def _release_failed_requests(self, now: float) -> None:
        health = self.role.health
        can_start_ready = self._ready and self._leaves_room_for_retries(self._ready[0])
        control_start = -inf if can_start_ready else health.last_control_start
        delayed = self._delayed
        suspects = self._suspects
        self._delayed = []
        self._suspects = []
        for pending in suspects:
            is_released = pending.failure_time < (
                control_start if pending.is_throttled else health.last_success_start
            )
            (delayed if is_released else self._suspects).append(pending)
        for pending in delayed:
            if pending.retry_time <= now:
                heapq.heappush(self._ready, pending)
            else:
                self._delayed.append(pending)

    def _leaves_room_for_retries(self, pending: PendingRequest) -> bool:
        """Only leading requests count after a cutoff, so earlier ones have priority near a cap."""
        retry_counts = [(each, RESERVED_RETRIES) for each in self._delayed] + [
            (each, RESERVED_SUSPECT_RETRIES if each.is_throttled else RESERVED_RETRIES)
            for each in self._suspects
        ]
        usages = [each.max_usage * n for each, n in retry_counts if each.index < pending.index]
        return not usages or self._session.ledger.can_afford(sum(usages, pending.max_usage))

    def _get_control_request(self) -> Request | None:
        request = self.role.health.control_request
        if request or self._is_probe or self.role.name != "decoder":
            return request
        # Every request for a proposal may quote the same refused row.
        return replace(self._suspects[0].request, messages=DECODER_CONTROL_MESSAGES)

    def _reserve_attempt(self, pending: PendingRequest, now: float) -> Attempt | None:
        role = self.role
        reservation = self._session.ledger.reserve_attempt(self._task_index, pending.max_usage)
        if reservation is None:
            return None
        if pending.index != CONTROL_INDEX:
            heapq.heappop(self._ready)
        prefix_key = pending.prefix_key
        if prefix_key and now > role.prefix_times.get(prefix_key, -inf) + PREFIX_LIFETIME_SECONDS:
            self._held[prefix_key] = []
        self._in_flight_count += 1
        role.in_flight_count += 1
        role.rate_limiter.record_start(now)
        return Attempt(
            pending,
            self._session.store.route_request(role.name, pending.request),
            reservation,
            role.server.acquire_slot(now),
            is_independent=pending.failure_time < role.health.last_success_start,
        )

    # Settling attempts

    def _record_reply(self, attempt: Attempt, reply: Reply) -> None:
        role = self.role
        pending = attempt.pending
        paid = role.model.compute_paid_usage(reply)
        is_control = pending.index == CONTROL_INDEX
        validator = None if is_control else self._validator
        reason = self._session.validate_reply(
            role.name, pending.key, pending.request, reply, validator
        )
        if reason:  # a stored reply would outlive the user's fix
            self._session.ledger.settle_fault(attempt.reservation, paid, reason)
            raise AcingError(f"{role.name}: {reason}.")
        if reply.is_suspect:
            self._record_failure(attempt, Failure.from_empty_reply(reply, paid))
            return
        now = time.monotonic()
        role.server.record_success(attempt.slot, now, role.name, self._timeout)
        role.health.record_success(
            pending.request, attempt.slot.start_time, pending.failures, is_control
        )
        self._failing_keys.discard(pending.key)
        if pending.prefix_key:
            role.prefix_times[pending.prefix_key] = now
        self._store_reply(attempt, reply, paid)

    def _record_failure(self, attempt: Attempt, failure: Failure) -> None:
        health = self.role.health
        pending = attempt.pending
        is_control = pending.index == CONTROL_INDEX
        now = time.monotonic()
        if failure.kind == "throttled":
            self.role.server.record_throttling(attempt.slot, now)
        is_suspect = False
        is_confirmed = False
        if not (failure.is_unsent or failure.kind == "fatal" or is_control):
            is_suspect = self._count_failure(attempt, failure)
            pending.failure_time = now
            count_to_confirm = health.count_failures_to_confirm(pending.request, failure)
            is_confirmed = pending.failures[failure.kind] >= count_to_confirm
            if is_suspect and not failure.is_row_specific:
                self._failing_keys.add(pending.key)
        if is_confirmed and (failure.is_row_specific or not self._is_test_unavailable):
            health.record_reply(pending.request, failure.reply)
            self._store_reply(attempt, failure.reply, failure.paid or pending.max_usage)
            return
        self._session.ledger.settle_fault(attempt.reservation, failure.paid, failure.message)
        if is_confirmed:
            raise Paused(
                f"{self.role.name}: {failure.message}, repeatedly on {len(self._failing_keys)} of "
                f"{self._test_size} test requests. Run the same command once it has recovered."
            )
        health.record_failure(failure, attempt.slot.start_time, now, is_control)
        if is_control or not failure.is_row_specific:
            self._start_backoff(pending, failure, now)
        if is_suspect:
            self._suspects.append(pending)
            if health.is_blocked and not self._get_control_request():
                raise health.build_blocked_error(failure)
        elif not is_control:
            self._delayed.append(pending)

    @property
    def _is_test_unavailable(self) -> bool:
        """Whether so many requests of a test keep failing that their rows are not the cause."""
        max_count = max(MAX_UNAVAILABLE_COUNT, MAX_UNAVAILABLE_SHARE * (self._test_size or inf))
        return len(self._failing_keys) > max_count

    def _count_failure(self, attempt: Attempt, failure: Failure) -> bool:
        """Count `failure` as evidence against the row; return whether the request is now suspect.

        A rate limit can hit one request repeatedly by timing alone, for example each time after
        another has used the window. A throttled request therefore gets several attempts for each
        control request, and its count restarts whenever throttling proves to be the server's.
        """
        health = self.role.health
        pending = attempt.pending
        pending.is_throttled = failure.kind == "throttled"
        if pending.is_throttled:
            if pending.failure_time < health.last_overload_time or not health.control_request:
                pending.failures[failure.kind] = 0
            pending.failures[failure.kind] += 1
            if not health.control_request:  # let other rows go first, or abandon a probe
                return health.failed_round_count >= 2 * UNCONDITIONAL_ATTEMPTS
            return not pending.failures[failure.kind] % UNCONDITIONAL_ATTEMPTS
        unconditional_count = 1 if failure.is_row_specific else UNCONDITIONAL_ATTEMPTS
        if attempt.is_independent or pending.failures[failure.kind] < unconditional_count:
            pending.failures[failure.kind] += 1
        return pending.failures[failure.kind] >= unconditional_count

    def _start_backoff(self, pending: PendingRequest, failure: Failure, now: float) -> None:
        """An isolated error delays only its request; any other delays the whole server."""
        role = self.role
        round_count = role.health.failed_round_count
        backoff = compute_backoff(role.model.retry_wait, max(round_count, 1))
        pending.retry_time = now + max(backoff, failure.retry_after or 0)
        if failure.kind == "throttled" or failure.retry_after or round_count > 1:
            role.server.start_backoff(pending.retry_time, is_repeated=round_count > 1)
        if pending.is_throttled:  # it must outwait any window that a control request has used
            backoff = compute_backoff(role.model.retry_wait, pending.failures["throttled"])
            pending.retry_time = max(pending.retry_time, now + backoff)
        message = failure.message.removeprefix(role.model.address).strip()
        self._session.show_progress(f"(retrying: {message})", is_urgent=round_count > 1)

    def _store_reply(self, attempt: Attempt, reply: Reply, paid: Usage) -> None:
        session = self._session
        pending = attempt.pending
        if self.is_check or pending.index == CONTROL_INDEX:
            session.ledger.settle_check(attempt.reservation, paid)
            session.store.pin_source(self.role.name, reply)
        else:
            session.accept_reply(
                self._task_index, self.role.name, pending.key, reply, paid, attempt.reservation
            )
        if pending.index != CONTROL_INDEX:
            self.replies[pending.key] = reply
            if not self._is_prefetch:
                session.show_progress(f"{len(self.replies)}/{self._request_count}")
