"""From test outcomes and a client's counts to the fields of a result."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import Any

import numpy as np

from acing_cli.core.budget import NANODOLLARS
from acing_cli.core.errors import AcingError
from acing_cli.datasets.example import Example
from acing_cli.evaluation.evaluator import Outcome
from acing_cli.inference.client import ModelClient
from acing_cli.models.base import ChatModel
from acing_cli.models.python_callable import PythonCallable
from acing_cli.runs.final_test import PairedOutcomes
from acing_cli.runs.model_roles import ModelsByRole
from acing_cli.scoring.aggregates import AggregateName
from acing_cli.scoring.comparison import (
    compare_outcomes,
    decide_verdict,
    estimate_mean,
    estimate_means_by_name,
    summarize_outcomes,
)
from acing_cli.scoring.cost import compute_mean_cost, compute_saving
from acing_cli.scoring.intervals import compute_worst_case_interval
from acing_cli.scoring.objectives import WORST_GROUP, Ball
from acing_cli.storage.result_fields import (
    BaselineSummary,
    ComparisonFields,
    ExampleRow,
    ProductionUsage,
    RobustDifference,
    ScoreSummary,
)
from acing_cli.tasks.problem import Problem

MAX_CONSTANT_ANSWERS = 20
REWEIGHTING_BALL = Ball(kind="kl", radius=0.1)


def compare_tests(
    problem: Problem,
    models: ModelsByRole,
    paired: PairedOutcomes,
    metric: AggregateName = "mean",
    tolerance: float | None = None,
    ball: Ball | None = None,
) -> ComparisonFields:
    """Return the scores of both sides and the paired verdict.

    Args:
        metric: The statistic that is compared.
        tolerance: If set, the verdict is a non-inferiority test, and the saving is reported.
        ball: If set, the sides are also compared on its worst weighting of the groups.
    """
    winner = paired.winner
    baseline = paired.baseline
    clusters = [example.cluster_id for example in paired.examples]
    winner_summary = summarize_test(problem, paired.examples, winner.outcomes)
    baseline_summary: BaselineSummary = {
        "instruction": problem.template.render_text(baseline.prompt),
        "source": problem.baseline[1],
        "components": baseline.prompt.texts,
        **summarize_test(problem, paired.examples, baseline.outcomes),
    }
    if baseline.role != winner.role:
        baseline_summary["model"] = models[baseline.role].model
    fields = ComparisonFields(
        test=winner_summary,
        baseline=baseline_summary,
        difference=compare_outcomes(
            winner.outcomes, baseline.outcomes, clusters, metric, tolerance, winner == baseline
        ),
        robust_difference=_compare_worst_groups(problem, paired, ball) if ball else None,
        trivial=_compute_trivial_scores(problem, paired.examples),
        shifts=_summarize_shifts(problem, paired, winner_summary),
        per_thousand_calls={
            "winner": compute_production_usage(winner.outcomes, models[winner.role]),
            "baseline": compute_production_usage(baseline.outcomes, models[baseline.role]),
        },
        test_examples=build_example_rows(problem, paired),
    )
    if tolerance is not None:
        fields["saving"] = compute_saving(winner.outcomes, baseline.outcomes)
    return fields


def summarize_test(
    problem: Problem, examples: Sequence[Example], outcomes: Sequence[Outcome]
) -> ScoreSummary:
    """Return one prompt's scores on `examples`: overall, by label and by group."""
    clusters = [example.cluster_id for example in examples]
    group_names = list(map(problem.get_group, examples))
    scores = [outcome.score for outcome in outcomes]
    return {
        **summarize_outcomes(outcomes, clusters),
        "groups": estimate_means_by_name(group_names, scores, clusters),
    }


def build_example_rows(problem: Problem, paired: PairedOutcomes) -> list[ExampleRow]:
    """Return each test example with both sides' replies, scores and feedback."""
    rows = []
    sides = zip(paired.examples, paired.winner.outcomes, paired.baseline.outcomes, strict=True)
    for example, winner, baseline in sides:
        row = ExampleRow(
            input=example.input,
            targets=example.targets,
            group=problem.get_group(example),
            reply=winner.reply,
            score=winner.score,
            baseline_reply=baseline.reply,
            baseline_score=baseline.score,
        )
        optional_fields = {
            "origin": example.origin,
            "columns": len(example.columns) > 1 and example.columns,
            "feedback": winner.feedback,
            "trace": winner.trace,
            "error": winner.error,
            "baseline_feedback": baseline.feedback,
            "baseline_trace": baseline.trace,
            "baseline_error": baseline.error,
        }
        present_fields: Any = {key: value for key, value in optional_fields.items() if value}
        rows.append(row | present_fields)
    return rows


def compute_production_usage(outcomes: Sequence[Outcome], model: ChatModel) -> ProductionUsage:
    """Return the usage of 1,000 production calls like `outcomes`, at list prices."""
    cost = compute_mean_cost(outcomes)
    is_priced = model.known_price or cost.nanodollars  # a program can state its own cost
    return ProductionUsage(
        tokens=round(cost.tokens * 1000),
        usd=cost.nanodollars * 1000 / NANODOLLARS if is_priced else None,
    )


