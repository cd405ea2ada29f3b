"""The selection with which the papers' methods end under `protocol=sound`.

They score every candidate on the same 20 examples, which cannot separate the best few, however
many candidates they try. So a share of the budget is withheld, and spent by the selector.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from acing_cli.optimizers.base import Optimizer
from acing_cli.optimizers.selection.pool import ScoredPool, round_batch_size
from acing_cli.search.environment import Environment
from acing_cli.search.state import SearchState
from acing_cli.tasks.base import Protocol

SELECTION_SHARE = 0.25
EXAMPLES_PER_FINALIST = 16
MIN_BATCH_COUNT = 5  # each batch is one round trip


def ends_with_selection(optimizer: Optimizer, protocol: Protocol) -> bool:
    """Return whether a run of `optimizer` ends with the selector."""
    return optimizer.uses_final_selection and not protocol.is_published


@contextmanager
def select_at_end(
    optimizer: Optimizer, env: Environment, state: SearchState, protocol: Protocol
) -> Iterator[None]:
    """Withhold SELECTION_SHARE of the budget from the block, then select among its candidates.

    It does nothing unless `ends_with_selection`, if one query covers the whole pool, or if the
    share is less than a query.
    """
    is_useful = env.pool_size > state.query_size and SELECTION_SHARE * env.queries_left >= 1
    if not (is_useful and ends_with_selection(optimizer, protocol)):
        yield
        return
    budget = int(SELECTION_SHARE * env.examples_left)
    with state.reserve_budget(SELECTION_SHARE):
        yield
        limit_name = (state.stop_reason or "optimizer").partition(":")[0]
    if not env.queries_left or len(state.candidates) < 2:
        return
    if env.examples_left < 2 * budget:  # the search used its share, up to rounding
        budget = env.examples_left
    by_mean = sorted(state.candidates.values(), key=lambda candidate: -candidate.mean)
    finalists = [optimizer.choose(list(state.candidates.values()))]
    finalists += by_mean[: max(budget // EXAMPLES_PER_FINALIST, 2)]
    pool = ScoredPool(env, optimizer.robustness)
    pool.min_batch_size = max(pool.min_batch_size, round_batch_size(budget / MIN_BATCH_COUNT))
    pool.select_prompt([each.prompt for each in finalists], budget)
    state.default_stop_reason = (
        f"{limit_name}: the search used its share, and the selection is complete"
    )
