"""A provider batch is paid for once, wherever the run is interrupted."""

import runpy
from functools import partial

import pytest
from inference.helpers import build_requests, open_client
from support import ROOT

from acing_cli import Budget, OpenAIChat, Price
from acing_cli.inference.ledger import CapReachedError
from acing_cli.models.base import RequestError

billing_server = runpy.run_path(ROOT / "scripts" / "billing_server.py")

MODEL = {"provider": "openai", "model": "gpt-5.4-mini", "tier": "batch", "price": Price()}
EXPECTED_TEXTS = [f"Route: ticket {index}" for index in range(10)]


@pytest.fixture
def server():
    with billing_server["BillingServer"]("openai", lambda text: text) as running:
        yield running


@pytest.fixture
def open_batch_client(server, tmp_path):
    return partial(open_client, server, tmp_path, model=MODEL)


def get_batch_texts(client):
    replies = client.get_replies("black_box", build_requests(client, range(10)), is_test=True)
    return [reply.text for reply in replies]


def fail_once(monkeypatch, method_name, error, is_called_first):
    """Make the next call of a model's method raise `error`, before or after its effect."""
    method = getattr(OpenAIChat, method_name)

    def raise_error(*arguments):
        monkeypatch.setattr(OpenAIChat, method_name, method)
        if is_called_first:
            method(*arguments)
        raise error

    monkeypatch.setattr(OpenAIChat, method_name, raise_error)


@pytest.mark.parametrize("resumed_tier", ["batch", "default"])
@pytest.mark.parametrize(
    ("method_name", "is_called_first"),
    [("submit_batch", False), ("submit_batch", True), ("collect_batch", True)],
)
def test_an_interrupted_batch_is_paid_for_once(
    method_name, is_called_first, resumed_tier, open_batch_client, server, monkeypatch
):
    fail_once(monkeypatch, method_name, KeyboardInterrupt(), is_called_first)
    with pytest.raises(KeyboardInterrupt), open_batch_client() as client:
        get_batch_texts(client)
    with open_batch_client(model=MODEL | {"tier": resumed_tier}) as client:
        assert get_batch_texts(client) == EXPECTED_TEXTS
        assert client.account.paid.requests == len(server.bodies) == 10
        assert client.account.paid.usd == pytest.approx(float(server.usd), rel=1e-3)
    assert not server.files


def test_a_submission_whose_response_was_lost_is_not_repeated(
    open_batch_client, server, monkeypatch
):
    fail_once(monkeypatch, "submit_batch", RequestError("dropped", kind="transient"), True)
    with open_batch_client() as client:
        assert get_batch_texts(client) == EXPECTED_TEXTS
    assert len(server.batches) == 1


def test_requests_that_fail_in_a_batch_are_sent_singly(open_batch_client, server, monkeypatch):
    failures = ["", billing_server["HttpError"](500, "failed")]

    def fail_twice(text):
        outcome = failures.pop() if failures else text
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    server.generate_reply = fail_twice
    monkeypatch.setattr(OpenAIChat, "max_batch_size", 4)
    with open_batch_client() as client:
        assert get_batch_texts(client) == EXPECTED_TEXTS
        assert (client.account.paid.requests, client.account.failed.requests) == (12, 2)
    assert len(server.batches) == 3


def test_a_batch_never_exceeds_a_cap(open_batch_client, server):
    with (
        open_batch_client(caps=Budget(requests=7).caps) as client,
        pytest.raises(CapReachedError) as raised,
    ):
        get_batch_texts(client)
    assert raised.value.reply_count == len(server.bodies) == 7
