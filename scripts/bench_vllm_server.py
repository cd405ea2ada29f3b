"""A T = 165 run of `acing` with `decoder=vllm_server`, beside release 0.5.0.

Decoder and black box are loopback servers with 200 ms of latency. The decoder's instruction is a
hash of the soft prompt, so some draws repeat, as a real decoder's do.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from benchmark_support import extract_release, measure_time, print_row, serve_loopback

LATENCY_SECONDS = 0.2


def measure_run(command: list[str], settings: list[str]) -> tuple[float, int]:
    """The seconds of the whole command, and its number of draws."""
    with tempfile.TemporaryDirectory() as directory:
        arguments = [*command, *settings, "output_dir=run"]
        _, seconds = measure_time(
            lambda: subprocess.run(arguments, cwd=directory, capture_output=True, check=True)
        )
        result = json.loads(Path(directory, "run", "result.json").read_text())
    return seconds, result["usage"]["draws"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*", help="as for acing, such as decoder.model=NAME")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory, serve_loopback(LATENCY_SECONDS) as url:
        commands = [extract_release(Path(directory)), [sys.executable, "-m", "acing_cli"]]
        settings = [
            "decoder=vllm_server",
            f"decoder.base_url={url}",
            "black_box=openai",
            "black_box.model=m",
            f"black_box.base_url={url}",
            "black_box.concurrency=128",
            "budget=paper",
            "tracker=none",
            "cache_dir=null",
            *options.overrides,
        ]
        runs = [[measure_run(c, settings) for c in commands] for _ in range(options.repeats)]
    released, current = (median(run[index][0] for run in runs) for index in range(2))
    print_row(
        "acing with decoder=vllm_server",
        f"{current / released:.2f}",
        "0.5",
        f"of the time of 0.5.0: {current:.1f} s for {runs[0][1][1]} draws, "
        f"against {released:.1f} s for {runs[0][0][1]}",
    )


if __name__ == "__main__":
    main()
