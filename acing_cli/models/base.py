"""The interface of every model: requests, replies, errors, and the usage that they incur."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import inf
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from acing_cli.core.budget import Usage
from acing_cli.core.settings import Settings
from acing_cli.models.hub import ModelFiles
from acing_cli.models.messages import (
    Messages,
    count_json_bytes,
    count_max_tokens,
    count_shared_characters,
)
from acing_cli.models.prices import Price
from acing_cli.scoring.reasoning import strip_reasoning

FinishReason = Literal["stop", "truncated", "refused"]
ErrorKind = Literal["throttled", "transient", "filtered", "rejected", "fatal"]
ErrorCost = Literal["nothing", "a request", "unknown"]

TOOL_TEMPLATE_TOKENS = 768  # servers add their own instructions on how to call tools
ZERO_PRICE = Price(input=0, output=0)


@dataclass(frozen=True, slots=True)
class Request:
    """One call to a model. The first four fields form its key in the journal and the cache."""

    messages: Messages
    parameters: dict[str, Any] = field(default_factory=dict)
    repetition: int = 0  # distinguishes requests that are deliberately identical
    stop_after_characters: int | None = None  # an in-process model may stop generating there
    prefix_length: int = 0  # leading characters of the messages that other rows share
    provider: str | None = None  # the only upstream provider that a router may use
    origin: str = ""  # names the row in messages

    def with_shared_prefix(self, other_messages: Messages) -> Self:
        """Mark the prefix that is shared with the same prompt rendered without this row."""
        return replace(self, prefix_length=count_shared_characters(self.messages, other_messages))


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A function that the model asked to call."""

    name: str
    arguments: str  # JSON text as generated, so possibly invalid


@dataclass(frozen=True, slots=True)
class Reply:
    """A model's response to one request."""

    text: str
    finish: FinishReason
    input_tokens: int  # includes `cached_tokens` and `cache_write_tokens`
    output_tokens: int  # includes reasoning
    model: str  # as served
    metered: bool = True  # False if no token counts were reported
    tool_calls: tuple[ToolCall, ...] = ()
    trace: Any = None  # a program's intermediate steps, as a JSON value
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    nanodollars: int | None = None  # the charge, if the provider or the program stated it
    tier: str | None = None  # as served, if a discounted tier was requested
    provider: str | None = None  # the upstream provider that a router used
    error: str | None = None  # set if the reply was derived from an error; never cache it
    reasoning_only: bool = False  # the server returned reasoning and no content

    @property
    def is_empty(self) -> bool:
        """Whether it has neither a tool call nor text apart from reasoning."""
        return not (self.tool_calls or strip_reasoning(self.text))

    @property
    def is_suspect(self) -> bool:
        """Whether it is empty although it finished normally, as from a degraded server."""
        return self.finish == "stop" and self.is_empty

    def to_record(self) -> dict[str, Any]:
        """Return the JSON form for the journal and the cache. Optional keys appear when set."""
        record = {
            "text": self.text,
            "finish": self.finish,
            "input_tokens": self.input_tokens,
            "output_tokens": self.output_tokens,
            "model": self.model,
            "metered": self.metered,
        }
        tool_calls = [{"name": call.name, "arguments": call.arguments} for call in self.tool_calls]
        optional_fields = {
            "tool_calls": tool_calls or None,
            "trace": self.trace,
            "cached_tokens": self.cached_tokens or None,
            "cache_write_tokens": self.cache_write_tokens or None,
            "nanodollars": self.nanodollars,
            "tier": self.tier,
            "provider": self.provider,
            "error": self.error,
            "reasoning_only": self.reasoning_only or None,
        }
        return record | {key: value for key, value in optional_fields.items() if value is not None}

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        """Invert `to_record`, for records of any release. Unknown keys are ignored."""
        return cls(
            text=record["text"],
            finish=record["finish"],
            input_tokens=record["input_tokens"],
            output_tokens=record["output_tokens"],
            model=record["model"],
            metered=record.get("metered", True),
            tool_calls=tuple(
                ToolCall(call["name"], call["arguments"]) for call in record.get("tool_calls", ())
            ),
            trace=record.get("trace"),
            cached_tokens=record.get("cached_tokens", 0),
            cache_write_tokens=record.get("cache_write_tokens", 0),
            nanodollars=record.get("nanodollars"),
            tier=record.get("tier"),
            provider=record.get("provider"),
            error=record.get("error"),
            reasoning_only=record.get("reasoning_only", False),
        )


