"""Benchmark of the commands against a loopback server: start-up, overhead, resuming and scale.

Start-up, latency and the cost of a request are also measured for release 0.5.0, alternately.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median

import openai
from benchmark_support import extract_release, print_row, serve_loopback

from acing_cli.core.budget import QUERY_SIZE
from acing_cli.core.hashing import compute_digest
from acing_cli.storage.cache import Cache

ACING = [str(Path(sys.executable).with_name("acing"))]
ACING_REPORT = [str(Path(sys.executable).with_name("acing-report"))]
METHODS = ("ape", "race")
LATENCY_SECONDS = 0.2
MIN_QUERIES = 5
MEASURE_CHILD = (  # runs in a small process, since a child inherits its parent's peak memory
    "import os, subprocess, sys, time; start = time.perf_counter();"
    "child = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL);"
    "_, status, usage = os.wait4(child.pid, 0);"
    "cpu = usage.ru_utime + usage.ru_stime;"
    "print(status, time.perf_counter() - start, cpu, usage.ru_maxrss / 1024)"
)

type Command = Sequence[str]


@dataclass(frozen=True)
class Measurement:
    seconds: float
    cpu_seconds: float
    mebibytes: float


def measure_command(
    command: Command, *arguments: str, expects_failure: bool = False
) -> Measurement:
    wrapper = [sys.executable, "-c", MEASURE_CHILD, *command, *arguments]
    status, *figures = subprocess.check_output(wrapper).split()
    assert (status != b"0") == expects_failure, arguments
    return Measurement(*map(float, figures))


def measure_search(
    url: str,
    directory: Path,
    query_count: int,
    *overrides: str,
    row_count: int = 600,
    command: Command = ACING,
) -> Measurement:
    """Run or resume a search whose output and cache are in `directory`."""
    if not (data_path := Path(f"{row_count}.csv")).exists():
        lines = (f"Please look at ticket number {n},{'ab'[n % 2]}\n" for n in range(row_count))
        data_path.write_text("input,target\n" + "".join(lines))
    arguments = ["task=file", f"task.path={data_path}", f"budget.queries={query_count}"]
    arguments += [f"output_dir={directory / 'run'}", f"cache_dir={directory / 'cache'}"]
    for role in ("decoder", "black_box"):
        arguments += [f"{role}=openai", f"{role}.base_url={url}"]
    return measure_command(command, *arguments, "optimizer=ape", *overrides)


def create_directory() -> Path:
    return Path(tempfile.mkdtemp(dir="."))


def measure_cpu_per_request(url: str, method: str, query_count: int, command: Command) -> float:
    """Return the CPU seconds of a search request: a search's time beyond that of a minimal one."""
    cpu_seconds = []
    request_counts = []
    for count in (MIN_QUERIES, query_count):
        directory = create_directory()
        measurement = measure_search(url, directory, count, f"optimizer={method}", command=command)
        cpu_seconds.append(measurement.cpu_seconds)
        fields = json.loads((directory / "run" / "result.json").read_bytes())
        request_counts.append(fields["usage"]["paid_requests"])
    return (cpu_seconds[1] - cpu_seconds[0]) / (request_counts[1] - request_counts[0])


def measure_bare_client(url: str, request_count: int) -> float:
    """Return the CPU seconds of a request by the `openai` client, at acing's concurrency."""
    client = openai.OpenAI(base_url=url, api_key="none")

    def send_request(index: int) -> None:
        text = f"Pick the label, in way 1.\n\nInput: Please look at ticket number {index}\nOutput:"
        messages = [{"role": "user", "content": text}]
        client.chat.completions.create(model="m", messages=messages, max_tokens=256, temperature=0)

    send_request(0)
    with ThreadPoolExecutor(32) as threads:
        start_cpu_seconds = sum(os.times()[:2])
        list(threads.map(send_request, range(request_count)))
        return (sum(os.times()[:2]) - start_cpu_seconds) / request_count


