"""EvoPrompt.

Guo et al. (2024), "Connecting Large Language Models with Evolutionary Algorithms Yields Powerful
Prompt Optimizers".
"""

from typing import Literal

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveInt

from acing_cli.optimizers.base import Optimizer
from acing_cli.optimizers.evoprompt.prompts import (
    build_differential_prompt,
    build_genetic_prompt,
    build_paraphrase_prompt,
)
from acing_cli.search.environment import Environment
from acing_cli.search.proposal_prompts import Rewriting

type Population = dict[str, float]  # mean score by instruction


class Evoprompt(Optimizer):
    """A genetic algorithm (GA) or differential evolution (DE), whose operators the decoder runs."""

    draws = "text"
    uses_final_selection = True

    variant: Literal["ga", "de"] = "ga"
    batch_size: int = Field(default=10, ge=2)  # N, the population size
    temperature: NonNegativeFloat = 0.5
    max_tokens: PositiveInt = 1000

    @property
    def rewriting(self) -> Rewriting:
        """The sampling settings of the operators."""
        return Rewriting(self.max_tokens, self.temperature)

    def search(self, env: Environment) -> None:
        """Run generations until the budget ends."""
        population = self._initialize_population(env)
        evolve = self._run_ga_generation if self.variant == "ga" else self._run_de_generation
        while True:
            population = evolve(env, population)

    def _initialize_population(self, env: Environment) -> Population:
        """Return the best N/2 of the user's prompt and APE's samples, and a paraphrase of each."""
        population = _score_instructions(env, list(env.candidates))
        # A small budget must keep two thirds of its queries for the operators.
        sample_count = min(self.batch_size, max(env.queries_left // 3, 2))
        population |= _score_instructions(env, env.sample(sample_count))
        while not population:
            population = _score_instructions(env, env.sample(sample_count))
        fittest = _select_fittest(population, self.batch_size // 2)
        paraphrases = env.rewrite(list(map(build_paraphrase_prompt, fittest)))
        return fittest | _score_instructions(env, paraphrases)

    def _run_ga_generation(self, env: Environment, population: Population) -> Population:
        """Select parents with probability sᵢ / Σⱼ sⱼ, and keep the best N overall."""
        members = list(population)
        scores = np.array(list(population.values()))
        probabilities = scores / scores.sum() if scores.any() else None
        mating_pool = env.rng.choice(len(members), self.batch_size, p=probabilities)
        parents = [env.rng.choice(mating_pool, 2, replace=False) for _ in range(self.batch_size)]
        children = env.rewrite([build_genetic_prompt(members[a], members[b]) for a, b in parents])
        return _select_fittest(population | _score_instructions(env, children), self.batch_size)

    def _run_de_generation(self, env: Environment, population: Population) -> Population:
        """Cross each member x with best + mutate(a - b). A strictly better child replaces x."""
        members = list(population)
        best = max(members, key=population.__getitem__)
        prompts = []
        for member in members:
            donors = [other for other in members if other != member] or members
            a, b = env.rng.choice(len(donors), 2, replace=len(donors) < 2)
            prompts.append(build_differential_prompt(donors[a], donors[b], best, member))
        children = env.rewrite(prompts)
        child_scores = _score_instructions(env, children)
        survivors = dict(population)
        for member, child in zip(members, children, strict=False):
            if child and child not in survivors and child_scores[child] > population[member]:
                del survivors[member]
                survivors[child] = child_scores[child]
        return survivors


def _score_instructions(env: Environment, instructions: list[str]) -> Population:
    usable = list(filter(None, instructions))
    return dict(zip(usable, env.score(usable).mean(axis=1).tolist(), strict=True))


def _select_fittest(population: Population, count: int) -> Population:
    return dict(sorted(population.items(), key=lambda item: -item[1])[:count])
