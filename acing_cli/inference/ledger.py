"""Logical and paid usage, and the rules that keep a run within its caps.

Logical usage counts each request once, at its recorded usage, wherever the reply came from. A
search plans with it, up to 90% of each cap. Paid usage counts every attempt, and is reserved in
the journal before the attempt is sent. The remaining 10% is the retry margin.

While the margin covers the failed attempts, and those expected in the final test, faults change
no result. Beyond that, a *shortfall* reduces the search's budget, and a *cutoff* ends a call that
no longer fits. Both are journalled at their logical position, so that a replay agrees.
"""

from collections import defaultdict, deque
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from math import ceil, inf, sqrt

from acing_cli.core.budget import RETRY_SHARE, UNLIMITED, ZERO_USAGE, Usage, build_cap_exhausted
from acing_cli.core.errors import Exhausted
from acing_cli.models.base import Reply, RequestError
from acing_cli.storage.journal import Journal
from acing_cli.storage.records import (
    CapsRecord,
    CheckRecord,
    CutoffRecord,
    FaultRecord,
    ReplyRecord,
    ReserveRecord,
    ShortfallRecord,
)

IN_FLIGHT_SHARE = 0.25  # of the remaining margin, so that the margin outlasts many kills
RETRY_STANDARD_DEVIATIONS = 3  # added to the expected number of failures in the final test

_Settlement = ReplyRecord | CheckRecord | FaultRecord


class CapReachedError(Exhausted):
    """Failed attempts left no room under `cap` for the rest of a call.

    Attributes:
        cap: The setting that was reached, such as "budget.usd".
        reply_count: How many leading requests of the call have a reply.
    """

    def __init__(self, cap: str, reply_count: int = 0) -> None:
        super().__init__(str(build_cap_exhausted(cap)))
        self.cap = cap
        self.reply_count = reply_count


@dataclass(frozen=True, slots=True)
class Reservation:
    """The worst case of one attempt, held until the attempt is settled."""

    attempt: int
    task_index: int
    max_usage: Usage
    is_batched: bool = False


@dataclass
class Account:
    """What was sent. `paid` includes `checks` and `failed`, which includes `unconfirmed`."""

    paid: Usage = ZERO_USAGE
    checks: Usage = ZERO_USAGE  # answered attempts that tested the server
    failed: Usage = ZERO_USAGE  # attempts without a usable reply
    unconfirmed: Usage = ZERO_USAGE  # failed attempts of unknown cost, at their worst case


