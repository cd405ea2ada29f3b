"""`objective=cost`: the cheapest prompt that scores within a tolerance of the user's.

Passages are deleted by delta debugging (Zeller and Hildebrandt, 2002) against a few witness
examples that the user's prompt passes. The result is then compared with the user's prompt on a
larger sample. If it loses too much, the lost examples are the next witnesses, and the passages
that they need are restored. Finally the decoder is asked for shorter rewrites.
"""

import re
from dataclasses import dataclass
from math import ceil

import numpy as np

from acing_cli.optimizers.race.cleanup import request_shorter_prompts
from acing_cli.optimizers.selection.pool import ScoredPool, count_prompt_bytes
from acing_cli.prompts.prompt import Prompt
from acing_cli.scoring.cost import compute_saving

SAMPLE_SHARE = 1 / 7  # of the budget, for each comparison with the user's prompt
MAX_SAMPLE_SIZE = 400
MIN_WITNESS_COUNT = 4
MAX_WITNESS_COUNT = 12
SCREENING_SHARE = 0.3  # of the sample
SCREENING_Z = 2
LONG_LINE_LENGTH = 160  # longer lines are split into sentences
INITIAL_CHUNK_COUNT = 4
REWRITE_SHARES = (0.3, 0.5, 0.7)
_SENTENCE = re.compile(r".*?(?:[.!?] +(?=[^a-z])|[。！？](?!\n)|\Z)", re.DOTALL)


@dataclass(frozen=True)
class Passage:
    """A line or a sentence, with the whitespace after it."""

    component: str
    text: str


def split_passages(prompt: Prompt) -> list[Passage]:
    """Return the passages of all components. Joined, they give back each component's text."""
    passages = []
    for component, text in prompt.components:
        lines = re.findall(r"[^\n]+\n*", text)
        for line in lines:
            is_split = len(line) > LONG_LINE_LENGTH or len(lines) == 1
            passages += [
                Passage(component, each)
                for each in (_SENTENCE.findall(line) if is_split else [line])
                if each
            ]
    return passages


