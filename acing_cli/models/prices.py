"""Token prices in dollars per million tokens: the user's own, or those that genai-prices lists."""

from datetime import UTC, datetime
from importlib.metadata import version
from math import ceil
from typing import Any, Literal, Self

from pydantic import NonNegativeFloat, PositiveInt

from acing_cli.core.budget import NANODOLLARS
from acing_cli.core.settings import Settings

Tier = Literal["default", "flex", "batch"]

# OpenAI and Anthropic both charge this multiple of the input price for a cache write.
CACHE_WRITE_MULTIPLIER = 1.25

_LISTED_RATE_KEYS = {
    "input": "input_mtok",
    "output": "output_mtok",
    "cached_input": "cache_read_mtok",
    "cache_write": "cache_write_mtok",
}
# Charges that a text request incurs and that `Price` cannot express.
_UNSUPPORTED_LISTED_KEYS = ("requests_kcount", "output_reasoning_mtok", "output_citation_mtok")
_PRICE_CONTEXTS: dict[Tier, dict[str, str]] = {
    "default": {},
    "flex": {"service_tier": "flex"},
    "batch": {"processing": "batch"},
}
# These charge flex at the batch rate, which is listed for more models.
_FLEX_AT_BATCH_RATE = ("openai", "azure", "google")


def convert_to_nanodollars(usd: float) -> int:
    """Return a dollar amount in whole nanodollars, rounded up."""
    return ceil(round(usd * NANODOLLARS, 3))  # the inner rounding removes binary noise


class Price(Settings):
    """Dollars per million tokens. A price without `input` and `output` is unset.

    Each input token is charged once: as cached, as written to the cache, or as plain input.
    """

    input: NonNegativeFloat | None = None
    output: NonNegativeFloat | None = None
    cached_input: NonNegativeFloat | None = None  # None: `input`
    cache_write: NonNegativeFloat | None = None  # None: 1.25 times `input`
    # Input token threshold -> the price of every token of a request that exceeds it.
    long_context: dict[PositiveInt, "Price"] | None = None
    date: str | None = None
    source: str | None = None

    def model_post_init(self, context: object) -> None:
        has_details = any(
            value is not None for value in (self.cached_input, self.cache_write, self.long_context)
        )
        if (self.input is None) != (self.output is None) or (has_details and not self.is_set):
            raise ValueError("give both the input and the output price")

    @property
    def is_set(self) -> bool:
        """Whether this price has rates."""
        return self.input is not None

    @property
    def is_free(self) -> bool:
        """Whether every token costs nothing."""
        return self.input == 0 and self.output == 0

    def compute_nanodollars(
        self,
        input_tokens: int,
        output_tokens: int,
        cached_tokens: int = 0,
        cache_write_tokens: int = 0,
    ) -> int:
        """Return one request's cost, rounded up. `input_tokens` includes both cache counts."""
        price = self._select_by_length(input_tokens)
        input_rate = price.input or 0
        cached_rate = input_rate if price.cached_input is None else price.cached_input
        write_rate = price.cache_write
        if write_rate is None:
            write_rate = CACHE_WRITE_MULTIPLIER * input_rate
        microdollars = (
            (input_tokens - cached_tokens - cache_write_tokens) * input_rate
            + cached_tokens * cached_rate
            + cache_write_tokens * write_rate
            + output_tokens * (price.output or 0)
        )
        return convert_to_nanodollars(microdollars / 1e6)

    def scale_rates(self, factor: float) -> Self:
        """Return this price with every rate multiplied by `factor`."""
        update: dict[str, Any] = {
            name: round(rate * factor, 12)
            for name in _LISTED_RATE_KEYS
            if (rate := getattr(self, name)) is not None
        }
        if self.long_context:
            update["long_context"] = {
                threshold: price.scale_rates(factor)
                for threshold, price in self.long_context.items()
            }
        return self.model_copy(update=update)

    def to_record(self) -> dict[str, Any]:
        """Return the JSON form that results store. Optional keys appear only when set."""
        long_context = (self.long_context or {}).items()
        optional_fields = {
            "cached_input": self.cached_input,
            "cache_write": self.cache_write,
            "long_context": {str(start): price.to_record() for start, price in long_context}
            or None,
            "source": self.source,
        }
        record = {"input": self.input, "output": self.output, "date": self.date}
        return record | {key: value for key, value in optional_fields.items() if value is not None}

    def _select_by_length(self, input_tokens: int) -> "Price":
        prices = self.long_context or {}
        exceeded = [threshold for threshold in prices if input_tokens > threshold]
        return prices[max(exceeded)] if exceeded else self


def find_listed_price(
    model_name: str, provider_id: str | None, base_url: str, tier: Tier = "default"
) -> Price | None:
    """Return today's price in genai-prices' bundled data, or None if it lists none.

    The provider is `provider_id` (a genai-prices identifier) or else the one at `base_url`.
    A model without a rate for `tier` gets its standard rate, and a rate that varies by time of
    day is taken at its highest, so that the price is never too low. Nothing is downloaded.
    """
    from genai_prices.data_snapshot import get_snapshot  # loads thousands of models

    try:
        _, model = get_snapshot().find_provider_model(model_name, None, provider_id, base_url)
    except LookupError:
        return None
    context = _PRICE_CONTEXTS[tier]
    if tier == "flex" and provider_id in _FLEX_AT_BATCH_RATE:
        context = context | _PRICE_CONTEXTS["batch"]
    now = datetime.now(UTC)
    hourly_prices = [
        model.get_prices(now.replace(hour=hour, minute=0), context) for hour in range(24)
    ]
    listed = max(hourly_prices, key=lambda prices: _get_rate(prices.input_mtok, 0) or 0)
    if any(getattr(listed, key) for key in _UNSUPPORTED_LISTED_KEYS):
        return None
    if vars(listed) and (listed.input_mtok is None or listed.output_mtok is None):
        return None  # not a text model; a free model has no rates at all
    thresholds = {
        tier.start
        for key in _LISTED_RATE_KEYS.values()
        for tier in getattr(getattr(listed, key), "tiers", ())
    }
    return Price(
        **_get_rates(listed, 0),
        long_context={start: Price(**_get_rates(listed, start + 1)) for start in thresholds}
        or None,
        date=now.date().isoformat(),
        source=f"genai-prices {version('genai-prices')}",
    )


def _get_rates(listed: Any, input_tokens: int) -> dict[str, Any]:
    """Return `Price`'s rates for a request of that size. Unlisted cache rates equal `input`."""
    rates = {
        name: _get_rate(getattr(listed, key), input_tokens)
        for name, key in _LISTED_RATE_KEYS.items()
    }
    input_rate = rates["input"] or 0
    return {name: input_rate if rate is None else rate for name, rate in rates.items()}


def _get_rate(listed_rate: Any, input_tokens: int) -> float | None:
    if listed_rate is None:
        return None
    rate = getattr(listed_rate, "base", listed_rate)
    for tier in getattr(listed_rate, "tiers", ()):  # in ascending order
        if input_tokens > tier.start:
            rate = tier.price
    return float(rate)
