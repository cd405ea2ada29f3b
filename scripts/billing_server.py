"""A loopback imitation of hosted providers: it validates and bills requests as they document.

It imports nothing from acing, so its bill is an independent check of the reported cost. A token is
four characters. A cache entry becomes readable when the request that wrote it has completed.
"""

import json
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from email import message_from_bytes
from fractions import Fraction
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import cycle
from typing import Any, Literal, Self
from urllib.parse import parse_qs, urlsplit

Body = dict[str, Any]

CHARACTERS_PER_TOKEN = 4
CACHE_BLOCK_TOKENS = 128
REASONING_TOKENS = 300  # of a model whose reasoning is enabled
ROUTER_PRICE_FACTORS = {"OpenAI": Fraction(1), "Azure": Fraction(11, 10)}


@dataclass(frozen=True)
class ModelRules:
    """Dollars per million tokens, and the model's caching and sampling rules."""

    input: str
    output: str
    cached_input: str
    cache_write: str | None = None
    caching: Literal["breakpoints", "automatic", "none"] = "automatic"
    min_cached_tokens: int = 1024
    default_effort: str = "none"
    can_disable_reasoning: bool = True
    # "without reasoning": only at reasoning effort `none`.
    accepts_temperature: Literal["always", "without reasoning", "never"] = "without reasoning"


MODELS = {
    "gpt-5.4-mini": ModelRules("0.75", "4.5", "0.075"),
    "gpt-5.5": ModelRules("5", "30", "0.5", default_effort="medium"),
    "gpt-6-luna": ModelRules("0.1", "0.5", "0.01", "0.125", "breakpoints", default_effort="medium"),
    "gpt-6.1-terra": ModelRules("1", "5", "0.05", "1.25", "breakpoints", default_effort="medium"),
    "gpt-6.2-sol": ModelRules(
        "2", "10", "0.1", "2.5", "breakpoints", default_effort="medium", can_disable_reasoning=False
    ),
    "claude-haiku-5-5": ModelRules(
        "0.1", "0.5", "0.01", caching="none", accepts_temperature="never"
    ),
    "gemini-3.5-flash-lite": ModelRules(
        *("0.3", "2.5", "0.03"),
        min_cached_tokens=4096,
        default_effort="minimal",
        can_disable_reasoning=False,
        accepts_temperature="always",
    ),
    "llama3.2": ModelRules("0", "0", "0", caching="none", accepts_temperature="always"),
}


