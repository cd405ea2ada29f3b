"""The runs behind the golden fixtures, built from public names only.

Release 0.5.0 executed these definitions to write the fixtures, so their data, settings and
scripted replies must not change.
"""

import hashlib
import json
import re
import socket
import threading
from collections import Counter
from contextlib import contextmanager
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from unittest import mock

import numpy as np

import acing_cli as acing
from acing_cli.testing.synthetic import SyntheticBlackBox, SyntheticDecoder, paid

# A request key includes the server's URL, which must therefore be the same in every process.
# `serve_scripted_model` resolves this reserved name to its own loopback port.
SERVER_HOST = "golden.invalid"
BASE_URL = f"http://{SERVER_HOST}/v1"
SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LABELS = ("billing", "shipping", "returns")


def hash_to_unit_interval(text):
    return int(hashlib.sha256(text.encode()).hexdigest()[:8], 16) / 16**8


def write_benchmark_files(name, get_target):
    """Write 12 training rows and 4 test rows under `data/`, and return the task's settings."""
    settings = {"name": name, "files": f"{name}-{{split}}.json"}
    Path("data").mkdir(exist_ok=True)
    for split, indices in {"induce": range(12), "execute": range(100, 104)}.items():
        rows = {str(i): {"input": f"item {i}", "output": get_target(i)} for i in indices}
        content = json.dumps({"examples": rows}).encode()
        Path("data", f"{name}-{split}.json").write_bytes(content)
        settings[f"{split}_sha256"] = hashlib.sha256(content).hexdigest()
    return settings


def get_label(index):
    return LABELS[index % 3]


def build_routing_task(**settings):
    files = write_benchmark_files("routing", get_label)
    return acing.BenchmarkTask(**files, human_instruction="Route it, with skill 30.", **settings)


def build_reasoning_task():
    return acing.ReasoningTask(
        **write_benchmark_files("counting", str),
        parts=("induce", "execute"),
        metric="number",
        follow_up="Therefore, the number is",
        released_pattern=r"\d+",
        human_instruction="Count with skill 50.",
    )


def build_file_task(**settings):
    for name, indices in {"train.csv": range(40), "test.csv": range(100, 106)}.items():
        rows = "".join(f"Help with item {i} today,{get_label(i)}\n" for i in indices)
        Path(name).write_text(f"input,target\n{rows}")
    return acing.FileTask(
        name="tickets",
        path="train.csv",
        test_path="test.csv",
        instruction="Route it, with skill 30.",
        validation_size=6,
        **settings,
    )


def build_synthetic_task(protocol, name="reward"):
    files = write_benchmark_files(name, lambda index: "1.0")
    metric = paid if protocol == "sound" else "exact"
    return acing.BenchmarkTask(**files, metric=metric, human_instruction="Pay 300000ppm")


def build_run(protocol="published", **parts):
    defaults = {"budget": acing.Budget(queries=4), "data_source": "data", "cache_dir": "cache"}
    return acing.Run(protocol=acing.Protocol(name=protocol), **defaults | parts)


def build_synthetic_run(optimizer, protocol, **parts):
    defaults = {
        "task": build_synthetic_task(protocol),
        "decoder": SyntheticDecoder(),
        "black_box": SyntheticBlackBox(noisy=True),
        "budget": acing.Budget(queries=8),
        "cache_dir": None,
    }
    return build_run(protocol, optimizer=optimizer, **defaults | parts)


def build_suite_run(protocol):
    members = [build_synthetic_task(protocol, name) for name in ("first", "second")]
    optimizer = acing.RandomSearch(batch_size=2)
    return build_synthetic_run(optimizer, protocol, task=acing.Suite(members=members))


def build_remote_run(build_task, protocol="published", temperature=0, **parts):
    server = {"model": "scripted", "base_url": BASE_URL, "retry_wait": 0}
    price = acing.Price(input=2, output=8)
    defaults = {
        "decoder": acing.OpenAIDecoder(**server, price=price),
        "black_box": acing.OpenAIChat(**server, price=price, temperature=temperature),
        "optimizer": acing.Ape(batch_size=2),
    }
    return build_run(protocol, task=build_task(), **defaults | parts)


def build_retest_run():
    search = build_synthetic_run(acing.Ape(batch_size=2), "published", output_dir="search")
    search.execute()
    return build_synthetic_run(acing.Retest(run="search"), "published")


class DecoderProbe(acing.Optimizer):
    """Calls each method of the decoder once, with constant inputs."""

    uses_internal_states: bool = False

    @property
    def rewriting(self):
        return acing.Rewriting(max_tokens=4, temperature=0.5)

    def search(self, env):
        latents = np.arange(20).reshape(2, 10) / 32
        if self.uses_internal_states:
            env.hidden_states(latents)
            env.likelihoods(["Route it."], env.exemplars(2))
        env.decode(latents)
        env.sample(1)
        env.rewrite(["Write an instruction."])
        env.stop("every method was called")


def build_decoder_run(decoder, build_task):
    optimizer = DecoderProbe(uses_internal_states=isinstance(decoder, acing.LocalDecoder))
    return build_remote_run(
        build_task, decoder=decoder, optimizer=optimizer, budget=acing.Budget(queries=9)
    )


def build_black_box_run(black_box):
    return build_run(task=build_routing_task(), black_box=black_box, optimizer=acing.Human())


