"""The stages of a race for a higher score, and how they share the budget."""

from collections.abc import Sequence

import numpy as np

from acing_cli.optimizers.race.acceptance import AcceptanceTest
from acing_cli.optimizers.race.cleanup import prune_edits
from acing_cli.optimizers.race.demonstrations import DemonstrationGenerator
from acing_cli.optimizers.race.editor import PromptEditor
from acing_cli.optimizers.race.lineage import Lineage
from acing_cli.optimizers.race.population import PopulationSearch, Source, is_long_prompt
from acing_cli.optimizers.selection.pool import ScoredPool
from acing_cli.prompts.prompt import Prompt

# Shares of the budget.
FIRST_POPULATION_SHARE = 0.7  # with a local decoder
FIRST_SAMPLING_SHARE = 0.25  # with a chat decoder and no prompt to start from
DEMONSTRATION_WAVE_SHARE = 0.2  # with a chat decoder: each wave before the edits, and after them
ACCEPTANCE_SHARE = 0.16
EARLY_TEST_SHARE = 0.5
CLEANUP_SHARE = 0.1
ESTIMATION_SHARE = 0.05  # for the winner's reported score; half as much for the user's prompt's

MAX_ACCEPTANCE_RESERVE = 160
MAX_DEMONSTRATION_WAVE_BUDGET = 250
MAX_ESTIMATION_SIZE = 64
MIN_STAGE_BUDGET = 60
MIN_ROUND_BUDGET = 8
MAX_STALLED_ROUNDS = 4
CHECKPOINT_COUNT = 4
PROMISING_Z = 1.0
MAX_DEMONSTRATION_WAVES = 3


