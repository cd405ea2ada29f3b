"""Run `gepa.optimize` until the request budget is exhausted: python run_gepa.py BASE_URL

GEPA starts from the user's instruction and has no demonstrations. Its reflection prompt, its
parser (which accepts a reply without a code fence), the wording of its feedback and its Pareto
selection are the defaults. Two sizes are set:

- VALIDATION_SIZE. GEPA's FAQ advises a budget of at least 15 times the validation size, so 25
  rows suit 400 to 600 requests. All other rows are the training set.
- MINIBATCH_SIZE. The default is 3. Validation 25 with minibatch 8 is one of the three settings
  among which GEPA is tuned on the simulator, and it makes the fewest reflections per request.
"""

import sys
from typing import Any

import gepa
from client import Client, Row, build_prompt, exit_on_exception
from gepa.adapters.default_adapter.default_adapter import DefaultAdapter
from gepa.core.adapter import EvaluationBatch

VALIDATION_SIZE = 25
MINIBATCH_SIZE = 8


def format_feedback(target: str, score: float) -> str:
    """Return the feedback of GEPA's `ContainsAnswerEvaluator`, for the server's `score`."""
    if score == 1:
        return (
            f"The generated response is correct. The response include the correct answer '{target}'"
        )
    return (
        f"The generated response is incorrect. The correct answer is '{target}'. "
        "Ensure that the correct answer is included in the response exactly as it is."
    )


def close_code_fence(reply: str) -> str:
    """Close a code fence that the output limit left open, so that GEPA drops the preamble."""
    is_open = reply.count("```") == 1 and not reply.rstrip().endswith("```")
    return f"{reply}\n```" if is_open else reply


class ServerAdapter(DefaultAdapter):
    """GEPA's default adapter, with the server as its task model and evaluator."""

    def __init__(self, client: Client) -> None:
        super().__init__(model=str)  # a callable that is never called; a name would load LiteLLM
        self._client = client

    @exit_on_exception()
    def evaluate(
        self, batch: list[Row], candidate: dict[str, str], capture_traces: bool = False
    ) -> EvaluationBatch:
        prompt = build_prompt(candidate["instruction"])
        outcomes = self._client.score_batch((prompt, row) for row in batch)
        traces = [
            {
                "data": row,
                "full_assistant_response": outcome["reply"],
                "feedback": format_feedback(row["target"], outcome["score"]),
            }
            for row, outcome in zip(batch, outcomes, strict=True)
        ]
        scores = [outcome["score"] for outcome in outcomes]
        return EvaluationBatch(outcomes, scores, traces if capture_traces else None)


class BestPromptReporter:
    """A GEPA callback that reports each candidate that becomes the best on validation."""

    def __init__(self, client: Client) -> None:
        self._client = client

    @exit_on_exception()
    def on_valset_evaluated(self, event: dict[str, Any]) -> None:
        if event["is_best_program"]:
            self._client.report_best(build_prompt(event["candidate"]["instruction"]))


def run_gepa(client: Client) -> gepa.GEPAResult:
    """Optimise the server's task."""
    task = client.fetch_task()
    client.report_best(build_prompt(task["instruction"]))

    def request_reflection(text: str) -> str:
        [reply] = client.request_proposals([[{"role": "user", "content": text}]])
        return close_code_fence(reply)

    return gepa.optimize(
        seed_candidate={"instruction": task["instruction"]},
        valset=task["rows"][:VALIDATION_SIZE],
        trainset=task["rows"][VALIDATION_SIZE:],
        adapter=ServerAdapter(client),
        reflection_lm=request_reflection,
        reflection_minibatch_size=MINIBATCH_SIZE,
        # Status 402 normally ends the run. This limit ends one that only repeats free requests.
        max_metric_calls=10 * task["request_budget"],
        callbacks=[BestPromptReporter(client)],
        seed=task["seed"],
    )


if __name__ == "__main__":
    run_gepa(Client(sys.argv[1]))
