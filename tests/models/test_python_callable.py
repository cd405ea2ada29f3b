"""One call of a Python callable. test_python_runs.py covers whole runs."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from math import inf
from types import SimpleNamespace

import numpy as np
import pytest
from openai.types import CompletionUsage

from acing_cli import AcingError, Prediction, Price, PythonChat, PythonProgram
from acing_cli.compose import compose_run
from acing_cli.core.budget import UNLIMITED, Usage
from acing_cli.models.base import RequestError

TOKEN_CAP = Usage(inf, 10**6, inf)
MONEY_CAP = Usage(inf, inf, 10**9)
TOKEN_COUNTS = {"input_tokens": 10, "output_tokens": 2}


@dataclass
class Step:
    query: str


class StatusError(Exception):
    def __init__(self, status_code):
        self.status_code = status_code


def build_request(program, row=None):
    return program.build_program_request({"answer": "Be brief."}, row or {"text": "é", "id": 7})


def call_program(function, **settings):
    program = PythonProgram(function=function, **settings)
    return program.send_request(build_request(program), "black_box")


def test_program_gets_prompts_and_a_row_that_it_may_mutate():
    program = PythonProgram(function=lambda prompts, row: [prompts, row.pop("id")])
    request = build_request(program)
    texts = [program.send_request(request, "black_box").text for _ in range(2)]
    assert texts == ['[{"answer": "Be brief."}, 7]'] * 2


def test_trace_is_stored_as_json():
    trace = {"steps": (Step("q"),), "scores": np.array([0.5]), "gap": float("nan")}
    reply = call_program(lambda prompts, row: Prediction("a", trace=trace))
    assert reply.trace == {"steps": [{"query": "q"}], "scores": [0.5], "gap": None}


def test_async_calls_run_concurrently_on_one_event_loop():
    barrier = asyncio.Barrier(4)

    async def wait_for_others(prompts, row):
        await asyncio.wait_for(barrier.wait(), 30)
        return threading.current_thread().name

    program = PythonProgram(function=wait_for_others)
    with ThreadPoolExecutor(4) as pool:
        replies = pool.map(program.send_request, [build_request(program)] * 4, ["black_box"] * 4)
    assert len({reply.text for reply in replies}) == 1


def read_missing_column(prompts, row):
    return row["missing"]


async def read_missing_column_async(prompts, row):
    return row["missing"]


async def exit_async(prompts, row):
    raise SystemExit(3)


@pytest.mark.parametrize(
    ("function", "summary", "source_line"),
    [
        (read_missing_column, "KeyError: 'missing'", 'return row["missing"]'),
        (read_missing_column_async, "KeyError: 'missing'", 'return row["missing"]'),
        (exit_async, "SystemExit: 3", "raise SystemExit(3)"),
    ],
)
def test_exception_is_a_row_error_with_only_the_users_frames(function, summary, source_line):
    with pytest.raises(RequestError, match=f"{function.__name__} raised {summary}") as raised:
        call_program(function)
    assert raised.value.is_row_specific
    assert source_line in raised.value.detail
    assert raised.value.detail.count('File "') == 1


@pytest.mark.parametrize(
    ("status", "kind"), [(429, "throttled"), (502, "transient"), (400, "rejected")]
)
def test_provider_error_inside_a_program_is_classified_by_status(status, kind):
    def raise_status(prompts, row):
        raise StatusError(status)

    with pytest.raises(RequestError) as raised:
        call_program(raise_status)
    assert raised.value.kind == kind


def test_missing_return_value_is_a_row_error():
    with pytest.raises(RequestError, match="returned None"):
        call_program(lambda prompts, row: None)


def test_usage_of_several_calls_is_summed():
    openai_usage = CompletionUsage(
        prompt_tokens=100,
        completion_tokens=5,
        total_tokens=105,
        prompt_tokens_details={"cached_tokens": 60},
    )
    anthropic_usage = SimpleNamespace(
        input_tokens=1, output_tokens=3, cache_read_input_tokens=20, cache_creation_input_tokens=9
    )
    usage = [TOKEN_COUNTS, openai_usage, anthropic_usage]
    reply = call_program(lambda prompts, row: Prediction("a", usage=usage))
    assert (reply.input_tokens, reply.output_tokens) == (140, 10)
    assert (reply.cached_tokens, reply.cache_write_tokens) == (80, 9)


@pytest.mark.parametrize("usage", [17, {"tokens": 3}, {"input_tokens": 3}, {"usd": -1}, [None]])
def test_unreadable_usage_stops_the_run(usage):
    with pytest.raises(AcingError, match=r"black_box: Prediction\.usage"):
        call_program(lambda prompts, row: Prediction("a", usage=usage))


@pytest.mark.parametrize(
    ("usage", "settings", "caps", "expected"),
    [
        (None, {}, UNLIMITED, None),
        (None, {}, TOKEN_CAP, "reports no token counts"),
        (None, {}, MONEY_CAP, "cost is unknown"),
        (None, {"price": Price(input=1, output=1)}, MONEY_CAP, "cost is unknown"),
        (None, {"price": Price(input=0, output=0)}, MONEY_CAP, None),
        (TOKEN_COUNTS, {}, TOKEN_CAP, None),
        (TOKEN_COUNTS, {}, MONEY_CAP, "cost is unknown"),
        (TOKEN_COUNTS, {"price": Price(input=1, output=1)}, MONEY_CAP, None),
        ([TOKEN_COUNTS, {"usd": 0.001}], {}, MONEY_CAP, "cost is unknown"),
        ({"usd": 0.001}, {}, MONEY_CAP, None),
        ({"usd": 0.02}, {}, MONEY_CAP, "raise black_box.max_usd"),
        ({"input_tokens": 50_000, "output_tokens": 1}, {}, TOKEN_CAP, "black_box.hidden_tokens"),
    ],
)
def test_cap_is_refused_unless_the_program_is_metered(usage, settings, caps, expected):
    program = PythonProgram(function=lambda prompts, row: Prediction("a", usage=usage), **settings)
    request = build_request(program)
    reply = program.send_request(request, "black_box")
    message = program.explain_overrun(request, reply, caps, "black_box")
    assert message is None if expected is None else expected in message


def test_address_follows_the_source_and_its_imports(tmp_path):
    addresses = []
    for app_suffix, helper_value in (("", 1), ("", 1), (" + '!'", 1), ("", 22)):
        (tmp_path / "app_settings.py").write_text(f"VALUE = {helper_value}\n")
        source = f"import app_settings\ndef run(prompts, row):\n    return 'a'{app_suffix}\n"
        (tmp_path / "app.py").write_text(source)
        addresses.append(PythonProgram(function="app.py:run").address)
    assert addresses[0] == addresses[1]
    assert len(set(addresses)) == 3


def test_identity_is_fixed_before_the_first_call():
    rows = []
    program = PythonProgram(function=lambda prompts, row: rows.append(row) or "a")
    identity = program.get_identity()
    program.send_request(build_request(program), "black_box")
    assert rows
    assert program.get_identity() == identity


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        ("missing.py:run", r"black_box\.function: cannot load missing\.py:run"),
        ("math:sqrt", r"must accept the arguments \(prompts, row\)"),
        ("math:pi", r"black_box\.function: should be callable"),
    ],
)
def test_unusable_function_is_refused_with_its_key(reference, message):
    with pytest.raises(AcingError, match=message):
        compose_run("black_box=python", f"black_box.function={reference}")


@pytest.mark.parametrize(
    ("argument", "expected"), [("text", "'Rules\\n\\nRow'"), ("messages", "[{'role': 'system'")]
)
def test_chat_function_gets_text_or_messages(argument, expected):
    model = PythonChat(function=repr, argument=argument)
    messages = [{"role": "system", "content": "Rules"}, {"role": "user", "content": "Row"}]
    assert model.send_request(model.build_request(messages), "decoder").text.startswith(expected)


def test_sync_call_that_never_returns_times_out():
    is_released = threading.Event()
    with pytest.raises(RequestError, match=r"within black_box\.timeout=0\.01") as raised:
        call_program(lambda prompts, row: is_released.wait(), timeout=0.01)
    is_released.set()
    assert raised.value.is_row_specific


def test_async_call_that_times_out_is_cancelled():
    is_cancelled = threading.Event()

    async def wait_for_ever(prompts, row):
        try:
            await asyncio.Event().wait()
        finally:
            is_cancelled.set()

    with pytest.raises(RequestError, match="did not return"):
        call_program(wait_for_ever, timeout=0.3)
    assert is_cancelled.wait(30)


@pytest.mark.parametrize("error_type", [ConnectionResetError, TimeoutError])
def test_network_error_inside_a_program_is_retried(error_type):
    async def raise_error(prompts, row):
        raise error_type

    with pytest.raises(RequestError, match=error_type.__name__) as raised:
        call_program(raise_error)
    assert raised.value.is_retryable
