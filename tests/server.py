"""A scripted OpenAI-compatible server on loopback that counts its own requests and tokens."""

import hashlib
import json
import random
import re
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

LABELS = ["billing", "shipping", "returns"]
FAULTS = ["429", "500", "503", "drop", "html", "error_body"]


def hash_to_unit_interval(*parts):
    return int(hashlib.sha256(repr(parts).encode()).hexdigest()[:8], 16) / 16**8


def get_prompt_text(body):
    return "\n".join(message["content"] for message in body["messages"])


def simulate_ticket_model(body):
    """Propose instructions of skill 0 to 99, and answer correctly with that probability."""
    text = get_prompt_text(body)
    if text.startswith("I gave a friend"):
        level = int(hash_to_unit_interval(text) * 100)
        return f"Name the team, with skill {level} and style {hash_to_unit_interval(text, 1):.4f}."
    skill = re.search(r"skill (\d+)", text)
    numbers = re.findall(r"ticket (\d+)", text)
    is_correct = hash_to_unit_interval(text) < (int(skill[1]) / 100 if skill else 0.1)
    return LABELS[int(numbers[-1]) % 3] if numbers and is_correct else "no idea"


def build_completion(text, finish="stop", **message):
    choice = {"message": {"role": "assistant", "content": text, **message}, "finish_reason": finish}
    return {"model": "served-1", "choices": [choice]}


def build_error(status, message="failed", headers=None, **fields):
    return status, {"error": {"message": message, **fields}}, headers or {}


FAULT_RESPONSES = {
    "429": build_error(429, headers={"Retry-After": "0"}),
    "500": build_error(500),
    "502": build_error(502),
    "503": build_error(503),
    "drop": None,
    "html": (200, "<html>Please wait</html>", {}),
    "error_body": build_error(200, "overloaded"),
}


class Server(ThreadingHTTPServer):
    """`model(body)` returns text, a completion, a fault's name, or (status, body, headers).

    With probability `failure_rate`, a request gets one of `faults` instead.
    """

    daemon_threads = True
    request_queue_size = 256

    def __init__(
        self, model=simulate_ticket_model, failure_rate=0.0, faults=FAULTS, latency=0.0, seed=0
    ):
        super().__init__(("127.0.0.1", 0), Handler)
        self.model = model
        self.latency = latency
        self.failure_rate = failure_rate
        self.faults = faults
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.lock = threading.Lock()
        self.rng = random.Random(seed)
        self.bodies = []
        self.headers = []
        self.times = []
        self.input_tokens = 0
        self.output_tokens = 0
        self.in_flight = 0
        self.max_in_flight = 0

    @property
    def requests(self):
        return len(self.bodies)

    @property
    def tokens(self):
        return self.input_tokens + self.output_tokens

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, address):
        with suppress(ConnectionError):  # a killed client
            raise

    def respond(self, body, headers):
        with self.lock:
            self.bodies.append(body)
            self.headers.append(headers)
            self.times.append(time.monotonic())
            self.in_flight += 1
            self.max_in_flight = max(self.max_in_flight, self.in_flight)
            fault = self.rng.choice(self.faults) if self.rng.random() < self.failure_rate else None
        time.sleep(self.latency)
        answer = fault or self.model(body)
        with self.lock:
            self.in_flight -= 1
            return self._build_response(answer, body)

    def _build_response(self, answer, body):
        if isinstance(answer, tuple):
            return answer
        if isinstance(answer, str) and answer in FAULT_RESPONSES:
            return FAULT_RESPONSES[answer]
        answer = build_completion(answer) if isinstance(answer, str) else answer
        input_tokens = sum(len(message["content"] or "") for message in body["messages"]) // 4 + 5
        output_tokens = len(answer["choices"][0]["message"]["content"] or "") // 4 + 1
        usage = {"prompt_tokens": input_tokens, "completion_tokens": output_tokens}
        self.input_tokens += input_tokens
        self.output_tokens += output_tokens
        return 200, {"usage": usage} | answer, {}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        request_body = self.rfile.read(int(self.headers["Content-Length"]))
        response = request_body and self.server.respond(json.loads(request_body), self.headers)
        if not response:
            self.close_connection = True
            return
        status, body, headers = response
        content = (body if isinstance(body, str) else json.dumps(body)).encode()
        content_type = "text/html" if isinstance(body, str) else "application/json"
        headers = {"Content-Type": content_type, "Content-Length": len(content), **headers}
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *arguments):
        pass
