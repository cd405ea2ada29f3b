"""Evaluating cases on stored replies alone, which sends and charges nothing."""

from collections.abc import Mapping, Sequence
from typing import Any

from acing_cli.evaluation.evaluator import Evaluator, Outcome
from acing_cli.evaluation.requests import Case, ScoringRequests
from acing_cli.inference.client import ModelClient
from acing_cli.inference.session import InferenceSession
from acing_cli.models.base import Reply, Request
from acing_cli.runs.plan import Plan

ReplyRecords = Mapping[str, Mapping[str, Any]]  # by request key


class _MissingReplyError(Exception):
    pass


class StoredReplyClient(ModelClient):
    """Answers only from `records`. `used_records` collects those that were asked for."""

    def __init__(self, session: InferenceSession, plan: Plan, records: ReplyRecords) -> None:
        super().__init__(session, task_index=0)
        self._records = records
        self._evaluator = Evaluator(ScoringRequests(plan.problem, plan.models), self)
        self.used_records: dict[str, Mapping[str, Any]] = {}

    def get_replies(
        self, role: str, requests: Sequence[Request], *arguments: Any, **options: Any
    ) -> list[Reply]:
        """Return the stored reply to each request. Options for sending do not apply."""
        keys = [self._store.compute_key(role, request) for request in requests]
        if not all(key in self._records for key in keys):
            raise _MissingReplyError
        self.used_records |= {key: self._records[key] for key in keys}
        return [Reply.from_record(self._records[key]) for key in keys]

    def evaluate_stored(self, cases: Sequence[Case]) -> list[Outcome] | None:
        """Grade `cases` with the current metric. Return None if a reply is not stored."""
        try:
            return self._evaluator.evaluate_cases(cases)
        except _MissingReplyError:
            return None
