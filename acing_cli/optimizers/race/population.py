"""Search over whole prompts: waves of independent candidates, each wave ranked by the selector."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from math import ceil, sqrt
from typing import Literal

import numpy as np

from acing_cli.core.errors import Exhausted
from acing_cli.core.text import count_bytes
from acing_cli.optimizers.race import prompts
from acing_cli.optimizers.race.acceptance import AcceptanceTest
from acing_cli.optimizers.race.demonstrations import DemonstrationGenerator
from acing_cli.optimizers.race.edits import parse_whole_text
from acing_cli.optimizers.selection.pool import ScoredPool
from acing_cli.prompts.prompt import Prompt

Source = Literal["analogy", "sample", "soft", "rephrase", "revise", "edit", "labels", "shots"]
PARENTLESS_SOURCES = ("analogy", "sample", "soft")

LONG_PROMPT_BYTES = 500
LONG_PROMPT_LINES = 9
MIN_WAVE_BUDGET = 100
MAX_WAVE_COUNT = 4
MAX_POPULATION_PASSES = 25  # of the pool; more candidates would only overfit it
SURVIVOR_COUNT = 4
EXAMPLES_PER_CANDIDATE = 6  # at least
EXAMPLES_PER_DEMONSTRATION_SET = 16
SOURCES_PER_WAVE = 2  # each is a round trip, and a local decoder is slow on small batches
MAX_PROPOSAL_SHARE = 0.4  # of a wave's budget, where a cap charges for proposals
FAILURES_PER_REVISION = 3
MAX_LISTED_LABELS = 20
LATENT_DIMENSION = 10


def is_long_prompt(prompt: Prompt) -> bool:
    """Return whether `prompt` holds too much to be replaced by an independent proposal."""
    text = prompt.instruction
    is_long = count_bytes(text) >= LONG_PROMPT_BYTES or len(text.splitlines()) >= LONG_PROMPT_LINES
    return is_long or len(prompt.components) > 1


def count_text_candidates(budget: int) -> int:
    """Return how many proposals of the decoder a budget of examples can compare."""
    return ceil(min(budget / EXAMPLES_PER_CANDIDATE, 3 * sqrt(budget)))


class PopulationSearch:
    """Proposes from several sources. A source whose candidates survive gets more proposals."""

    def __init__(
        self,
        pool: ScoredPool,
        acceptance: AcceptanceTest,
        sources: Sequence[Source],
        demonstrations: DemonstrationGenerator | None,
    ) -> None:
        self._pool = pool
        self._env = pool.env
        self._acceptance = acceptance
        self._sources = sources
        self._demonstrations = demonstrations
        self._proposal_counts = Counter[Source]()
        self._survivor_counts = Counter[Source]()
        self._survivors: list[Prompt] = []
        self.candidates: set[Prompt] = set()  # all that it has proposed
        self._generators: dict[Source, Callable[[int], list[Prompt]]] = {
            "analogy": self._propose_by_analogy,
            "sample": self._propose_samples,
            "soft": self._propose_from_latents,
            "rephrase": self._propose_paraphrases,
            "revise": self._propose_revisions,
        }

    def run_waves(self, head: Prompt | None, budget: int, test_reserve: int = 0) -> Prompt | None:
        """Spend up to `budget` examples, starting from `head`; return the best prompt.

        `test_reserve` of them are left unspent for as long as the user's prompt stands.
        """
        env = self._env
        self._survivors = list(dict.fromkeys([head, *self._survivors] if head else []))
        budget = min(budget, MAX_POPULATION_PASSES * self._pool.size + test_reserve)
        reserve = max(env.examples_left - budget, 0)
        min_wave_budget = max(MIN_WAVE_BUDGET, 2 * self._pool.min_batch_size)
        min_wave_count = 1 if len(self._survivors) > 1 else 2  # in a later stage, one is enough
        wave_count = (budget - test_reserve) // min_wave_budget
        wave_count = min(max(wave_count, min_wave_count), MAX_WAVE_COUNT)
        text_count = ceil(count_text_candidates(max(budget - test_reserve, 0)) / wave_count)
        for remaining_waves in range(wave_count, 0, -1):
            available = (
                env.examples_left - reserve - test_reserve * bool(self._acceptance.incumbent)
            )
            if available < remaining_waves or self._has_perfect_leader():
                break
            self._run_wave(text_count, available // remaining_waves)
        return next(iter(self._survivors), None)

    def run_demonstration_wave(self, head: Prompt, budget: int) -> Prompt:
        """Run one wave that makes no draw, starting from `head`; return the best prompt."""
        self._survivors = list(dict.fromkeys([head, *self._survivors]))
        if not self._has_perfect_leader():
            self._run_wave(
                0, min(budget, MAX_POPULATION_PASSES * self._pool.size // MAX_WAVE_COUNT)
            )
        return self._survivors[0]

    def _run_wave(self, text_count: int, budget: int) -> None:
        reserve = self._env.examples_left - budget
        sources_by_prompt = self._propose_wave(text_count, budget)
        if not sources_by_prompt and len(self._survivors) < 2:
            return
        self.candidates.update(sources_by_prompt)
        is_usable = ~self._demonstrations.is_demonstrated if self._demonstrations else None
        ranking_budget = self._env.examples_left - reserve
        ranking = self._pool.rank_prompts(
            [*self._survivors, *sources_by_prompt],
            ranking_budget - self._pool.count_overflow(ranking_budget),
            self._acceptance.incumbent,
            None if is_usable is None else np.flatnonzero(is_usable),
        )
        self._survivors = ranking[:SURVIVOR_COUNT] or self._survivors
        self._survivor_counts.update(
            sources_by_prompt[each] for each in self._survivors if each in sources_by_prompt
        )
        if ranking:
            self._acceptance.try_early_acceptance(ranking[0])

    def _has_perfect_leader(self) -> bool:
        return bool(self._survivors) and bool(
            (self._pool.get_scores(self._survivors[0]) >= 1).all()
        )

    def _propose_wave(self, text_count: int, wave_budget: int) -> dict[Prompt, Source]:
        env = self._env
        proposals: list[tuple[Prompt, Source]] = []
        if self._demonstrations and self._survivors:
            self._demonstrations.collect_reasoning(self._survivors[0])
            self._acceptance.is_shown |= self._demonstrations.is_demonstrated
            count = ceil(min(wave_budget / EXAMPLES_PER_DEMONSTRATION_SET, 0.6 * sqrt(wave_budget)))
            proposals += [
                (each, "shots")
                for each in self._demonstrations.propose_candidates(self._survivors, count)
            ]
            text_count = ceil(text_count / 4)  # demonstrations usually matter more than wording
        if "labels" in self._sources:
            proposals += [(self._add_labels(each), "labels") for each in self._survivors[:2]]
        proposal_reserve = env.examples_left - MAX_PROPOSAL_SHARE * wave_budget
        for source, count in self._allocate_proposals(text_count).items():
            # A cap reserves each request's maximum usage, so a source may take several calls.
            while count and env.examples_left > proposal_reserve:
                size = min(count, env.proposals_left or count)
                count -= size
                self._proposal_counts[source] += size
                with suppress(Exhausted):  # of draws: the known candidates can still be ranked
                    proposals += [(each, source) for each in self._generators[source](size)]
        admitted = {env.apply_constraints(prompt): source for prompt, source in proposals}
        return {
            prompt: source
            for prompt, source in admitted.items()
            if prompt
            and prompt not in env.prompt_candidates
            and _keeps_script(prompt.instruction, env.own_prompt)
        }

    def _allocate_proposals(self, count: int) -> Counter[Source]:
        """Split `count` among the sources with the best smoothed share of survivors."""
        leader = next(iter(self._survivors), None)
        ready = [source for source in self._sources if source in self._generators]
        if leader is None or not self._get_failures(leader):
            ready = [each for each in ready if each != "revise" and (leader or each != "rephrase")]
        elif is_long_prompt(leader) and leader.instruction != self._env.own_prompt:
            ready = []  # an independent proposal would discard the accumulated edits
        counts = Counter[Source]()
        while ready and (remaining := count - counts.total()):
            source = max(
                ready,
                key=lambda each: (
                    (self._survivor_counts[each] + 1)
                    / (self._proposal_counts[each] + counts[each] + 2)
                ),
            )
            counts[source] += min(ceil(count / SOURCES_PER_WAVE), remaining)
        return counts

    def _propose_samples(self, count: int) -> list[Prompt]:
        return self._build_prompts(self._env.sample(count))

    def _propose_by_analogy(self, count: int) -> list[Prompt]:
        env = self._env
        texts = [prompts.build_analogy_text(env.exemplars(), env.description) for _ in range(count)]
        return self._build_prompts(
            [each for each in env.complete(texts) if each not in prompts.SOLVED_CASES]
        )

    def _propose_from_latents(self, count: int) -> list[Prompt]:
        self._env.next_epoch()  # projections differ far more than the latents within one
        latents = self._env.rng.random((count, LATENT_DIMENSION))
        return self._build_prompts(self._env.decode(latents)[1])

    def _propose_paraphrases(self, count: int) -> list[Prompt]:
        env = self._env
        if env.has_soft_prompts:  # a small model continues a list better than it follows a request
            instructions = list(dict.fromkeys(each.instruction for each in self._survivors))[:3]
            return self._build_prompts(
                env.complete([prompts.build_paraphrase_list(instructions)] * count)
            )
        parents = self._draw_parents(count)
        requests = [
            prompts.build_rephrasing_request(each.instruction, env.briefing) for each in parents
        ]
        return self._rewrite_parents(parents, requests)

    def _propose_revisions(self, count: int) -> list[Prompt]:
        parents = self._draw_parents(count)
        context = prompts.RequestContext.from_environment(self._env)
        requests = []
        for parent in parents:
            outcomes = self._pool.get_outcomes(parent)
            shown = self._env.rng.permutation(self._get_failures(parent))[
                :FAILURES_PER_REVISION
            ].tolist()
            self._acceptance.is_shown[shown] = True
            failures = [(self._pool.get_example(index), outcomes[index]) for index in shown]
            requests.append(prompts.build_revision_request(context, parent, failures))
        return self._rewrite_parents(parents, requests)

    def _add_labels(self, parent: Prompt) -> Prompt:
        labels = self._env.labels
        text = parent.instruction
        if all(label.casefold() in text.casefold() for label in labels):
            return parent
        # The user's prompt may be in any language, so it gets the list without any word.
        addition = (
            f"({' / '.join(labels)})"
            if self._env.own_prompt
            else f"Answer with one of: {', '.join(labels)}."
        )
        return parent.with_instruction(self._env.spec.constraints.insert_text(text, addition))

    def _rewrite_parents(self, parents: Sequence[Prompt], requests: Sequence[str]) -> list[Prompt]:
        texts = self._env.rewrite(
            requests, lambda index, reply: parse_whole_text(reply, parents[index].instruction)
        )
        return [
            parent.with_instruction(text)
            for parent, text in zip(parents, texts, strict=False)
            if text
        ]

    def _build_prompts(self, instructions: Sequence[str]) -> list[Prompt]:
        """Give each instruction the leader's demonstrations."""
        leader = next(iter(self._survivors), self._env.initial_prompt)
        return [leader.with_instruction(text) for text in instructions if text]

    def _get_failures(self, prompt: Prompt) -> list[int]:
        """Return failures to show; while an incumbent stands, half are kept as evidence."""
        scores = {index: each.score for index, each in self._pool.get_outcomes(prompt).items()}
        mean_score = sum(scores.values()) / max(len(scores), 1)
        failures = [
            index for index, score in scores.items() if score < 1 and score <= mean_score + 1e-9
        ]
        return [index for index in failures if index % 2 == 0 or not self._acceptance.incumbent]

    def _draw_parents(self, count: int) -> list[Prompt]:
        weights = np.arange(1, len(self._survivors) + 1) ** -1.5
        indices = self._env.rng.choice(len(weights), count, p=weights / weights.sum())
        return [self._survivors[index] for index in indices]


def _keeps_script(text: str, original: str) -> bool:
    """Return False if `original` is mostly in a non-Latin script and `text` has none of it."""
    original_letters = [character for character in original if character.isalpha()]
    non_latin_count = sum(character > "\u024f" for character in original_letters)
    is_non_latin = non_latin_count > len(original_letters) / 3
    return not is_non_latin or any(
        character > "\u024f" and character.isalpha() for character in text
    )
