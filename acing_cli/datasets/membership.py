"""Carry the splits of a finished run over to a run that continues it."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from acing_cli.core.errors import AcingError
from acing_cli.core.hashing import compute_digest
from acing_cli.datasets.example import SPLIT_NAMES, Example, Splits
from acing_cli.datasets.near_duplicates import canonicalize_input
from acing_cli.datasets.splits import MIN_ROWS_PER_SPLIT

Membership = Mapping[str, Collection[str]]  # split name -> row hashes


def get_membership(splits: Splits, previous: Membership | None = None) -> dict[str, list[str]]:
    """Return the hashes of each split's rows, together with those of `previous`.

    Keeping `previous` protects a row that is absent from one run and returns in a later one.
    """
    return {
        name: sorted({*(previous or {}).get(name, ()), *map(_hash_row, getattr(splits, name))})
        for name in SPLIT_NAMES
    }


def apply_membership(splits: Splits, membership: Membership) -> Splits:
    """Move the rows that `membership` lists, and their near-duplicates, back to their splits.

    A row or cluster that was in two splits goes to the earlier of `SPLIT_NAMES`, so that nothing
    which a search has used is ever tested.
    """
    rank_by_hash = {
        row_hash: rank
        for rank, name in reversed(list(enumerate(SPLIT_NAMES)))
        for row_hash in membership.get(name, ())
    }
    ranked = [(rank, e) for rank, name in enumerate(SPLIT_NAMES) for e in getattr(splits, name)]
    rank_by_cluster: dict[str, int] = {}
    for _, example in ranked:
        if (rank := rank_by_hash.get(_hash_row(example))) is not None:
            cluster = example.cluster_id
            rank_by_cluster[cluster] = min(rank, rank_by_cluster.get(cluster, rank))
    exemplars, validation, test = (
        [e for rank, e in ranked if rank_by_cluster.get(e.cluster_id, rank) == new_rank]
        for new_rank in range(len(SPLIT_NAMES))
    )
    if not exemplars or min(len(validation), len(test)) < MIN_ROWS_PER_SPLIT:
        raise AcingError(
            f"continue_from: with the earlier run's rows kept in their splits, {len(exemplars)} "
            f"exemplars, {len(validation)} validation rows and {len(test)} test rows are left. "
            "Add rows, or use that run's files."
        )
    return replace(splits, exemplars=exemplars, validation=validation, test=test)


def _hash_row(example: Example) -> str:
    return compute_digest(canonicalize_input(example.input))[:16]
