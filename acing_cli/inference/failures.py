"""Deciding whose failure an attempt is: the server's, the account's, or one row's.

A failure is one row's if it recurs although other requests succeed in between. Only then is it
stored, as that row's refusal or empty reply. If nothing succeeds, the run pauses instead.
"""

from collections import Counter
from dataclasses import dataclass
from math import inf
from typing import Literal, Self

from acing_cli.core.budget import Usage
from acing_cli.core.errors import AcingError, Paused
from acing_cli.inference.ledger import get_error_cost
from acing_cli.models.base import ErrorKind, Reply, Request, RequestError

MAX_FAILED_ROUNDS = 10  # consecutive round trips without a success
MAX_OUTAGE_ROUNDS = 40  # of retryable errors from a server that has answered: about 30 minutes
ROUNDS_PER_CONTROL = 4  # so that many failing rows are not taken for an outage
MAX_REJECTED_ROUNDS = 5
MAX_CONNECTION_ATTEMPTS = 3  # to a server that has not answered yet: the URL is probably wrong
MAX_RETRY_AFTER_SECONDS = 1800.0
UNCONDITIONAL_ATTEMPTS = 3  # after a retryable error, before another request must succeed first

# The failures of one request that make them its row's.
RETRYABLE_FAILURES_TO_CONFIRM = 10
THROTTLED_FAILURES_TO_CONFIRM = 13  # with a successful control request after every third
ROW_FAILURES_TO_CONFIRM = 3
FLAKY_ROW_FAILURES_TO_CONFIRM = 6  # once such a failure of any request has proved transient

# Retryable errors on more rows of a test are an outage, although the control request succeeds:
# a gateway or a program may answer that from its own cache.
MAX_UNAVAILABLE_COUNT = 5
MAX_UNAVAILABLE_SHARE = 0.25

# Consecutive failures after which only a control request is sent. Many rows can rightly be empty.
MAX_CONSECUTIVE_FAILURES = {"filtered": 5, "rejected": 5, "empty": 50}


@dataclass(frozen=True, slots=True)
class Failure:
    """An attempt that raised `RequestError`, or returned a suspect reply.

    Attributes:
        reply: What is stored if the failure proves to be the row's.
        paid: The cost, or None if it is unknown.
    """

    kind: ErrorKind | Literal["empty"]
    message: str
    reply: Reply
    paid: Usage | None
    retry_after: float | None = None

    @classmethod
    def from_error(cls, error: RequestError, model_name: str) -> Self:
        """Describe an attempt that raised `error`."""
        reply = error.to_reply(model_name)
        return cls(error.kind, str(error), reply, get_error_cost(error), error.retry_after)

    @classmethod
    def from_empty_reply(cls, reply: Reply, paid: Usage) -> Self:
        """Describe an attempt whose reply is empty although it finished normally."""
        return cls("empty", "the server returned an empty reply", reply, paid)

    @property
    def is_row_specific(self) -> bool:
        """Whether the request's content is the likely cause."""
        return self.kind in MAX_CONSECUTIVE_FAILURES

    @property
    def is_unsent(self) -> bool:
        """Whether the attempt never reached the server."""
        return self.paid is not None and not self.paid.requests


