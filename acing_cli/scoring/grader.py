"""Grading of one reply: validate its format, extract the answer, compare it with the targets."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from acing_cli.core.errors import AcingError
from acing_cli.core.normalization import normalize_answer
from acing_cli.core.text import clip_text
from acing_cli.datasets.example import Example
from acing_cli.scoring.extraction import Extractor
from acing_cli.scoring.judge import Judge
from acing_cli.scoring.labels import LabelSet
from acing_cli.scoring.metrics import Grade, Metric
from acing_cli.scoring.reasoning import strip_reasoning
from acing_cli.scoring.schema import SchemaValidator
from acing_cli.scoring.user_metric import UserMetric


@dataclass(frozen=True)
class Grader:
    """A task's grading rules. `build_grader` creates one from the task's settings.

    Attributes:
        metric: Scores an answer. A `Judge` needs a request, which the evaluator sends.
        extract: Finds the answer in a reply.
        schema: Rejects replies that violate `task.response_format`.
        label_set: The classes of a classification task.
        echo_is_wrong: An answer that repeats the input scores 0.
        keeps_reasoning: The targets or the answer pattern have reasoning tags, so these stay.
        reads_reply_prefix: The first characters of a reply decide its score.
    """

    metric: Metric | UserMetric | Judge
    extract: Extractor
    schema: SchemaValidator | None = None
    label_set: LabelSet | None = None
    echo_is_wrong: bool = False
    keeps_reasoning: bool = False
    reads_reply_prefix: bool = False

    @property
    def judge(self) -> Judge | None:
        """The judge, if a model grades the answers."""
        return self.metric if isinstance(self.metric, Judge) else None

    @property
    def is_judged(self) -> bool:
        """Whether a model grades the answers."""
        return self.judge is not None

    @property
    def rubric(self) -> str:
        """The judge's rubric, or "" without a judge."""
        return self.judge.rubric if self.judge else ""

    def extract_answer(self, reply: str) -> str:
        """Return the answer in `reply`, or "" if it has none or violates the schema."""
        return self._extract_valid_answer(reply)[0]

    def grade_reply(self, reply: str, example: Example, trace: Any = None) -> tuple[str, Grade]:
        """Return the answer in `reply` and its grade, which is 0 until a judge has been asked."""
        answer, violations = self._extract_valid_answer(reply)
        if violations:
            return "", Grade(0.0, violations)
        is_graded_by_trace = isinstance(self.metric, UserMetric) and self.metric.takes_trace
        if answer or is_graded_by_trace:
            return answer, self._grade_answer(answer, example, trace)
        if not strip_reasoning(reply):
            return "", Grade(0.0, "The reply is empty.")
        answer_format = self.metric.answer_format if isinstance(self.metric, Metric) else "text"
        expected = "the configured format" if answer_format == "text" else answer_format
        return "", Grade(0.0, f"No answer was found in the reply; expected {expected}.")

    def score_answer(self, answer: str, example: Example) -> float:
        """Return the score of an extracted answer. An empty answer scores 0."""
        return self._grade_answer(answer, example, None).score if answer else 0.0

    def get_labels(
        self, answer: str, example: Example, score: float
    ) -> tuple[str | None, str | None]:
        """Return the expected and the predicted label. Both are None outside classification."""
        if self.label_set is None:
            return None, None
        target = example.targets[0]
        predicted = self.label_set.get_predicted_label(answer, target, score)
        return self.label_set.get_expected_label(target), predicted

    def check_targets(self, examples: Sequence[Example]) -> None:
        """Raise `AcingError` if the metric cannot read a target, or fails on the first one."""
        if isinstance(self.metric, UserMetric) and not self.metric.takes_trace:
            self.score_answer(examples[0].targets[0], examples[0])
        if not isinstance(self.metric, Metric):
            return
        for example in examples:
            for target in example.targets:
                if not self.metric.is_valid_target(target):
                    raise AcingError(
                        f"{example.origin or 'An example'}: task.metric needs each target to be "
                        f"{self.metric.answer_format}, and '{clip_text(target, 60)}' is not."
                    )

    def _extract_valid_answer(self, reply: str) -> tuple[str, str]:
        """Return (answer, ""), or ("", the violations of the schema)."""
        text = reply.strip() if self.keeps_reasoning else strip_reasoning(reply)
        violations = self.schema.describe_violations(text) if self.schema else ""
        return "" if violations else self.extract(text), violations

    def _grade_answer(self, answer: str, example: Example, trace: Any) -> Grade:
        """Return the best grade over the accepted targets."""
        if self.echo_is_wrong and normalize_answer(answer) == normalize_answer(example.input):
            return Grade(0.0, "The answer repeats the input.")
        metric = self.metric
        if isinstance(metric, Judge):
            return Grade(0.0)
        if isinstance(metric, UserMetric):
            grades = (metric.grade_answer(answer, t, example, trace) for t in example.targets)
            return max(grades, key=lambda grade: grade.score)
        scores = [metric.compare(answer, target) for target in example.targets]
        score = max(scores)
        if score == 1 or metric.explain is None:
            return Grade(score)
        return Grade(score, metric.explain(answer, example.targets[scores.index(score)]))
