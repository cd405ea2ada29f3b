"""The sizes and limits of a run and its maximum usage, computed before any request."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from heapq import nlargest
from math import inf
from statistics import median

from acing_cli.core.budget import (
    DRAWS_PER_QUERY,
    INITIAL_DRAW_QUERIES,
    QUERY_SIZE,
    RETRY_SHARE,
    ZERO_USAGE,
    Budget,
    Usage,
)
from acing_cli.core.errors import AcingError
from acing_cli.core.text import count_bytes
from acing_cli.datasets.example import Example, Splits
from acing_cli.datasets.splits import MIN_ROWS_PER_SPLIT
from acing_cli.evaluation.requests import Case, ScoringRequests
from acing_cli.inference.drift import MAX_CHECK_REQUESTS
from acing_cli.models.base import RemoteModel
from acing_cli.optimizers.base import GivenInstruction, JointOptimizer, Optimizer
from acing_cli.prompts.prompt import Prompt
from acing_cli.runs.model_roles import ModelsByRole, get_baseline_role
from acing_cli.scoring.intervals import compute_min_detectable_gain
from acing_cli.scoring.objectives import Ball
from acing_cli.search.proposer import estimate_max_draw_usage
from acing_cli.tasks.problem import Problem

TEST_SHARE = 0.5  # of each cap, at most
MIN_MEANINGFUL_TEST_SIZE = 30
LONG_INPUT_BYTES = 4000  # a shorter input fits any model's context
OUTLIER_LENGTH_RATIO = 4  # to the median input
MAX_OUTLIER_SHARE = 0.05  # of a cap, for one score of a validation row


@dataclass(frozen=True)
class Plan:
    """What one task of a run will do."""

    problem: Problem  # with its tests cut to what the caps allow
    loaded_splits: Splits  # before any cut
    models: ModelsByRole
    optimizer: Optimizer
    is_joint: bool  # searched together with a suite's other tasks
    initial_prompt: Prompt  # the user's, or the one that a `GivenInstruction` tests
    query_limit: int
    draw_limit: int | None  # None where a cap sizes the search
    assured_queries: int  # if every reply and prompt has its maximum length
    assured_candidates: int
    max_draw_usage: Usage
    max_test_usage: Usage  # of the baseline and the winner
    max_winner_test_usage: Usage
    test_budget: Usage
    longest_case: Case | None  # probed first, since it might not fit the black box
    max_usage: Usage  # of this task, if no cap ended its search
    task_caps: Usage  # this task's share of `caps`
    caps: Usage

    @property
    def is_search(self) -> bool:
        """Whether the winner is unknown in advance."""
        return not isinstance(self.optimizer, GivenInstruction)

    @property
    def robustness(self) -> Ball | None:
        """The weightings of this task's groups that decide its winner and its verdict."""
        return None if self.is_joint else self.optimizer.robustness

    def get_notes(self, final_test_size: int | None = None) -> list[str]:
        """Return notes on the data and the test: before the run, or given its final test size."""
        notes = list(self.problem.notes)
        size = final_test_size or len(self.problem.splits.test)
        if size < (loaded_size := len(self.loaded_splits.test)):
            extension = " at the worst case; it grows back as far as replies are shorter"
            can_grow = self.problem.overflow_test and not final_test_size
            notes.append(
                f"The cap shrinks the test from {loaded_size:,} examples to {size:,}"
                f"{extension if can_grow else ''}."
            )
        if size < MIN_MEANINGFUL_TEST_SIZE:
            notes.append(
                f"{size} test examples are too few for a meaningful test: only a gain of about "
                f"{compute_min_detectable_gain(size):.2f} is detectable."
            )
        return notes


