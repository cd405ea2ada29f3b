"""Which prompt the test supports, and the files that export it."""

from pathlib import Path
from typing import Any

from acing_cli.core.files import write_atomically
from acing_cli.models.python_callable import PythonProgram
from acing_cli.runs.final_test import EvaluatedPrompt, PairedOutcomes
from acing_cli.runs.plan import Plan
from acing_cli.runs.result_builder import compare_tests
from acing_cli.storage.result import write_json
from acing_cli.storage.result_fields import ComparisonFields, ExportFields, Recommendation

DEFAULT_TOLERANCE = 0.02  # of the non-inferiority test against `baseline_model`


def conclude_test(
    plan: Plan, paired: PairedOutcomes, directory: Path
) -> tuple[ComparisonFields, ExportFields]:
    """Compare both sides under the run's objective, and export the one that the test supports."""
    tolerance = plan.optimizer.cost_tolerance
    if tolerance is None and "baseline" in plan.models:
        tolerance = DEFAULT_TOLERANCE
    comparison = compare_tests(
        plan.problem, plan.models, paired, plan.optimizer.aggregate, tolerance, plan.robustness
    )
    recommended: Recommendation = "baseline"
    if paired.winner != paired.baseline:
        has_user_prompt = any(plan.problem.initial_prompt.texts.values())
        recommended = recommend_prompt(comparison, has_user_prompt)
    side = paired.winner if recommended == "winner" else paired.baseline
    return comparison, _export_prompt(plan, side, recommended, directory)


def recommend_prompt(comparison: ComparisonFields, has_user_prompt: bool) -> Recommendation:
    """Return "winner" if it scored above the baseline, or is cheaper within the tolerance.

    Without a prompt of the user's to keep, the winner is recommended unless detectably worse.
    """
    difference = comparison.get("robust_difference") or comparison["difference"]
    if difference["verdict"] == "worse":
        return "baseline"
    tolerance = comparison["difference"].get("tolerance", 0.0)
    mean = round(difference["mean"], 12)  # a tie must not be decided by rounding errors
    is_acceptable_saving = comparison.get("saving", 0) > 0 and mean >= -tolerance
    return "winner" if mean > 0 or is_acceptable_saving or not has_user_prompt else "baseline"


def _export_prompt(
    plan: Plan, side: EvaluatedPrompt, recommended: Recommendation, directory: Path
) -> ExportFields:
    prompt = side.prompt
    text = plan.problem.template.render_text(prompt)
    marked_text = plan.problem.constraints.add_markers(text)
    is_one_text = len(prompt.components) == 1 and prompt.demo_layout == "inline"
    fields = ExportFields(
        recommended=recommended,
        best_prompts=plan.problem.template.render_components(prompt),
        export_file="best_prompt.txt" if is_one_text else "best_prompt.json",
        marked_instruction=marked_text if marked_text != text else None,
        request=_build_request_body(plan, side),
    )
    write_atomically(directory / "best_prompt.txt", f"{text}\n".encode())
    if marked_text != text:
        write_atomically(directory / "next_prompt.txt", f"{marked_text}\n".encode())
    exported = {
        "request": fields["request"],
        "components": fields["best_prompts"],
        "prompt": prompt.to_record(),
    }
    write_json(directory / "best_prompt.json", exported)
    return fields


def _build_request_body(plan: Plan, side: EvaluatedPrompt) -> dict[str, Any] | None:
    """Return the chat completion that was tested, with placeholders for the input."""
    model = plan.models[side.role]
    if isinstance(model, PythonProgram):
        return None
    messages = plan.problem.test_template.render_for_export(side.prompt)
    return model.build_body(model.build_request(messages, **plan.problem.parameters))
