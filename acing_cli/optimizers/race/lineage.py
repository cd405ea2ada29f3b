"""One prompt as edits accumulate on it."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from acing_cli.core.text import count_bytes
from acing_cli.optimizers.race.checks import Trial
from acing_cli.optimizers.race.edits import Edit
from acing_cli.optimizers.race.failures import FailureTracker
from acing_cli.optimizers.selection.pool import ScoredPool
from acing_cli.prompts.prompt import Prompt

MAX_TRIALS_PER_EDIT = 3


class Lineage:
    """The current prompt `head`, its earlier versions, and the edits that it holds."""

    def __init__(self, pool: ScoredPool) -> None:
        self.pool = pool
        self.tracker = FailureTracker(pool)
        self.head = pool.env.initial_prompt
        self.checkpoints: list[Prompt] = []
        self.merged: dict[Trial, int] = {}  # with the version that added each
        self.trial_counts = Counter[Edit]()
        self.is_shown = np.zeros(pool.size, dtype=bool)  # the failures behind the merged edits
        self._constraints = pool.env.spec.constraints_by_component

    @property
    def affinities(self) -> np.ndarray:
        """How likely the merged edits are to affect each example, (pool.size,)."""
        return np.max([np.zeros(self.pool.size), *(each.affinities for each in self.merged)], 0)

    def start_from(self, prompt: Prompt) -> None:
        """Make `prompt` the head, with the outcomes that it already has."""
        if prompt != self.head:
            self.tracker.advance_version(np.ones(self.pool.size))
            self.merged.clear()
        self.head = prompt
        self.tracker.record_outcomes(prompt)

    def advance_head(self, prompt: Prompt, affinities: np.ndarray) -> None:
        """Make `prompt` the next version; `affinities` say which examples it may affect."""
        self.checkpoints.append(self.head)
        self.head = prompt
        self.tracker.advance_version(affinities)

    def score_head(self, indices: Sequence[int]) -> None:
        """Score the head on these examples."""
        self.pool.score_pairs((self.head, index) for index in indices)
        self.tracker.record_outcomes(self.head, indices)

    def apply_edit(self, edit: Edit, prompt: Prompt) -> Prompt | None:
        """Return the edited prompt if it satisfies the constraints without any repair."""
        edited = edit.apply_to(prompt, self._constraints)
        return edited if edited and self.pool.env.apply_constraints(edited) == edited else None

    def is_too_long(self, edit: Edit, prompt: Prompt) -> bool:
        """Return whether `edit` would take its component of `prompt` over the length limit."""
        edited = edit.apply_to(prompt, self._constraints)
        max_bytes = self._constraints[edit.component].max_bytes
        return edited is not None and count_bytes(edited.texts[edit.component]) > max_bytes

    def build_trial(self, edit: Edit, targets: list[int], relevances: np.ndarray) -> Trial | None:
        """Return the trial of `edit` on the head, if it applies."""
        if not (prompt := self.apply_edit(edit, self.head)):
            return None
        return Trial(edit, prompt, targets, relevances, relevances, edit.is_rewrite(self.head))

    def merge_trials(self, trials: Sequence[Trial]) -> list[Trial]:
        """Apply the edits that fix something new; return those that exceed the length limit."""
        head = self.head
        is_fixed = np.zeros(self.pool.size, dtype=bool)
        merged = []
        too_long = []
        for trial in trials:
            if is_fixed[trial.fixed].all():
                continue
            if prompt := self.apply_edit(trial.edit, head):
                head = prompt
                merged.append(trial)
                is_fixed |= self.pool.get_scores(trial.prompt) > self.tracker.scores
            elif self.is_too_long(trial.edit, head):
                too_long.append(trial)
        if merged:
            affinities = np.max([trial.affinities**2 + trial.breadth for trial in merged], axis=0)
            self.advance_head(head, affinities.clip(0, 1))
        for trial in reversed(merged):  # so that the best trial's outcomes are the latest
            self._record_merge(trial)
        return too_long

    def _record_merge(self, trial: Trial) -> None:
        self.tracker.record_outcomes(trial.prompt)
        self.is_shown[trial.shown] = True
        self.trial_counts[trial.edit] = 1
        if trial.is_revert:
            reverted = trial.edit.invert()
            self.merged = {each: v for each, v in self.merged.items() if each.edit != reverted}
            self.trial_counts[reverted] = MAX_TRIALS_PER_EDIT
        else:
            self.merged[trial] = self.tracker.version