class RequestError(Exception):
    """An attempt that produced no reply.

    `kind` determines how the caller proceeds:

    - `throttled`: the server is overloaded. Retry after a backoff, at a lower concurrency.
    - `transient`: retry.
    - `filtered`: a content filter refused this request. Consecutive ones can be a temporary block.
    - `rejected`: this request failed. The row is the cause if others succeed, else the settings.
    - `fatal`: no request can succeed until the user changes something.

    `cost` is what the attempt may have been charged, `retry_after` is the delay in seconds that
    the server requested, and `detail` is a longer description, such as a traceback.
    """

    def __init__(
        self,
        message: str,
        *,
        kind: ErrorKind,
        cost: ErrorCost = "a request",
        retry_after: float | None = None,
        detail: str | None = None,
    ) -> None:
        super().__init__(message)
        self.kind = kind
        self.cost = cost
        self.retry_after = retry_after
        self.detail = detail

    @property
    def is_retryable(self) -> bool:
        """Whether the same request is expected to succeed later."""
        return self.kind in ("throttled", "transient")

    @property
    def is_row_specific(self) -> bool:
        """Whether the content of the request can be the cause."""
        return self.kind in ("filtered", "rejected")

    def to_reply(self, model_name: str) -> Reply:
        """Return the refusal that records this error as the failure of one row."""
        return Reply("", "refused", 0, 0, model_name, error=self.detail or str(self))


class Model(Settings):
    """The base of decoders, black boxes and judges."""

    model: str

    @property
    def files(self) -> ModelFiles | None:
        """The files that must be on this machine."""
        return None

    @property
    def memory_key(self) -> str | None:
        """The name of the weights that stay in memory while a run uses this model."""
        return self.model if self.files and self.files.weights == "all" else None

    def check_ready(self, role: str) -> None:
        """Raise `AcingError` for a problem that is detectable before anything is spent.

        `role` is the config group that error messages name, here and in subclasses.
        """


class ChatModel(Model):
    """A model that replies to messages, with an upper bound on the usage of each request."""

    max_tokens: PositiveInt = 256
    hidden_tokens: NonNegativeInt = 64

    @property
    @abstractmethod
    def address(self) -> str:
        """With `model`, identifies the source of replies. It is part of every request key."""

    @property
    def known_price(self) -> Price | None:
        """The price of this run's requests, or None if it is unknown."""
        return ZERO_PRICE

    @property
    def can_cap_money(self) -> bool:
        """Whether the cost of a request has a known upper bound."""
        return self.known_price is not None

    @property
    def charges_cache_writes(self) -> bool:
        """Whether the server may charge input tokens as cache writes."""
        return False

    def list_input_files(self) -> list[Path]:
        """Return the data files that this model's replies have depended on so far."""
        return []

    def build_request(self, messages: Messages, repetition: int = 0, **parameters: Any) -> Request:
        """Return a request with this model's parameters, overridden by `parameters`."""
        defaults = {"max_tokens": self.max_tokens, "temperature": 0}
        return Request(messages, defaults | parameters, repetition)

    def build_body(self, request: Request) -> dict[str, Any]:
        """Return the request as the JSON body of a chat completion."""
        return {"model": self.model, "messages": request.messages, **request.parameters}

    def get_token_bounds(self, request: Request) -> tuple[int, int]:
        """Return the maximum numbers of input and output tokens of a request."""
        input_tokens = self.hidden_tokens + sum(map(count_max_tokens, request.messages))
        for name in ("response_format", "tools"):
            if name in request.parameters:
                input_tokens += count_json_bytes(request.parameters[name])
        if "tools" in request.parameters:
            input_tokens += TOOL_TEMPLATE_TOKENS
        return input_tokens, request.parameters["max_tokens"]

    def estimate_max_usage(self, request: Request) -> Usage:
        """Return the usage at the token bounds, with all input at its highest rate."""
        input_tokens, output_tokens = self.get_token_bounds(request)
        usage = self.compute_list_usage(input_tokens, output_tokens)
        if not (self.charges_cache_writes and (price := self.known_price)):
            return usage
        write_cost = price.compute_nanodollars(input_tokens, output_tokens, 0, input_tokens)
        return replace(usage, nanodollars=max(usage.nanodollars, write_cost))

    def compute_list_usage(self, input_tokens: int, output_tokens: int) -> Usage:
        """Return the usage of one request without cache reads or writes."""
        price = self.known_price
        nanodollars = price.compute_nanodollars(input_tokens, output_tokens) if price else 0
        return Usage(1, input_tokens + output_tokens, nanodollars)

    def compute_usage(self, reply: Reply) -> Usage:
        """Return the logical usage of a fresh or stored reply, at this run's price."""
        return self._compute_usage_at(self.known_price, reply)

    def compute_paid_usage(self, reply: Reply) -> Usage:
        """Return what a fresh reply was charged, in the tier that served it."""
        return self.compute_usage(reply)

    def explain_missing_answer(self, request: Request, reply: Reply, role: str) -> str | None:
        """Return the cause and remedy if a setting left `reply` without an answer, else None."""
        if not reply.is_empty:
            return None
        if reply.finish == "truncated":
            return self._explain_truncation(request, reply, role)
        if reply.reasoning_only:
            return (
                "the server returned reasoning (reasoning_content) and an empty answer; correct "
                "the server's reasoning parser or chat template, or disable the model's reasoning"
            )
        return None

    def explain_overrun(self, request: Request, reply: Reply, caps: Usage, role: str) -> str | None:
        """Return the cause and remedy if a fresh reply shows that `caps` cannot be enforced.

        Caps on tokens and money rely on `estimate_max_usage`, so no reply may exceed it.
        """
        paid_usage = self.compute_paid_usage(reply)
        max_usage = self.estimate_max_usage(request)
        if not caps.limits_tokens or paid_usage <= max_usage:
            return None
        max_input_tokens, max_output_tokens = self.get_token_bounds(request)
        if reply.output_tokens > max_output_tokens:
            return (
                f"the server wrote {reply.output_tokens} tokens where {max_output_tokens} were "
                f"allowed, so the cap cannot be enforced; set {role}.length_parameter to the "
                "parameter name that it obeys"
            )
        if reply.input_tokens > max_input_tokens:
            return (
                f"the server counted {reply.input_tokens} input tokens where at most "
                f"{max_input_tokens} were expected, so the cap cannot be enforced; set "
                f"{role}.hidden_tokens={self.hidden_tokens + reply.input_tokens}"
            )
        if caps.nanodollars == inf:
            return None
        return (
            f"a request cost ${paid_usage.usd:.6f} where at most ${max_usage.usd:.6f} was "
            f"expected, so budget.usd cannot be enforced; set {role}.price.input, "
            f"{role}.price.output and {role}.price.cache_write to the rates that are charged"
        )

    def _explain_truncation(self, request: Request, reply: Reply, role: str) -> str:
        return (
            f"the model spent all {request.parameters['max_tokens']} tokens on reasoning and gave "
            f"no answer; raise {role}.max_tokens, or disable its reasoning "
            f"(for OpenAI, +{role}.parameters.reasoning_effort=none)"
        )

    @staticmethod
    def _compute_usage_at(price: Price | None, reply: Reply) -> Usage:
        nanodollars = reply.nanodollars
        if nanodollars is None and price:
            nanodollars = price.compute_nanodollars(
                reply.input_tokens,
                reply.output_tokens,
                reply.cached_tokens,
                reply.cache_write_tokens,
            )
        return Usage(1, reply.input_tokens + reply.output_tokens, nanodollars or 0)


