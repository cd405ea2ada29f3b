"""The peers' client of the study's loopback server. It uses the standard library only.

The server renders the template, calls both models, grades the replies and counts the requests.
A repeated scoring request is free. Status 402 means that the request budget is exhausted.
"""

import json
import os
import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from typing import Any, Literal, NoReturn, TypedDict
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener


class Row(TypedDict):
    input: str
    target: str


class Task(TypedDict):
    instruction: str
    labels: list[str]
    rows: list[Row]  # shuffled
    seed: int
    request_budget: int  # scoring requests and proposals together


class Demonstration(TypedDict):
    input: str
    reply: str


class Prompt(TypedDict):
    instruction: str
    demonstrations: list[Demonstration]
    layout: Literal["turns", "inline"]


class Outcome(TypedDict):
    reply: str
    score: float


def build_prompt(instruction: str, demonstrations: Iterable[tuple[str, str]] = ()) -> Prompt:
    """Return a prompt whose `demonstrations`, pairs of input and reply, are chat turns."""
    return {
        "instruction": instruction,
        "demonstrations": [{"input": text, "reply": reply} for text, reply in demonstrations],
        "layout": "turns",
    }


def exit_process(status: int) -> NoReturn:
    """Exit with `status` without raising an exception, which the libraries would catch."""
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)


@contextmanager
def exit_on_exception() -> Iterator[None]:
    """Print the traceback of any exception and exit with status 1. Also a decorator."""
    try:
        yield
    except Exception:
        traceback.print_exc()
        exit_process(1)


class Client:
    """Sends one request at a time to `base_url`, with no timeout, retry or proxy."""

    def __init__(self, base_url: str) -> None:
        self._base_url = base_url.rstrip("/")
        self._opener = build_opener(ProxyHandler({}))

    def fetch_task(self) -> Task:
        """Return the task, the seed and the request budget."""
        return self._request_json("task")

    @exit_on_exception()
    def score_batch(self, pairs: Iterable[tuple[Prompt, Row]]) -> list[Outcome]:
        """Return the black box's reply and its score for each pair of prompt and row."""
        requests = [
            {"prompt": prompt, "input": row["input"], "target": row["target"]}
            for prompt, row in pairs
        ]
        return self._request_batch("score", "requests", requests)

    def request_proposals(self, chats: list[list[dict[str, str]]]) -> list[str]:
        """Return the proposer's reply to each chat. Each costs one request."""
        return self._request_batch("propose", "chats", chats)

    def report_best(self, prompt: Prompt) -> None:
        """Report the `prompt` that the optimiser would return if it stopped now."""
        self._request_json("best", prompt)

    @exit_on_exception()
    def _request_batch(self, path: str, key: str, items: list[Any]) -> list[Any]:
        results = self._request_json(path, {key: items}) if items else []
        if len(results) != len(items):
            raise ValueError(f"/{path} returned {len(results)} results for {len(items)} {key}.")
        return results

    @exit_on_exception()
    def _request_json(self, path: str, body: object = None) -> Any:
        request = Request(
            f"{self._base_url}/{path}",
            data=None if body is None else json.dumps(body).encode(),
            headers={"Content-Type": "application/json"},
        )
        try:
            with self._opener.open(request) as response:
                return json.loads(response.read() or "null")
        except HTTPError as error:
            if error.code == HTTPStatus.PAYMENT_REQUIRED:
                exit_process(0)
            error.add_note(f"/{path} returned: {error.read().decode(errors='replace')}")
            raise
