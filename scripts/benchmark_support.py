"""Timing, output, a loopback server and the previous release, for the benchmarks."""

import io
import subprocess
import sys
import tarfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

RELEASE_COMMIT = "7c3a512"  # 0.5.0


def measure_time[T](function: Callable[[], T]) -> tuple[T, float]:
    """The function's result, and its duration in seconds."""
    start_time = time.perf_counter()
    return function(), time.perf_counter() - start_time


def print_row(path: str, figure: str, target: str, detail: str = "") -> None:
    """One line of a benchmark's table."""
    print(f"{path:<34}{figure:<14}target {target:<12}{detail}", flush=True)


@contextmanager
def serve_loopback(latency_seconds: float) -> Iterator[str]:
    """Run `loopback_server.py` in another process, and yield its base URL."""
    command = [sys.executable, Path(__file__).with_name("loopback_server.py"), str(latency_seconds)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().strip()
        finally:
            server.terminate()


def extract_release(directory: Path) -> list[str]:
    """Unpack release 0.5.0 from this clone's history, and return the command that runs it."""
    command = ["git", "-C", Path(__file__).parent.parent, "archive", RELEASE_COMMIT]
    archive = subprocess.run(command, capture_output=True, check=True).stdout
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(directory, filter="data")
    program = (
        f"import argparse, sys; sys.path.insert(0, {str(directory)!r}); "
        "argparse.ArgumentParser._check_help = lambda *_: None; "  # for Python 3.14
        "from acing_cli.cli import main; main()"
    )
    return [sys.executable, "-c", program]
