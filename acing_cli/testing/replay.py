"""The selector of `race` and `select`, replayed on recorded outcomes."""

from collections.abc import Callable, Sequence

from acing_cli.core.errors import AcingError
from acing_cli.core.hashing import derive_rng
from acing_cli.optimizers.selection.halving import Cell, ItemResponseHalving, count_entrants
from acing_cli.optimizers.selection.objective import PoolObjective


def select_prompt(
    get_outcome: Callable[[int, int], float],
    prompt_count: int,
    example_count: int,
    request_budget: int,
    seed: int,
) -> int:
    """Return the index of the prompt that the selector picks.

    `get_outcome(prompt_index, example_index)` returns a score in [0, 1] and costs one request. It
    is called at most `request_budget` times, and never twice for the same pair. `seed` shuffles
    the prompts and the examples.
    """
    if min(prompt_count, example_count) < 1 or request_budget < 0:
        raise AcingError(
            f"select_prompt needs prompt_count={prompt_count} and example_count={example_count} "
            f"of at least 1, and request_budget={request_budget} of at least 0."
        )
    rng = derive_rng(seed, "replay")
    entrants = rng.permutation(prompt_count)[: count_entrants(request_budget)].tolist()
    example_indices = rng.permutation(example_count)[: max(request_budget, 1)]
    selector = ItemResponseHalving(
        len(entrants), example_indices, PoolObjective.for_mean(example_count)
    )
    remaining_budget = request_budget

    def score_cells(cells: Sequence[Cell]) -> None:
        nonlocal remaining_budget
        remaining_budget -= len(cells)
        for cell in cells:
            selector.record_outcome(cell, float(get_outcome(entrants[cell[0]], cell[1])))

    selector.run_batches(score_cells, lambda: remaining_budget)
    return entrants[next(iter(selector.rank_prompts()), 0)]
