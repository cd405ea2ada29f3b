"""A client on a loopback server, without a run around it."""

import re
from contextlib import contextmanager
from dataclasses import replace

from server import get_prompt_text, simulate_ticket_model
from support import PRICE, read_journal

from acing_cli import OpenAIChat
from acing_cli.core.budget import UNLIMITED
from acing_cli.inference.client import ModelClient
from acing_cli.inference.session import InferenceSession
from acing_cli.storage.cache import Cache
from acing_cli.storage.journal import open_journal


@contextmanager
def open_client(server, directory, cache_directory=None, caps=UNLIMITED, model=None, **options):
    """`model` overrides the settings of both roles; `options` go to the session."""
    settings = {"model": "m", "base_url": server.url, "price": PRICE, "retry_wait": 0}
    models = {role: OpenAIChat(**settings | (model or {})) for role in ("black_box", "decoder")}
    cache = Cache(cache_directory)
    with (
        open_journal(directory, {}) as journal,
        InferenceSession(models, caps, 0, journal, cache, lambda *_: None, **options) as session,
    ):
        yield ModelClient(session, 0)


def build_requests(client, row_indices, prompt="Route"):
    model = client.models["black_box"]
    return [
        replace(
            model.build_request([{"role": "user", "content": f"{prompt}: ticket {index}"}]),
            origin=f"row {index}",
        )
        for index in row_indices
    ]


def get_texts(client, row_indices, prompt="Route", role="black_box"):
    replies = client.get_replies(role, build_requests(client, row_indices, prompt))
    return [reply.text for reply in replies]


def get_row_index(body):
    """Return the number of the last ticket in the request, or -1."""
    return int(re.findall(r"ticket (-?\d+)", "ticket -1 " + get_prompt_text(body))[-1])


def echo_row(body):
    return f"answer {get_row_index(body)}"


def list_echoes(row_indices):
    return [f"answer {index}" for index in row_indices]


def answer_first_with(answers, model=simulate_ticket_model):
    """Return a model that gives these answers, and then those of `model`."""
    remaining = list(answers)
    return lambda body: remaining.pop(0) if remaining else model(body)


def read_records(directory, kind):
    return [record for record in read_journal(directory) if record["kind"] == kind]


def count_sent_replies(directory):
    """Return how many of the journalled replies were not taken from the cache."""
    return sum("attempt" in record for record in read_records(directory, "reply"))
