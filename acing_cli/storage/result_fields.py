"""The keys of `result.json`, as docs/formats.md describes them.

Keys are stored, so they are never renamed. One that was added after 0.1.0 is `NotRequired`.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NotRequired, TypedDict

from acing_cli.scoring.comparison import Estimate, OutcomeSummary, PairedComparison, Verdict

Recommendation = Literal["winner", "baseline"]
HistoryRow = dict[str, Any]


class ScoreSummary(OutcomeSummary):
    """One prompt's scores on the test split."""

    groups: dict[str, Estimate]


class BaselineSummary(ScoreSummary):
    """The baseline and its scores. `model` is set only by `baseline_model`."""

    instruction: str
    source: str
    components: NotRequired[dict[str, str]]
    model: NotRequired[str]


class ValidationSummary(TypedDict):
    """The winner's mean on the validation examples that it was scored on."""

    score: float | None
    size: int


class RobustDifference(TypedDict):
    """The winner minus the baseline, on the worst weighting of the groups."""

    objective: str
    score: float
    baseline: float
    mean: float
    ci95: tuple[float, float]
    verdict: Verdict


class ProductionUsage(TypedDict):
    """The usage of 1,000 production calls. `usd` is None without a price."""

    tokens: int
    usd: float | None


class Leader(TypedDict):
    """A candidate's validation score and the usage of 1,000 production calls."""

    instruction: str
    score: float
    size: int
    tokens: NotRequired[int]
    usd: NotRequired[float | None]
    is_baseline: NotRequired[bool]
    components: NotRequired[dict[str, str]]
    demonstration_count: NotRequired[int]


class ExampleRow(TypedDict):
    """A test example with both replies. Optional keys appear only when they are not empty."""

    input: str
    targets: Sequence[str]
    group: str
    reply: str
    score: float
    baseline_reply: str
    baseline_score: float
    origin: NotRequired[str]
    columns: NotRequired[dict[str, str]]
    feedback: NotRequired[str]
    trace: NotRequired[str]
    error: NotRequired[str]
    baseline_feedback: NotRequired[str]
    baseline_trace: NotRequired[str]
    baseline_error: NotRequired[str]


class SuspectedLabelError(TypedDict):
    """A validation example whose target the search came to doubt, and the winner's reply."""

    input: str
    targets: Sequence[str]
    origin: str
    reply: str


class RepeatabilitySummary(TypedDict):
    """How many baseline requests were sent again after the tests, and how many replies differed."""

    compared: int
    differing: int
    model_changed: bool


class DataSummary(TypedDict):
    """Digests of the task's files and splits."""

    files: dict[str, str]
    splits: dict[str, str]
    assured_test_size: NotRequired[int]
    template: NotRequired[list[str]]  # the test messages without any prompt


class ComparisonFields(TypedDict):
    """The keys that follow from the test outcomes of the winner and the baseline."""

    test: ScoreSummary
    baseline: BaselineSummary
    difference: PairedComparison
    robust_difference: NotRequired[RobustDifference | None]
    saving: NotRequired[float]
    trivial: dict[str, dict[str, Any]] | None
    shifts: Mapping[str, Mapping[str, Any]]
    per_thousand_calls: NotRequired[dict[str, ProductionUsage]]
    test_examples: list[ExampleRow]


class ExportFields(TypedDict):
    """The keys that describe the recommended prompt."""

    recommended: NotRequired[Recommendation]
    best_prompts: NotRequired[dict[str, str]]
    export_file: NotRequired[str]
    marked_instruction: NotRequired[str | None]
    request: dict[str, Any] | None


class ResultFields(ComparisonFields, ExportFields):
    """The result of one task. `format` and `versions` are added when it is written."""

    format: NotRequired[int]
    task: str
    instruction: str
    components: NotRequired[dict[str, str]]
    prompt: NotRequired[dict[str, Any]]
    objective: NotRequired[str]
    stop_reason: str
    validation: ValidationSummary
    readability: dict[str, float] | None
    usage: dict[str, Any]
    models: dict[str, dict[str, Any]]
    decoded_in: NotRequired[list[str]]
    rubric: NotRequired[str]
    repeatability: NotRequired[RepeatabilitySummary]
    suspected_label_errors: NotRequired[list[SuspectedLabelError]]
    continued_from: NotRequired[str]
    raised_budget: NotRequired[dict[str, Any]]
    notes: list[str]
    data: DataSummary
    leaders: NotRequired[list[Leader]]
    history: list[HistoryRow]
    settings: dict[str, Any]
    versions: NotRequired[dict[str, str]]


class SuiteFields(TypedDict):
    """The result of a suite: its tasks' directory names and their total usage."""

    members: list[str]
    usage: dict[str, Any]
    settings: dict[str, Any]
