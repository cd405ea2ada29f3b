"""Usage in the three units that can be capped, the user's budget, and the search's allowance."""

from dataclasses import dataclass
from math import ceil, inf
from typing import Self

from pydantic import PositiveFloat, PositiveInt

from acing_cli.core.errors import Exhausted
from acing_cli.core.settings import Settings

NANODOLLARS = 10**9  # in a dollar
CAP_NAMES = ("budget.requests", "budget.tokens", "budget.usd")
RETRY_SHARE = 0.1  # of each cap, kept for failed attempts

QUERY_SIZE = 20  # validation examples in a query
DRAWS_PER_QUERY = 8
QUICK_QUERIES = 16  # with no limit set: under five minutes on two cores
QUICK_DRAWS = 48
MAX_QUERIES = 5000  # where a cap sizes the search
INITIAL_DRAW_QUERIES = 10  # where a cap sizes the search, the draws of this many queries come first


@dataclass(frozen=True, slots=True)
class Usage:
    """Requests, tokens and money. As a limit, an amount of `inf` means no cap.

    Money is in whole nanodollars, so that sums are exact in any order. Arithmetic is elementwise,
    and `a <= b` is true only if it holds in every unit.
    """

    requests: float = 0
    tokens: float = 0
    nanodollars: float = 0

    @classmethod
    def from_caps(cls, requests: int | None, tokens: int | None, usd: float | None) -> Self:
        """Return the limit for these caps, where None means no cap."""
        return cls(requests or inf, tokens or inf, usd * NANODOLLARS if usd else inf)

    @property
    def limits_tokens(self) -> bool:
        """Whether, as a limit, it caps a unit that depends on a request's length."""
        return self.tokens < inf or self.nanodollars < inf

    @property
    def usd(self) -> float:
        """The money in dollars."""
        return self.nanodollars / NANODOLLARS

    @property
    def amounts(self) -> tuple[float, float, float]:
        """The requests, tokens and nanodollars, in the order in which journals store them."""
        return self.requests, self.tokens, self.nanodollars

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.requests + other.requests,
            self.tokens + other.tokens,
            self.nanodollars + other.nanodollars,
        )

    def __sub__(self, other: "Usage") -> "Usage":
        return Usage(
            self.requests - other.requests,
            self.tokens - other.tokens,
            self.nanodollars - other.nanodollars,
        )

    def __mul__(self, factor: float) -> "Usage":
        return Usage(self.requests * factor, self.tokens * factor, self.nanodollars * factor)

    def __le__(self, limit: "Usage") -> bool:
        return (
            self.requests <= limit.requests
            and self.tokens <= limit.tokens
            and self.nanodollars <= limit.nanodollars
        )

    def minimum(self, other: "Usage") -> "Usage":
        """Return the elementwise minimum."""
        return Usage(*map(min, self.amounts, other.amounts))

    def maximum(self, other: "Usage") -> "Usage":
        """Return the elementwise maximum."""
        return Usage(*map(max, self.amounts, other.amounts))

    def count_affordable(self, remaining_budget: "Usage") -> tuple[float, str]:
        """Return how many times this fits in `remaining_budget`, and the cap that decides it."""
        units = zip(CAP_NAMES, self.amounts, remaining_budget.amounts, strict=True)
        return min(
            (max(available, 0) // needed if needed and available < inf else inf, cap)
            for cap, needed, available in units
        )


ZERO_USAGE = Usage()
UNLIMITED = Usage(inf, inf, inf)


class Budget(Settings):
    """The limits of a run. Reaching any of them ends the search normally.

    Attributes:
        queries: The optimiser's allowance. A query scores one instruction on 20 examples.
        draws: The number of instructions that may be proposed, repeats included.
        requests: A hard cap on all requests that are sent, retries and tests included.
        tokens: A hard cap on their input and output tokens.
        usd: A hard cap on their cost in dollars.
    """

    queries: PositiveInt | None = None
    draws: PositiveInt | None = None
    requests: PositiveInt | None = None
    tokens: PositiveInt | None = None
    usd: PositiveFloat | None = None

    @property
    def caps(self) -> Usage:
        """The hard caps as a limit."""
        return Usage.from_caps(self.requests, self.tokens, self.usd)

    def get_search_limits(self, is_scoring_capped: bool) -> tuple[int, int | None]:
        """Return the limits on queries and on draws. None lets draws grow with the queries made."""
        if self.queries:
            return self.queries, self.draws or DRAWS_PER_QUERY * self.queries
        if is_scoring_capped:
            return MAX_QUERIES, self.draws
        return QUICK_QUERIES, self.draws or QUICK_DRAWS


def build_cap_exhausted(cap: str) -> Exhausted:
    """Return the end of a search that reached `cap`, one of `CAP_NAMES`."""
    return Exhausted(f"{cap}: the cap leaves room only for the final test")


@dataclass
class Allowance:
    """The queries and draws that one task's search has used, and their limits."""

    query_limit: int
    fixed_draw_limit: int | None  # None where a cap sizes the search
    examples_scored: int = 0  # a query counts as QUERY_SIZE, even on a smaller pool
    draws: int = 0
    epoch: int = 0

    @property
    def queries(self) -> int:
        """The queries that have been started."""
        return ceil(self.examples_scored / QUERY_SIZE)

    @property
    def examples_left(self) -> int:
        """The examples that the query limit still allows."""
        return self.query_limit * QUERY_SIZE - self.examples_scored

    @property
    def draws_left(self) -> int:
        """The draws that may still be made."""
        limit = self.fixed_draw_limit or DRAWS_PER_QUERY * (self.queries + INITIAL_DRAW_QUERIES)
        return limit - self.draws

    def take_draws(self, requested_count: int) -> range:
        """Use up to `requested_count` draws, and return their indices."""
        indices = range(self.draws, self.draws + min(requested_count, self.draws_left))
        self.draws = indices.stop
        return indices

    def build_queries_exhausted(self) -> Exhausted:
        """Return the end of a search that used all its queries."""
        return Exhausted(f"budget.queries: all {self.query_limit} queries were used")

    def build_draws_exhausted(self) -> Exhausted:
        """Return the end of a search that used all its draws."""
        return Exhausted(
            f"budget.draws: {self.draws} draws gave only {self.queries} queries; "
            "raise budget.draws, or use a larger decoder.model if this one repeats itself"
        )
