"""Plans as text, for a dry run and for the start of a real one."""

import json
from collections.abc import Sequence
from math import ceil
from textwrap import indent
from typing import Any

from acing_cli.core.budget import Usage
from acing_cli.evaluation.requests import Case, ScoringRequests
from acing_cli.models.base import ChatModel, RemoteModel
from acing_cli.models.hub import ModelFiles
from acing_cli.models.python_callable import PythonCallable, PythonProgram
from acing_cli.models.soft_decoder import SoftDecoder
from acing_cli.reporting.formatting import format_table, format_usd
from acing_cli.runs.cost_estimate import CostEstimate
from acing_cli.runs.expected_usage import (
    ExpectedUsage,
    build_typical_draw_request,
    estimate_expected_usage,
)
from acing_cli.runs.plan import Plan
from acing_cli.scoring.intervals import compute_min_detectable_gain
from acing_cli.search import proposal_prompts


def describe_plans(plans: Sequence[Plan], caps: Usage) -> str:
    """Return a table of the splits, the servers and the cost. `caps` may exceed the plans' own."""
    rows = []
    notes = []
    for plan in plans:
        splits = plan.problem.splits
        sizes = f"{len(splits.exemplars):,} exemplars, {len(splits.validation):,} validation"
        gain = compute_min_detectable_gain(len(splits.test))
        request_count = plan.max_test_usage.requests
        rows += [
            ("Task", f"{plan.problem.name}: {sizes} and {len(splits.test):,} test examples"),
            (
                "Test",
                f"can detect a gain of about {gain:.2f}, for up to {request_count:,.0f} requests",
            ),
            ("Budget buys", _describe_candidates(plan)),
        ]
        prefix = f"{plan.problem.name}: " if len(plans) > 1 else ""
        notes += [prefix + note for note in plan.get_notes()]
    rows += [("Sends", text) for text in _describe_recipients(plans[0])]
    cost_estimate = CostEstimate.from_plans(plans, caps)
    if cost_estimate.is_remote:
        rows.append(("Expected", _describe_expected_usage(plans)))
    rows.append(("Worst case", str(cost_estimate)))
    if caps != plans[0].caps:
        notes.append(
            "The run keeps the plan that it started with; the higher cap pays for retries."
        )
    return format_table([*rows, *(("Note", note) for note in notes)])


def describe_prompts(plan: Plan, decoder: SoftDecoder | ChatModel) -> str:
    """Return a typical request to each model."""
    problem = plan.problem
    example = problem.splits.validation[0]
    requests = ScoringRequests(problem, plan.models)
    prompt = plan.initial_prompt
    prompt = prompt.with_instruction(prompt.instruction or "<the instruction>")
    messages = requests.build_black_box_request(Case(prompt, example)).messages
    if isinstance(plan.models["black_box"], PythonProgram):
        arguments = json.loads(messages[0]["content"])
        messages = [{"role": name, "content": value} for name, value in arguments.items()]
    messages_by_recipient = {"black box": messages}
    if plan.optimizer.draws != "nothing":
        messages_by_recipient["decoder"] = _build_decoder_messages(plan, decoder)
    if problem.grader.is_judged:
        messages_by_recipient["judge"] = requests.build_judge_request(
            "<the answer>", example
        ).messages
    return "\n\n".join(
        f"To the {recipient} ({message['role']}):\n{indent(_format_content(message), '    ')}"
        for recipient, messages in messages_by_recipient.items()
        for message in messages
    )


def describe_fetch(fetched: Sequence[ModelFiles]) -> str:
    """Return the sentence that ends `fetch=true`."""
    names = ["the data", *dict.fromkeys(files.name for files in fetched)]
    return f"On this machine now: {', '.join(names)}. Nothing was loaded or sent."


def _build_decoder_messages(plan: Plan, decoder: SoftDecoder | ChatModel) -> list[dict[str, Any]]:
    if isinstance(decoder, ChatModel):
        return build_typical_draw_request(plan, decoder).messages
    if text := plan.optimizer.build_preview_prompt(plan.problem):
        return [{"role": "user", "content": text}]
    exemplars = proposal_prompts.choose_exemplars(plan.problem, "preview")
    text = proposal_prompts.build_completion_prompt(plan.problem, exemplars)
    return [{"role": "text", "content": text.strip()}]


def _format_content(message: dict[str, Any]) -> str:
    content = message.get("content") or message.get("tool_calls") or ""
    return (
        content if isinstance(content, str) else json.dumps(content, indent=1, ensure_ascii=False)
    )


def _describe_candidates(plan: Plan) -> str:
    count = plan.assured_candidates
    if plan.assured_queries == plan.query_limit:
        bound = "up to" if count == plan.query_limit else "about"
        return f"{bound} {count:,} candidate{'s' * (count > 1)}"
    if not plan.caps.limits_tokens:
        return f"{count:,} candidates"
    return f"{count:,} candidates at the worst case, and more if replies are short"


def _describe_recipients(plan: Plan) -> list[str]:
    """Say which rows each server or Python function receives."""
    has_demonstrations = plan.optimizer.build_longest_prompt(plan.problem).demonstrations
    shown_rows = "exemplar and validation" if plan.problem.shows_validation else "exemplar"
    rows_by_role = {
        "black_box": f"{'exemplar, ' * bool(has_demonstrations)}validation and test rows",
        "baseline": "test rows",
        "judge": "validation and test rows, with their targets and answers,",
        "decoder": f"{shown_rows} rows, with their targets,",
    }
    lines = []
    for role, model in plan.models.items():
        if isinstance(model, PythonCallable):
            lines.append(f"{rows_by_role[role]} to your Python function ({role})")
        elif isinstance(model, RemoteModel):
            lines.append(f"{rows_by_role[role]} to {model.model} at {model.address} ({role})")
    return lines


def _describe_expected_usage(plans: Sequence[Plan]) -> str:
    models = plans[0].models.values()
    expected = sum(map(estimate_expected_usage, plans), ExpectedUsage())
    text = f"about {expected.usage.requests:,.0f} requests"
    if any(isinstance(model, PythonCallable) for model in models):
        return f"{text}; the cost and duration depend on your function"
    if all(model.known_price for model in models):
        text += f", {format_usd(expected.usage.usd)}"
    else:
        text += f", {expected.usage.tokens:,.0f} tokens"
    minutes = expected.seconds / 60
    duration = f"{minutes / 60:.1f} hours" if minutes > 120 else f"{ceil(minutes)} min"
    remote_models = [model for model in models if isinstance(model, RemoteModel)]
    if len(remote_models) < len(models):
        duration += " plus the local model's time"
    if any(model.uses_batches for model in remote_models):
        duration += " plus up to 24 hours for each batch"
    return f"{text} and {duration}, if replies are short"