class CostSearch:
    """Searches for shorter prompts; `best` is the cheapest that has passed the comparison."""

    def __init__(self, pool: ScoredPool, tolerance: float, uses_decoder: bool) -> None:
        self._pool = pool
        self._env = pool.env
        self._tolerance = tolerance
        self._uses_decoder = uses_decoder
        self._reference = pool.env.initial_prompt
        self._passages = split_passages(self._reference)
        sample_size = min(ceil(SAMPLE_SHARE * pool.env.examples_left), MAX_SAMPLE_SIZE, pool.size)
        self._sample = list(range(sample_size))
        self._witness_count = int(np.clip(sample_size // 10, MIN_WITNESS_COUNT, MAX_WITNESS_COUNT))
        self._estimates: dict[Prompt, float] = {}
        self.best = self._reference

    def run_stages(self) -> None:
        """Delete passages, then try rewrites, nominating each cheaper prompt that passes."""
        self._compare_with_reference(self._reference)
        if (earlier_winner := self._env.incumbent) and earlier_winner != self._reference:
            self._compare_with_reference(earlier_winner)
        scores = self._pool.get_scores(self._reference)[self._sample]
        if np.isnan(scores).any() or not scores.any():
            self._env.notes.append(
                "The prompt passed no validation example, so nothing was deleted."
            )
            return
        witnesses = np.argsort(-scores, kind="stable")[
            : min(self._witness_count, (scores > 0).sum())
        ].tolist()
        required = {index for index in range(len(self._passages)) if self._is_required(index)}
        needed = required
        while witnesses and self._env.examples_left > len(self._sample):
            kept = self._delete_passages(needed, witnesses)
            prompt = self._build_prompt(kept)
            if kept == needed and prompt in self._estimates:  # these witnesses restored nothing
                break
            if self._compare_with_reference(prompt):
                self._use_tolerance(kept, required)
                break
            needed = kept
            witnesses = self._find_witnesses(prompt)
        if self._uses_decoder:
            self._try_rewrites()

    def _delete_passages(self, required: set[int], witnesses: list[int]) -> set[int]:
        """Return the indices of the passages that `witnesses` need, besides `required`."""
        kept = set(range(len(self._passages)))
        optional = sorted(kept - required)
        size = max(ceil(len(optional) / INITIAL_CHUNK_COUNT), 1)
        chunks = [optional[start : start + size] for start in range(0, len(optional), size)]
        # One lost witness among many is as likely to be noise as to be caused by the deletion.
        max_loss = 1 if len(witnesses) > MIN_WITNESS_COUNT else 0
        while chunks and self._env.examples_left >= len(self._sample) + len(witnesses):
            chunk = chunks.pop(0)
            if self._count_lost(self._build_prompt(kept - {*chunk}), witnesses) <= max_loss:
                kept -= {*chunk}
            elif len(chunk) > 1:
                chunks += [chunk[: len(chunk) // 2], chunk[len(chunk) // 2 :]]
        return kept

    def _use_tolerance(self, kept: set[int], required: set[int]) -> None:
        """Delete further passages, longest first, while the comparison still passes."""
        reserve = (1 + self._uses_decoder) * len(self._sample)
        for index in sorted(
            kept - required, key=lambda each: (-len(self._passages[each].text), each)
        ):
            prompt = self._build_prompt(kept - {index})
            is_affordable = self._env.examples_left >= reserve
            if (
                is_affordable
                and self._env.apply_constraints(prompt) == prompt
                and self._compare_with_reference(prompt)
            ):
                kept = kept - {index}

    def _find_witnesses(self, prompt: Prompt) -> list[int]:
        """Return examples that `prompt` loses, without those that any small change loses."""
        pool = self._pool
        losses = np.nan_to_num(pool.get_scores(self._reference) - pool.get_scores(prompt))
        lost = np.argsort(-losses, kind="stable")[
            : min((losses > 0).sum(), 2 * self._witness_count)
        ].tolist()
        everything = set(range(len(self._passages)))
        omitted = self._env.rng.permutation(len(self._passages))[:2].tolist()
        neighbors = [self._build_prompt(everything - {index}) for index in omitted]
        pool.score_pairs((neighbor, index) for neighbor in neighbors for index in lost)
        best_scores = np.max([np.nan_to_num(pool.get_scores(each)) for each in neighbors], axis=0)
        is_stable = best_scores > pool.get_scores(prompt)
        return [index for index in lost if is_stable[index]][: self._witness_count]

    def _count_lost(self, prompt: Prompt, witnesses: list[int]) -> float:
        """Return the score lost on `witnesses`; infinite if `prompt` cannot be scored."""
        if self._env.apply_constraints(prompt) != prompt:
            return np.inf
        self._pool.score_pairs((prompt, index) for index in witnesses)
        losses = (self._pool.get_scores(self._reference) - self._pool.get_scores(prompt))[witnesses]
        return float(np.nan_to_num(losses.sum(), nan=np.inf))

    def _compare_with_reference(self, prompt: Prompt) -> bool:
        """Score `prompt` on the sample, unless its start already fails; nominate it if it wins."""
        pool = self._pool
        for size in (ceil(SCREENING_SHARE * len(self._sample)), len(self._sample)):
            pool.score_pairs((prompt, index) for index in self._sample[:size])
            gains = (pool.get_scores(prompt) - pool.get_scores(self._reference))[:size]
            if np.isnan(gains).any():
                return False
            self._estimates[prompt] = float(pool.get_scores(prompt)[:size].mean())
            if gains.sum() + self._tolerance * size < -SCREENING_Z * np.linalg.norm(gains):
                break
        is_acceptable = bool(gains.mean() >= -self._tolerance - 1e-9)
        if is_acceptable and self._is_cheaper(prompt):
            self.best = prompt
        self._env.set_estimates(self._estimates)
        if self.best != self._reference or not self._env.incumbent:
            pool.nominate_prompt(self.best)
        return is_acceptable

    def _is_cheaper(self, prompt: Prompt) -> bool:
        """Compare measured costs, which include the replies; without any, compare lengths."""
        candidate, best = (
            [outcomes[index] for index in self._sample]
            for outcomes in map(self._pool.get_outcomes, (prompt, self.best))
        )
        saving = compute_saving(candidate, best)
        return saving > 0 or (
            saving == 0 and count_prompt_bytes(prompt) < count_prompt_bytes(self.best)
        )

    def _try_rewrites(self) -> None:
        env = self._env
        for component in sorted(self.best.texts, key=lambda name: -len(self.best.texts[name])):
            if env.examples_left < len(self._sample) + len(REWRITE_SHARES):
                return
            for prompt in request_shorter_prompts(env, self.best, component, REWRITE_SHARES):
                if env.examples_left < len(self._sample) or self._compare_with_reference(prompt):
                    break

    def _is_required(self, index: int) -> bool:
        """Return whether the passage holds part of a kept passage, or a placeholder."""
        passage = self._passages[index]
        text = self._build_prompt(set(range(len(self._passages))) - {index}).texts[
            passage.component
        ]
        required_parts = self._env.spec.constraints_by_component[
            passage.component
        ].get_required_parts()
        return any(part not in text for part in required_parts)

    def _build_prompt(self, kept: set[int]) -> Prompt:
        texts = dict.fromkeys(self._reference.texts, "")
        for index, passage in enumerate(self._passages):
            if index in kept:
                texts[passage.component] += passage.text
            elif passage.text.endswith("\n") and texts[passage.component].endswith(" "):
                texts[passage.component] = texts[passage.component].rstrip(" ") + "\n"
        return Prompt.from_components({name: text.strip() for name, text in texts.items()})
