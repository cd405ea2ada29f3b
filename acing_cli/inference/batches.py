"""Requests through a provider's batch API, journalled so that a killed run never pays twice.

Each request is reserved under a random token before its batch is submitted. A resumed run finds
the batch by its journalled ID or, if it was killed before that was written, by the token.
"""

import time
import uuid
from collections.abc import Callable, Mapping
from functools import partial
from itertools import batched, count, takewhile

from acing_cli.core.budget import ZERO_USAGE
from acing_cli.core.errors import AcingError
from acing_cli.inference.concurrency import compute_backoff
from acing_cli.inference.failures import Failure, ModelHealth
from acing_cli.inference.ledger import Reservation
from acing_cli.inference.session import InferenceSession, RemoteRole
from acing_cli.inference.validation import ReplyValidator
from acing_cli.models.base import Reply, Request, RequestError
from acing_cli.storage.records import BatchRecord

MIN_POLL_SECONDS = 0.02


class BatchSender:
    """Submits and collects the batches of one call.

    Requests that fail in a batch, or do not fit under a cap, are left without a reply.
    """

    def __init__(
        self,
        session: InferenceSession,
        task_index: int,
        role: RemoteRole,
        validator: ReplyValidator | None,
    ) -> None:
        self._session = session
        self._ledger = session.ledger
        self._task_index = task_index
        self._role = role
        self._model = role.model
        self._validator = validator

    def collect_open_batches(self, requests: Mapping[str, Request]) -> None:
        """Wait for the batches of an earlier process that hold any of `requests`."""
        batch_ids = {
            record["token"]: record["id"] for record in self._session.journal.get_records("batch")
        }
        for token, reservations in list(self._ledger.open_batches.items()):
            if reservations.keys().isdisjoint(requests):
                continue
            find_batch = partial(self._model.find_batch, token, self._role.name)
            if batch_id := batch_ids.get(token) or self._call_with_retries(find_batch):
                self._collect_batch(token, batch_id, requests)
                continue
            with self._session.condition:
                for reservation in self._ledger.open_batches.pop(token).values():
                    self._ledger.settle_fault(reservation, ZERO_USAGE, "never submitted")

    def send_requests(self, requests: Mapping[str, Request]) -> None:
        """Submit the leading `requests` that the caps allow, and wait for their replies."""
        batch_ids = {}
        for keys in batched(requests, self._model.max_batch_size):
            token = uuid.uuid4().hex
            reserved_keys = list(takewhile(partial(self._reserve_request, token, requests), keys))
            if reserved_keys:
                batch_ids[token] = self._submit_batch(
                    token, {k: requests[k] for k in reserved_keys}
                )
            if len(reserved_keys) < len(keys):
                break
        for token, batch_id in batch_ids.items():
            self._collect_batch(token, batch_id, requests)

    def _reserve_request(self, token: str, requests: Mapping[str, Request], key: str) -> bool:
        max_usage = self._model.estimate_max_usage(requests[key])
        with self._session.condition:
            if is_affordable := self._ledger.can_afford(max_usage):
                self._ledger.reserve_batched(self._task_index, max_usage, token, key)
        return is_affordable

    def _submit_batch(self, token: str, requests: Mapping[str, Request]) -> str:
        role_name = self._role.name
        store = self._session.store
        routed = {key: store.route_request(role_name, each) for key, each in requests.items()}
        attempt_numbers = count()

        def submit_once() -> str:
            # An attempt that failed may still have created the batch.
            batch_id = self._model.find_batch(token, role_name) if next(attempt_numbers) else None
            return batch_id or self._model.submit_batch(routed, role_name, token)

        self._session.journal.sync()
        batch_id = self._call_with_retries(submit_once)
        self._session.journal.append_record(BatchRecord(kind="batch", token=token, id=batch_id))
        self._session.journal.sync()
        return batch_id

    def _collect_batch(self, token: str, batch_id: str, requests: Mapping[str, Request]) -> None:
        reservations = self._ledger.open_batches[token]
        known_requests = {key: requests[key] for key in reservations if key in requests}
        collect = partial(self._model.collect_batch, batch_id, known_requests, self._role.name)
        poll_count = 0
        while (results := self._call_with_retries(collect)) is None:
            poll_count += 1
            self._session.show_progress(f"(waiting for batch {batch_id})")
            time.sleep(compute_backoff(max(self._model.retry_wait, MIN_POLL_SECONDS), poll_count))
        reasons = [
            self._settle_result(key, known_requests.get(key), results.get(key), reservation)
            for key, reservation in self._ledger.open_batches.pop(token).items()
        ]
        self._session.journal.sync()
        self._model.delete_batch_files(batch_id, self._role.name)
        if reason := next(filter(None, reasons), None):
            raise AcingError(f"{self._role.name}: {reason}.")

    def _settle_result(
        self,
        key: str,
        request: Request | None,
        result: Reply | RequestError | None,
        reservation: Reservation,
    ) -> str | None:
        """Journal one result, and return the reason to stop the run if it gives one."""
        session = self._session
        role_name = self._role.name
        with session.condition:
            if request is None or result is None:
                self._ledger.settle_fault(reservation, None, "missing from the batch's results")
                return None
            if isinstance(result, RequestError):
                failure = Failure.from_error(result, self._model.model)
                self._ledger.settle_fault(reservation, failure.paid, failure.message)
                return None
            paid = self._model.compute_paid_usage(result)
            reason = session.validate_reply(role_name, key, request, result, self._validator)
            if reason or result.is_suspect:
                message = reason or Failure.from_empty_reply(result, paid).message
                self._ledger.settle_fault(reservation, paid, message)
                return reason
            session.accept_reply(self._task_index, role_name, key, result, paid, reservation)
        session.share_reply(role_name, key, result)
        return None

    def _call_with_retries[Value](self, function: Callable[[], Value]) -> Value:
        """Call an endpoint of the batch API, which is not charged, until it succeeds."""
        health = ModelHealth(self._role.name, self._model.retry_wait)
        health.has_answered = True
        while True:
            start_time = time.monotonic()
            try:
                return function()
            except RequestError as error:
                if not error.is_retryable:
                    raise AcingError(f"{self._role.name}: {error}.") from None
                failure = Failure.from_error(error, self._model.model)
            health.record_failure(failure, start_time, time.monotonic(), is_control=True)
            backoff = compute_backoff(self._model.retry_wait, health.failed_round_count)
            time.sleep(max(backoff, failure.retry_after or 0))