class ScoreSearch:
    """Runs the population search and the edit loop on one lineage of prompts."""

    def __init__(
        self,
        pool: ScoredPool,
        sources: Sequence[Source],
        demonstrations: DemonstrationGenerator | None,
        max_request_count: int,
    ) -> None:
        env = pool.env
        self._pool = pool
        self._env = env
        self._total_budget = env.examples_left
        self._estimation_size = int(
            np.clip(ESTIMATION_SHARE * env.examples_left, 1, MAX_ESTIMATION_SIZE)
        )
        user_prompt = pool.get_user_prompt()
        self._head = env.incumbent or user_prompt
        # The winner of an earlier run has already beaten the user's prompt.
        self._acceptance = AcceptanceTest(pool, user_prompt if self._head == user_prompt else None)
        self._population = PopulationSearch(pool, self._acceptance, sources, demonstrations)
        self._editor = PromptEditor(pool, max_request_count) if "edit" in sources else None
        self._has_demonstrations = demonstrations is not None
        self._has_population = any(source != "edit" for source in sources)
        self._has_small_decoder = env.has_soft_prompts and not is_long_prompt(env.initial_prompt)
        self._prefers_population = self._has_small_decoder and self._has_population

    def run_stages(self) -> None:
        """Search until the budget ends or no stage makes progress, and nominate the winner."""
        env = self._env
        reserve = self._estimation_size * 3 // 2
        if self._has_population and self._editor and (self._has_small_decoder or not self._head):
            share = FIRST_POPULATION_SHARE if self._has_small_decoder else FIRST_SAMPLING_SHARE
            self._head = self._population.run_waves(self._head, int(share * self._total_budget))
        if self._editor and self._head:
            wave_budget = 0
            if self._has_demonstrations and not self._has_small_decoder:
                wave_budget = min(
                    int(DEMONSTRATION_WAVE_SHARE * self._total_budget),
                    MAX_DEMONSTRATION_WAVE_BUDGET,
                )
                self._head = self._try_demonstrations(self._head, wave_budget)
            self._run_edits(self._editor, self._head, reserve + wave_budget)
        budget = env.examples_left - reserve
        test_reserve = self._get_acceptance_reserve()
        has_edited = self._editor and self._head
        if self._has_population and (budget - test_reserve >= MIN_STAGE_BUDGET or not has_edited):
            self._head = self._population.run_waves(self._head, budget, test_reserve)
        if self._head:
            self._collect_evidence(self._head, env.examples_left - reserve)
            self._estimate_scores(self._head)
            self._acceptance.conclude_test(self._head, self._head in self._population.candidates)

    def _try_demonstrations(self, head: Prompt, wave_budget: int) -> Prompt:
        """Run waves of demonstration sets while their leader beats `head`; return the new head."""
        leader = head
        for _ in range(MAX_DEMONSTRATION_WAVES):
            leader = self._population.run_demonstration_wave(leader, wave_budget)
            self._collect_evidence(leader, self._get_acceptance_reserve() // 2)
            is_beaten = head == self._pool.get_user_prompt() and not self._acceptance.incumbent
            if not (is_beaten or self._pool.compute_paired_z(leader, head) > PROMISING_Z):
                return head
        self._prefers_population = True
        return leader

    def _run_edits(self, editor: PromptEditor, head: Prompt, reserve: int) -> None:
        """Edit with a holdout until the user's prompt is beaten, then with every example."""
        acceptance = self._acceptance
        lineage = editor.lineage
        lineage.start_from(head)
        if acceptance.incumbent:
            lineage.tracker.hold_out_examples()
            test_reserve = self._get_acceptance_reserve()
            early_reserve = int(EARLY_TEST_SHARE * self._total_budget)
            is_early_test_useful = early_reserve >= reserve + 2 * MAX_ACCEPTANCE_RESERVE
            for floor in [early_reserve] * is_early_test_useful + [reserve + test_reserve]:
                has_stalled = self._run_rounds(editor, floor)
                self._collect_evidence(lineage.head, test_reserve)
                if has_stalled or not acceptance.incumbent:
                    break
            if acceptance.incumbent:
                self._collect_evidence(lineage.head, self._env.examples_left - reserve)
        if not acceptance.incumbent:
            lineage.tracker.is_holdout[:] = False
            cleanup_budget = int(CLEANUP_SHARE * self._total_budget)
            if cleanup_budget < MIN_STAGE_BUDGET:
                cleanup_budget = 0
            self._run_rounds(editor, reserve + cleanup_budget)
            prune_edits(lineage, reserve + cleanup_budget // 2)
            self._publish_head(lineage)
            self._select_checkpoint(
                lineage, min(self._env.examples_left - reserve, 2 * cleanup_budget)
            )
        suspects = lineage.tracker.find_suspected_label_errors()
        self._env.report_label_errors(self._pool.pool_indices[index] for index in suspects)

    def _run_rounds(self, editor: PromptEditor, reserve: int) -> bool:
        """Run rounds down to `reserve`; return whether they ended for lack of progress."""
        max_stalled_rounds = 1 if self._prefers_population else MAX_STALLED_ROUNDS
        # A round takes several round trips, however few requests it sends.
        min_budget = max(MIN_ROUND_BUDGET, self._pool.min_batch_size // 2)
        stalled_count = 0
        while (
            stalled_count < max_stalled_rounds and self._env.examples_left - reserve >= min_budget
        ):
            stalled_count = 0 if editor.run_round(reserve, stalled_count) else stalled_count + 1
            self._acceptance.is_shown |= editor.lineage.is_shown
            self._publish_head(editor.lineage)
        return stalled_count == max_stalled_rounds

    def _publish_head(self, lineage: Lineage) -> None:
        """Nominate the head, or show it as the challenger, with its estimated score."""
        candidates = self._env.prompt_candidates
        self._head = lineage.head
        if lineage.head not in candidates:  # a merge of separately checked edits
            lineage.score_head(lineage.tracker.choose_examples_to_score(1) or [0])
        if lineage.head in candidates:
            estimates = {lineage.head: lineage.tracker.estimate_scores().mean()}
            incumbent = self._acceptance.incumbent
            if incumbent and incumbent in candidates:
                estimates.setdefault(incumbent, candidates[incumbent].score)
            self._env.set_estimates(estimates)
            self._acceptance.nominate_leader(lineage.head)

    def _select_checkpoint(self, lineage: Lineage, budget: int) -> None:
        """Return to an earlier version if it beats the head on paired evidence."""
        step = max(len(lineage.checkpoints) // CHECKPOINT_COUNT, 1)
        checkpoints = lineage.checkpoints[:0:-step][:CHECKPOINT_COUNT]
        if checkpoints and budget >= MIN_STAGE_BUDGET // 2:
            leader = self._pool.rank_prompts(checkpoints, budget, lineage.head)[0]
            if self._pool.replace_incumbent(leader, lineage.head):
                self._head = leader

    def _collect_evidence(self, challenger: Prompt, budget: int) -> None:
        if self._editor:
            affinities = self._editor.lineage.affinities
            is_untouched = np.isnan(self._editor.lineage.tracker.scores)
        else:
            affinities = np.zeros(self._pool.size)
            is_untouched = np.ones(self._pool.size, dtype=bool)
        self._acceptance.collect_evidence(challenger, budget, affinities, is_untouched)

    def _get_acceptance_reserve(self) -> int:
        if not self._acceptance.incumbent:
            return 0
        return min(int(ACCEPTANCE_SHARE * self._total_budget), MAX_ACCEPTANCE_RESERVE)

    def _estimate_scores(self, head: Prompt) -> None:
        """Replace the model-based estimates of `head` and the user's prompt by unbiased ones."""
        sample_sizes = {head: self._estimation_size}
        if user_prompt := self._pool.get_user_prompt():
            sample_sizes.setdefault(user_prompt, self._estimation_size // 2)
        estimates = {
            prompt: candidate.score
            for prompt, candidate in self._env.prompt_candidates.items()
            if candidate.estimated_score is not None
        }
        self._env.set_estimates(estimates | self._pool.sample_mean_scores(sample_sizes))