class HttpError(Exception):
    """An error response."""

    def __init__(self, status: int, message: str, code: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.body = {"error": {"message": message, "type": "invalid_request_error", "code": code}}


def iterate_parts(body: Body) -> Iterator[tuple[str, Body]]:
    """Yield (role, content part) for every text part of the messages."""
    for message in body["messages"]:
        content = message["content"] or ""
        parts = [{"text": content}] if isinstance(content, str) else content
        yield from ((message["role"], part) for part in parts)


def get_prompt_text(body: Body) -> str:
    """Return the text of all messages."""
    return "".join(part["text"] for _, part in iterate_parts(body))


def count_tokens(text: str) -> int:
    """Return the number of tokens in `text`."""
    return len(text) // CHARACTERS_PER_TOKEN


class BillingServer(ThreadingHTTPServer):
    """Serves `provider`'s API; `generate_reply(prompt text)` plays the model."""

    daemon_threads = True
    request_queue_size = 256

    def __init__(
        self, provider: str, generate_reply: Callable[[str], str], latency: float = 0.0
    ) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.provider = provider
        self.generate_reply = generate_reply
        self.latency = latency
        self.usd = Fraction(0)
        self.bodies: list[Body] = []  # of the billed requests
        self.usages: list[Body] = []
        self.upstream_providers: list[str] = []
        self.rejected_count = 0
        self.files: dict[str, bytes] = {}
        self.batches: list[Body] = []
        self.is_holding_batches = False
        self._cached_prefixes: set[int] = set()
        self._upstream_cycle = cycle(ROUTER_PRICE_FACTORS)
        self._lock = threading.RLock()

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.shutdown()
        self.server_close()

    def complete_chat(self, body: Body, is_batch: bool = False) -> Body:
        """Validate, answer and bill one chat completion."""
        rules = self._validate_body(body)
        text = get_prompt_text(body)
        with self._lock:
            upstream = self._choose_upstream(body)
            prefixes = {
                hash((upstream, body["model"], prefix)): count_tokens(prefix)
                for prefix in self._list_cacheable_prefixes(body, rules)
            }
            hits = [size for key, size in prefixes.items() if key in self._cached_prefixes]
        cached_tokens = max(hits, default=0)
        written_tokens = max(prefixes.values(), default=0) - cached_tokens
        written_tokens = written_tokens if rules.cache_write else 0
        time.sleep(0 if is_batch else self.latency)

        reply = self.generate_reply(text)
        is_reasoning = body.get("reasoning_effort", rules.default_effort) != "none"
        reasoning_tokens = REASONING_TOKENS if is_reasoning else 0
        max_tokens = body.get("max_completion_tokens") or body["max_tokens"]
        output_tokens = reasoning_tokens + count_tokens(reply) + 1
        is_truncated = output_tokens > max_tokens
        if is_truncated:
            output_tokens = max_tokens
            reply = reply[: max(max_tokens - reasoning_tokens, 0) * CHARACTERS_PER_TOKEN]

        input_tokens = count_tokens(text) + 5
        microdollars = (
            (input_tokens - cached_tokens - written_tokens) * Fraction(rules.input)
            + cached_tokens * Fraction(rules.cached_input)
            + written_tokens * Fraction(rules.cache_write or 0)
            + output_tokens * Fraction(rules.output)
        )
        is_flex = body.get("service_tier") == "flex" and self.provider != "anthropic"
        usd = microdollars / 10**6 / (2 if is_flex or is_batch else 1)
        usd *= ROUTER_PRICE_FACTORS.get(upstream, 1)
        # Gemini counts reasoning only in the total.
        uncounted_tokens = min(reasoning_tokens, output_tokens) if self.provider == "gemini" else 0
        usage: Body = {
            "prompt_tokens": input_tokens,
            "completion_tokens": output_tokens - uncounted_tokens,
            "total_tokens": input_tokens + output_tokens,
            "prompt_tokens_details": {
                "cached_tokens": cached_tokens,
                "cache_write_tokens": written_tokens,
            },
        }
        choice = {
            "message": {"role": "assistant", "content": reply},
            "finish_reason": "length" if is_truncated else "stop",
        }
        completion = {"model": body["model"], "choices": [choice], "usage": usage}
        if upstream:
            usage["cost"] = float(usd)
            completion["provider"] = upstream
        with self._lock:
            self._cached_prefixes.update(prefixes)
            self.usd += usd
            self.bodies.append(body)
            self.usages.append(usage)
            self.upstream_providers.append(upstream)
        return completion

    def handle_batch_call(self, method: str, path: list[str], query: Body, content: Any) -> Any:
        """Serve the /files and /batches endpoints."""
        with self._lock:
            match method, path:
                case "POST", ["files"]:
                    return {"id": self._store_file(content)}
                case "GET", ["files", file_id, "content"] if file_id in self.files:
                    return self.files[file_id]
                case "DELETE", ["files", file_id] if file_id in self.files:
                    del self.files[file_id]
                    return {"id": file_id, "deleted": True}
                case "POST", ["batches"]:
                    return self._run_batch(content)
                case "GET", ["batches"]:
                    ids = [batch["id"] for batch in reversed(self.batches)]
                    start = ids.index(query["after"][0]) + 1 if "after" in query else 0
                    end = start + int(query["limit"][0])
                    return {"data": self.batches[::-1][start:end], "has_more": end < len(ids)}
                case "GET", ["batches", batch_id]:
                    [batch] = [batch for batch in self.batches if batch["id"] == batch_id]
                    if self.is_holding_batches:
                        return {"id": batch_id, "status": "in_progress"}
                    return batch
        raise HttpError(404, "Not found")

    def _run_batch(self, request: Body) -> Body:
        lines: dict[str, list[str]] = {"output_file_id": [], "error_file_id": []}
        for item in map(json.loads, self.files[request["input_file_id"]].splitlines()):
            try:
                response = {"status_code": 200, "body": self.complete_chat(item["body"], True)}
            except HttpError as error:
                response = {"status_code": error.status, "body": error.body}
            result = {"custom_id": item["custom_id"], "response": response, "error": None}
            file_key = "output_file_id" if response["status_code"] == 200 else "error_file_id"
            lines[file_key].insert(0, json.dumps(result))  # the order is not preserved
        batch = request | {"id": f"batch_{len(self.batches)}", "status": "completed"}
        for file_key, results in lines.items():
            batch[file_key] = self._store_file("\n".join(results).encode()) if results else None
        self.batches.append(batch)
        return batch | {"status": "validating"}

    def _store_file(self, content: bytes) -> str:
        file_id = f"file-{len(self.batches)}-{len(self.files)}"
        self.files[file_id] = content
        return file_id

    def _validate_body(self, body: Body) -> ModelRules:
        name = body["model"].removeprefix("openai/" if self.provider == "openrouter" else "")
        if name not in MODELS:
            raise HttpError(404, f"The model {name} does not exist", "model_not_found")
        rules = MODELS[name]
        effort = body.get("reasoning_effort", rules.default_effort)
        forbids_temperature = rules.accepts_temperature == "never" or (
            rules.accepts_temperature == "without reasoning" and effort != "none"
        )
        is_openai_api = self.provider in ("openai", "azure")
        is_rejected = {
            "temperature": forbids_temperature,
            "reasoning_effort": effort == "none" and not rules.can_disable_reasoning,
            "max_tokens": is_openai_api,
            "prompt_cache_options": rules.caching != "breakpoints",
            "provider": self.provider != "openrouter",
            "store": self.provider == "gemini",
        }
        for parameter in body:
            if is_rejected.get(parameter):
                message = f"Unsupported parameter: '{parameter}' is not supported with this model."
                raise HttpError(400, message, "unsupported_parameter")
        return rules

    def _choose_upstream(self, body: Body) -> str:
        if self.provider != "openrouter":
            return ""
        allowed = body.get("provider", {}).get("only")
        return allowed[0] if allowed else next(self._upstream_cycle)

    @staticmethod
    def _list_cacheable_prefixes(body: Body, rules: ModelRules) -> list[str]:
        text = get_prompt_text(body)
        ends = []
        if rules.caching == "automatic":
            ends = list(range(0, len(text) + 1, CACHE_BLOCK_TOKENS * CHARACTERS_PER_TOKEN))
        elif rules.caching == "breakpoints":
            offset = 0
            for _, part in iterate_parts(body):
                offset += len(part["text"])
                if "prompt_cache_breakpoint" in part:
                    ends.append(offset)
            if body.get("prompt_cache_options", {}).get("mode") != "explicit":
                ends.append(len(text))  # the implicit breakpoint, after the last user message
        min_length = rules.min_cached_tokens * CHARACTERS_PER_TOKEN
        return [text[:end] for end in ends if end >= min_length]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: BillingServer

    def do_POST(self) -> None:
        content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        try:
            status = 200
            response = self._route_request(content)
        except HttpError as error:
            self.server.rejected_count += 1
            status = error.status
            response = error.body
        encoded = response if isinstance(response, bytes) else json.dumps(response).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(encoded)))
        self.end_headers()
        self.wfile.write(encoded)

    do_GET = do_POST
    do_DELETE = do_POST

    def _route_request(self, content: bytes) -> Any:
        if self.server.provider == "azure" and "api-key" not in self.headers:
            raise HttpError(401, "Access denied due to missing subscription key")
        url = urlsplit(self.path)
        path = url.path.split("/")[2:]
        if path == ["chat", "completions"]:
            return self.server.complete_chat(json.loads(content))
        decoded: Any = None
        if path == ["files"]:
            header = f"Content-Type: {self.headers['Content-Type']}\r\n\r\n".encode()
            parts = message_from_bytes(header + content).walk()
            decoded = next(part for part in parts if part.get_filename()).get_payload(decode=True)
        elif content:
            decoded = json.loads(content)
        return self.server.handle_batch_call(self.command, path, parse_qs(url.query), decoded)

    def log_message(self, format: str, *arguments: Any) -> None:
        pass
