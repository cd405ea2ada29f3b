"""The text that a sweep prints: its total cost before the launch, and its failures after it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from acing_cli.core.budget import UNLIMITED
from acing_cli.core.errors import AcingError, Paused
from acing_cli.reporting.formatting import format_table
from acing_cli.runs.cost_estimate import CostEstimate
from acing_cli.sweeps.cells import Cell, select_pending_cells

MAX_LISTED_CELLS = 40


def describe_sweep(cells: Sequence[Cell], total_cost: CostEstimate) -> str:
    """Return a table of the cells' states and of `total_cost`, the cost of the pending cells."""
    pending_cells = select_pending_cells(cells)
    counts = {
        "to run": len(pending_cells),
        "already finished": sum(cell.is_finished for cell in cells),
        "refused": sum(bool(cell.failure) for cell in cells),
    }
    counts["the same as another"] = len(cells) - sum(counts.values())
    states = ", ".join(f"{count:,} {state}" for state, count in counts.items() if count)
    rows = [("Sweep", f"{len(cells):,} cell{'s' * (len(cells) != 1)}: {states}")]
    if total_cost.max_usage.requests:
        is_capped = any(cell.run and cell.run.budget.caps != UNLIMITED for cell in pending_cells)
        caps = "each cap is" if is_capped else "none is set; budget.usd would be"
        with_requests = replace(total_cost, loose_units=total_cost.loose_units - {"requests"})
        rows += [
            ("Worst case", f"for the whole sweep, {with_requests}"),
            ("Caps", f"{caps} per cell, and nothing caps the sweep as a whole"),
        ]
    return format_table(rows)


def describe_cells(cells: Sequence[Cell]) -> str:
    """Return a line for each of the first `MAX_LISTED_CELLS` cells, with its state or cost."""
    lines = [
        f"{cell.label}: {'finished' if cell.is_finished else cell.failure or cell.cost.amounts}"
        for cell in cells[:MAX_LISTED_CELLS]
    ]
    if len(cells) > MAX_LISTED_CELLS:
        lines.append(f"and {len(cells) - MAX_LISTED_CELLS:,} more")
    return "\n".join(lines)


def combine_failures(cells: Sequence[Cell]) -> AcingError | None:
    """Return one error that lists the failed cells by cause; `Paused` if they all only paused."""
    failed_cells = [cell for cell in cells if cell.failure]
    if not failed_cells:
        return None
    labels_by_cause = defaultdict(list)
    for cell in failed_cells:
        labels_by_cause[str(cell.failure)].append(cell.label)
    is_paused = all(isinstance(cell.failure, Paused) for cell in failed_cells)
    error_type = Paused if is_paused else AcingError
    if len(failed_cells) == len(cells) and len(labels_by_cause) == 1:
        return error_type(f"Every cell failed. {failed_cells[0].failure}")
    heading = (
        f"{len(failed_cells):,} of {len(cells):,} cells failed. The same command runs only those."
    )
    causes = ("\n    ".join([cause, *labels]) for cause, labels in labels_by_cause.items())
    return error_type("\n  ".join([heading, *causes]))