def summarize_usage(client: ModelClient) -> dict[str, Any]:
    """Return the logical, paid, failed and unconfirmed usage. Money is None without a price."""
    is_priced = all(
        model.known_price or (isinstance(model, PythonCallable) and client.logical_usage.usd)
        for model in client.models.values()
    )
    account = client.account
    usage_by_prefix = {
        "": client.logical_usage,
        "paid_": account.paid,
        "failed_": account.failed,
        "unconfirmed_": account.unconfirmed,
    }
    summary: dict[str, Any] = {}
    for prefix, usage in usage_by_prefix.items():
        summary[f"{prefix}requests"] = usage.requests
        summary[f"{prefix}tokens"] = usage.tokens
        summary[f"{prefix}usd"] = usage.usd if is_priced else None
    return summary


def summarize_models(client: ModelClient) -> dict[str, dict[str, Any]]:
    """Return each role's model, price and reply counts."""
    return {
        role: {
            "model": model.model,
            "address": model.address,
            "served": sorted(client.served_models[role]),
            "price": model.known_price.to_record() if model.known_price else None,
            **client.reply_counts[role],
        }
        for role, model in client.models.items()
    }


def build_reply_notes(client: ModelClient) -> list[str]:
    """Return notes on irregular replies and failed requests."""
    notes = []
    for role, counts in client.reply_counts.items():
        kinds = [kind for kind in ("empty", "truncated", "refused") if counts[kind]]
        if irregular := ", ".join(f"{counts[kind]:,} {kind}" for kind in kinds):
            key = "black_box" if role == "baseline" else role
            hint = f" {key}.max_tokens is where they are cut." if counts["truncated"] else ""
            notes.append(f"Of the {counts['requests']:,} {role} replies: {irregular}.{hint}")
        if counts["unmetered"] and not isinstance(client.models[role], PythonCallable):
            notes.append(
                f"{role} replies without token counts, charged at their maximum: "
                f"{counts['unmetered']:,}."
            )
        if len(names := sorted(client.served_models[role])) > 1:
            notes.append(f"The {role} replies came from several models: {', '.join(names)}.")
    return [*notes, *client.get_notes()]


def _compare_worst_groups(problem: Problem, paired: PairedOutcomes, ball: Ball) -> RobustDifference:
    """A robust winner trades mean score for its worst groups, so it is also judged on those."""
    pairs_by_group = defaultdict(list)
    clusters_by_group = defaultdict(list)
    sides = zip(paired.examples, paired.winner.outcomes, paired.baseline.outcomes, strict=True)
    for example, winner, baseline in sides:
        group = problem.get_group(example)
        pairs_by_group[group].append((winner.score, baseline.score))
        clusters_by_group[group].append(example.cluster_id)
    groups = list(pairs_by_group.values())
    means = np.transpose([np.mean(pairs, axis=0) for pairs in groups])  # (2, groups)
    winner_score, baseline_score = map(float, ball.compute_worst_group_value(means))
    gain = winner_score - baseline_score
    low, high = compute_worst_case_interval(groups, ball, list(clusters_by_group.values()))
    interval = (min(low, gain), max(high, gain))
    return RobustDifference(
        objective="the worst group" if ball == WORST_GROUP else "the worst mix of the groups",
        score=winner_score,
        baseline=baseline_score,
        mean=gain,
        ci95=interval,
        verdict=decide_verdict(interval),
    )


def _summarize_shifts(
    problem: Problem, paired: PairedOutcomes, summary: ScoreSummary
) -> dict[str, Any]:
    """The worst group and the reweighting follow from the test; the other shifts were run."""
    groups = summary["groups"]
    worst_name = min(groups, key=lambda name: groups[name]["score"])
    means = np.array([group["score"] for group in groups.values()])
    sizes = np.array([group["size"] for group in groups.values()])
    reweighted_score = REWEIGHTING_BALL.compute_worst_value(means, sizes / sizes.sum())
    shifts: dict[str, Any] = {
        "worst_group": {"group": worst_name, **groups[worst_name]},
        "reweighted": {"score": float(reweighted_score)},
    }
    for name, outcomes in paired.shifted.items():
        clusters = [example.cluster_id for example in problem.shifted_tests[name][: len(outcomes)]]
        shifts[name] = estimate_mean([outcome.score for outcome in outcomes], clusters)
    return shifts


def _compute_trivial_scores(problem: Problem, examples: Sequence[Example]) -> dict[str, Any] | None:
    """Score the best constant answer and an echo of the input.

    Return None if grading needs a judge, which costs requests, or a trace.
    """
    grader = problem.grader
    if grader.is_judged or not problem.has_targets or getattr(grader.metric, "takes_trace", False):
        return None

    def score_answer(answer: str, example: Example) -> float:
        try:
            return grader.score_answer(answer, example)
        except AcingError:  # a user's metric need not handle answers that no model gave
            return 0.0

    target_counts = Counter(example.targets[0] for example in examples)
    scores = {
        answer: fmean(score_answer(answer, example) for example in examples)
        for answer, _ in target_counts.most_common(MAX_CONSTANT_ANSWERS)
    }
    best_answer = max(scores, key=scores.__getitem__)
    echo_score = fmean(score_answer(grader.extract(e.input), e) for e in examples)
    return {
        "constant": {"answer": best_answer, "score": scores[best_answer]},
        "echo": {"score": echo_score},
    }
