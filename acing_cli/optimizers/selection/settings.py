"""The objective settings that `race` and `select` share."""

from typing import Literal

from acing_cli.core.errors import AcingError
from acing_cli.optimizers.base import Optimizer
from acing_cli.scoring.aggregates import AggregateName
from acing_cli.scoring.objectives import WORST_GROUP, Ball
from acing_cli.tasks.problem import Problem

ScoreObjective = Literal["mean", "worst_group", "dro", "macro_f1", "balanced_accuracy"]


class SelectingOptimizer(Optimizer):
    """An optimiser that chooses its own examples, through a `ScoredPool`."""

    scores_initial_prompt = False

    objective: Literal[ScoreObjective, "cost"] = "mean"
    ball: Ball = Ball()

    @property
    def robustness(self) -> Ball | None:
        return {"worst_group": WORST_GROUP, "dro": self.ball}.get(self.objective)

    @property
    def aggregate(self) -> AggregateName:
        if self.objective == "macro_f1" or self.objective == "balanced_accuracy":
            return self.objective
        return "mean"

    def check_problem(self, problem: Problem) -> None:
        if self.aggregate != "mean" and not problem.splits.labels:
            raise AcingError(
                f"optimizer.objective={self.objective} needs a classification task, and the "
                "targets are not a small set of labels; use optimizer.objective=mean."
            )
        if self.objective == "cost" and self.cost_tolerance is None:
            raise AcingError("optimizer.objective=cost needs optimizer=race.")