class Ledger:
    """The usage of a run. It has no lock: callers hold `InferenceSession.condition`.

    Attributes:
        caps: The caps that the run was planned for.
        logical_usage: Each request once per task, at its recorded usage.
        reserved_usage: The worst case of the final tests, which the search may not use.
        total: The paid usage of the run. `accounts` has it by task index.
        open_batches: The unsettled reservations of provider batches, by token and request key.
        is_shortened: Whether a shortfall or a cutoff has applied.
    """

    def __init__(self, caps: Usage, journal: Journal, hard_caps: Usage | None = None) -> None:
        """`hard_caps`, if higher than `caps`, add to the retry margin."""
        self.caps = caps
        self.logical_usage = ZERO_USAGE
        self.reserved_usage = ZERO_USAGE
        self.total = Account()
        self.accounts: defaultdict[int, Account] = defaultdict(Account)
        self.open_batches: dict[str, dict[str, Reservation]] = {}
        self.is_shortened = False
        self._journal = journal
        self._hard_caps = hard_caps or caps
        self._is_capped = caps != UNLIMITED
        self._planned = caps * (1 - RETRY_SHARE)
        self._margin = Usage(
            *(
                inf if cap == inf else cap - planned
                for cap, planned in zip(self._hard_caps.amounts, self._planned.amounts, strict=True)
            )
        )
        self._ceiling = UNLIMITED
        self._in_flight = ZERO_USAGE
        self._last_attempt = 0
        self._shortfall = ZERO_USAGE
        self._recorded_shortfalls = deque[ShortfallRecord](journal.get_records("shortfall"))
        self._recorded_cutoffs: list[CutoffRecord] = []
        # Since this process started: earlier faults say little about the server's present state.
        self._answered = ZERO_USAGE
        self._failed = ZERO_USAGE
        self._failure_counts = ZERO_USAGE  # for each unit, the failures that cost any of it
        self._restore_accounts()
        self._restore_cutoffs()

    # Logical usage

    @property
    def remaining_budget(self) -> Usage:
        """The logical usage that the search may still incur."""
        limit = self._planned - self.reserved_usage - self._shortfall
        return limit.minimum(self._ceiling) - self.logical_usage

    @contextmanager
    def limit_usage(self, usage: Usage) -> Iterator[None]:
        """Within the block, allow at most `usage` more logical usage. Blocks may be nested."""
        outer_ceiling = self._ceiling
        self._ceiling = outer_ceiling.minimum(self.logical_usage + usage)
        try:
            yield
        finally:
            self._ceiling = outer_ceiling

    def add_logical_usage(self, usage: Usage) -> None:
        """Count the new requests of one call, then replay or update the shortfall."""
        self.logical_usage += usage
        position = int(self.logical_usage.requests)
        while self._recorded_shortfalls and self._recorded_shortfalls[0]["position"] <= position:
            self._shortfall = Usage(*self._recorded_shortfalls.popleft()["amount"])
        is_past_journal = self._answered.requests and not self._recorded_shortfalls
        if self._is_capped and usage.requests and is_past_journal:
            shortfall = self._compute_shortfall()
            if shortfall != self._shortfall:
                self._journal.append_record(
                    ShortfallRecord(kind="shortfall", position=position, amount=shortfall.amounts)
                )
                self._shortfall = shortfall
        self.is_shortened |= self._shortfall != ZERO_USAGE

    def record_cutoff(self, cap: str, key: str, reply_count: int) -> CapReachedError:
        """Journal that `cap` left no room for request `key`, and return the error to raise."""
        position = int(self.logical_usage.requests)
        self._journal.append_record(
            CutoffRecord(
                kind="cutoff", position=position, key=key, reply_count=reply_count, cap=cap
            )
        )
        self.is_shortened = True
        return CapReachedError(cap, reply_count)

    def replay_cutoff(self, keys: Collection[str]) -> None:
        """Raise `CapReachedError` if the journal says that the call for `keys` raised it."""
        for cutoff in self._recorded_cutoffs:
            if cutoff["position"] == self.logical_usage.requests and cutoff["key"] in keys:
                self.is_shortened = True
                raise CapReachedError(cutoff["cap"], cutoff["reply_count"])

    # Paid usage

    def is_capped(self, usage: Usage) -> bool:
        """Return whether `usage` has any amount in a unit that is capped."""
        return usage.count_affordable(self.caps)[0] < inf

    def can_afford(self, usage: Usage) -> bool:
        """Return whether `usage` fits beside the attempts in flight and the final tests."""
        return not self._is_capped or _fits_within(usage, self._get_available() - self._in_flight)

    def can_spare(self, usage: Usage) -> bool:
        """Return whether `usage` can be paid without reducing what later tests may use."""
        spare = self._get_available()
        # Under a cap on tokens or money, a test is extended with the remaining budget.
        if self.caps.limits_tokens or self.reserved_usage.requests:
            savings = self.logical_usage - self.total.paid
            spare = spare.minimum(self._margin + self._shortfall + savings)
        return _fits_within(usage, spare)

    def fits_margin(self, usage: Usage) -> bool:
        """Return whether `usage` fits in half of the retry margin."""
        return _fits_within(usage, self._margin * 0.5)

    def reserve_attempt(self, task_index: int, max_usage: Usage) -> Reservation | None:
        """Journal an attempt, or return None if others must be settled first.

        Raises:
            CapReachedError: The attempt does not fit although none is in flight.
        """
        if self._is_capped:
            available = self._get_available()
            if self._in_flight.requests:
                if not _fits_within(
                    max_usage, self._get_in_flight_limit(available) - self._in_flight
                ):
                    return None
            elif not _fits_within(max_usage, available):
                raise CapReachedError(max_usage.count_affordable(available)[1])
        record = self._build_reserve_record(task_index, max_usage)
        self._journal.append_record(record)
        self._in_flight += max_usage
        return Reservation(record["attempt"], task_index, max_usage)

    def reserve_batched(self, task_index: int, max_usage: Usage, token: str, key: str) -> None:
        """Journal request `key` of the provider batch `token`. The caller checks `can_afford`."""
        record = self._build_reserve_record(task_index, max_usage)
        record["batch"] = token
        record["key"] = key
        self._journal.append_record(record)
        self._open_batched(record)

    def settle_reply(
        self,
        task_index: int,
        reservation: Reservation | None,
        paid: Usage,
        role: str,
        key: str,
        reply: Reply,
    ) -> None:
        """Journal a reply. `reservation` is None if it was not sent to a server."""
        record = ReplyRecord(
            kind="reply",
            task=task_index,
            paid=paid.amounts,
            key=key,
            role=role,
            reply=reply.to_record(),
        )
        if reservation:
            record["attempt"] = reservation.attempt
            self._answered += paid
        self._settle_record(record, reservation)

    def settle_check(self, reservation: Reservation, paid: Usage) -> None:
        """Journal an answered attempt that is not scored."""
        record = CheckRecord(
            kind="check",
            task=reservation.task_index,
            paid=paid.amounts,
            attempt=reservation.attempt,
        )
        self._answered += paid
        self._settle_record(record, reservation)

    def settle_fault(self, reservation: Reservation, paid: Usage | None, message: str) -> None:
        """Journal a failed attempt. If `paid` is None, it is charged its worst case."""
        cost = reservation.max_usage if paid is None else paid
        record = FaultRecord(
            kind="fault",
            task=reservation.task_index,
            paid=cost.amounts,
            confirmed=paid is not None,
            message=message,
            attempt=reservation.attempt,
        )
        self._failed += cost
        self._failure_counts += Usage(*map(bool, cost.amounts))
        self._settle_record(record, reservation)

    def _build_reserve_record(self, task_index: int, max_usage: Usage) -> ReserveRecord:
        self._last_attempt += 1
        return ReserveRecord(
            kind="reserve", task=task_index, attempt=self._last_attempt, worst=max_usage.amounts
        )

    def _open_batched(self, record: ReserveRecord) -> None:
        """A batch outlives the process, so its worst case counts as paid until it is settled."""
        reservation = Reservation(record["attempt"], record["task"], Usage(*record["worst"]), True)
        self.open_batches.setdefault(record["batch"], {})[record["key"]] = reservation
        self._charge_accounts(record["task"], reservation.max_usage)

    def _settle_record(self, record: _Settlement, reservation: Reservation | None) -> None:
        if reservation and reservation.is_batched:
            self._charge_accounts(reservation.task_index, reservation.max_usage * -1)
        elif reservation:
            self._in_flight -= reservation.max_usage
        self._charge_record(record)
        self._journal.append_record(record)

    def _charge_record(self, record: _Settlement) -> None:
        is_confirmed = record["kind"] != "fault" or record.get("confirmed", True)
        self._charge_accounts(record["task"], Usage(*record["paid"]), record["kind"], is_confirmed)

    def _charge_accounts(
        self, task_index: int, paid: Usage, kind: str = "reply", is_confirmed: bool = True
    ) -> None:
        for account in (self.total, self.accounts[task_index]):
            account.paid += paid
            if kind == "check":
                account.checks += paid
            if kind == "fault":
                account.failed += paid
            if not is_confirmed:
                account.unconfirmed += paid

    # Forecasts

    def _get_available(self) -> Usage:
        """What may still be paid before the final tests, attempts in flight included."""
        committed = self.total.paid + self.reserved_usage + self._estimate_test_retries()
        return self._hard_caps - committed

    def _get_in_flight_limit(self, available: Usage) -> Usage:
        """A kill loses what is in flight, so that is kept to a share of the remaining margin."""
        margin = self._margin - self.total.failed
        if self.is_shortened or min(margin.amounts) < 0:  # no result is left to preserve
            margin = self._margin
        return margin.minimum(available) * IN_FLIGHT_SHARE

    def _estimate_test_retries(self) -> Usage:
        """Bound the cost of the attempts that will fail in the final tests.

        With `odds` failures per success, the failures before n successes are negative binomial,
        with mean n * odds and variance n * odds * (1 + odds). Each costs a worst case.
        """
        request_count = self.reserved_usage.requests
        if request_count <= 0 or not self._failure_counts.requests:
            return ZERO_USAGE
        amounts = []
        for reserved, failure_count in zip(
            self.reserved_usage.amounts, self._failure_counts.amounts, strict=True
        ):
            odds = failure_count / max(self._answered.requests, request_count)
            mean = request_count * odds
            bound = mean + RETRY_STANDARD_DEVIATIONS * sqrt(mean * (1 + odds))
            amounts.append(ceil(bound * reserved / request_count))
        return Usage(*amounts)

    def _compute_shortfall(self) -> Usage:
        """In each unit whose margin is exceeded: the excess, and the search's own retries."""
        excess = self.total.failed + self._estimate_test_retries() - self._margin
        unused = self._planned - self.reserved_usage - self.logical_usage
        units = zip(
            excess.amounts,
            unused.amounts,
            self._failed.amounts,
            self._answered.amounts,
            strict=True,
        )
        amounts = []
        for unit_excess, unit_unused, failed, answered in units:
            if unit_excess > 0:
                retry_share = failed / (failed + answered) if failed else 0
                amounts.append(ceil(unit_excess + max(unit_unused - unit_excess, 0) * retry_share))
            else:
                amounts.append(0)
        return Usage(*amounts)

    # Resuming

    def _restore_accounts(self) -> None:
        reserves: dict[int, ReserveRecord] = {}
        settled: set[int] = set()
        for record in self._journal.records:
            if record["kind"] == "reserve":
                reserves[record["attempt"]] = record
            elif record["kind"] in ("reply", "fault", "check"):
                self._charge_record(record)
                if "attempt" in record:
                    settled.add(record["attempt"])
        for attempt, reserve in reserves.items():
            if attempt in settled:
                continue
            if "batch" in reserve:
                self._open_batched(reserve)
            else:
                self._charge_accounts(reserve["task"], Usage(*reserve["worst"]), "fault", False)
        self._last_attempt = max(settled | reserves.keys(), default=0)
        if reserves:
            self._charge_unreadable_attempts(reserves, len(settled | reserves.keys()))

    def _charge_unreadable_attempts(
        self, reserves: dict[int, ReserveRecord], readable_count: int
    ) -> None:
        """Charge the attempts that damage removed from the journal, at the largest worst case.

        Attempts are numbered consecutively, so gaps count them. For damage at the end, the count
        is estimated from its size; later numbers skip it, which makes it a gap on the next resume.
        """
        if damage := self._journal.trailing_damage:
            readable_size = sum(len(str(record)) for record in self._journal.records[1:])
            trailing_count = ceil(damage * len(reserves) / readable_size)
            self._last_attempt = max(self._last_attempt, max(reserves) + trailing_count)
        if count := self._last_attempt - readable_count:
            units = zip(*(record["worst"] for record in reserves.values()), strict=True)
            task_index = reserves[max(reserves)]["task"]
            self._charge_accounts(task_index, Usage(*map(max, units)) * count, "fault", False)

    def _restore_cutoffs(self) -> None:
        """A change of the hard caps revokes the cutoffs that no reply has followed."""
        recorded_caps = _serialize_caps(self.caps)
        revocable: list[CutoffRecord] = []
        for record in self._journal.records:
            if record["kind"] == "cutoff":
                revocable.append(record)
            elif record["kind"] == "caps":
                recorded_caps = record["caps"]
                revocable = []
            elif record["kind"] == "reply" and revocable:
                self._recorded_cutoffs += revocable
                revocable = []
        hard_caps = _serialize_caps(self._hard_caps)
        if hard_caps == recorded_caps:
            self._recorded_cutoffs += revocable
        else:
            self._journal.append_record(CapsRecord(kind="caps", caps=hard_caps))


def get_error_cost(error: RequestError) -> Usage | None:
    """Return what a failed attempt cost, or None if that is unknown."""
    return {"nothing": ZERO_USAGE, "a request": Usage(requests=1), "unknown": None}[error.cost]


def _fits_within(usage: Usage, available: Usage) -> bool:
    """Unlike `<=`, this ignores the units in which `usage` is zero."""
    return all(
        amount <= limit or not amount
        for amount, limit in zip(usage.amounts, available.amounts, strict=True)
    )


def _serialize_caps(caps: Usage) -> list[float | None]:
    return [None if amount == inf else amount for amount in caps.amounts]
