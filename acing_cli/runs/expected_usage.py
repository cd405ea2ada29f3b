"""The likely usage and duration of a run, from the sizes of typical requests.

Caps rest on the plan's upper bounds, never on this estimate.
"""

from bisect import bisect_left
from dataclasses import dataclass, replace
from math import ceil, inf

from acing_cli.core.budget import QUERY_SIZE, RETRY_SHARE, ZERO_USAGE, Usage
from acing_cli.core.errors import AcingError
from acing_cli.core.text import count_bytes
from acing_cli.evaluation.requests import Case, ScoringRequests
from acing_cli.models.base import ChatModel, RemoteModel, Reply, Request
from acing_cli.models.messages import count_json_bytes, count_max_tokens
from acing_cli.models.python_callable import PythonCallable
from acing_cli.prompts.prompt import Prompt
from acing_cli.runs.model_roles import get_baseline_role
from acing_cli.runs.plan import Plan
from acing_cli.search import proposal_prompts

BYTES_PER_TOKEN = 4
SAMPLE_SIZE = 20  # rows
GROWTH_SHARE = 1 / 6  # of the bytes by which a candidate may exceed the user's prompt
MAX_GROWTH_BYTES = 600
EDIT_REPLY_TOKENS = 100
JUDGE_REPLY_TOKENS = 40
FIRST_TOKEN_SECONDS = 1.0
OUTPUT_TOKENS_PER_SECOND = 50
TYPICAL_DRAW_BATCH_SIZE = 8


@dataclass(frozen=True)
class ExpectedUsage:
    """A usage, and the seconds that its remote requests take."""

    usage: Usage = ZERO_USAGE
    seconds: float = 0.0

    def __add__(self, other: "ExpectedUsage") -> "ExpectedUsage":
        return ExpectedUsage(self.usage + other.usage, self.seconds + other.seconds)

    def __mul__(self, factor: float) -> "ExpectedUsage":
        return ExpectedUsage(self.usage * factor, self.seconds * factor)


def estimate_expected_usage(plan: Plan) -> ExpectedUsage:
    """Return the usage of one task if no request fails."""
    problem = plan.problem
    requests = ScoringRequests(problem, plan.models)
    candidate = _build_typical_candidate(plan)
    candidate_case = _estimate_mean_case(requests, candidate, "black_box")
    baseline = (problem.baseline_prompt, get_baseline_role(plan.models))
    test_row = candidate_case
    if (candidate, "black_box") != baseline:
        test_row += _estimate_mean_case(requests, *baseline)
    shifted_size = sum(map(len, problem.shifted_tests.values()))
    tests = test_row * len(problem.splits.test) + candidate_case * shifted_size
    added_rows = test_row.usage.count_affordable(plan.test_budget - tests.usage)[0]
    tests += test_row * min(added_rows, len(problem.overflow_test))

    draw = _estimate_draw(plan, candidate)
    search_budget = plan.task_caps * (1 - RETRY_SHARE) - tests.usage

    def estimate_search(query_count: int) -> ExpectedUsage:
        draw_count = plan.optimizer.estimate_candidate_count(query_count, plan.draw_limit or inf)
        return candidate_case * (QUERY_SIZE * query_count) + draw * draw_count

    query_count = ceil(min(plan.query_limit, plan.optimizer.estimate_converged_queries(problem)))
    affordable_count = bisect_left(
        range(1, query_count + 1),
        True,
        key=lambda count: not estimate_search(count).usage <= search_budget,
    )
    return tests + estimate_search(affordable_count)


def check_challenger_affordable(plan: Plan) -> None:
    """Raise if a cap on tokens or money is likely to end the search before its first candidate."""
    is_program = isinstance(plan.models["black_box"], PythonCallable)  # its usage is unknown
    if is_program or not (plan.is_search and plan.task_caps.limits_tokens):
        return
    problem = plan.problem
    requests = ScoringRequests(problem, plan.models)
    case_usage = _estimate_mean_case(requests, plan.initial_prompt, "black_box").usage
    query_count = 1 + any(plan.initial_prompt.texts.values())
    case_count = query_count * min(QUERY_SIZE, len(problem.splits.validation))
    usage = case_usage * (case_count + len(problem.splits.test))
    usage += plan.max_winner_test_usage + plan.max_draw_usage
    count, cap_name = usage.count_affordable(plan.task_caps * (1 - RETRY_SHARE))
    if not count and cap_name != "budget.requests":  # `make_plan` counts requests exactly
        raise AcingError(f"{cap_name} is too small to score one candidate and test it; raise it.")


