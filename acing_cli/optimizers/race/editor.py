"""The edit loop: find failures, ask for edits, check each alone, and merge those that pay."""

from collections.abc import Sequence
from contextlib import suppress
from math import ceil

import numpy as np

from acing_cli.core.errors import Exhausted
from acing_cli.optimizers.race import prompts
from acing_cli.optimizers.race.checks import EditChecker, Trial
from acing_cli.optimizers.race.cleanup import build_reverts, consolidate_head, prune_edits
from acing_cli.optimizers.race.edits import Edit, combine_edits, parse_edits
from acing_cli.optimizers.race.failures import MIN_AFFINITY
from acing_cli.optimizers.race.lineage import MAX_TRIALS_PER_EDIT, Lineage
from acing_cli.optimizers.race.population import is_long_prompt
from acing_cli.optimizers.selection.pool import ScoredPool, count_prompt_bytes, round_batch_size
from acing_cli.prompts.prompt import Prompt

FAILURES_PER_REQUEST = 8
LOCAL_FAILURES_PER_REQUEST = 4  # a local decoder is usually small, and slow on long prompts
CONTRASTS_PER_REQUEST = 2
MIN_MINING_SIZE = 16
MINING_SHARE = 1 / 20  # of the budget, in each round
MAX_PROPOSAL_SHARE = 0.4  # of the budget, where a cap charges for proposals
EXAMPLES_PER_PROPOSAL = 4  # at least, to check its edits
EXAMPLES_PER_CHECK = 150  # the checks of one edit grow with the budget
MIN_CHECK_COUNT = 2
MAX_CHECK_COUNT = 16
MAX_TARGET_COUNT = 4
TARGET_RELEVANCE_WEIGHT = 0.4  # of an edit that names a failure's target, beside its input
LOW_YIELD = 0.3  # of the shown failures fixed; below it the next round sends more requests
MIN_KEPT_LENGTH = 0.5  # of a long prompt; a shorter reply is a refusal or a summary


