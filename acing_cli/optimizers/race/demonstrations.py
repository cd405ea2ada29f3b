"""Candidates that differ in their demonstrations: which, how many, and in which layout."""

from collections import Counter
from collections.abc import Sequence
from math import ceil
from statistics import fmean

import numpy as np

from acing_cli.core.text import count_bytes
from acing_cli.datasets.example import Example
from acing_cli.optimizers.race.prototypes import PrototypeChooser
from acing_cli.optimizers.race.similarity import TermIndex
from acing_cli.optimizers.selection.pool import ScoredPool
from acing_cli.prompts.prompt import DemoLayout, Demonstration, Prompt

AUTO_COUNT = 32  # the most demonstrations under `shots=auto`, unless there are more labels
MAX_AUTO_COUNT = 80
MIN_AUTO_COUNT = 4
AUTO_BYTES = 8000  # of typical demonstrations together
MAX_REASONING_COUNT = 4
MAX_REASONING_BYTES = 1200
MIN_REASONING_BYTES = 80  # of a reply besides its answer
REASONING_PROBE_SIZE = 16
MAX_EXEMPLAR_COUNT = 1000
MAX_COVERED_ROW_COUNT = 1000  # validation rows that prototypes are chosen for
PREFERRED_SHARE = 0.5  # of the exemplars, drawn anew for each set so that the sets differ
PRIOR_PREDICTION_COUNT = 2  # of each label, when its predictions are compared with its frequency


def count_auto_demonstrations(exemplars: Sequence[Example], labels: Sequence[str]) -> int:
    """Return the most demonstrations that `shots=auto` tries."""
    sizes = [
        count_bytes(each.clipped_pair[0]) + (0 if labels else count_bytes(each.clipped_pair[1])) + 1
        for each in exemplars
    ]
    count_by_size = max(int(AUTO_BYTES / fmean(sizes or [AUTO_BYTES])), MIN_AUTO_COUNT)
    return min(max(AUTO_COUNT, len(labels)), MAX_AUTO_COUNT, count_by_size)