def _build_typical_candidate(plan: Plan) -> Prompt:
    prompt = plan.initial_prompt
    if not plan.is_search:
        return prompt
    if plan.optimizer.cost_tolerance is not None:  # candidates range from all of it to none
        return prompt.with_instruction(prompt.instruction[: len(prompt.instruction) // 2])
    demonstrations = plan.optimizer.build_longest_prompt(plan.problem).demonstrations
    free_bytes = plan.problem.constraints.max_bytes - count_bytes(prompt.instruction)
    text = prompt.instruction + "x" * min(int(free_bytes * GROWTH_SHARE), MAX_GROWTH_BYTES)
    return prompt.with_instruction(text).with_demonstrations(demonstrations[::3])


def _estimate_mean_case(requests: ScoringRequests, prompt: Prompt, role: str) -> ExpectedUsage:
    pool = requests.problem.splits.validation
    examples = pool[:: ceil(len(pool) / SAMPLE_SIZE)]
    cases = (_estimate_case(requests, Case(prompt, example, role=role)) for example in examples)
    return sum(cases, ExpectedUsage()) * (1 / len(examples))


def _estimate_case(requests: ScoringRequests, case: Case) -> ExpectedUsage:
    problem = requests.problem
    model = requests.models[case.role]
    answer_tokens = min(
        count_bytes(case.example.targets[0]) // BYTES_PER_TOKEN + 2, model.max_tokens
    )
    is_open_ended = problem.follow_up_cue or not problem.has_targets
    reply_tokens = model.max_tokens // 2 if is_open_ended else answer_tokens
    reply = "x" * (reply_tokens * BYTES_PER_TOKEN)
    expected = _estimate_request(model, requests.build_black_box_request(case), reply_tokens)
    if problem.follow_up_cue:
        request = requests.build_follow_up_request(case, reply)
        expected += _estimate_request(model, request, answer_tokens)
    if problem.grader.is_judged:
        request = requests.build_judge_request(reply, case.example)
        expected += _estimate_request(requests.models["judge"], request, JUDGE_REPLY_TOKENS)
    return expected


def _estimate_draw(plan: Plan, candidate: Prompt) -> ExpectedUsage:
    if not (decoder := plan.models.get("decoder")):
        return ExpectedUsage()
    reply_tokens = count_bytes(candidate.instruction) // BYTES_PER_TOKEN
    if plan.optimizer.build_preview_prompt(plan.problem):  # it asks for edits
        reply_tokens = min(reply_tokens, EDIT_REPLY_TOKENS)
    request = build_typical_draw_request(plan, decoder)
    return _estimate_request(decoder, request, reply_tokens, TYPICAL_DRAW_BATCH_SIZE)


def build_typical_draw_request(plan: Plan, decoder: ChatModel) -> Request:
    """Return a typical request of the plan's optimiser to a chat decoder."""
    if text := plan.optimizer.build_preview_prompt(plan.problem):
        return decoder.build_request([{"role": "user", "content": text}])
    exemplars = proposal_prompts.choose_exemplars(plan.problem, "preview")
    return proposal_prompts.build_chat_request(plan.problem, exemplars, decoder, 0)


def _estimate_request(
    model: ChatModel, request: Request, output_tokens: int, batch_size: float = inf
) -> ExpectedUsage:
    """Estimate one request, of which at most `batch_size` are in flight."""
    input_bytes = sum(map(count_max_tokens, request.messages))
    for name in request.parameters.keys() & {"response_format", "tools"}:
        input_bytes += count_json_bytes(request.parameters[name])
    reply = Reply("", "stop", ceil(input_bytes / BYTES_PER_TOKEN), output_tokens, model.model)
    if not isinstance(model, RemoteModel):
        return ExpectedUsage(model.compute_usage(reply))
    if model.get_prefix_key(request):
        # A query's first request writes the prefix to the provider's cache, and the others read it.
        prefix_tokens = min(request.prefix_length // BYTES_PER_TOKEN, reply.input_tokens)
        write_tokens = prefix_tokens // QUERY_SIZE
        reply = replace(
            reply, cached_tokens=prefix_tokens - write_tokens, cache_write_tokens=write_tokens
        )
    latency = FIRST_TOKEN_SECONDS + output_tokens / OUTPUT_TOKENS_PER_SECOND
    seconds = latency / min(model.concurrency, batch_size)
    min_seconds = 60 / (model.requests_per_minute or inf)
    return ExpectedUsage(model.compute_usage(reply), max(seconds, min_seconds))