class PromptEditor:
    """Runs rounds of edits on `lineage`, with at most `max_request_count` requests in each."""

    def __init__(self, pool: ScoredPool, max_request_count: int) -> None:
        env = pool.env
        budget = env.examples_left
        self.lineage = Lineage(pool)
        self._pool = pool
        self._env = env
        self._tracker = self.lineage.tracker
        self._max_request_count = max_request_count
        self._batch_size = (
            LOCAL_FAILURES_PER_REQUEST if env.has_soft_prompts else FAILURES_PER_REQUEST
        )
        self._mining_size = max(MIN_MINING_SIZE, round_batch_size(MINING_SHARE * budget))
        self._proposal_budget = MAX_PROPOSAL_SHARE * budget
        check_count = np.clip(budget // EXAMPLES_PER_CHECK, MIN_CHECK_COUNT, MAX_CHECK_COUNT)
        self._checker = EditChecker(pool, self._tracker, int(check_count))
        self._request_total = 0
        self._repeat_count = 1
        self._last_mined: Prompt | None = None  # mined at the end of the previous round
        self._last_shortened: Prompt | None = None

    def run_round(self, reserve: int, stalled_count: int) -> bool:
        """Run one round, leaving about `reserve` examples; return whether an edit was merged.

        After `stalled_count` rounds without a change, it scores more examples.
        """
        lineage = self.lineage
        tracker = self._tracker
        deferred_indices = self._mine_failures(reserve, stalled_count)
        batch_count = max(ceil(tracker.is_open.sum() / self._batch_size), len(lineage.head.texts))
        request_count = min(
            batch_count * self._repeat_count,
            self._max_request_count,
            (self._env.examples_left - reserve) // EXAMPLES_PER_PROPOSAL,
        )
        batches = tracker.choose_failure_batches(request_count, self._batch_size)
        trials = self._propose_trials(batches) + build_reverts(lineage, stalled_count > 0)
        accepted = self._checker.check_trials(lineage.head, trials, reserve, deferred_indices)
        shown = {index for batch in batches for index in batch}
        fixed = {index for trial in accepted for index in trial.fixed}
        if len(fixed) < LOW_YIELD * len(shown):
            self._repeat_count = min(2 * self._repeat_count, self._max_request_count)

        parent = lineage.head
        if too_long := lineage.merge_trials(accepted):
            self._shorten_head(reserve)
            lineage.merge_trials(too_long)
        # The caller can nominate a merged prompt only once it has an outcome.
        is_unscored = lineage.head not in self._env.prompt_candidates
        has_next_round = self._env.examples_left - reserve >= 2 * self._mining_size
        if self._checker.saves_round_trips and is_unscored and has_next_round:
            lineage.score_head(self._choose_mining_examples(reserve, 0))
            self._last_mined = lineage.head
        return lineage.head != parent

    def _mine_failures(self, reserve: int, stalled_count: int) -> list[int]:
        """Score the head on likely failures, or return their indices if the proposals can start."""
        if self._last_mined == self.lineage.head:
            self._last_mined = None
            return []
        indices = self._choose_mining_examples(reserve, stalled_count)
        if self._checker.saves_round_trips and self._has_surplus_failures():
            return indices
        self.lineage.score_head(indices)
        return []

    def _choose_mining_examples(self, reserve: int, stalled_count: int) -> list[int]:
        budget = self._env.examples_left - reserve
        size = min(self._mining_size * (1 + stalled_count), ceil(budget / 2))
        if self._has_surplus_failures():
            size = ceil(size / 4)
        return self._tracker.choose_examples_to_score(size)

    def _has_surplus_failures(self) -> bool:
        """Return whether good edits are scarce, and open failures are not."""
        return self._repeat_count > 1 and self._tracker.is_open.sum() >= 1.5 * self._batch_size

    def _propose_trials(self, batches: Sequence[list[int]]) -> list[Trial]:
        trials: dict[Edit, Trial] = {}
        for batch, edits in zip(batches, self._request_edits(batches), strict=False):
            self._tracker.show_counts[batch] += 1
            for trial in self._build_trials(batch, [edit for edit in edits if edit not in trials]):
                trial.shown = batch
                trials[trial.edit] = trial
        self.lineage.trial_counts.update(trials.keys())
        return list(trials.values())

    def _request_edits(self, batches: Sequence[list[int]]) -> list[Sequence[Edit]]:
        """Return the edits for each of the first batches. The components take turns."""
        env = self._env
        if not batches or self._proposal_budget <= 0:
            return []
        names = list(self.lineage.head.texts)
        components = [names[(self._request_total + i) % len(names)] for i in range(len(batches))]
        requests = list(map(self._build_request, components, batches))
        edits_by_request: list[Sequence[Edit]] = []
        examples_left = env.examples_left
        # A cap reserves each request's maximum usage, so one call may take only the first requests.
        with suppress(Exhausted):
            while (start := len(edits_by_request)) < len(requests):
                edits_by_request += env.request_proposals(
                    requests[start:],
                    lambda index, reply: self._parse_edits(reply, components[start + index]),
                )
                if examples_left - env.examples_left >= self._proposal_budget:
                    break
        self._proposal_budget -= max(examples_left - env.examples_left, 0)
        self._request_total += len(edits_by_request)
        return edits_by_request

    def _build_request(self, component: str, batch: list[int]) -> str:
        tracker = self._tracker
        failures, contrasts = (
            [(self._pool.get_example(index), tracker.outcomes[index]) for index in indices]
            for indices in (batch, tracker.choose_contrasts(batch, CONTRASTS_PER_REQUEST))
        )
        context = prompts.RequestContext.from_environment(self._env)
        return prompts.build_edit_request(
            context, self.lineage.head, component, failures, contrasts
        )

    def _parse_edits(self, reply: str, component: str) -> list[Edit]:
        lineage = self.lineage
        head = lineage.head
        is_long = is_long_prompt(Prompt.from_text(head.texts[component]))
        max_loss = (1 - MIN_KEPT_LENGTH * is_long) * len(head.texts[component].encode())
        edits = [
            edit
            for edit in parse_edits(reply, component, head.texts[component])
            if (edited := edit.apply_to(head, self._env.spec.constraints_by_component))
            and count_prompt_bytes(head) - count_prompt_bytes(edited) <= max_loss
        ]
        # A deletion can depend on the reply's other changes, as when a rule moves.
        if len(edits) > 1 and any(not new for edit in edits for _, new in edit.replacements):
            edits.append(combine_edits(edits))
        return [
            each
            for each in edits
            if lineage.apply_edit(each, head) or lineage.is_too_long(each, head)
        ]

    def _build_trials(self, batch: list[int], edits: Sequence[Edit]) -> list[Trial]:
        """Give each edit the failures that share its terms; the other edits share one trial."""
        lineage = self.lineage
        edits = [edit for edit in edits if lineage.trial_counts[edit] < MAX_TRIALS_PER_EDIT]
        if any(lineage.is_too_long(edit, lineage.head) for edit in edits):
            self._shorten_head(reserve=self._env.examples_left // 2)
        trials = []
        unattributed = []
        for edit in edits:
            relevances = self._tracker.input_index.compute_relevances(edit.changed_text)
            target_relevances = self._tracker.target_index.compute_relevances(edit.changed_text)
            matches = (relevances + TARGET_RELEVANCE_WEIGHT * target_relevances)[batch]
            if matches.max() < MIN_AFFINITY and not edit.is_rewrite(lineage.head):
                unattributed.append(edit)
                continue
            ranked = np.argsort(-matches, kind="stable")[:MAX_TARGET_COUNT]
            targets = [batch[rank] for rank in ranked if matches[rank] >= matches.max() / 2]
            trials.append(lineage.build_trial(edit, targets, relevances))
        if (
            unattributed
            and lineage.trial_counts[edit := combine_edits(unattributed)] < MAX_TRIALS_PER_EDIT
        ):
            targets = batch[: 2 + 2 * len(unattributed)]
            trials.append(lineage.build_trial(edit, targets, np.zeros(self._pool.size)))
        return list(filter(None, trials))

    def _shorten_head(self, reserve: int) -> None:
        """Make room under the length limit: prune, or else ask for a consolidated text."""
        lineage = self.lineage
        previous_head = lineage.head
        if previous_head == self._last_shortened or not lineage.merged:
            return
        prune_edits(lineage, reserve)
        if lineage.head == previous_head:
            consolidate_head(lineage, reserve)
        self._last_shortened = lineage.head
