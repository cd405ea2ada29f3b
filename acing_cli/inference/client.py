"""The one way to a reply: from the journal, else from the cache, else from the model."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import accumulate

from acing_cli.core.budget import ZERO_USAGE, Usage
from acing_cli.core.errors import AcingError, Paused
from acing_cli.core.text import clip_text
from acing_cli.inference.batches import BatchSender
from acing_cli.inference.drift import DriftTest, Repeatability, is_same_answer
from acing_cli.inference.ledger import Account, CapReachedError
from acing_cli.inference.reply_store import CacheEntry
from acing_cli.inference.request_queue import RequestQueue
from acing_cli.inference.session import InferenceSession, RemoteRole, WorkerGroup
from acing_cli.inference.validation import ReplyValidator, check_input_tokens
from acing_cli.models.base import InProcessModel, Reply, Request
from acing_cli.storage.records import ProbeRecord, RepeatsRecord

MAX_NAMED_ROWS = 5
MAX_QUOTED_ERROR_BYTES = 300


class ModelClient:
    """One task's access to the models of a run.

    Its methods may be called from several threads. Under a cap, call `get_replies` from one
    thread only, because the order of the logical counts decides where the search stops.

    Attributes:
        logical_usage: Each of this task's requests once, wherever its reply came from.
        reply_counts: For each role, the requests, the tokens and the irregular replies.
        served_models: For each role, the model names that the replies state.
    """

    def __init__(self, session: InferenceSession, task_index: int) -> None:
        self.task_index = task_index
        self.models = session.models
        self.journal = session.journal
        self.cache = session.cache
        self.ledger = session.ledger
        self.set_status = session.set_status
        self.logical_usage = ZERO_USAGE
        self.reply_counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self.served_models: defaultdict[str, set[str]] = defaultdict(set)
        self._session = session
        self._store = session.store
        self._counted_keys: set[str] = set()
        self._row_errors: defaultdict[str, dict[str, str]] = defaultdict(dict)  # by role, origin
        self._stale_roles: set[str] = set()

    @property
    def remaining_budget(self) -> Usage:
        """The logical usage that the search may still incur."""
        return self.ledger.remaining_budget

    @property
    def account(self) -> Account:
        """What was sent for this task. Reading it ends any prefetch, so that it is complete."""
        for group in self._session.get_prefetches():
            group.stop(Paused("The prefetch was cancelled."))
            self._session.wait_for_workers(group)
        return self.ledger.accounts[self.task_index]

    def get_replies(
        self,
        role: str,
        requests: Sequence[Request],
        validator: ReplyValidator | None = None,
        is_test: bool = False,
    ) -> list[Reply]:
        """Return a reply to each request, and count each distinct request once.

        A request that fails while others succeed gets a refusal whose `error` is set.

        Args:
            role: A key of `models`.
            requests: Under a cap, their worst case must fit in the budget.
            validator: Can stop the run on a fresh reply, or reject a cached one.
            is_test: Whether the replies decide a verdict. A provider's batch API may then serve
                them, and the cache may not if the model is too noisy to be verified.

        Raises:
            CapReachedError: Failed attempts left no room for all requests. Nothing is counted.
            Paused: The server keeps failing.
            AcingError: A setting or the account must be changed.
        """
        keys = [self._store.compute_key(role, request) for request in requests]
        requests_by_key = dict(zip(keys, requests, strict=True))
        self._fetch_missing(role, keys, requests_by_key, validator, is_test=is_test)
        self._count_replies(role, requests_by_key)
        return [self._store.replies[key] for key in keys]

    def probe_model(
        self, role: str, request: Request, validator: ReplyValidator | None = None
    ) -> Reply | None:
        """Try a remote model with one request, so that a wrong setting costs no more.

        Returns:
            The reply; or None for an in-process model, or if the request failed before any other
            succeeded. Later requests then show whether the row or the server is the cause.
        """
        model = self.models[role]
        if role not in self._session.remote_roles:
            return None

        def validate_reply(reply: Reply) -> str | None:
            reason = model.explain_missing_answer(request, reply, role)
            return reason or (validator(reply) if validator and not reply.is_empty else None)

        self.set_status(f"probing {model.model}")
        key = self._store.compute_key(role, request)
        record = ProbeRecord(kind="probe", task=self.task_index, key=key)
        if self.journal.has_progress and record in self.journal.get_records("probe"):
            return None
        self._fetch_missing(role, [key], {key: request}, validate_reply, is_probe=True)
        if key not in self._store.replies:
            self.journal.append_record(record)
            return None
        self._count_replies(role, {key: request})
        return self._store.replies[key]

    def prefetch_replies(self, role: str, requests: Sequence[Request]) -> bool:
        """Start sending `requests` in the background, for a later `get_replies`.

        This changes no logical count, and errors are left for `get_replies` to meet again.

        Returns:
            False, with nothing sent, if the model is in-process or the requests draw on a cap.
        """
        remote = self._session.remote_roles.get(role)
        if not remote or any(
            self.ledger.is_capped(remote.model.estimate_max_usage(request)) for request in requests
        ):
            return False
        requests_by_key = {self._store.compute_key(role, request): request for request in requests}
        for group in self._session.get_prefetches():
            for key in group.keys:
                requests_by_key.pop(key, None)
        self._accept_cached(role, self._select_missing(requests_by_key), None, is_test=False)
        if missing := self._select_missing(requests_by_key):
            queue = RequestQueue(self._session, self.task_index, remote, missing, is_prefetch=True)
            self._start_workers(queue, missing, is_prefetch=True)
        return True

    def measure_repeatability(self, role: str, requests: Sequence[Request]) -> Repeatability | None:
        """Send some of the answered `requests` again, and compare the replies.

        These checks are paid, within the caps, but not logical. A resumed run gets the recorded
        result. Returns None for an in-process model.
        """
        remote = self._session.remote_roles.get(role)
        if not remote:
            return None
        records: list[RepeatsRecord] = self.journal.get_records("repeats")
        record = next(
            (each for each in records if (each["task"], each["role"]) == (self.task_index, role)),
            None,
        )
        if record is None:
            record = self._repeat_requests(remote, requests)
            self.journal.append_record(record)
        if record["changed"]:
            remote.drift_tests.clear()
            self._store.start_cohort(role)
        return Repeatability(record["compared"], record["differing"], record["changed"])

    def get_notes(self) -> list[str]:
        """Return the result's notes on refused rows, failed attempts and stale cache entries."""
        notes = []
        for role, errors in self._row_errors.items():
            origins = sorted(filter(None, errors))
            rows = "; ".join(origins[:MAX_NAMED_ROWS])
            if len(origins) > MAX_NAMED_ROWS:
                rows += f"; and {len(origins) - MAX_NAMED_ROWS:,} more"
            last_line = next(iter(errors.values())).strip().rpartition("\n")[2]
            notes.append(
                f"Some {role} requests failed while others succeeded, and count as refusals"
                f"{f' ({rows})' if rows else ''}. "
                f"The first error: {clip_text(last_line, MAX_QUOTED_ERROR_BYTES).rstrip('.')}."
            )
        if failed_count := self.account.failed.requests:
            notes.append(
                f"Requests that failed or were interrupted, and were sent again: {failed_count:,}."
            )
        if self.ledger.is_shortened:
            notes.append(
                "Failed requests exceeded the tenth of the cap that is kept for retries, "
                "which left less for the search."
            )
        notes += (
            f"Cached {role} replies differ from what the model now returns, and were not used."
            for role in sorted(self._stale_roles)
        )
        return notes

    # Fetching

    def _fetch_missing(
        self,
        role: str,
        keys: list[str],
        requests: Mapping[str, Request],
        validator: ReplyValidator | None,
        is_test: bool = False,
        is_probe: bool = False,
    ) -> None:
        """Add the replies to `requests` to the store. `keys` has one entry for each of the call."""
        session = self._session
        self.ledger.replay_cutoff(requests)
        for group in session.get_prefetches():
            if not requests.keys().isdisjoint(group.keys):
                session.wait_for_workers(group)
        if not (missing := self._select_missing(requests)):
            return
        remote = session.remote_roles.get(role)
        batch_sender = remote and BatchSender(session, self.task_index, remote, validator)
        try:
            if batch_sender and self.ledger.open_batches:
                batch_sender.collect_open_batches(requests)
            self._accept_cached(role, self._select_missing(missing), validator, is_test)
            if not (missing := self._select_missing(missing)):
                return
            if not (remote and batch_sender):
                self._generate_replies(role, missing, validator)
                return
            if is_test and remote.model.uses_batches:
                batch_sender.send_requests(missing)
                missing = self._select_missing(missing)
            queue = RequestQueue(
                session,
                self.task_index,
                remote,
                missing,
                validator,
                is_probe=is_probe,
                test_size=len(requests) if is_test else None,
            )
            self._run_queue(queue, missing)
        except CapReachedError as error:
            index = next(i for i, key in enumerate(keys) if key not in self._store.replies)
            with session.condition:
                raise self.ledger.record_cutoff(error.cap, keys[index], index) from None
        finally:
            self.journal.sync()

    def _select_missing(self, requests: Mapping[str, Request]) -> dict[str, Request]:
        return {key: request for key, request in requests.items() if key not in self._store.replies}

    def _generate_replies(
        self, role: str, requests: Mapping[str, Request], validator: ReplyValidator | None
    ) -> None:
        model = self.models[role]
        assert isinstance(model, InProcessModel)
        session = self._session
        keys = list(requests)
        replies = model.generate_replies(list(requests.values()))
        for reply_count, (index, reply) in enumerate(replies, 1):
            key = keys[index]
            if reason := session.validate_reply(role, key, requests[key], reply, validator):
                raise AcingError(f"{role}: {reason}.")
            session.accept_reply(self.task_index, role, key, reply, model.compute_paid_usage(reply))
            session.share_reply(role, key, reply)
            session.show_progress(f"{reply_count}/{len(keys)}")

    def _run_queue(self, queue: RequestQueue, requests: Mapping[str, Request]) -> None:
        self._session.wait_for_workers(self._start_workers(queue, requests))
        if queue.error:
            raise queue.error

    def _start_workers(
        self, queue: RequestQueue, requests: Mapping[str, Request], is_prefetch: bool = False
    ) -> WorkerGroup:
        role = queue.role
        if not role.health.has_answered:
            role.model.check_ready(role.name)
        job = partial(self._send_with_retries, queue)
        count = min(role.model.concurrency, len(requests))
        return self._session.start_workers(job, count, requests.keys(), queue.stop, is_prefetch)

    def _send_with_retries(self, queue: RequestQueue) -> None:
        """A worker's loop. The queue hands a failed request out again when its retry is due."""
        role = queue.role
        try:
            while attempt := queue.start_attempt():
                outcome: Reply | BaseException
                try:
                    outcome = role.model.send_request(attempt.request, role.name)
                except BaseException as error:
                    outcome = error
                if reply := queue.record_outcome(attempt, outcome):
                    self._session.share_reply(role.name, attempt.pending.key, reply)
        except BaseException as error:
            queue.stop(error)

    def _count_replies(self, role: str, requests: Mapping[str, Request]) -> None:
        model = self.models[role]
        remote = self._session.remote_roles.get(role)
        with self._session.condition:
            usage = ZERO_USAGE
            for key, request in requests.items():
                if key in self._counted_keys:
                    continue
                self._counted_keys.add(key)
                reply = self._store.replies[key]
                usage += model.compute_usage(reply)
                _add_reply_counts(self.reply_counts[role], reply)
                if reply.finish != "refused":  # a filter answers in the requested model's name
                    self.served_models[role].add(reply.model)
                if reply.error:
                    self._row_errors[role].setdefault(request.origin, reply.error)
                if remote:
                    remote.health.record_reply(request, reply)
            self.logical_usage += usage
            self.ledger.add_logical_usage(usage)

    # Verifying stored replies

    def _accept_cached(
        self,
        role: str,
        requests: Mapping[str, Request],
        validator: ReplyValidator | None,
        is_test: bool,
    ) -> None:
        """Journal the cached replies to `requests` that are valid and still representative."""
        remote = self._session.remote_roles.get(role)
        cohorts: defaultdict[str, dict[str, Reply]] = defaultdict(dict)
        for key, request in requests.items():
            entry = self._store.read_cache(role, key)
            if entry and self._is_valid_entry(role, request, entry, validator):
                self._store.pin_provider(role, entry.reply)
                cohorts[entry.cohort][key] = entry.reply
        for cohort, cached in cohorts.items():
            # A stale proposal cannot bias a score.
            if remote and role != "decoder":
                cached = self._verify_cohort(remote, cohort, cached, requests, validator, is_test)
            for key, reply in cached.items():
                if self._store.has_pinned_source(role, reply):
                    self._session.accept_reply(self.task_index, role, key, reply)

    def _is_valid_entry(
        self, role: str, request: Request, entry: CacheEntry, validator: ReplyValidator | None
    ) -> bool:
        remote = self._session.remote_roles.get(role)
        checks_input_tokens = remote and remote.model.checks_input_tokens
        return self._store.has_pinned_source(role, entry.reply) and not (
            (validator and validator(entry.reply))
            or (checks_input_tokens and check_input_tokens(role, request, entry.reply))
        )

    def _verify_cohort(
        self,
        role: RemoteRole,
        cohort: str,
        cached: dict[str, Reply],
        requests: Mapping[str, Request],
        validator: ReplyValidator | None,
        is_test: bool,
    ) -> dict[str, Reply]:
        """Return the `cached` replies that may be used. Journal fresh ones for any others sent."""
        test = role.drift_tests[cohort]

        def resend_requests(keys: list[str], is_repeat: bool) -> Mapping[str, Reply]:
            if is_repeat:  # a first check costs what the cache hit saves, but a second does not
                usages = (role.model.compute_usage(cached[key]) for key in keys)
                totals = list(accumulate(usages, initial=role.check_overhead))
                keys = keys[: sum(map(self.ledger.fits_margin, totals[1:]))]
                role.check_overhead = totals[len(keys)]
            return self._send_checks(role, {key: requests[key] for key in keys}, validator)

        fresh = test.compare_replies(cached, resend_requests)
        if test.has_changed:
            self._stale_roles.add(role.name)
        elif test.has_changed is not None:
            self._store.join_cohort(role.name, cohort)
        is_trusted = test.has_changed is False and not (is_test and test.is_noisy)
        trusted = dict(cached) if is_trusted else {}
        for key, reply in fresh.items():
            is_confirmed = test.has_changed is None and is_same_answer(reply, cached[key])
            is_usable = is_confirmed or key in trusted
            if is_usable and self._store.has_pinned_source(role.name, cached[key]):
                trusted[key] = cached[key]
            else:
                trusted.pop(key, None)
                self._session.accept_reply(self.task_index, role.name, key, reply)
                self._session.share_reply(role.name, key, reply)
        return trusted

    def _repeat_requests(self, role: RemoteRole, requests: Sequence[Request]) -> RepeatsRecord:
        requests_by_key = {self._store.compute_key(role.name, each): each for each in requests}
        replies = {key: self._store.replies.get(key) for key in requests_by_key}
        stored = {key: r for key, r in replies.items() if r and not (r.error or r.is_suspect)}

        def resend_requests(keys: list[str], is_repeat: bool) -> Mapping[str, Reply]:
            totals = accumulate(role.model.compute_usage(stored[key]) for key in keys)
            keys = keys[: sum(map(self.ledger.can_spare, totals))]
            return self._send_checks(role, {key: requests_by_key[key] for key in keys}, None)

        tests = list(role.drift_tests.values())
        is_fully_cached = self.ledger.total.paid == self.ledger.total.checks
        has_changed = False
        if not (is_fully_cached and tests):  # else this process has just made the same test
            self.set_status("checking repeatability")
            tests = [DriftTest()]
            tests[0].compare_replies(stored, resend_requests)
            has_changed = tests[0].conclude_test()
        return RepeatsRecord(
            kind="repeats",
            task=self.task_index,
            role=role.name,
            compared=sum(test.compared_count for test in tests),
            differing=sum(test.differing_count for test in tests),
            changed=has_changed,
        )

    def _send_checks(
        self, role: RemoteRole, requests: Mapping[str, Request], validator: ReplyValidator | None
    ) -> dict[str, Reply]:
        """Return fresh replies to those `requests` that the caps allow."""
        queue = RequestQueue(
            self._session, self.task_index, role, requests, validator, is_check=True, is_probe=True
        )
        with suppress(CapReachedError):
            self._run_queue(queue, requests)
        return {key: queue.replies[key] for key in requests if key in queue.replies}


def _add_reply_counts(counts: Counter[str], reply: Reply) -> None:
    counts["requests"] += 1
    counts["input_tokens"] += reply.input_tokens
    counts["output_tokens"] += reply.output_tokens
    counts["empty"] += reply.finish != "refused" and reply.is_empty
    counts["truncated"] += reply.finish == "truncated"
    counts["refused"] += reply.finish == "refused"
    counts["unmetered"] += not reply.metered
