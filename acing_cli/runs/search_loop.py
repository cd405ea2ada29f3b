"""Running an optimiser on a run's tasks, through collapses, until the budget ends."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from acing_cli.core.errors import Exhausted
from acing_cli.inference.ledger import Ledger
from acing_cli.optimizers.base import JointOptimizer, Optimizer
from acing_cli.optimizers.selection.final import select_at_end
from acing_cli.runs.task_run import TaskRun
from acing_cli.search.environment import Collapsed, Environment
from acing_cli.tasks.base import Protocol


def run_search(
    optimizer: Optimizer, task_runs: Sequence[TaskRun], protocol: Protocol, ledger: Ledger
) -> None:
    """Search all tasks: jointly if the optimiser can, or else in sequence with equal shares."""
    if isinstance(optimizer, JointOptimizer) and len(task_runs) > 1:
        _search_jointly(optimizer, task_runs)
        return
    for index, task_run in enumerate(task_runs):
        share = 1 / (len(task_runs) - index)
        with ledger.limit_usage(ledger.remaining_budget * share):
            with select_at_end(optimizer, task_run.env, task_run.state, protocol):
                _repeat_epochs(partial(optimizer.search, task_run.env), [task_run])
            task_run.state.close()


def _search_jointly(optimizer: JointOptimizer, task_runs: Sequence[TaskRun]) -> None:
    states = [task_run.state for task_run in task_runs]
    for state in states:
        state.peers = states

    def search_active_tasks() -> None:
        if envs := _get_active_environments(task_runs):
            optimizer.search_jointly(envs)

    _repeat_epochs(search_active_tasks, task_runs)
    for state in states:
        state.close()


def _repeat_epochs(search: Callable[[], None], task_runs: Sequence[TaskRun]) -> None:
    with suppress(Exhausted):
        while True:
            try:
                return search()
            except Collapsed:
                for env in _get_active_environments(task_runs):
                    env.next_epoch()


def _get_active_environments(task_runs: Sequence[TaskRun]) -> list[Environment]:
    return [task_run.env for task_run in task_runs if not task_run.state.stop_reason]
