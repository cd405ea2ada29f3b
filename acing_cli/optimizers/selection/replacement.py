"""How `optimizer=select` decides whether the best candidate replaces the user's prompt."""

from collections.abc import Sequence

import numpy as np

from acing_cli.optimizers.selection.pool import ScoredPool
from acing_cli.prompts.prompt import Prompt

COMPARISON_SHARE = 1 / 8  # of the budget, for the leader and the incumbent alone
MIN_Z = 1.28
MAX_Z = 1.85
STANDARD_ERROR_PER_Z = 0.018  # of the mean score


def select_against_incumbent(
    pool: ScoredPool, prompts: Sequence[Prompt], incumbent: Prompt
) -> Prompt:
    """Nominate and return the best of `prompts`, or `incumbent` if that is not beaten."""
    env = pool.env
    budget = env.examples_left - int(COMPARISON_SHARE * env.examples_left)
    ranking = pool.rank_prompts(prompts, budget, incumbent)
    if not ranking:
        return incumbent
    if ranking[0] != incumbent:
        _score_shared_examples(pool, ranking[0], incumbent)
    leader = pool.rank_prompts(prompts, env.examples_left, incumbent)[0]
    min_z = compute_min_z(pool.get_scores(leader) - pool.get_scores(incumbent))
    if pool.replace_incumbent(leader, incumbent, min_z):
        return leader
    pool.explain_retention(leader, incumbent)
    return incumbent


def compute_min_z(differences: np.ndarray) -> float:
    """Return the lead that a challenger needs, given its score `differences`; NaN is unscored.

    The larger the standard error of the mean difference, the more a wrong replacement can lose.
    """
    differences = differences[np.isfinite(differences)]
    standard_error = np.linalg.norm(differences) / max(len(differences), 1)
    return float(np.clip(standard_error / STANDARD_ERROR_PER_Z, MIN_Z, MAX_Z))


def _score_shared_examples(pool: ScoredPool, challenger: Prompt, incumbent: Prompt) -> None:
    """Score both prompts as far as the budget allows, first where one already has an outcome."""
    prompts = (challenger, incumbent)
    scores = np.stack([pool.get_scores(prompt) for prompt in prompts])
    missing_counts = np.count_nonzero(np.isnan(scores), axis=0)
    indices = np.argsort(missing_counts, kind="stable")
    indices = indices[np.cumsum(missing_counts[indices]) <= pool.env.examples_left]
    pool.score_pairs((prompt, index) for index in indices.tolist() for prompt in prompts)