# The defaults of 0.5.0, which had no `decode_ahead`.
_RELEASED_ACING_SETTINGS = {
    "decode_ahead": None,
    "actor_learning_rate": 3e-4,
    "critic_learning_rate": 3e-4,
}
OPTIMIZERS = {
    "acing": acing.Acing(batch_size=2).model_copy(update=_RELEASED_ACING_SETTINGS),
    "ape": acing.Ape(batch_size=2),
    "ape_ucb": acing.ApeUcb(pool_size=6, batch_size=3, examples_per_pull=2),
    "dro_instructzero": acing.DroInstructzero(batch_size=3),
    "dro_text": acing.DroText(batch_size=2),
    "evoprompt": acing.Evoprompt(batch_size=4),
    "evoprompt_de": acing.Evoprompt(batch_size=4, variant="de"),
    "fixed": acing.Fixed(),
    "human": acing.Human(),
    "instinct": acing.Instinct(batch_size=2, training_steps=5),
    "instructzero": acing.Instructzero(batch_size=3),
    "race": acing.Race(),
    "random": acing.RandomSearch(batch_size=2),
}
# These choose latents by floating-point optimisation, whose last bits depend on the processor.
FLOAT_DEPENDENT_OPTIMIZERS = ("acing", "dro_instructzero", "instinct", "instructzero")

REMOTE_SCENARIOS = {
    "remote_greedy-published": partial(build_remote_run, build_routing_task),
    "remote_sampled-published": partial(build_remote_run, build_routing_task, temperature=0.7),
    "remote_follow_up-published": partial(build_remote_run, build_reasoning_task),
    "remote_judge-published": partial(
        build_remote_run, partial(build_routing_task, metric="judge")
    ),
    "remote_capped-published": partial(
        build_remote_run, build_routing_task, budget=acing.Budget(queries=4, usd=1)
    ),
    "remote_file-sound": partial(build_remote_run, build_file_task, "sound"),
    "remote_system-sound": partial(
        build_remote_run, partial(build_file_task, instruction_role="system"), "sound"
    ),
}
RUN_SCENARIOS = {
    **{
        f"{name}-{protocol}": partial(build_synthetic_run, optimizer, protocol)
        for name, optimizer in OPTIMIZERS.items()
        for protocol in ("published", "sound")
    },
    "suite-published": partial(build_suite_run, "published"),
    "suite-sound": partial(build_suite_run, "sound"),
    "retest-published": build_retest_run,
    **REMOTE_SCENARIOS,
}

_DECODER = {"model": SMALL_MODEL, "max_new_tokens": 6}
_LOCAL_DECODER = acing.LocalDecoder(**_DECODER, device="cpu", dtype="float32")
_BLACK_BOX = {"model": SMALL_MODEL, "max_tokens": 3}
# Only the caches of these runs are stored. The two tasks use the two stop rules.
LOCAL_SCENARIOS = {
    "local_decoder": partial(build_decoder_run, _LOCAL_DECODER, build_routing_task),
    "local_decoder_reasoning": partial(build_decoder_run, _LOCAL_DECODER, build_reasoning_task),
    "vllm_decoder": partial(build_decoder_run, acing.VllmDecoder(**_DECODER), build_routing_task),
    "vllm_server": partial(
        build_decoder_run,
        acing.VllmServerDecoder(**_DECODER, base_url=BASE_URL, retry_wait=0),
        build_routing_task,
    ),
    "local_black_box": partial(
        build_black_box_run, acing.LocalBlackBox(**_BLACK_BOX, device="cpu")
    ),
    "vllm_black_box": partial(build_black_box_run, acing.VllmBlackBox(**_BLACK_BOX)),
}


def get_scripted_reply(body):
    """Propose an instruction, judge an answer, or answer correctly at the instruction's skill."""
    if "messages" not in body:
        return " route it, with skill 70."
    text = "\n".join(message["content"] for message in body["messages"])
    draw = hash_to_unit_interval(text)
    if text.startswith("I gave a friend") or "<prompt>" in text or "item " not in text:
        return f"Name the team, with skill {50 + int(draw * 50)} and style {draw:.4f}."
    index = int(re.findall(r"item (\d+)", text)[-1])
    if "<answer>" in text:
        return "yes" if f"<answer>{get_label(index)}" in text else "no"
    skill = re.search(r"skill (\d+)", text)
    if not skill or draw * 100 >= int(skill[1]):
        return "unknown"
    return str(index) if text.startswith("Q:") else get_label(index)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        key = json.dumps(body, sort_keys=True)
        self.server.attempt_counts[key] += 1
        is_first_attempt = self.server.attempt_counts[key] == 1
        if is_first_attempt and hash_to_unit_interval(key) < self.server.failure_rate:
            status = 500
            response = {"error": {"message": "overloaded"}}
        else:
            status = 200
            text = get_scripted_reply(body)
            choice = {"text": text, "message": {"content": text}, "finish_reason": "stop"}
            prompt = "".join(message["content"] for message in body.get("messages", []))
            usage = {"prompt_tokens": len(prompt) // 4 + 5, "completion_tokens": len(text) // 4 + 1}
            response = {"model": "scripted-1", "choices": [choice], "usage": usage}
        content = json.dumps(response).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *arguments):
        pass


@contextmanager
def serve_scripted_model(failure_rate=0.1):
    """Serve `BASE_URL` on loopback. A fraction of the requests fail once with HTTP 500."""
    resolve = socket.getaddrinfo
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler, bind_and_activate=False) as server:
        server.request_queue_size = 128
        server.server_bind()
        server.server_activate()
        server.attempt_counts = Counter()
        server.failure_rate = failure_rate

        def resolve_to_loopback(host, port, *arguments, **options):
            if host not in (SERVER_HOST, SERVER_HOST.encode()):
                return resolve(host, port, *arguments, **options)
            return resolve(*server.server_address, *arguments, **options)

        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            with (
                mock.patch("socket.getaddrinfo", resolve_to_loopback),
                mock.patch.dict("os.environ", no_proxy=SERVER_HOST, NO_PROXY=SERVER_HOST),
            ):
                yield server
        finally:
            server.shutdown()