def make_plan(
    problem: Problem, models: ModelsByRole, optimizer: Optimizer, budget: Budget, task_count: int
) -> Plan:
    """Plan one task within its equal share of the caps.

    Raises:
        AcingError: The budget cannot pay for one candidate and its test.
    """
    problem = optimizer.prepare_problem(problem)
    loaded_splits = problem.splits
    caps = budget.caps * (1 / task_count)
    usable_caps = caps * (1 - RETRY_SHARE)
    initial_prompt = _get_initial_prompt(optimizer, problem)
    is_search = not isinstance(optimizer, GivenInstruction)
    longest_prompt = optimizer.build_longest_prompt(problem)
    longest_winner = longest_prompt if is_search else initial_prompt
    if caps.limits_tokens:
        problem = _drop_unaffordable_validation(problem, models, longest_prompt, caps)
    requests = ScoringRequests(problem, models)

    # Some optimisers choose their examples, so a query can consist of the longest ones.
    longest_examples = nlargest(QUERY_SIZE, problem.splits.validation, key=_count_input_bytes)
    case_usages = [requests.estimate_max_usage(Case(longest_prompt, e)) for e in longest_examples]
    query_usage = sum(case_usages, ZERO_USAGE)
    draw_usage = ZERO_USAGE
    if "decoder" in models:
        draw_usage = estimate_max_draw_usage(problem, models["decoder"], optimizer.rewriting)
    query_limit = 1
    draw_limit = None
    min_search_usage = query_usage
    if is_search:
        query_limit, draw_limit = budget.get_search_limits(
            query_usage.count_affordable(caps)[0] < inf
        )
        min_query_count = 1 + any(initial_prompt.texts.values())
        if query_limit < min_query_count and optimizer.scores_initial_prompt:
            raise AcingError(
                "budget.queries=1 scores only your own prompt, and leaves no query for a "
                "challenger; raise budget.queries, or use optimizer=fixed."
            )
        # The tokens of these queries are known only from their replies.
        min_search_usage = draw_usage + Usage(query_usage.requests * min_query_count)

    longest_case = _find_longest_case(problem, models)
    probe_usage = _estimate_probe_usage(requests, longest_case)
    test_budget = (caps * TEST_SHARE).minimum(usable_caps - probe_usage - min_search_usage)
    problem, baseline_usage, winner_usage = _fit_tests(
        requests, longest_winner, is_search, test_budget, caps
    )
    fixed_usage = probe_usage + baseline_usage + winner_usage
    affordable_queries = (query_usage + draw_usage).count_affordable(usable_caps - fixed_usage)[0]
    assured_queries = int(min(affordable_queries, query_limit))

    max_draws = draw_limit or DRAWS_PER_QUERY * (query_limit + INITIAL_DRAW_QUERIES)
    # An optimiser that chooses its examples gets twenty for a query, even from a smaller pool.
    search_usage = case_usages[0] * (QUERY_SIZE * query_limit) if is_search else query_usage
    search_usage += draw_usage * max_draws
    if budget.requests:
        search_usage = search_usage.minimum(draw_usage.maximum(case_usages[0]) * budget.requests)
    extension_usage = _estimate_extension_usage(problem, models, longest_winner)
    check_usage = _estimate_check_usage(models, case_usages[0], baseline_usage + winner_usage)
    return Plan(
        problem=problem,
        loaded_splits=loaded_splits,
        models=models,
        optimizer=optimizer,
        is_joint=isinstance(optimizer, JointOptimizer) and task_count > 1,
        initial_prompt=initial_prompt,
        query_limit=query_limit,
        draw_limit=draw_limit,
        assured_queries=assured_queries,
        assured_candidates=optimizer.estimate_candidate_count(assured_queries, max_draws),
        max_draw_usage=draw_usage,
        max_test_usage=baseline_usage + winner_usage,
        max_winner_test_usage=winner_usage,
        test_budget=test_budget,
        longest_case=longest_case,
        max_usage=fixed_usage + search_usage + extension_usage + check_usage,
        task_caps=caps,
        caps=budget.caps,
    )


def _get_initial_prompt(optimizer: Optimizer, problem: Problem) -> Prompt:
    if not isinstance(optimizer, GivenInstruction):
        return problem.initial_prompt
    prompt = problem.to_prompt(optimizer.get_initial_instruction(problem))
    if problem.apply_constraints(prompt) != prompt:
        raise AcingError(
            "The prompt to test exceeds task.max_instruction_bytes, or lacks one of this task's "
            "components, kept passages or placeholders."
        )
    return prompt


def _count_input_bytes(example: Example) -> int:
    return count_bytes(example.input)


def _get_outlier_threshold(examples: Sequence[Example]) -> float:
    return max(LONG_INPUT_BYTES, OUTLIER_LENGTH_RATIO * median(map(_count_input_bytes, examples)))


def _drop_unaffordable_validation(
    problem: Problem, models: ModelsByRole, prompt: Prompt, caps: Usage
) -> Problem:
    """Remove the outliers that would use up a cap, since every candidate may be scored on them."""
    requests = ScoringRequests(problem, models)
    threshold = _get_outlier_threshold(problem.splits.validation)
    kept: list[Example] = []
    dropped: list[Example] = []
    for example in problem.splits.validation:
        is_affordable = _count_input_bytes(example) <= threshold or (
            requests.estimate_max_usage(Case(prompt, example)) <= caps * MAX_OUTLIER_SHARE
        )
        (kept if is_affordable else dropped).append(example)
    if not dropped:
        return problem
    note = (
        f"Validation rows that are too long for the cap, and are not scored: {len(dropped):,}, "
        f"such as {dropped[0].origin or 'one'} with {_count_input_bytes(dropped[0]):,} bytes."
    )
    splits = replace(problem.splits, validation=kept)
    return replace(problem, splits=splits, notes=[*problem.notes, note])


def _find_longest_case(problem: Problem, models: ModelsByRole) -> Case | None:
    """Return the longest validation case, if it is long. The baseline's test covers test rows."""
    example = max(problem.splits.validation, key=_count_input_bytes)
    is_long = _count_input_bytes(example) > LONG_INPUT_BYTES
    if is_long and isinstance(models["black_box"], RemoteModel):
        return Case(problem.baseline_prompt, example)
    return None


