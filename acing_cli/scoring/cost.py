"""The production cost of a prompt, for `optimizer.objective=cost`."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Protocol

from acing_cli.core.budget import Usage


class MeteredRow(Protocol):
    """What cost statistics read of an `Outcome`."""

    @property
    def production_usage(self) -> Usage: ...


@dataclass(frozen=True, slots=True)
class Cost:
    """The mean usage of one production call, at list prices and without the judge."""

    tokens: float
    nanodollars: float


def compute_mean_cost(outcomes: Sequence[MeteredRow]) -> Cost:
    """Return the mean cost of `outcomes`, which must not be empty."""
    usages = [outcome.production_usage for outcome in outcomes]
    return Cost(fmean(u.tokens for u in usages), fmean(u.nanodollars for u in usages))


def compute_saving(candidate: Sequence[MeteredRow], baseline: Sequence[MeteredRow]) -> float:
    """Return the share of the baseline's cost that the candidate saves: 0.56 is "56% cheaper".

    The unit is money if both sides have a price, and tokens otherwise. The saving is negative if
    the candidate costs more, and 0 if the baseline reports no usage.
    """
    candidate_cost = compute_mean_cost(candidate)
    baseline_cost = compute_mean_cost(baseline)
    if candidate_cost.nanodollars and baseline_cost.nanodollars:
        return 1 - candidate_cost.nanodollars / baseline_cost.nanodollars
    return 1 - candidate_cost.tokens / baseline_cost.tokens if baseline_cost.tokens else 0.0
