"""A rate limiter, and one backoff and concurrency limit for each server.

The limiters have no locks: callers hold `InferenceSession.condition`. Times are in seconds of
`time.monotonic`.
"""

import random
from dataclasses import dataclass
from math import inf

MAX_BACKOFF_SECONDS = 20.0
MAX_OUTAGE_BACKOFF_SECONDS = 60.0
MAX_BACKOFF_DOUBLINGS = 8
OUTAGE_FAILURE_COUNT = 10  # from which on the longer backoff applies
MAX_SUCCESSES_PER_INCREASE = 32
RATE_LIMIT_SLACK = 1.02  # requests can bunch up on the way to the server


class RateLimiter:
    """Even spacing of the attempts to one model on one server, whichever roles it has."""

    def __init__(self) -> None:
        self.next_start_time = -inf
        self._interval = 0.0

    def limit_rate(self, requests_per_minute: float | None) -> None:
        """Lower the rate to `requests_per_minute`, unless it is None or higher."""
        if requests_per_minute:
            self._interval = max(self._interval, RATE_LIMIT_SLACK * 60 / requests_per_minute)

    def record_start(self, now: float) -> None:
        """Count an attempt that starts at `now`."""
        self.next_start_time = now + self._interval


@dataclass(frozen=True, slots=True)
class Slot:
    """One attempt's share of a server."""

    start_time: float
    number: int  # among the attempts to that server
    was_idle: bool  # whether the server had no other attempt in flight


class ServerLimiter:
    """The backoff and the adaptive concurrency limit of one server.

    The limit follows additive increase, multiplicative decrease, as in TCP congestion control.
    It is halved at most once a round trip, when the server throttles an attempt or its queue
    brings the latency near the timeout.
    """

    def __init__(self) -> None:
        self.limit = inf
        self._in_flight_count = 0
        self._start_count = 0
        self._resume_time = -inf
        self._is_recovering = False  # after repeated failures, one attempt goes at a time
        self._is_slow_start = True
        self._last_decrease_time = -inf
        self._successes_per_increase = 1
        self._min_latencies: dict[str, float] = {}

    @property
    def next_start_time(self) -> float:
        """When the next attempt may start; infinity until another has ended."""
        limit = 1 if self._is_recovering else self.limit
        return self._resume_time if self._in_flight_count + 1 <= limit else inf

    def acquire_slot(self, now: float) -> Slot:
        """Count an attempt that starts at `now`, which is not before `next_start_time`."""
        self._in_flight_count += 1
        self._start_count += 1
        return Slot(now, self._start_count, self._in_flight_count == 1)

    def release_slot(self) -> None:
        """Count the end of an attempt, after `record_success` or `record_throttling`."""
        self._in_flight_count -= 1

    def record_success(self, slot: Slot, now: float, role: str, timeout: float) -> None:
        """Adapt the limit to the latency of an answered attempt."""
        self._is_recovering = False
        latency = max(now - slot.start_time, 1e-6)
        is_first = role not in self._min_latencies
        min_latency = min(latency, self._min_latencies.get(role, inf))
        self._min_latencies[role] = min_latency
        is_queued = latency > 1.5 * min_latency
        if is_first and len(self._min_latencies) == 1:
            # Even a server that answers one request at a time serves this many within the timeout.
            self.limit = max(min(self.limit, timeout / 2 / latency), 1)
        elif is_queued and latency > timeout / 2:
            self._decrease_limit(slot, now)
        elif is_queued and latency > timeout / 4:
            self._is_slow_start = False
        elif self._is_slow_start:
            self.limit += 1
        else:
            self.limit += 1 / max(self.limit, self._successes_per_increase)

    def record_throttling(self, slot: Slot, now: float) -> None:
        """Halve the limit, and raise it more slowly if concurrency may be the cause."""
        if slot.was_idle and slot.number == self._start_count:  # it overlapped no other attempt
            self._successes_per_increase = 1
        elif slot.start_time > self._last_decrease_time:
            doubled = 2 * self._successes_per_increase
            self._successes_per_increase = min(doubled, MAX_SUCCESSES_PER_INCREASE)
        self._decrease_limit(slot, now)

    def start_backoff(self, resume_time: float, is_repeated: bool) -> None:
        """Start no attempt before `resume_time`, and then only one if `is_repeated`."""
        self._resume_time = max(self._resume_time, resume_time)
        self._is_recovering |= is_repeated

    def _decrease_limit(self, slot: Slot, now: float) -> None:
        if slot.start_time > self._last_decrease_time:
            self._last_decrease_time = now
            self._is_slow_start = False
            self.limit = max(min(self.limit, self._in_flight_count) / 2, 1)


def compute_backoff(retry_wait: float, failure_count: int) -> float:
    """Return the seconds to wait after `failure_count` failures: exponential, with jitter."""
    is_outage = failure_count >= OUTAGE_FAILURE_COUNT
    max_seconds = MAX_OUTAGE_BACKOFF_SECONDS if is_outage else MAX_BACKOFF_SECONDS
    seconds = min(retry_wait * 2 ** min(failure_count - 1, MAX_BACKOFF_DOUBLINGS), max_seconds)
    return seconds * random.uniform(0.75, 1.25)