def _estimate_probe_usage(requests: ScoringRequests, longest_case: Case | None) -> Usage:
    """Return the usage of the probes that are not part of the baseline's test."""
    problem = requests.problem
    usage = requests.estimate_max_usage(longest_case) if longest_case else ZERO_USAGE
    if decoder := requests.models.get("decoder"):
        usage += estimate_max_draw_usage(problem, decoder, None)
    if problem.grader.is_judged:
        example = problem.splits.test[0]
        request = requests.build_judge_request(example.targets[0], example)
        usage += requests.models["judge"].estimate_max_usage(request)
    if "baseline" in requests.models:
        shortest = min(problem.splits.validation, key=_count_input_bytes)
        usage += requests.estimate_max_usage(Case(problem.baseline_prompt, shortest))
    return usage


def _estimate_extension_usage(problem: Problem, models: ModelsByRole, winner: Prompt) -> Usage:
    requests = ScoringRequests(problem, models)
    sides = [(problem.baseline_prompt, get_baseline_role(models)), (winner, "black_box")]
    cases = (
        Case(prompt, example, is_test=True, role=role)
        for example in problem.overflow_test
        for prompt, role in sides
    )
    return sum(map(requests.estimate_max_usage, cases), ZERO_USAGE)


def _estimate_check_usage(models: ModelsByRole, case_usage: Usage, test_usage: Usage) -> Usage:
    """Return the usage of checking that a remote model is unchanged, and of a repeated test."""
    if not isinstance(models["black_box"], RemoteModel):
        return ZERO_USAGE
    return case_usage * MAX_CHECK_REQUESTS + test_usage


def _fit_tests(
    requests: ScoringRequests, winner: Prompt, is_search: bool, test_budget: Usage, caps: Usage
) -> tuple[Problem, Usage, Usage]:
    """Cut the tests to `test_budget`; also return the baseline's and the winner's maximum usage."""
    problem = requests.problem
    size, baseline_usage, winner_usage, cap_name = _count_test_rows(
        requests, winner, is_search, test_budget
    )
    if cap_name and caps.limits_tokens:
        # An outlier goes last, so that it does not displace the many rows that follow it.
        threshold = _get_outlier_threshold(problem.splits.test)

        def sort_examples(examples: Sequence[Example]) -> list[Example]:
            return sorted(examples, key=lambda e: max(_count_input_bytes(e), threshold))

        problem = replace(
            problem,
            splits=replace(problem.splits, test=sort_examples(problem.splits.test)),
            shifted_tests={name: sort_examples(e) for name, e in problem.shifted_tests.items()},
        )
        size, baseline_usage, winner_usage, cap_name = _count_test_rows(
            replace(requests, problem=problem), winner, is_search, test_budget
        )
    if cap_name and size < MIN_ROWS_PER_SPLIT:
        raise AcingError(f"{cap_name} is too small to score one candidate and test it; raise it.")
    cut_problem = replace(
        problem,
        splits=replace(problem.splits, test=problem.splits.test[:size]),
        shifted_tests={name: examples[:size] for name, examples in problem.shifted_tests.items()},
        # Only tokens and money can stay below their maximum, and so leave budget for more rows.
        overflow_test=list(problem.splits.test[size:] if caps.limits_tokens else ()),
    )
    return cut_problem, baseline_usage, winner_usage


def _count_test_rows(
    requests: ScoringRequests, winner: Prompt, is_search: bool, test_budget: Usage
) -> tuple[int, Usage, Usage, str | None]:
    """Return how many leading rows of each test fit, both sides' usage, and the limiting cap."""
    problem = requests.problem
    baseline_role = get_baseline_role(requests.models)
    all_tests = [problem.splits.test, *problem.shifted_tests.values()]
    is_identical = (winner, "black_box") == (problem.baseline_prompt, baseline_role)
    winner_tests = all_tests[1:] if is_identical and not is_search else all_tests

    def estimate_row_usage(
        prompt: Prompt, role: str, tests: Sequence[Sequence[Example]], index: int
    ) -> Usage:
        cases = (Case(prompt, t[index], is_test=True, role=role) for t in tests if index < len(t))
        return sum(map(requests.estimate_max_usage, cases), ZERO_USAGE)

    baseline_usage = ZERO_USAGE
    winner_usage = ZERO_USAGE
    max_size = max(map(len, all_tests))
    for index in range(max_size):
        baseline_row = estimate_row_usage(
            problem.baseline_prompt, baseline_role, all_tests[:1], index
        )
        winner_row = estimate_row_usage(winner, "black_box", winner_tests, index)
        total = baseline_usage + baseline_row + winner_usage + winner_row
        if not total <= test_budget:
            return index, baseline_usage, winner_usage, total.count_affordable(test_budget)[1]
        baseline_usage += baseline_row
        winner_usage += winner_row
    return max_size, baseline_usage, winner_usage, None
