"""Grading a finished run again, since a user's metric can depend on files that it reads."""

from dataclasses import replace

from acing_cli.prompts.prompt import Prompt
from acing_cli.runs.export import conclude_test
from acing_cli.runs.final_test import EvaluatedPrompt, PairedOutcomes
from acing_cli.runs.model_roles import get_baseline_role
from acing_cli.runs.plan import Plan
from acing_cli.runs.stored_replies import StoredReplyClient
from acing_cli.storage.result import Result
from acing_cli.storage.result_fields import ResultFields

REGRADING_NOTE = (
    "task.metric now scores the stored replies differently, so the test was graded again. The "
    "winner and the validation scores are from the earlier grading; to search again, set "
    "continue_from to this run's directory."
)


def regrade_result(result: Result, plan: Plan, client: StoredReplyClient) -> bool:
    """Rewrite the test and the export if any test score has changed. Return whether one has."""
    paired = _evaluate_stored_test(result.fields, plan, client)
    if not paired:
        return False
    stored_scores = [(row["score"], row["baseline_score"]) for row in result["test_examples"]]
    outcome_pairs = zip(paired.winner.outcomes, paired.baseline.outcomes, strict=True)
    if stored_scores == [(winner.score, baseline.score) for winner, baseline in outcome_pairs]:
        return False
    comparison, export = conclude_test(plan, paired, result.folder)
    notes = list(dict.fromkeys([*result.fields["notes"], REGRADING_NOTE]))
    (result.folder / "report.html").unlink(missing_ok=True)
    Result.write(result.folder, {**result.fields, **comparison, **export, "notes": notes})
    return True


def _evaluate_stored_test(
    fields: ResultFields, plan: Plan, client: StoredReplyClient
) -> PairedOutcomes | None:
    problem = plan.problem
    examples = [*problem.splits.test, *problem.overflow_test][: fields["test"]["size"]]
    was_repeated = "repeatability" in fields and fields["repeatability"]["model_changed"]
    prompt = problem.to_prompt(fields["instruction"])
    if "prompt" in fields:
        prompt = Prompt.from_record(fields["prompt"])
    sides = []
    for side in (
        EvaluatedPrompt(prompt),
        EvaluatedPrompt(problem.baseline_prompt, get_baseline_role(plan.models)),
    ):
        outcomes = client.evaluate_stored(side.build_cases(examples, int(was_repeated)))
        if not outcomes:
            return None
        sides.append(replace(side, outcomes=outcomes))
    winner, baseline = sides
    shifted = {
        name: outcomes
        for name, rows in problem.shifted_tests.items()
        if (size := fields["shifts"].get(name, {}).get("size"))
        and (outcomes := client.evaluate_stored(winner.build_cases(rows[:size])))
    }
    return PairedOutcomes(examples, winner, baseline, shifted)
