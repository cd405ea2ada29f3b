"""Python callables as models: a program as the black box, or a function as a chat model."""

import asyncio
import inspect
import json
import re
import traceback
from abc import abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import CancelledError, Future, wait
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property
from math import inf
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from pydantic import (
    ModelWrapValidatorHandler,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)
from pydantic_core import to_jsonable_python

from acing_cli.core.budget import Usage
from acing_cli.core.errors import AcingError
from acing_cli.core.hashing import compute_digest
from acing_cli.core.identity import get_code_identity
from acing_cli.core.text import clip_text
from acing_cli.core.user_code import import_function
from acing_cli.models.base import RemoteModel, Reply, Request, RequestError
from acing_cli.models.event_loop import get_shared_event_loop
from acing_cli.models.input_files import InputFileTracker
from acing_cli.models.messages import Messages, get_content_text
from acing_cli.models.prices import Price, convert_to_nanodollars
from acing_cli.models.reported_usage import parse_reported_usage
from acing_cli.models.worker_pool import WorkerPool

MAX_ERROR_MESSAGE_BYTES = 300
MAX_TRACEBACK_FRAMES = 20

# The connection errors and timeouts of the standard library, httpx, requests, aiohttp and openai.
_NETWORK_ERROR_NAME = re.compile("Connect(ion|or)?Error|NetworkError|Timeout")


@dataclass(frozen=True)
class Prediction:
    """What a program returns to report more than its output.

    `output` is the answer: text, or a value that is graded as its JSON. `trace` holds the
    intermediate steps, as any JSON-like value; the proposer and the report show it. `usage` is a
    dict of `input_tokens`, `output_tokens` and optionally `usd`, the usage object of an OpenAI or
    Anthropic response, or a list of these, which are summed.
    """

    output: Any
    trace: Any = None
    usage: Any = None