class ModelHealth:
    """The recent successes and failures of one role's remote model.

    Attributes:
        has_answered: Whether an attempt of this process has succeeded.
        control_request: A request that has succeeded, and is sent again to test the server.
        last_success_start: The latest start time of a successful attempt.
        last_control_start: The same for control requests alone.
        last_overload_time: When throttling last proved to be no row's failure: it hit a control
            request, or a throttled request succeeded.
        failed_round_count: The round trips that have failed since the last success.
    """

    def __init__(self, role: str, retry_wait: float) -> None:
        self.has_answered = False
        self.control_request: Request | None = None
        self.last_success_start = -inf
        self.last_control_start = -inf
        self.last_overload_time = -inf
        self.failed_round_count = 0
        self._role = role
        self._has_backoff = retry_wait > 0
        self._last_round_time = -inf
        self._consecutive_failures = Counter[str]()
        self._is_flaky = False
        self._answered_origins: set[str] = set()
        self._failed_origins: set[tuple[str, bool]] = set()  # with whether it was an error

    @property
    def is_blocked(self) -> bool:
        """Whether so many rows have failed in succession that the rows are an unlikely cause."""
        failures = self._consecutive_failures.items()
        return any(count >= MAX_CONSECUTIVE_FAILURES[kind] for kind, count in failures)

    @property
    def is_control_due(self) -> bool:
        """Whether the next attempt should test the server with `control_request`."""
        count = self.failed_round_count
        return self.control_request is not None and count > 0 and not count % ROUNDS_PER_CONTROL

    def record_reply(self, request: Request, reply: Reply) -> None:
        """Note a stored reply, fresh or not."""
        if reply.error or reply.is_suspect:
            self._failed_origins.add((request.origin, bool(reply.error)))
        else:
            self._answered_origins.add(request.origin)
            self.control_request = request

    def record_success(
        self, request: Request, start_time: float, failures: Counter[str], is_control: bool
    ) -> None:
        """Note a successful attempt of a request that had these `failures`, by kind."""
        if is_control:
            self.last_control_start = start_time
        if failures["throttled"]:
            self.last_overload_time = max(self.last_overload_time, start_time)
        self.has_answered = True
        self.control_request = request
        self.last_success_start = max(self.last_success_start, start_time)
        self.failed_round_count = 0
        self._consecutive_failures.clear()
        self._is_flaky |= not failures.keys().isdisjoint(MAX_CONSECUTIVE_FAILURES)

    def record_failure(
        self, failure: Failure, start_time: float, now: float, is_control: bool
    ) -> None:
        """Note a failed attempt.

        Raises:
            AcingError: No retry can succeed.
            Paused: A retry may succeed later.
        """
        if failure.is_row_specific and not is_control:
            self._consecutive_failures[failure.kind] += 1
        elif start_time > self._last_round_time:  # concurrent attempts fail as one round
            self._last_round_time = now
            self.failed_round_count += 1
        if is_control and failure.kind == "throttled":
            self.last_overload_time = now
        prefix = f"{self._role}: {failure.message}"
        round_count = self.failed_round_count
        if failure.kind == "fatal":
            raise AcingError(f"{prefix}.")
        if failure.is_unsent and not self.has_answered and round_count >= MAX_CONNECTION_ATTEMPTS:
            raise AcingError(f"{prefix}; check {self._role}.base_url and the server.")
        if (failure.retry_after or 0) > MAX_RETRY_AFTER_SECONDS:
            raise Paused(
                f"{prefix} and asks for a wait of {failure.retry_after:.0f} seconds. "
                "Run the same command then."
            )
        if is_control and failure.kind == "rejected" and round_count >= MAX_REJECTED_ROUNDS:
            raise AcingError(f"{prefix}.")
        is_outage = self.has_answered and not failure.is_row_specific
        # Without a backoff, further attempts would give the server no time to recover.
        max_rounds = MAX_OUTAGE_ROUNDS if is_outage and self._has_backoff else MAX_FAILED_ROUNDS
        if round_count >= max_rounds:
            raise Paused(
                f"{prefix}, {round_count} times in succession. "
                "Run the same command once the server has recovered."
            )

    def build_blocked_error(self, failure: Failure) -> AcingError:
        """Return the error for a model that `is_blocked` and has no control request."""
        count = self._consecutive_failures.total()
        message = f"{self._role}: {failure.message}. The first {count} requests all failed"
        if failure.kind == "rejected":
            detail = failure.reply.error or ""  # a program's traceback has several lines
            return AcingError(f"{message}.\n{detail}" if "\n" in detail else f"{message}.")
        return Paused(f"{message}; check the prompt and the server, then run the same command.")

    def count_failures_to_confirm(self, request: Request, failure: Failure) -> int:
        """Return how many failures of this kind make it the failure of the request's row."""
        origin = request.origin
        is_known = (origin, failure.kind != "empty") in self._failed_origins
        if origin and is_known and origin not in self._answered_origins:
            return 1 if failure.is_row_specific else 2
        if failure.kind == "throttled":
            return THROTTLED_FAILURES_TO_CONFIRM
        if not failure.is_row_specific:
            return RETRYABLE_FAILURES_TO_CONFIRM
        return FLAKY_ROW_FAILURES_TO_CONFIRM if self._is_flaky else ROW_FAILURES_TO_CONFIRM
