"""The environment's validation pool as arrays of scores, with the selector on top."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Literal

import numpy as np

from acing_cli.core.errors import Exhausted
from acing_cli.datasets.example import Example
from acing_cli.evaluation.outcome import Outcome
from acing_cli.optimizers.selection.halving import Cell, ItemResponseHalving
from acing_cli.optimizers.selection.objective import NO_LABEL, PoolObjective
from acing_cli.prompts.prompt import Prompt
from acing_cli.scoring.objectives import Ball
from acing_cli.search.environment import Environment

MAX_SAMPLE_SIZE = 2000
MIN_STRATUM_SIZE = 30  # a sample keeps this many examples of a rare group or label
MIN_BATCH_COUNT = 16  # in the whole budget; each batch is one round trip
MAX_OVERFLOW = 0.25  # of a batch
LEADER_COUNT = 10
TIE_CANDIDATE_COUNT = 4
SHORTER_SHARE = 0.9
REPLACEMENT_Z = 1.55
PENALTY_PER_KILOBYTE = 0.002  # of score: it only breaks near ties


class ScoredPool:
    """A random sample of the validation pool, on which prompts are scored and compared.

    All indices in its interface are below `size`; `pool_indices` maps them to the environment's.
    Scoring never raises `Exhausted`: what the budget does not cover stays unscored.
    """

    def __init__(
        self,
        env: Environment,
        ball: Ball | None = None,
        aggregate: Literal["mean", "macro_f1", "balanced_accuracy"] = "mean",
        min_batch_size: int = 16,
    ) -> None:
        self.env = env
        strata = np.zeros(env.pool_size, dtype=int)
        if ball or aggregate != "mean":
            categories = env.spec.group_indices if ball else env.spec.label_indices
            stratum_names, strata = np.unique(categories, return_inverse=True)
        self._stratum_by_label: dict[str | None, int] = {}
        if aggregate == "macro_f1":
            labels = dict(enumerate(env.labels))
            self._stratum_by_label = {
                labels[name]: stratum
                for stratum, name in enumerate(stratum_names)
                if name in labels
            }
        self.pool_indices = _sample_pool(env, strata)
        self.size = len(self.pool_indices)
        self.objective = PoolObjective(strata[self.pool_indices], ball, aggregate == "macro_f1")
        self.min_batch_size = max(
            min_batch_size, round_batch_size(env.examples_left / MIN_BATCH_COUNT)
        )
        self._index_by_pool_index = {
            pool_index: index for index, pool_index in enumerate(self.pool_indices)
        }

    def get_example(self, index: int) -> Example:
        """Return the example at `index`."""
        return self.env.example(self.pool_indices[index])

    def score_pairs(self, pairs: Iterable[tuple[Prompt, int]]) -> None:
        """Score the (prompt, index) pairs in one batch. Known pairs cost nothing."""
        if pool_pairs := [(prompt, self.pool_indices[index]) for prompt, index in pairs]:
            with suppress(Exhausted):
                self.env.evaluate_prompts(pool_pairs)

    def count_overflow(self, request_count: int) -> int:
        """Return the requests beyond whole batches, if too few to be worth another round trip."""
        batch_count, remainder = divmod(request_count, self.min_batch_size)
        is_small = remainder <= MAX_OVERFLOW * self.min_batch_size
        return remainder if batch_count > 0 and is_small else 0

    def get_outcomes(self, prompt: Prompt) -> dict[int, Outcome]:
        """Return the first outcome of `prompt` on each example that it was scored on."""
        candidate = self.env.prompt_candidates.get(prompt)
        return {
            self._index_by_pool_index[pool_index]: repeats[0]
            for pool_index, repeats in (candidate.outcomes.items() if candidate else ())
            if pool_index in self._index_by_pool_index
        }

    def get_scores(self, prompt: Prompt) -> np.ndarray:
        """Return the scores of `prompt`, of shape (size,), with NaN where it was not scored."""
        scores = np.full(self.size, np.nan)
        for index, outcome in self.get_outcomes(prompt).items():
            scores[index] = outcome.score
        return scores

    def sample_mean_scores(self, sample_sizes: Mapping[Prompt, int]) -> dict[Prompt, float]:
        """Estimate each prompt's mean score on all examples, however its known ones were chosen.

        Known scores count as they are. A new random sample of the given size stands for the rest.
        """
        order = self.env.rng.permutation(self.size)
        unknown = {each: order[np.isnan(self.get_scores(each)[order])] for each in sample_sizes}
        self.score_pairs(
            (prompt, index)
            for prompt, size in sample_sizes.items()
            for index in unknown[prompt][:size]
        )
        estimates = {}
        for prompt, indices in unknown.items():
            scores = self.get_scores(prompt)
            if np.isfinite(scores[indices]).any():
                scores[indices] = np.nanmean(scores[indices])
            if np.isfinite(scores).all():
                estimates[prompt] = float(scores.mean())
        return estimates

    def compute_paired_z(
        self, challenger: Prompt, incumbent: Prompt, is_shown: np.ndarray | None = None
    ) -> float:
        """Return the challenger's lead on the shared examples, in standard deviations.

        On examples that `is_shown` marks, which helped to write it, only its losses count.
        """
        challenger_outcomes = self.get_outcomes(challenger)
        incumbent_outcomes = self.get_outcomes(incumbent)
        indices = sorted(challenger_outcomes.keys() & incumbent_outcomes.keys())
        for index in indices:
            is_gain = challenger_outcomes[index].score > incumbent_outcomes[index].score
            if is_gain and is_shown is not None and is_shown[index]:
                challenger_outcomes[index] = incumbent_outcomes[index]
        sides = [
            [each[index] for index in indices] for each in (challenger_outcomes, incumbent_outcomes)
        ]
        return self.objective.compute_paired_z(
            np.array(indices, dtype=int),
            np.array([[outcome.score for outcome in side] for side in sides]),
            np.array([list(map(self._get_wrong_label, side)) for side in sides], dtype=int),
        )

    def rank_prompts(
        self,
        prompts: Sequence[Prompt],
        budget: int,
        incumbent: Prompt | None = None,
        indices: np.ndarray | None = None,
    ) -> list[Prompt]:
        """Spend up to `budget` examples on telling `prompts` apart; return them, best first.

        Outcomes that are already known are used. `incumbent` is always active, and stays the
        nominated prompt; without one, the leader is nominated. `indices` restricts the examples.
        Prompts that were never scored are left out of the result.
        """
        entrants = list(dict.fromkeys([incumbent, *prompts] if incumbent else prompts))
        if not entrants:
            return []
        selector = ItemResponseHalving(
            len(entrants),
            np.arange(self.size) if indices is None else indices,
            self.objective,
            has_incumbent=incumbent is not None,
            penalties=PENALTY_PER_KILOBYTE
            / 1000
            * np.array(list(map(count_prompt_bytes, entrants))),
        )

        def record_outcomes(prompt_indices: Iterable[int]) -> None:
            for prompt_index in prompt_indices:
                for index, outcome in self.get_outcomes(entrants[prompt_index]).items():
                    cell = (prompt_index, index)
                    selector.record_outcome(cell, outcome.score, self._get_wrong_label(outcome))

        def publish_ranking() -> list[Prompt]:
            ranking = self._promote_shorter_prompt(selector.rank_prompts(), entrants)
            estimates = selector.estimate_mean_scores()
            leaders = [
                i for i in ranking if i in ranking[:LEADER_COUNT] or entrants[i] == incumbent
            ]
            if leaders:
                self.env.set_estimates({entrants[i]: estimates[i] for i in leaders})
                self.nominate_prompt(incumbent or entrants[leaders[0]], entrants[leaders[0]])
            return [entrants[i] for i in ranking]

        def score_cells(cells: Sequence[Cell]) -> None:
            publish_ranking()
            self.score_pairs((entrants[prompt_index], index) for prompt_index, index in cells)
            record_outcomes(sorted({prompt_index for prompt_index, _ in cells}))

        record_outcomes(range(len(entrants)))
        reserve = max(self.env.examples_left - budget, 0)
        selector.run_batches(
            score_cells, lambda: self.env.examples_left - reserve, self.min_batch_size
        )
        return publish_ranking()

    def _promote_shorter_prompt(self, ranking: list[int], prompts: Sequence[Prompt]) -> list[int]:
        """Move to the front the shortest of the first few that is as good on shared examples."""
        if not ranking:
            return ranking
        leader = prompts[ranking[0]]
        leader_indices = self.get_outcomes(leader).keys()
        for index in sorted(
            ranking[:TIE_CANDIDATE_COUNT], key=lambda i: count_prompt_bytes(prompts[i])
        ):
            is_shorter = count_prompt_bytes(prompts[index]) < SHORTER_SHARE * count_prompt_bytes(
                leader
            )
            shared_count = len(leader_indices & self.get_outcomes(prompts[index]).keys())
            if (
                is_shorter
                and shared_count >= len(leader_indices) / 2
                and self.compute_paired_z(prompts[index], leader) >= 0
            ):
                return [index, *(each for each in ranking if each != index)]
        return ranking

    def select_prompt(self, prompts: Sequence[Prompt], budget: int) -> Prompt | None:
        """Nominate and return the best of `prompts`, or the user's prompt if it is not beaten."""
        incumbent = self.get_user_prompt()
        ranking = self.rank_prompts(prompts, budget, incumbent)
        if not ranking:
            return incumbent
        if incumbent and not self.replace_incumbent(ranking[0], incumbent):
            self.explain_retention(ranking[0], incumbent)
            return incumbent
        return ranking[0]

    def get_user_prompt(self) -> Prompt | None:
        """Return the prompt that the user gave, if any component has text."""
        return self.env.initial_prompt if any(self.env.initial_prompt.texts.values()) else None

    def replace_incumbent(
        self, challenger: Prompt, incumbent: Prompt, min_z: float = REPLACEMENT_Z
    ) -> bool:
        """Nominate `challenger` if its lead exceeds `min_z`; return whether it does."""
        is_replaced = self.compute_paired_z(challenger, incumbent) > min_z
        self.nominate_prompt(challenger if is_replaced else incumbent, challenger)
        return is_replaced

    def explain_retention(self, challenger: Prompt, incumbent: Prompt) -> None:
        """Add a note on why `challenger`, if it is another prompt, did not replace `incumbent`."""
        if challenger == incumbent:
            return
        differences = self.get_scores(challenger) - self.get_scores(incumbent)
        self.env.notes.append(
            f"The leading candidate was better than your prompt on {(differences > 0).sum()} and "
            f"worse on {(differences < 0).sum()} of {np.isfinite(differences).sum()} shared "
            "validation examples. That could be chance, so your prompt stays; a larger budget or "
            "more rows would give more evidence."
        )

    def nominate_prompt(self, incumbent: Prompt, challenger: Prompt | None = None) -> None:
        """Nominate `incumbent` if it has been scored, with `challenger` if that is another."""
        candidates = self.env.prompt_candidates
        if incumbent in candidates:
            is_challenged = challenger != incumbent and challenger in candidates
            self.env.nominate(incumbent, challenger if is_challenged else None)

    def _get_wrong_label(self, outcome: Outcome) -> int:
        if outcome.score >= 1:
            return NO_LABEL
        return self._stratum_by_label.get(outcome.predicted_label, NO_LABEL)


def round_batch_size(size: float) -> int:
    """Round down to a power of two, like concurrency limits: one request over doubles the wait."""
    return 1 << max(int(size).bit_length() - 1, 0)


def count_prompt_bytes(prompt: Prompt) -> int:
    """Return the size of the text of all components and demonstrations."""
    texts = [text for _, text in prompt.components]
    texts += [shown.input + shown.reply for shown in prompt.demonstrations]
    return len("".join(texts).encode())


def _sample_pool(env: Environment, strata: np.ndarray) -> list[int]:
    """Return pool indices in random order, those with a known outcome first."""
    has_outcome = np.zeros(env.pool_size, dtype=bool)
    for candidate in env.prompt_candidates.values():
        has_outcome[list(candidate.outcomes)] = True
    order = env.rng.permutation(env.pool_size)
    order = order[np.argsort(~has_outcome[order], kind="stable")]
    is_kept = np.arange(env.pool_size) < MAX_SAMPLE_SIZE
    for stratum in np.unique(strata):
        is_kept[np.flatnonzero(strata[order] == stratum)[:MIN_STRATUM_SIZE]] = True
    return order[is_kept].tolist()