class PythonCallable(RemoteModel):
    """A sync or async callable, called from up to `concurrency` threads and identified by source.

    One call may use `hidden_tokens` input tokens beyond its arguments, `max_tokens` output
    tokens, and, without a `price`, `max_usd` dollars. Caps reserve these bounds.
    """

    # `get_identity` adds the function.
    identity_excluded_fields = RemoteModel.identity_excluded_fields | {"function", "timeout"}
    argument_names: ClassVar[tuple[str, ...]]

    function: Callable[..., Any]  # or its reference, such as "app.py:run_pipeline"
    model: str = "python"  # a label for reports
    concurrency: PositiveInt = 8
    timeout: PositiveFloat | None = 600  # seconds for one call
    max_tokens: PositiveInt = 1024
    max_usd: PositiveFloat = 0.01
    price: Price = Price()

    @model_validator(mode="wrap")
    @classmethod
    def _track_import(cls, values: Any, handler: ModelWrapValidatorHandler[Self]) -> Self:
        """A module often reads its data files when `_import_function` executes it."""
        tracker = InputFileTracker()
        with tracker.track_files():
            model = handler(values)
        model._input_files.merge(tracker)
        return model

    @field_validator("function", mode="before")
    @classmethod
    def _import_function(cls, function: Any) -> Any:
        try:
            return import_function(function, "function") if isinstance(function, str) else function
        except AcingError as error:  # a validation error is reported under the full key
            raise ValueError(str(error).removeprefix("function: ")) from None

    @model_validator(mode="after")
    def _validate_signature(self) -> Self:
        try:
            inspect.signature(self.function).bind(*self.argument_names)
        except TypeError as error:
            arguments = ", ".join(self.argument_names)
            raise ValueError(f"function must accept the arguments ({arguments}): {error}") from None
        except ValueError:  # a built-in without a signature
            pass
        _ = self._function_identity  # before a call can change the callable's state
        return self

    def get_function_identity(self) -> Any:
        """Return a JSON value that changes whenever the callable's behaviour may change."""
        return get_code_identity(self.function)

    def get_identity(self) -> dict[str, Any]:
        """Return the settings that determine a result, with the callable's identity."""
        return super().get_identity() | {"function": self._function_identity}

    @cached_property
    def address(self) -> str:
        """The hash of the callable's identity, so that an edit never reuses stored replies."""
        return f"python:{compute_digest(self._function_identity)}"

    @property
    def known_price(self) -> Price | None:
        """The price of the tokens that the callable reports, if the user set one."""
        return self.price if self.price.is_set else None

    @property
    def can_cap_money(self) -> bool:
        """True, since `max_usd` bounds a call; the first reply shows whether it is metered."""
        return True

    def estimate_max_usage(self, request: Request) -> Usage:
        """Return the usage at the token bounds. Without a price, the cost is `max_usd`."""
        usage = super().estimate_max_usage(request)
        if self.price.is_set:
            return usage
        return replace(usage, nanodollars=convert_to_nanodollars(self.max_usd))

    def estimate_reservation(self, request: Request, caps: Usage) -> Usage:
        """Reserve only the capped units: the bounds are checked, and so meaningful, only there."""
        usage = self.estimate_max_usage(request)
        return Usage(
            requests=1,
            tokens=usage.tokens if caps.tokens < inf else 0,
            nanodollars=usage.nanodollars if caps.nanodollars < inf else 0,
        )

    def explain_overrun(self, request: Request, reply: Reply, caps: Usage, role: str) -> str | None:
        """Refuse a cap in a unit that the callable does not report, or whose bound it exceeds."""
        if reply.error:
            return None
        usage = self.compute_paid_usage(reply)
        max_usage = self.estimate_max_usage(request)
        if caps.tokens < inf and not reply.metered:
            return (
                "budget.tokens cannot be enforced, because the function reports no token counts; "
                "return Prediction(output, usage=...), or use budget.requests"
            )
        if caps.tokens < inf and usage.tokens > max_usage.tokens:
            return self._explain_token_overrun(reply, max_usage, role)
        if caps.nanodollars == inf:
            return None
        is_priced = self.price.is_free or (self.price.is_set and reply.metered)
        if reply.nanodollars is None and not is_priced:
            return (
                "budget.usd cannot be enforced, because the function's cost is unknown; return "
                'Prediction(output, usage={"usd": ...}), or report token counts and set '
                f"{role}.price.input and {role}.price.output, or use budget.requests"
            )
        if usage.nanodollars <= max_usage.nanodollars:
            return None
        if self.price.is_set:
            return self._explain_token_overrun(reply, max_usage, role)
        return (
            f"one call cost ${usage.usd:.4g}, above {role}.max_usd={self.max_usd:g}, so "
            f"budget.usd cannot be enforced; raise {role}.max_usd"
        )

    def send_request(self, request: Request, role: str) -> Reply:
        """Call the function once. Its exception, unless an `AcingError`, is a `RequestError`."""
        arguments = self._build_arguments(request)
        call: Future[Any] = Future()
        _get_call_pool().submit_job(lambda: self._run_call(arguments, call))
        if not wait([call], self.timeout).done:  # a thread cannot be stopped, so it is abandoned
            message = f"{self._function_name} did not return within {role}.timeout={self.timeout:g}"
            raise RequestError(message, kind="rejected", cost="unknown")
        try:
            result = call.result()
        except AcingError:
            raise
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            raise _classify_exception(error, self._function_name) from error
        return self._build_reply(result, role)

    def list_input_files(self) -> list[Path]:
        """Return the data files that the function, or the import of its module, has read."""
        return self._input_files.list_files()

    def _run_call(self, arguments: tuple[Any, ...], call: Future[Any]) -> None:
        """Resolve `call` with the function's result, unless a coroutine exceeds `timeout`."""
        try:
            with self._input_files.track_files():
                result = self.function(*arguments)
                if inspect.isawaitable(result):
                    task = asyncio.run_coroutine_threadsafe(
                        _await_result(result), get_shared_event_loop()
                    )
                    with suppress(TimeoutError, CancelledError):
                        task.exception(self.timeout)
                    if not task.done() and task.cancel():
                        return
                    result = task.result()
        except BaseException as error:
            call.set_exception(error)
        else:
            call.set_result(result)

    @abstractmethod
    def _build_arguments(self, request: Request) -> tuple[Any, ...]:
        """Return new objects for `argument_names`, which the callable is free to mutate."""

    def _build_reply(self, result: Any, role: str) -> Reply:
        prediction = result if isinstance(result, Prediction) else Prediction(result)
        if prediction.output is None:
            message = f"{self._function_name} returned None instead of an output"
            raise RequestError(message, kind="rejected", cost="unknown")
        output = _convert_to_json(prediction.output)
        reported = parse_reported_usage(prediction.usage, role)
        return Reply(
            text=output if isinstance(output, str) else json.dumps(output, ensure_ascii=False),
            finish="stop",
            input_tokens=reported.input_tokens or 0,
            output_tokens=reported.output_tokens or 0,
            model=self.model,
            metered=reported.input_tokens is not None,
            trace=_convert_to_json(prediction.trace),
            cached_tokens=reported.cached_tokens,
            cache_write_tokens=reported.cache_write_tokens,
            nanodollars=reported.nanodollars,
        )

    def _explain_token_overrun(self, reply: Reply, max_usage: Usage, role: str) -> str:
        return (
            f"one call used {reply.input_tokens} input and {reply.output_tokens} output tokens, "
            f"and exceeded its reservation of {max_usage.tokens:.0f} tokens, so the cap cannot be "
            f"enforced; raise {role}.hidden_tokens (input) or {role}.max_tokens (output)"
        )

    @cached_property
    def _input_files(self) -> InputFileTracker:
        return InputFileTracker()

    @cached_property
    def _function_identity(self) -> Any:
        return self.get_function_identity()

    @property
    def _function_name(self) -> str:
        return getattr(self.function, "__name__", type(self.function).__name__)


