"""The paired test of the baseline and the winner, which no optimiser sees."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import chain

from acing_cli.core.budget import ZERO_USAGE
from acing_cli.core.errors import Exhausted, Paused
from acing_cli.datasets.example import Example
from acing_cli.datasets.splits import MIN_ROWS_PER_SPLIT
from acing_cli.evaluation.evaluator import Evaluator, Outcome
from acing_cli.evaluation.requests import Case, ScoringRequests
from acing_cli.inference.client import ModelClient
from acing_cli.inference.drift import Repeatability
from acing_cli.inference.ledger import CapReachedError
from acing_cli.prompts.prompt import Prompt
from acing_cli.runs.model_roles import get_baseline_role
from acing_cli.runs.plan import Plan


@dataclass(frozen=True)
class EvaluatedPrompt:
    """One side of a comparison: a prompt, the role of its model, and its test outcomes."""

    prompt: Prompt
    role: str = "black_box"
    outcomes: Sequence[Outcome] = field(default=(), compare=False)

    def build_cases(self, examples: Sequence[Example], repetition: int = 0) -> list[Case]:
        """Return this side's test case for each example."""
        return [
            Case(self.prompt, example, is_test=True, repetition=repetition, role=self.role)
            for example in examples
        ]


@dataclass(frozen=True)
class PairedOutcomes:
    """Both sides' outcomes on `examples`, in that order, and the winner's on shifted tests."""

    examples: Sequence[Example]
    winner: EvaluatedPrompt
    baseline: EvaluatedPrompt
    shifted: dict[str, list[Outcome]] = field(default_factory=dict)


class FinalTest:
    """Tests the baseline before the search and the winner after it, within the plan's budget.

    Attributes:
        repeatability: Set by `evaluate_winner` for a remote black box.
    """

    def __init__(self, plan: Plan, evaluator: Evaluator, client: ModelClient) -> None:
        self._plan = plan
        self._problem = plan.problem
        self._evaluator = evaluator
        self._client = client
        self._baseline = EvaluatedPrompt(
            plan.problem.baseline_prompt, get_baseline_role(plan.models)
        )
        self.repeatability: Repeatability | None = None

    def probe_models(self) -> None:
        """Send one request to each remote scoring model, so that a wrong setting costs no more."""
        self._evaluator.probe_models(self._baseline.build_cases(self._problem.splits.test[:1])[0])
        if self._baseline.role != "black_box":
            example = min(self._problem.splits.validation, key=lambda each: len(each.input))
            self._evaluator.probe_models(Case(self._baseline.prompt, example))
        if self._plan.longest_case:
            self._evaluator.probe_length(self._plan.longest_case)

    def evaluate_baseline(self) -> None:
        """Test the baseline, and reserve the maximum usage of the winner's test."""
        self._client.set_status("testing the baseline")
        cases = self._baseline.build_cases(self._problem.splits.test)
        try:
            outcomes = self._evaluator.evaluate_baseline(cases)
        except CapReachedError as error:
            raise self._build_pause(error) from None
        self._baseline = replace(self._baseline, outcomes=outcomes)
        self._client.ledger.reserved_usage += self._plan.max_winner_test_usage

    def evaluate_winner(self, prompt: Prompt) -> PairedOutcomes:
        """Test `prompt` on the baseline's rows, and on further rows if the caps leave budget.

        If the model has changed since the baseline's test, both prompts are tested again.
        """
        self._client.set_status("testing the winner")
        self._client.ledger.reserved_usage -= self._plan.max_winner_test_usage
        winner = EvaluatedPrompt(prompt)
        examples = self._problem.splits.test
        outcomes, reason = self._evaluator.evaluate_leading_cases(winner.build_cases(examples))
        if len(outcomes) < MIN_ROWS_PER_SPLIT and reason:
            raise self._build_pause(reason)
        shifted = {
            name: self._evaluator.evaluate_leading_cases(winner.build_cases(rows))[0]
            for name, rows in self._problem.shifted_tests.items()
        }
        paired = PairedOutcomes(
            examples[: len(outcomes)],
            replace(winner, outcomes=outcomes),
            replace(self._baseline, outcomes=self._baseline.outcomes[: len(outcomes)]),
            {name: each for name, each in shifted.items() if each},
        )
        all_outcomes = chain(outcomes, self._baseline.outcomes, *shifted.values())
        usage = sum((outcome.usage for outcome in all_outcomes), ZERO_USAGE)
        self.repeatability = self._measure_repeatability(paired)
        if self.repeatability and self.repeatability.has_model_changed:
            return self._repeat_test(paired)
        # A search that kept the baseline has no difference to measure more precisely.
        if reason or (self._plan.is_search and winner == self._baseline):
            return paired
        with self._client.ledger.limit_usage(self._plan.test_budget - usage):
            cases = _interleave_cases(paired, self._problem.overflow_test)
            more_outcomes = self._evaluator.evaluate_within_caps(cases)[0]
        return _append_outcomes(paired, self._problem.overflow_test, more_outcomes)

    def _measure_repeatability(self, paired: PairedOutcomes) -> Repeatability | None:
        """Repeat some of the black box's earliest test requests."""
        side = paired.baseline if paired.baseline.role == "black_box" else paired.winner
        requests = ScoringRequests(self._problem, self._plan.models)
        cases = side.build_cases(paired.examples)
        return self._client.measure_repeatability(
            "black_box", list(map(requests.build_black_box_request, cases))
        )

    def _repeat_test(self, paired: PairedOutcomes) -> PairedOutcomes:
        self._client.set_status("testing both prompts again")
        cases = _interleave_cases(paired, paired.examples, repetition=1)
        outcomes, reason = self._evaluator.evaluate_leading_cases(cases)
        repeated = _append_outcomes(replace(paired, examples=[]), paired.examples, outcomes)
        if len(repeated.examples) < MIN_ROWS_PER_SPLIT and reason:
            raise self._build_pause(
                reason, "The model changed during the run, and a new test needs"
            )
        return repeated

    def _build_pause(
        self, reason: Exhausted, cause: str = "After failed attempts, the test needs"
    ) -> Paused:
        cap_name = str(reason).partition(":")[0]
        return Paused(
            f"{cause} more than is left of {cap_name}. To finish, run again with a higher "
            f"{cap_name} and output_dir={self._client.journal.directory}."
        )


def _interleave_cases(
    paired: PairedOutcomes, examples: Sequence[Example], repetition: int = 0
) -> list[Case]:
    """Return the winner's and the baseline's case for each row, so that any prefix is paired."""
    sides = dict.fromkeys([paired.winner, paired.baseline])
    cases_by_side = [side.build_cases(examples, repetition) for side in sides]
    return list(chain.from_iterable(zip(*cases_by_side, strict=True)))


def _append_outcomes(
    paired: PairedOutcomes, examples: Sequence[Example], outcomes: Sequence[Outcome]
) -> PairedOutcomes:
    """Add the complete rows among `outcomes`, which are for a prefix of `_interleave_cases`."""
    side_count = len({paired.winner, paired.baseline})
    old_size = len(paired.examples)
    added_size = len(outcomes) // side_count

    def extend_side(side: EvaluatedPrompt, offset: int) -> EvaluatedPrompt:
        added = outcomes[offset::side_count][:added_size]
        return replace(side, outcomes=[*side.outcomes[:old_size], *added])

    return replace(
        paired,
        examples=[*paired.examples, *examples[:added_size]],
        winner=extend_side(paired.winner, 0),
        baseline=extend_side(paired.baseline, side_count - 1),
    )
