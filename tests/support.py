"""Builders and readers that many tests use."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from server import LABELS

from acing_cli import Ape, Budget, ListTask, OpenAIChat, OpenAIDecoder, Price, Result, Run

ROOT = Path(__file__).parent.parent
SHARED_DATA = Path(os.environ.get("ACING_DATA_SOURCE", ROOT.parent / "shared" / "data"))
SMALL_DECODER = "HuggingFaceTB/SmolLM2-135M-Instruct"
SMALL_BLACK_BOX = "google/flan-t5-small"
ACING_COMMAND = [str(Path(sys.executable).with_name("acing"))]
PRICE = Price(input=2, output=8)

needs_benchmark_files = pytest.mark.skipif(
    not SHARED_DATA.is_dir(), reason="ACING_DATA_SOURCE names no directory of the benchmark files"
)


def make_tickets(count=120):
    return [(f"Please help with ticket {n} today", LABELS[n % 3]) for n in range(count)]


def write_tickets(path, count=120):
    path.write_text(
        "text,label\n" + "".join(f"{text},{label}\n" for text, label in make_tickets(count))
    )
    return path


def build_remote_run(server, directory, model=None, **overrides):
    """Return a run of `ape` on the tickets, with `server` as decoder and black box."""
    settings = {"model": "m", "base_url": server.url, "price": PRICE, "retry_wait": 0}
    settings |= model or {}
    defaults = {
        "task": ListTask(examples=make_tickets(), instruction="Route it, with skill 30."),
        "decoder": OpenAIDecoder(**settings),
        "black_box": OpenAIChat(**settings),
        "optimizer": Ape(batch_size=3),
        "budget": Budget(queries=6),
        "output_dir": directory,
        "cache_dir": None,
    }
    return Run(**defaults | overrides)


def build_remote_arguments(server, data):
    remote = [f"base_url={server.url}", "model=m", "retry_wait=0", "concurrency=4"]
    return [
        *("task=file", f"task.path={data}", "task.input=text", "task.target=label"),
        *("decoder=openai", "black_box=openai", "optimizer=ape", "tracker=none"),
        *(f"{role}.{setting}" for role in ("decoder", "black_box") for setting in remote),
    ]


def run_acing_report(*arguments):
    command = [Path(sys.executable).with_name("acing-report"), *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=300)


def read_results(directory):
    return [Result.read(path.parent) for path in sorted(Path(directory).rglob("result.json"))]


def run_acing(*arguments, **options):
    return subprocess.run(
        [*ACING_COMMAND, *arguments], capture_output=True, text=True, timeout=300, **options
    )


def install_package(site, requirement=None):
    """Install acing into `site`, by default from a new wheel; return the environment for it."""
    if not requirement:
        build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", site / "dist", ROOT]
        subprocess.run(build, check=True, capture_output=True)
        [requirement] = site.glob("dist/*.whl")
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-build-isolation"]
    subprocess.run([*pip, "--target", site, requirement], check=True, capture_output=True)
    path = [site / "bin", Path(sys.executable).parent, os.environ["PATH"]]
    return os.environ | {"PYTHONPATH": str(site), "PATH": os.pathsep.join(map(str, path))}


def get_deterministic_fields(result):
    """Return the fields that must not depend on faults, interruptions, concurrency or the cache."""
    usage = {key: result["usage"][key] for key in ("queries", "draws", "requests", "tokens", "usd")}
    keys = ("instruction", "stop_reason", "validation", "test", "baseline", "difference", "history")
    return {key: result[key] for key in keys} | {"usage": usage}


def read_journal(directory):
    return [json.loads(line) for line in (directory / "journal.jsonl").read_text().splitlines()]


def read_wandb(directory):
    """Return the records of an offline W&B run, from its LevelDB-style log."""
    from wandb.proto.wandb_internal_pb2 import Record

    [path] = directory.glob("wandb/offline-run-*/*.wandb")
    content = path.read_bytes()
    offset = 7  # the size of a header
    pending = b""
    records = []
    while offset + 7 <= len(content):
        if (left_in_block := -offset % 32768) and left_in_block < 7:
            offset += left_in_block
            continue
        length = int.from_bytes(content[offset + 4 : offset + 6], "little")
        kind = content[offset + 6]
        pending += content[offset + 7 : offset + 7 + length]
        offset += 7 + length
        if kind in (1, 4):  # a whole record, or its last part
            records.append(Record.FromString(pending))
            pending = b""
    return records


def parse_wandb_items(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}