class PythonProgram(PythonCallable):
    """The user's program as the black box: `function(prompts, row) -> str | Prediction`.

    `prompts` maps each component's name to its text, and `row` is the example's whole row.
    """

    argument_names = ("prompts", "row")

    hidden_tokens: NonNegativeInt = 8192  # retrieved passages and intermediate replies

    def build_program_request(
        self, prompts: Mapping[str, str], row: Mapping[str, Any], repetition: int = 0
    ) -> Request:
        """Return the request for one call. Its only message holds the arguments as JSON."""
        content = json.dumps(_convert_to_json({"prompts": prompts, "row": row}), ensure_ascii=False)
        return self.build_request([{"role": "user", "content": content}], repetition)

    def check_ready(self, role: str) -> None:
        """Refuse the roles that send messages instead of prompts and a row."""
        if role in ("decoder", "judge"):
            raise AcingError(
                f"{role}: a Python program can only be the black box; set {role} to a model, "
                f"for example {role}=openai."
            )

    def _build_arguments(self, request: Request) -> tuple[Any, ...]:
        arguments = json.loads(request.messages[0]["content"])
        return arguments["prompts"], arguments["row"]


class PythonChat(PythonCallable):
    """A function as a chat model in any role: `function(prompt) -> str | Prediction`.

    `prompt` is the text of the messages, or with `argument="messages"` the list of messages.
    """

    argument_names = ("prompt",)

    argument: Literal["text", "messages"] = "text"
    hidden_tokens: NonNegativeInt = 1024

    def build_request(self, messages: Messages, repetition: int = 0, **parameters: Any) -> Request:
        """Return a request without a temperature, since the function may sample."""
        return Request(messages, {"max_tokens": self.max_tokens} | parameters, repetition)

    def _build_arguments(self, request: Request) -> tuple[Any, ...]:
        if self.argument == "messages":
            return (json.loads(json.dumps(request.messages)),)
        texts = (get_content_text(message.get("content")) for message in request.messages)
        return ("\n\n".join(texts),)


def _convert_to_json(value: Any) -> Any:
    """Return `value` as JSON data, so that a fresh reply equals its stored form."""
    if isinstance(value, str):
        return value.encode(errors="replace").decode()
    try:
        return to_jsonable_python(value, fallback=_convert_unknown_type, inf_nan_mode="null")
    except ValueError:  # a cycle, undecodable bytes or a lone surrogate
        return ascii(value)


def _convert_unknown_type(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _classify_exception(error: BaseException, function_name: str) -> RequestError:
    """An overload or network error that escapes the program is retried; others fail the row."""
    while isinstance(error, _AsyncExit) and error.__cause__:
        error = error.__cause__
    summary = " ".join("".join(traceback.format_exception_only(error)).split())
    message = (
        f"{function_name} raised {clip_text(_convert_to_json(summary), MAX_ERROR_MESSAGE_BYTES)}"
    )
    report = traceback.TracebackException.from_exception(error)
    user_frames = [frame for frame in report.stack if not _is_internal_frame(frame)]
    report.stack = traceback.StackSummary.from_list(user_frames[-MAX_TRACEBACK_FRAMES:])
    detail = _convert_to_json("".join(report.format()).rstrip())
    # OpenAI's and Anthropic's errors have `status_code`; those of httpx and requests, `response`.
    status = getattr(error, "status_code", None)
    status = status or getattr(getattr(error, "response", None), "status_code", None)
    if status in (429, 503, 529):
        return RequestError(message, kind="throttled", cost="unknown", detail=detail)
    is_network_error = any(_NETWORK_ERROR_NAME.search(cls.__name__) for cls in type(error).__mro__)
    if is_network_error or status in (408, 500, 502, 504):
        return RequestError(message, kind="transient", cost="unknown", detail=detail)
    return RequestError(message, kind="rejected", cost="unknown", detail=detail)


def _is_internal_frame(frame: traceback.FrameSummary) -> bool:
    return frame.filename == __file__ or frame.name in ("result", "__get_result")


class _AsyncExit(Exception):
    """Carries a coroutine's `SystemExit`, which would otherwise stop the event loop."""


async def _await_result(awaitable: Awaitable[Any]) -> Any:
    try:
        return await awaitable
    except SystemExit as error:
        raise _AsyncExit from error


@cache
def _get_call_pool() -> WorkerPool:
    """Return the threads that make calls. They are reused, so thread-local state persists."""
    return WorkerPool()
