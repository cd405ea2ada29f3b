"""Checking edits one by one against their parent, with all edits' requests in shared batches."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import sqrt

import numpy as np

from acing_cli.evaluation.outcome import Outcome
from acing_cli.optimizers.race.edits import Edit
from acing_cli.optimizers.race.failures import (
    HARMFUL_FIX_STRIKES,
    MAX_STALENESS,
    MIN_AFFINITY,
    MIN_LABEL_TRUST,
    FailureTracker,
)
from acing_cli.optimizers.selection.pool import ScoredPool
from acing_cli.prompts.prompt import Prompt

SHOWN_GAIN_WEIGHT = 0.5  # a gain on an example that the proposer saw may be memorised
MIN_GAIN = 0.2  # in units of the largest gain on one target
DECISIVE_GAIN = 1.5  # a smaller gain or loss beside a broken example gets a second set of checks
REWRITE_CHECK_COUNT = 12
REWRITE_Z = 0.8
LARGE_CHECK_COUNT = 8  # from this `check_count`, round trips matter more than requests
SUSPECT_CHECK_COUNT = 2  # more checks when a fixed example's label disagrees with its neighbours'
MAX_CONTROLLED_COUNT = 2
PRIOR_CHURN = 0.04
PRIOR_CHURN_COUNT = 20
CHURN_DEVIATIONS = 1.0


@dataclass(eq=False)
class Trial:
    """One edit, applied alone to its parent, and the evidence about it."""

    edit: Edit
    prompt: Prompt
    targets: list[int]  # failures that it is meant to fix, the most relevant first
    relevances: np.ndarray  # (pool.size,) how much of the edit's text each input shares
    affinities: np.ndarray  # (pool.size,) the larger of that and the similarity to a fixed example
    is_rewrite: bool = False
    revert_weight: float = 0.0  # of a revert's targets, relative to its checks, which are given
    reverted_prompt: Prompt | None = None  # the trial prompt of the edit that a revert undoes
    shown: list[int] = field(default_factory=list)  # failures that the proposer saw
    checks: list[int] = field(default_factory=list)  # further examples, once it has fixed a target
    fixed: list[int] = field(default_factory=list)
    target_gain: float = 0.0
    min_gain: float = 0.0
    gain: float = 0.0  # on the targets and the checks
    has_loss: bool = False
    tested_blame: float = 0.0  # the blame at which a revert was last tried

    @property
    def is_revert(self) -> bool:
        """Whether the edit undoes a merged one."""
        return self.revert_weight > 0

    @property
    def breadth(self) -> float:
        """How likely it is to affect an example that shares no term with it."""
        if self.is_rewrite:
            return 1.0
        is_general = len(self.targets) > 2 and self.relevances[self.targets].max() < MIN_AFFINITY
        return is_general * (len(self.fixed) / len(self.targets)) ** 2


class EditChecker:
    """Accepts an edit if it fixes a target, and gains more than it loses on further examples.

    With `saves_round_trips`, the checks, the parent's outcomes on them and the controls are one
    batch, although some of those requests prove unnecessary, and there is no second set of checks.
    """

    def __init__(self, pool: ScoredPool, tracker: FailureTracker, check_count: int) -> None:
        self._pool = pool
        self._tracker = tracker
        self._check_count = check_count
        self.saves_round_trips = check_count >= LARGE_CHECK_COUNT
        self._round_trials: Sequence[Trial] = ()
        self._weights = np.ones(pool.size)  # each example's influence on the objective
        # Any change to a prompt flips some replies. This churn is measured on accepted edits.
        self._churn_total = PRIOR_CHURN * PRIOR_CHURN_COUNT
        self._churn_count = PRIOR_CHURN_COUNT

    def check_trials(
        self, parent: Prompt, trials: Sequence[Trial], reserve: int, mining_indices: Sequence[int]
    ) -> list[Trial]:
        """Return the accepted trials, best first, leaving about `reserve` examples of the budget.

        Trials that the budget does not cover are dropped. `parent` is scored at `mining_indices`
        in the first batch, to find failures for the next round.
        """
        self._weights = self._tracker.compute_weights()
        # About half of the trials reach the checks.
        costs = [len(trial.targets) + self._check_count / 2 for trial in trials]
        trials = self._take_affordable(trials, costs, reserve + len(mining_indices))
        self._round_trials = trials
        pairs = [
            (prompt, index)
            for trial in trials
            for prompt in (trial.prompt, *self._choose_replicates(parent, trial))
            for index in trial.targets
        ]
        self._pool.score_pairs(pairs + [(parent, index) for index in mining_indices])
        self._tracker.record_outcomes(parent, mining_indices)
        trials = [
            each for each in trials if not each.is_revert or self._confirm_blame(parent, each)
        ]
        trials = [trial for trial in trials if self._evaluate_targets(trial)]
        trials.sort(key=lambda trial: -trial.target_gain)
        trials = self._run_checks(parent, trials, reserve)
        if not self.saves_round_trips:
            close = [each for each in trials if each.has_loss and abs(each.gain) < DECISIVE_GAIN]
            self._run_checks(parent, [each for each in close if not each.is_revert], reserve)

        accepted = []
        for trial in trials:
            if trial.gain > trial.min_gain:
                accepted.append(trial)
                gains, is_unrelated = self._get_check_gains(trial)
                is_passed = is_unrelated & (self._tracker.scores[trial.checks] >= 1)
                self._churn_total -= gains[is_passed].sum()
                self._churn_count += is_passed.sum()
            elif trial.has_loss and not trial.is_revert:
                self._tracker.strike_counts[trial.fixed] += HARMFUL_FIX_STRIKES
        return sorted(accepted, key=lambda trial: -trial.gain)

    def _take_affordable(
        self, trials: Sequence[Trial], costs: Sequence[float], reserve: int
    ) -> list[Trial]:
        budget = self._pool.env.examples_left - reserve
        return list(trials[: max(int((np.cumsum(costs) <= budget).sum()), 1)])

    def _choose_replicates(self, parent: Prompt, trial: Trial) -> list[Prompt]:
        """Return up to two different prompts that hold the edit that `trial` reverts, if any."""
        if not trial.reverted_prompt:
            return []
        siblings = [each.prompt for each in self._round_trials if not each.is_revert]
        return list(dict.fromkeys([trial.reverted_prompt, parent, *siblings]))[:2]

    def _confirm_blame(self, parent: Prompt, revert: Trial) -> bool:
        """Keep the targets that fail alike under each replicate; return whether two remain.

        A failure under only one prompt can be noise, which the revert would seem to fix.
        """
        for prompt in self._choose_replicates(parent, revert):
            outcomes = self._pool.get_outcomes(prompt)
            revert.targets = [
                index
                for index in revert.targets
                if _is_same_failure(outcomes.get(index), self._tracker.outcomes[index])
            ]
        revert.checks = [index for index in revert.checks if index not in revert.targets]
        return len(revert.targets) > 1

    def _evaluate_targets(self, trial: Trial) -> bool:
        tracker = self._tracker
        targets = np.array(trial.targets)
        gains = self._pool.get_scores(trial.prompt)[targets] - tracker.scores[targets]
        weights = self._weights[targets] * (
            trial.revert_weight or SHOWN_GAIN_WEIGHT * tracker.label_trust[targets]
        )
        trial.fixed = targets[gains > 0].tolist()
        trial.target_gain = float(np.nansum(weights * gains))
        trial.min_gain = MIN_GAIN * float(
            (self._weights[targets] * gains)[gains > 0].max(initial=0)
        )
        if not trial.is_revert:
            if gains[0] <= 0 and trial.relevances[targets[0]] >= MIN_AFFINITY:
                tracker.strike_counts[targets[0]] += 1
            similarities = tracker.similarities[trial.fixed].max(axis=0, initial=0)
            trial.affinities = np.maximum(trial.relevances, similarities)
        # One restored example can be noise, and a revert's weight would multiply it.
        return trial.target_gain > 0 and len(trial.fixed) > trial.is_revert

    def _run_checks(self, parent: Prompt, trials: Sequence[Trial], reserve: int) -> list[Trial]:
        """Score each affordable trial on further examples, and update its gain; return those."""
        pool = self._pool
        # Rewrites share their examples, so that the parent is scored once for all of them.
        count = max(REWRITE_CHECK_COUNT, 2 * self._check_count)
        rewrite_targets = [index for each in trials if each.is_rewrite for index in each.targets]
        shared = (
            self._tracker.choose_random_examples(count, rewrite_targets) if rewrite_targets else []
        )
        new_checks = {
            trial: shared if trial.is_rewrite else self._choose_checks(trial) for trial in trials
        }
        costs = [len(new_checks[trial]) * (1 + trial.is_rewrite) for trial in trials]
        trials = self._take_affordable(trials, costs, reserve)
        for trial in trials:
            trial.checks = trial.checks + new_checks[trial]
        controls = self._choose_controls(trials)
        if self.saves_round_trips:
            self._trim_checks(parent, trials, controls)
        pairs = [(trial.prompt, index) for trial in trials for index in trial.checks]
        indices = [index for trial in trials for index in self._predict_parent_checks(trial)]
        pool.score_pairs(
            pairs + _list_comparisons(parent, indices, controls if self.saves_round_trips else {})
        )
        indices += [index for trial in trials for index in self._find_parent_checks(trial)]
        controls = {each: controls[each] for each in controls if not self._is_confirmed(each)}
        pool.score_pairs(_list_comparisons(parent, indices, controls))
        for trial, control in controls.items():
            is_noise = pool.get_scores(control)[trial.fixed] > self._tracker.scores[trial.fixed]
            trial.target_gain *= 1 - float(is_noise.mean())
        self._tracker.record_outcomes(parent, indices)
        for trial in trials:
            self._evaluate_checks(trial)
        return trials

    def _trim_checks(
        self, parent: Prompt, trials: Sequence[Trial], controls: Mapping[Trial, Prompt]
    ) -> None:
        """Drop the last few checks if they alone would take another round trip."""
        prompts = {parent, *controls.values(), *(trial.prompt for trial in trials)}
        known = {(each, index) for each in prompts for index in self._pool.get_outcomes(each)}

        def count_requests() -> int:
            pairs = [(trial.prompt, index) for trial in trials for index in trial.checks]
            pairs += _list_comparisons(parent, [index for _, index in pairs], controls)
            return len(set(pairs) - known)

        max_count = count_requests()
        max_count -= self._pool.count_overflow(max_count)
        while count_requests() > max_count and any(trial.checks for trial in trials):
            max(trials, key=lambda trial: len(trial.checks)).checks.pop()

    def _choose_controls(self, trials: Sequence[Trial]) -> dict[Trial, Prompt]:
        """Return an unrelated prompt for each trial that fixed only a few targets.

        If that prompt fixes the targets too, then any small change does, and the edit did not.
        """
        controls = {}
        for trial in trials:
            has_many_fixes = len(trial.fixed) > MAX_CONTROLLED_COUNT
            if has_many_fixes or trial.is_revert or trial.is_rewrite or trial.has_loss:
                continue
            for other in self._round_trials:
                is_related = other.affinities[trial.fixed].max() >= MIN_AFFINITY or {
                    *other.targets
                } & {*trial.fixed}
                if not (is_related or other.is_revert or other.breadth):
                    controls[trial] = other.prompt
                    break
        return controls

    def _is_confirmed(self, trial: Trial) -> bool:
        """Return whether `trial` also gains on a related check, so that it needs no control."""
        gains, is_unrelated = self._get_check_gains(trial)
        return bool((gains[~is_unrelated] > 0).any())

    def _choose_checks(self, trial: Trial) -> list[int]:
        tracker = self._tracker
        excluded = trial.targets + trial.checks
        if trial.is_revert:
            return []
        count = self._check_count + SUSPECT_CHECK_COUNT * self._has_suspect_fix(trial)
        return tracker.choose_check_examples(trial.relevances, trial.fixed, excluded, count)

    def _has_suspect_fix(self, trial: Trial) -> bool:
        return bool(self._tracker.label_trust[trial.fixed].max() < MIN_LABEL_TRUST)

    def _predict_parent_checks(self, trial: Trial) -> list[int]:
        """Return the checks on which the parent is scored in the same batch as `trial`."""
        is_needed = trial.is_rewrite or trial.is_revert or self._has_suspect_fix(trial)
        return trial.checks if is_needed or self.saves_round_trips else []

    def _find_parent_checks(self, trial: Trial) -> list[int]:
        """Return the checks on which the parent's outcome can change the decision."""
        checks = np.array(trial.checks, dtype=int)
        scores = self._pool.get_scores(trial.prompt)[checks]
        is_lower = scores < np.nan_to_num(self._tracker.scores[checks], nan=1)
        if not is_lower.any():
            return []
        is_stale = self._tracker.staleness[checks] > MAX_STALENESS
        return checks[is_lower | (is_stale & (trial.affinities[checks] >= MIN_AFFINITY))].tolist()

    def _get_check_gains(self, trial: Trial) -> tuple[np.ndarray, np.ndarray]:
        """Return the gain on each check, 0 if the parent's is unknown, and which are unrelated."""
        tracker = self._tracker
        gains = (self._pool.get_scores(trial.prompt) - tracker.scores)[trial.checks]
        gains[tracker.staleness[trial.checks] > MAX_STALENESS] = 0
        return gains, trial.affinities[trial.checks] < MIN_AFFINITY

    def _evaluate_checks(self, trial: Trial) -> None:
        if np.isnan(self._pool.get_scores(trial.prompt)[trial.checks]).any():  # the budget ended
            trial.gain = -np.inf
            return
        gains, is_unrelated = self._get_check_gains(trial)
        gains = gains * self._weights[trial.checks]
        if trial.is_rewrite:
            trial.gain = min(trial.target_gain, float(np.abs(gains).max(initial=1))) + float(
                gains.sum()
            )
            trial.min_gain = REWRITE_Z * float(np.linalg.norm(gains))
            return
        related_gains = (gains * self._tracker.label_trust[trial.checks])[~is_unrelated]
        churn = is_unrelated.sum() * self._churn_total / self._churn_count
        excess_loss = max(-gains[is_unrelated].sum() - churn - CHURN_DEVIATIONS * sqrt(churn), 0)
        trial.gain = trial.target_gain + float(related_gains.sum() - excess_loss)
        trial.has_loss = bool(excess_loss or (related_gains < 0).any())


def _list_comparisons(
    parent: Prompt, indices: Sequence[int], controls: Mapping[Trial, Prompt]
) -> list[tuple[Prompt, int]]:
    """Return the pairs that score `parent` at `indices`, and each control on its trial's fixes."""
    control_pairs = [(control, i) for trial, control in controls.items() for i in trial.fixed]
    return [(parent, index) for index in indices] + control_pairs


def _is_same_failure(outcome: Outcome | None, failure: Outcome) -> bool:
    if outcome is None:
        return False
    return outcome.score <= failure.score and outcome.predicted_label == failure.predicted_label
