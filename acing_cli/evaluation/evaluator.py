"""Evaluation of cases: send their requests through the client, and grade the replies."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from itertools import groupby

from acing_cli.core.budget import UNLIMITED, ZERO_USAGE, Usage, build_cap_exhausted
from acing_cli.core.errors import AcingError, Exhausted
from acing_cli.evaluation.outcome import Outcome, apply_verdict, build_outcome, compute_list_usage
from acing_cli.evaluation.requests import Case, ScoringRequests
from acing_cli.inference.client import ModelClient
from acing_cli.inference.ledger import CapReachedError
from acing_cli.models.base import InProcessModel, Reply, Request
from acing_cli.scoring.metrics import Grade

__all__ = ["Evaluator", "Outcome"]

# The baseline's test stops the run if the unscorable rows exceed both limits.
MAX_UNSCORABLE_COUNT = 3
MAX_UNSCORABLE_SHARE = 0.1


class Evaluator:
    """Turns the cases of one problem into outcomes.

    Attributes:
        unparsed_verdict_count: The judge's replies that held no verdict, and scored 0.
        max_case_usage: The largest maximum usage of a case that a cap has had to allow for.
    """

    def __init__(self, requests: ScoringRequests, client: ModelClient) -> None:
        self._requests = requests
        self._client = client
        self._grader = requests.problem.grader
        self._total_usage = ZERO_USAGE
        self._case_count = 0
        self.unparsed_verdict_count = 0
        self.max_case_usage = ZERO_USAGE

    @property
    def mean_case_usage(self) -> Usage:
        """The mean usage of the cases so far."""
        return Usage(*(amount / max(self._case_count, 1) for amount in self._total_usage.amounts))

    def probe_models(self, case: Case) -> None:
        """Send one request to each remote model, so that a wrong setting costs no more."""
        self._client.probe_model(case.role, self._requests.build_black_box_request(case))
        if self._grader.is_judged:
            request = self._requests.build_judge_request(case.example.targets[0], case.example)
            self._client.probe_model("judge", request, self._explain_missing_verdict)

    def probe_length(self, case: Case) -> None:
        """Send the case with the longest input early, in case it exceeds the model's context."""
        request = self._requests.build_black_box_request(case)
        try:
            if isinstance(self._client.models[case.role], InProcessModel):
                self._client.get_replies(case.role, [request])
            else:  # a server's refusal of this row does not stop the run
                self._client.probe_model(case.role, request)
        except AcingError as error:
            raise type(error)(
                f"{error} That was the longest input: {case.example.origin or 'a row'}, with "
                f"{len(case.example.input):,} characters."
            ) from None

    def evaluate_baseline(self, cases: Sequence[Case]) -> list[Outcome]:
        """Evaluate `cases`, and raise `AcingError` if too many have no answer or no verdict.

        A probe can pass where most rows fail, and any candidate would then seem a gain.
        """
        outcomes = self.evaluate_cases(cases)
        max_count = max(MAX_UNSCORABLE_COUNT, MAX_UNSCORABLE_SHARE * len(cases))
        unanswered = [case for case, each in zip(cases, outcomes, strict=True) if not each.answer]
        requests = [self._requests.build_black_box_request(case) for case in unanswered]
        replies = self._get_replies(unanswered, requests)
        reasons = [
            self._client.models[case.role].explain_missing_answer(request, reply, case.role)
            for case, request, reply in zip(unanswered, requests, replies, strict=True)
        ]
        if len(reasons := list(filter(None, reasons))) > max_count:
            raise AcingError(
                f"{cases[0].role}: on {len(reasons)} of {len(cases)} rows, {reasons[0]}."
            )
        if self._grader.judge and self.unparsed_verdict_count > max_count:
            scale = self._grader.judge.scale
            problem = f"not a score from 1 to {scale}" if scale else "neither yes nor no"
            raise AcingError(
                f"judge: {self.unparsed_verdict_count} of {len(cases)} verdicts were {problem}; "
                "raise judge.max_tokens, or choose another judge."
            )
        return outcomes

    def evaluate_cases(self, cases: Sequence[Case]) -> list[Outcome]:
        """Return an outcome for every case. Their maximum usage must fit within the caps.

        Raises:
            CapReachedError: Failed attempts left too little of a cap for all cases.
        """
        requests = [self._requests.build_black_box_request(case) for case in cases]
        outcomes = self._grade_replies(cases, requests)
        if self._requests.problem.follow_up_cue:
            outcomes = self._request_final_answers(cases, outcomes)
        if self._grader.is_judged:
            outcomes = self._request_verdicts(cases, outcomes)
        self._total_usage = sum((outcome.usage for outcome in outcomes), self._total_usage)
        self._case_count += len(cases)
        return outcomes

    def evaluate_leading_cases(
        self, cases: Sequence[Case]
    ) -> tuple[list[Outcome], Exhausted | None]:
        """Evaluate the longest prefix of `cases` that failed attempts leave enough of a cap for.

        Returns:
            The outcomes, and the reason if they are fewer than the cases.
        """
        reason = None
        while cases:
            try:
                return self.evaluate_cases(cases), reason
            except CapReachedError as error:
                reason = error
                cases = cases[: min(error.reply_count, len(cases) - 1)]
        return [], reason

    def evaluate_within_caps(self, cases: Sequence[Case]) -> tuple[list[Outcome], Exhausted | None]:
        """Evaluate the longest prefix of `cases` that fits in the remaining budget.

        Returns:
            The outcomes, and the reason if they are fewer than the cases.
        """
        if self._client.remaining_budget == UNLIMITED:  # avoids rendering every prompt twice
            return self.evaluate_leading_cases(cases)
        max_usages = [self._requests.estimate_max_usage(case) for case in cases]
        self.max_case_usage = reduce(Usage.maximum, max_usages, self.max_case_usage)
        outcomes: list[Outcome] = []
        # Most replies use far less than their maximum, so each round frees budget for another.
        while (start := len(outcomes)) < len(cases):
            end = start
            remaining_budget = self._client.remaining_budget
            while end < len(cases) and max_usages[end] <= remaining_budget:
                remaining_budget -= max_usages[end]
                end += 1
            if end == start:
                cap = max_usages[start].count_affordable(remaining_budget)[1]
                return outcomes, build_cap_exhausted(cap)
            round_outcomes, reason = self.evaluate_leading_cases(cases[start:end])
            outcomes += round_outcomes
            if reason:
                return outcomes, reason
        return outcomes, None

    def _get_replies(self, cases: Sequence[Case], requests: Sequence[Request]) -> list[Reply]:
        """Return each case's reply from the model of its role, with one call for each role."""
        is_test = all(case.is_test for case in cases)
        replies: dict[int, Reply] = {}
        by_role = sorted(range(len(cases)), key=lambda index: cases[index].role)
        for role, group in groupby(by_role, key=lambda index: cases[index].role):
            indices = list(group)
            try:
                role_replies = self._client.get_replies(
                    role, [requests[index] for index in indices], is_test=is_test
                )
            except CapReachedError as error:
                error.reply_count = indices[error.reply_count]
                raise
            replies.update(zip(indices, role_replies, strict=True))
        return [replies[index] for index in range(len(cases))]

    def _grade_replies(self, cases: Sequence[Case], requests: Sequence[Request]) -> list[Outcome]:
        replies = self._get_replies(cases, requests)
        models = self._client.models
        return [
            build_outcome(self._grader, case.example, models[case.role], request, reply)
            for case, request, reply in zip(cases, requests, replies, strict=True)
        ]

    def _request_final_answers(
        self, cases: Sequence[Case], reasonings: list[Outcome]
    ) -> list[Outcome]:
        requests = [
            self._requests.build_follow_up_request(case, reasoning.reply)
            for case, reasoning in zip(cases, reasonings, strict=True)
        ]
        outcomes = self._grade_replies(cases, requests)
        return [
            replace(outcome, usage=reasoning.usage + outcome.usage)
            for reasoning, outcome in zip(reasonings, outcomes, strict=True)
        ]

    def _request_verdicts(self, cases: Sequence[Case], outcomes: list[Outcome]) -> list[Outcome]:
        judge = self._grader.judge
        assert judge, "task.metric is not judge"
        indices = [index for index, outcome in enumerate(outcomes) if outcome.answer]
        judge_cases = [replace(cases[index], role="judge") for index in indices]
        requests = [
            self._requests.build_judge_request(outcomes[index].answer, cases[index].example)
            for index in indices
        ]
        for index, reply in zip(indices, self._get_replies(judge_cases, requests), strict=True):
            if (grade := judge.parse_verdict(reply.text)) is None:
                self.unparsed_verdict_count += 1
                grade = Grade(0.0, "The judge gave no verdict.")
            usage = compute_list_usage(self._client.models["judge"], reply)
            example = cases[index].example
            outcomes[index] = apply_verdict(outcomes[index], self._grader, example, grade, usage)
        return outcomes

    def _explain_missing_verdict(self, reply: Reply) -> str | None:
        judge = self._grader.judge
        if judge is None or judge.parse_verdict(reply.text) is not None:
            return None
        return (
            f"asked for {judge.verdict_format}, the judge replied {reply.text[:80]!r}; choose "
            "another judge"
        )