class DemonstrationGenerator:
    """Proposes demonstration sets for a prompt. It sends no request to the decoder."""

    def __init__(
        self,
        pool: ScoredPool,
        exemplars: Sequence[Example],
        max_count: int,
        layouts: Sequence[DemoLayout],
    ) -> None:
        self._pool = pool
        self._rng = pool.env.rng
        self._layouts = layouts
        self._max_count = max_count
        exemplars = [each for each in exemplars[:MAX_EXEMPLAR_COUNT] if each.targets[0]]
        self._bank = list(map(Demonstration.from_example, exemplars))
        rows = [*exemplars, *map(pool.get_example, range(min(pool.size, MAX_COVERED_ROW_COUNT)))]
        labels = [each.targets[0] if pool.env.labels else "" for each in rows]
        self._label_names, label_ids = np.unique(labels, return_inverse=True)
        self._label_ids = label_ids[: len(exemplars)]
        self._label_id_by_demonstration = dict(zip(self._bank, self._label_ids, strict=True))
        # Frequent labels get more demonstrations, in proportion to the root of their count.
        self._label_weights = np.sqrt(np.bincount(label_ids))
        self._term_index = TermIndex([each.input for each in exemplars])
        self._prototypes = PrototypeChooser(
            [each.input for each in rows], label_ids, len(exemplars)
        )
        self._reasoning_bank: list[Demonstration] = []
        self._has_collected_reasoning = False
        self.is_demonstrated = np.zeros(pool.size, dtype=bool)  # excluded from comparisons

    def collect_reasoning(self, prompt: Prompt) -> None:
        """Keep correct replies of `prompt` that reason, or all of them if rows have no target."""
        if self._has_collected_reasoning:
            return
        pool = self._pool
        self._has_collected_reasoning = True
        probe_size = min(REASONING_PROBE_SIZE, pool.env.examples_left // 8)
        if len(pool.get_outcomes(prompt)) < probe_size:
            pool.score_pairs((prompt, index) for index in range(min(probe_size, pool.size)))
        for index, outcome in pool.get_outcomes(prompt).items():
            size = count_bytes(outcome.reply.strip())
            has_reasoning = size - count_bytes(outcome.answer) >= MIN_REASONING_BYTES
            is_usable = outcome.score >= 1 and size <= MAX_REASONING_BYTES and not outcome.trace
            has_room = len(self._reasoning_bank) < min(2 * MAX_REASONING_COUNT, pool.size // 5)
            if is_usable and has_room and (has_reasoning or not self._bank):
                self._reasoning_bank.append(
                    Demonstration.from_example(pool.get_example(index), outcome.reply)
                )
                self.is_demonstrated[index] = True

    def propose_candidates(self, parents: Sequence[Prompt], count: int) -> list[Prompt]:
        """Return up to `count` variants of `parents`, of which the first is the best so far."""
        candidates = []
        for number in range(count):
            parent = parents[int(self._rng.geometric(0.6) - 1) % len(parents)]
            layout = self._layouts[0 if number % 3 == 1 else -1]  # mostly chat turns
            if self._reasoning_bank and (number // 2 % 2 == 0 or not self._bank):
                size = int(self._rng.integers(min(MAX_REASONING_COUNT, self._max_count))) + 1
                chosen = self._rng.permutation(len(self._reasoning_bank))[:size]
                candidates.append(
                    parent.with_demonstrations([self._reasoning_bank[i] for i in chosen], layout)
                )
            elif not self._bank:
                break
            elif not self._has_exemplars(parent):
                sampled = self._sample_demonstrations(self._draw_count(), self._label_weights)
                candidates.append(parent.with_demonstrations(sampled, layout))
            elif number % 2 == 0:
                size = round(len(parent.demonstrations) * self._rng.uniform(1, 2))
                sampled = self._sample_demonstrations(size, self._calibrate_weights(parents))
                candidates.append(parent.with_demonstrations(sampled))
            else:
                candidates.append(self._mutate_demonstrations(parent, number // 2))
        return candidates

    def _has_exemplars(self, prompt: Prompt) -> bool:
        return bool(prompt.demonstrations) and all(
            each in self._label_id_by_demonstration for each in prompt.demonstrations
        )

    def _draw_count(self) -> int:
        max_count = min(self._max_count, len(self._bank))
        # A model favours the labels that it is shown, so each is shown if they all fit.
        min_count = min(len(set(self._label_ids)), max_count)
        return round(self._rng.triangular(min_count - 0.4, max_count, max_count + 0.4))

    def _calibrate_weights(self, parents: Sequence[Prompt]) -> np.ndarray:
        """Return the parents' label counts, lowered for labels that they predict too often."""
        weights = np.zeros(len(self._label_names))
        expected, predicted = np.full((2, len(weights)), PRIOR_PREDICTION_COUNT)
        for parent in filter(self._has_exemplars, parents):
            for demonstration in parent.demonstrations:
                weights[self._label_id_by_demonstration[demonstration]] += 1
            for outcome in self._pool.get_outcomes(parent).values():
                expected += self._label_names == outcome.expected_label
                predicted += self._label_names == outcome.predicted_label
        return (weights + 0.5) * (expected / predicted) ** self._rng.uniform(0.5, 1.5)

    def _sample_demonstrations(self, count: int, label_weights: np.ndarray) -> list[Demonstration]:
        """Return one prototype of each label, then others in proportion to `label_weights`."""
        sizes = np.bincount(self._label_ids, minlength=len(label_weights))
        label_ids = np.repeat(np.arange(len(sizes)), sizes)
        ranks = np.concatenate([np.arange(size) for size in sizes])
        keys = (ranks + self._rng.random(len(ranks))) / label_weights[label_ids]
        taken = np.lexsort((keys, ranks > 0))[: min(count, self._max_count)]
        is_preferred = self._rng.random(len(self._bank)) < PREFERRED_SHARE
        chosen = self._prototypes.choose_exemplars(np.bincount(label_ids[taken]), is_preferred)
        return [self._bank[index] for index in self._rng.permutation(chosen)]

    def _mutate_demonstrations(self, parent: Prompt, number: int) -> Prompt:
        current = list(parent.demonstrations)
        if number % 8 == 4 and len(self._layouts) > 1:
            return parent.with_demonstrations(
                current, "inline" if parent.demo_layout == "turns" else "turns"
            )
        if number % 4 == 2:
            return parent.with_demonstrations(
                self._drop_demonstrations(parent, ceil(len(current) / 3))
            )
        added = self._choose_corrections(
            parent, int(self._rng.integers(ceil(len(current) / 3))) + 1
        )[: self._max_count]
        drop_count = max(len(current) + len(added) - self._max_count, len(added) * (number % 2))
        kept = self._drop_demonstrations(parent, drop_count)
        for demonstration in added:
            kept.insert(self._rng.integers(len(kept) // 2, len(kept) + 1), demonstration)
        return parent.with_demonstrations(kept)

    def _choose_corrections(self, parent: Prompt, count: int) -> list[Demonstration]:
        """Return unused exemplars that resemble failures of `parent` and have their labels."""
        outcomes = self._pool.get_outcomes(parent)
        failures = [index for index, outcome in outcomes.items() if outcome.score < 1]
        is_available = np.array([each not in parent.demonstrations for each in self._bank])
        chosen = []
        for index in self._rng.permutation(failures or self._pool.size)[:count].tolist():
            example = self._pool.get_example(index)
            label = outcomes[index].expected_label if failures else None
            has_label = self._label_names[self._label_ids] == label
            priorities = self._term_index.compute_relevances(example.input) + 2 * has_label
            priorities = (priorities + self._rng.uniform(0.1, 0.5, len(has_label))) * is_available
            if priorities.any():
                chosen.append(self._bank[priorities.argmax()])
                is_available[priorities.argmax()] = False
        return chosen

    def _drop_demonstrations(self, parent: Prompt, count: int) -> list[Demonstration]:
        """Drop those whose labels are wrongly predicted most often, and a label's only one last."""
        outcomes = self._pool.get_outcomes(parent).values()
        excess = Counter(outcome.predicted_label for outcome in outcomes if outcome.score < 1)
        kept = list(parent.demonstrations)
        for _ in range(min(count, len(kept))):
            counts = Counter(each.reply for each in kept)
            weights = np.array(
                [(excess[each.reply] + 1) * (counts[each.reply] - 0.99) for each in kept]
            )
            del kept[self._rng.choice(len(kept), p=weights / weights.sum())]
        return kept
