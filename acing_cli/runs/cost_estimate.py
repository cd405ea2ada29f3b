"""The maximum usage and cost of a run or a sweep."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf
from typing import Self

from acing_cli.core.budget import UNLIMITED, ZERO_USAGE, Usage
from acing_cli.models.base import RemoteModel
from acing_cli.models.python_callable import PythonCallable
from acing_cli.reporting.formatting import format_usd
from acing_cli.runs.plan import Plan


@dataclass(frozen=True)
class CostEstimate:
    """An upper bound on usage. Estimates of several runs can be added."""

    max_usage: Usage = ZERO_USAGE
    # Where one cap ends a run, the bounds in the other units are too high to be informative.
    loose_units: frozenset[str] = frozenset()
    is_remote: bool = False
    has_uncapped_retries: bool = False
    unpriced_roles: frozenset[str] = frozenset()
    price_dates: frozenset[str] = frozenset()

    @classmethod
    def from_plans(cls, plans: Sequence[Plan], caps: Usage | None = None) -> Self:
        """Return the estimate for the plans of one run, within `caps` or else their own."""
        models = plans[0].models
        caps = caps or plans[0].caps
        uncapped_usage = sum((plan.max_usage for plan in plans), ZERO_USAGE)
        loose_units = {unit for unit in ("requests", "tokens") if getattr(caps, unit) == inf}
        if uncapped_usage <= caps:
            loose_units = set()
        is_remote = any(isinstance(model, RemoteModel) for model in models.values())
        prices = {role: model.known_price for role, model in models.items()}
        if caps.tokens == inf and any(isinstance(m, PythonCallable) for m in models.values()):
            loose_units.add("tokens")  # only a cap holds a function to its bounds
        is_money_capped = caps.nanodollars < inf
        return cls(
            max_usage=uncapped_usage.minimum(caps),
            loose_units=frozenset(loose_units),
            is_remote=is_remote,
            has_uncapped_retries=is_remote and caps == UNLIMITED,
            unpriced_roles=frozenset(r for r, p in prices.items() if not (p or is_money_capped)),
            price_dates=frozenset(p.date for p in prices.values() if p and p.date),
        )

    def __add__(self, other: "CostEstimate") -> "CostEstimate":
        return CostEstimate(
            self.max_usage + other.max_usage,
            self.loose_units | other.loose_units,
            self.is_remote or other.is_remote,
            self.has_uncapped_retries or other.has_uncapped_retries,
            self.unpriced_roles | other.unpriced_roles,
            self.price_dates | other.price_dates,
        )

    @property
    def amounts(self) -> str:
        """The requests, tokens and money, as text."""
        counts = {"requests": self.max_usage.requests, "tokens": self.max_usage.tokens}
        parts = [f"{n:,.0f} {unit}" for unit, n in counts.items() if unit not in self.loose_units]
        if not self.is_remote:
            parts.append("all on this machine")
        elif self.unpriced_roles:
            key = min(self.unpriced_roles).replace("baseline", "baseline_model")
            parts.append(f"cost unknown (no {key}.price)")
        else:
            parts.append(format_usd(self.max_usage.usd))
        return ", ".join(parts)

    def __str__(self) -> str:
        text = self.amounts
        if not self.is_remote:
            return text
        if self.price_dates and not self.unpriced_roles:
            text += f" at prices of {min(self.price_dates)}"
        if self.has_uncapped_retries:
            return f"{text}, plus retries if the server fails"
        return f"{text}; retries stay within the cap"