class InProcessModel(ChatModel):
    """A model in this process. It serves whole batches, free and without transient errors."""

    @abstractmethod
    def generate_replies(self, requests: Sequence[Request]) -> Iterator[tuple[int, Reply]]:
        """Yield (index in `requests`, reply) as replies become ready."""

    def _explain_truncation(self, request: Request, reply: Reply, role: str) -> str:
        max_tokens = request.parameters["max_tokens"]
        if reply.text.strip():
            return (
                f"the model spent all {max_tokens} tokens on reasoning and gave no answer; "
                f"raise {role}.max_tokens"
            )
        return (
            f"the model generated only whitespace or special tokens within {role}.max_tokens="
            f"{max_tokens}; check that {role}.model={self.model} is instruction-tuned"
        )


class RateLimitSettings(Settings):
    """The limits on how fast requests are sent to one model."""

    identity_excluded_fields = frozenset({"concurrency", "requests_per_minute", "retry_wait"})

    concurrency: PositiveInt = 32
    requests_per_minute: PositiveFloat | None = None
    retry_wait: NonNegativeFloat = 0.25


class RemoteModel(RateLimitSettings, ChatModel):
    """A model that serves one request per call, from many threads at once.

    The batch methods are called only if `uses_batches` is true. They raise `RequestError`.
    """

    max_batch_size: ClassVar[int] = 5000
    checks_input_tokens: ClassVar[bool] = False
    """Whether a reply's `input_tokens` counts the request's messages, and so reveals truncation."""

    @abstractmethod
    def send_request(self, request: Request, role: str) -> Reply:
        """Make one attempt, without retrying. Raise `RequestError` if it produces no reply."""

    def estimate_reservation(self, request: Request, caps: Usage) -> Usage:
        """Return what an attempt reserves under `caps`, and is charged if its cost is unknown."""
        return self.estimate_max_usage(request)

    def get_prefix_key(self, request: Request) -> str | None:
        """Return a key for the prefix that the provider would cache at a discount, else None.

        Requests with one key read the cache only after one of them has completed.
        """
        return None

    @property
    def uses_batches(self) -> bool:
        """Whether requests whose replies decide no later request should be sent as batches."""
        return False

    def submit_batch(self, requests: Mapping[str, Request], role: str, token: str) -> str:
        """Submit requests by key and return the batch's ID. `token` must be unique."""
        raise NotImplementedError

    def find_batch(self, token: str, role: str) -> str | None:
        """Return the ID of the batch that was submitted with `token`, or None if none was."""
        raise NotImplementedError

    def collect_batch(
        self, batch_id: str, requests: Mapping[str, Request], role: str
    ) -> dict[str, Reply | RequestError] | None:
        """Return a result for every key of `requests`, or None while the batch is running."""
        raise NotImplementedError

    def delete_batch_files(self, batch_id: str, role: str) -> None:
        """Delete a collected batch's files from the provider. Failures are ignored."""
        raise NotImplementedError