@dataclass(frozen=True)
class Benchmark:
    release: Command
    query_count: int
    repeat_count: int

    def compute_medians(self, *functions: Callable[[], float]) -> list[float]:
        """Call the functions alternately, since the machine's speed drifts."""
        rounds = [[function() for function in functions] for _ in range(self.repeat_count)]
        return [median(values) for values in zip(*rounds, strict=True)]

    def compare_releases(self, measure: Callable[[Command], float]) -> list[float]:
        return self.compute_medians(partial(measure, ACING), partial(measure, self.release))

    def print_startup(self) -> None:
        def measure_seconds(argument: str, command: Command) -> float:
            return measure_command(command, argument, expects_failure="=x" in argument).seconds

        measure_seconds("dry_run=true", self.release)  # compiles its bytecode
        for title, argument in (
            ("acing --help", "--help"),
            ("A config error", "optimizer.latent_dim=x"),
            ("A dry run", "dry_run=true"),
        ):
            seconds, release_seconds = self.compare_releases(partial(measure_seconds, argument))
            print_row(title, f"{seconds:.2f} s", "1.5 s", f"0.5.0: {release_seconds:.2f} s")

    def print_latency(self, url: str, method: str) -> None:
        def measure_seconds(command: Command) -> float:
            overrides = [f"optimizer={method}", "black_box.concurrency=128"]
            directory = create_directory()
            count = self.query_count
            return measure_search(url, directory, count, *overrides, command=command).seconds

        seconds, release_seconds = self.compare_releases(measure_seconds)
        serial_seconds = self.query_count * LATENCY_SECONDS
        detail = f"{seconds:.1f} s against {serial_seconds:.0f} s with one query at a time"
        detail += f"; 0.5.0: {release_seconds:.1f} s"
        print_row(f"200 ms latency, {method}", f"{seconds / serial_seconds:.2f}", "0.5", detail)

    def print_overhead(self, url: str, method: str) -> None:
        measure = partial(measure_cpu_per_request, url, method)
        cpu, release_cpu, bare_cpu = self.compute_medians(
            partial(measure, self.query_count, ACING),
            partial(measure, self.query_count, self.release),
            partial(measure_bare_client, url, QUERY_SIZE * self.query_count),
        )
        detail = f"{1000 * cpu:.2f} ms of CPU against the bare client's {1000 * bare_cpu:.2f} ms"
        detail += f"; 0.5.0: {1000 * release_cpu:.2f} ms"
        print_row(f"Cost of a request, {method}", f"{cpu / bare_cpu:.2f}x", "1.5x", detail)
        ratio = measure(10 * self.query_count, ACING) / cpu
        print_row(f"10x the queries, {method}", f"{ratio:.2f}x", "flat", "CPU time per request")

    def print_resuming(self, url: str, directory: Path) -> None:
        """Leave a finished run and its cache in `directory`."""
        run_search = partial(measure_search, url, directory, self.query_count)
        run_search()
        print_row("Resuming a finished run", f"{run_search().seconds:.1f} s", "seconds")
        for name in ("result.json", "report.html"):
            (directory / "run" / name).unlink()
        print_row("Resuming at its last step", f"{run_search().seconds:.1f} s", "seconds")

    def print_row_scaling(self, url: str) -> None:
        smallest, medium, large = (
            measure_search(url, create_directory(), MIN_QUERIES, row_count=row_count)
            for row_count in (600, 200 * self.query_count, 2000 * self.query_count)
        )
        cpu_ratio, memory_ratio = (
            (getattr(large, name) - getattr(smallest, name))
            / (10 * (getattr(medium, name) - getattr(smallest, name)))
            for name in ("cpu_seconds", "mebibytes")
        )
        detail = f"CPU time per row; memory {memory_ratio:.2f}x"
        print_row("10x the rows", f"{cpu_ratio:.2f}x", "flat", detail)

    def print_cache_scaling(self, url: str, directory: Path) -> None:
        def measure_cached_run() -> float:
            shutil.rmtree(directory / "run")
            return measure_search(url, directory, self.query_count).cpu_seconds

        initial_cpu_seconds = measure_cached_run()
        cache = Cache(directory / "cache")
        for index in range(10 * QUERY_SIZE * self.query_count):
            cache.put_value(compute_digest(index), {"text": "a"})
        ratio = measure_cached_run() / initial_cpu_seconds
        print_row("10x the cache", f"{ratio:.2f}x", "flat", "a run from the cache")


def print_report_time(result_path: Path, run_count: int) -> None:
    """Report on copies of a real result, as 50 tasks and 4 methods with several seeds."""
    fields = json.loads(result_path.read_bytes())
    for index in range(run_count):
        fields["task"] = f"task{index % 50}"
        fields["settings"]["seed"] = index // 200
        fields["settings"]["optimizer"]["batch_size"] = 1 + index // 50 % 4
        fields["test"]["score"] = int(compute_digest(index)[:2], 16) / 256
        directory = Path("copies", str(index))
        directory.mkdir(parents=True)
        (directory / "result.json").write_text(json.dumps(fields, indent=1))
    measurement = measure_command(ACING_REPORT, "copies")
    title = f"A report on {run_count:,} runs"
    print_row(title, f"{measurement.seconds:.1f} s", "20 s", f"{measurement.mebibytes:.0f} MiB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--queries", type=int, default=165, help="the size of a search")
    parser.add_argument("--repeats", type=int, default=3, help="the median is reported")
    parser.add_argument("--runs", type=int, default=2000, help="in the report; 20 times the sweep")
    options = parser.parse_args()
    os.environ["WANDB_MODE"] = "offline"
    with tempfile.TemporaryDirectory() as working_directory, chdir(working_directory):
        release = extract_release(Path(working_directory, "release"))
        benchmark = Benchmark(release, options.queries, options.repeats)
        benchmark.print_startup()
        with serve_loopback(LATENCY_SECONDS) as url:
            for method in METHODS:
                benchmark.print_latency(url, method)
        directory = create_directory()
        with serve_loopback(0) as url:
            for method in METHODS:
                benchmark.print_overhead(url, method)
            benchmark.print_resuming(url, directory)
            benchmark.print_row_scaling(url)
            benchmark.print_cache_scaling(url, directory)
        print_report_time(directory / "run" / "result.json", options.runs)
        cell_count = options.runs // 20
        seconds = measure_command(ACING, "-m", f"seed=range({cell_count})", "dry_run=true").seconds
        print_row("Planning a sweep", f"{1000 * seconds / cell_count:.0f} ms a cell", "none")


if __name__ == "__main__":
    main()
