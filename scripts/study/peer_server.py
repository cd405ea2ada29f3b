"""Run a peer in its own environment, against a loopback server. peers/client.py is its client."""

import json
import os
import subprocess
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any

import numpy as np
from request_counter import BudgetExhaustedError, RequestCounter

from acing_cli.core.errors import AcingError
from acing_cli.prompts.prompt import Demonstration, Prompt
from acing_cli.tasks.problem import Problem

PEER_DIRECTORY = Path(__file__).with_name("peers")


class PeerService:
    """One cell's rows, template, metric and counter."""

    def __init__(self, problem: Problem, counter: RequestCounter, seed: int) -> None:
        self._problem = problem
        self._counter = counter
        self._seed = seed
        examples = [*problem.splits.exemplars, *problem.splits.validation]
        order = np.random.default_rng(seed).permutation(len(examples))
        self._example_by_input = {examples[index].input: examples[index] for index in order}

    def describe_task(self, body: None) -> dict[str, Any]:
        return {
            "instruction": self._problem.instruction,
            "labels": list(self._problem.splits.labels),
            "rows": [
                {"input": example.input, "target": example.targets[0]}
                for example in self._example_by_input.values()
            ],
            "seed": self._seed,
            "request_budget": self._counter.request_budget,
        }

    def score_requests(self, body: dict[str, Any]) -> list[dict[str, Any]]:
        examples = [self._example_by_input[request["input"]] for request in body["requests"]]
        chats = [
            self._problem.template.render_messages(_parse_prompt(request["prompt"]), example)
            for request, example in zip(body["requests"], examples, strict=True)
        ]
        return [
            {
                "reply": reply.text,
                "score": self._problem.grader.grade_reply(reply.text, example)[1].score,
            }
            for reply, example in zip(self._counter.request_answers(chats), examples, strict=True)
        ]

    def request_proposals(self, body: dict[str, Any]) -> list[str]:
        return [reply.text for reply in self._counter.request_proposals(body["chats"])]

    def record_best(self, body: dict[str, Any]) -> None:
        self._counter.record_best(_parse_prompt(body))


def run_peer(name: str, python: Path, service: PeerService, log_path: Path) -> None:
    """Run peers/run_NAME.py with the interpreter `python` until it ends or its budget does."""
    routes = {
        "/task": service.describe_task,
        "/score": service.score_requests,
        "/propose": service.request_proposals,
        "/best": service.record_best,
    }

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            try:
                content = json.dumps(routes[self.path](json.loads(body or "null")))
            except BudgetExhaustedError:
                self.send_error(HTTPStatus.PAYMENT_REQUIRED)
                return
            self.send_response(HTTPStatus.OK)
            self.end_headers()
            self.wfile.write(content.encode())

        def do_GET(self) -> None:
            self.do_POST()

        def log_message(self, *arguments: Any) -> None:
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server, log_path.open("w") as log:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        process = subprocess.run(
            [python, PEER_DIRECTORY / f"run_{name}.py", f"http://127.0.0.1:{server.server_port}"],
            stdout=log,
            stderr=log,
            env=os.environ | {"PYTHONHASHSEED": "0"},
            check=False,
        )
        server.shutdown()
    if process.returncode:
        raise AcingError(f"{name} exited with status {process.returncode}; see {log_path}.")


def _parse_prompt(record: dict[str, Any]) -> Prompt:
    demonstrations = [Demonstration(**each) for each in record["demonstrations"]]
    return Prompt.from_text(record["instruction"]).with_demonstrations(
        demonstrations, record["layout"]
    )
