"""Whole searches through the command on a GPU, with a profile of their main thread.

The decoder has Vicuna-13B's shape and random weights, so its instructions are random words, and
one token in 18 ends a sentence. The black box is a loopback server with 200 ms of latency. The
model is written to a temporary directory, and needs 26 GB there.
"""

import argparse
import json
import runpy
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections import Counter
from itertools import islice, product
from pathlib import Path
from string import ascii_lowercase

from benchmark_support import measure_time, serve_loopback

CELL_COUNT = 12
SAMPLE_SECONDS = 0.01
PHASES = {  # a sample belongs to the first phase whose path is in its stack
    "imports": "importlib._bootstrap",
    "engine start": "engine/factory.py",
    "loading weights": "local/loading.py",
    "waiting for the decoder": "local/decoder.py",
    "scoring": "acing_cli/evaluation",
    "optimiser": "acing_cli/optimizers",
    "other": "",
}


def save_random_decoder(directory: Path, is_tiny: bool) -> None:
    import tokenizers
    import torch
    import transformers
    from bench_gpu import TINY_SHAPE, VICUNA_SHAPE

    config = transformers.LlamaConfig(**TINY_SHAPE if is_tiny else VICUNA_SHAPE)
    words = map("".join, islice(product(ascii_lowercase, repeat=4), config.vocab_size))
    vocabulary = {word + "." * (index % 18 == 17): index for index, word in enumerate(words)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "aaaa"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    wrapper = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="aaac")
    wrapper.save_pretrained(directory)
    torch.manual_seed(0)
    with torch.device("cpu" if is_tiny else "cuda"):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float16)
    model.save_pretrained(directory)
    del model
    torch.cuda.empty_cache()


def profile_command(arguments: list[str]) -> None:
    """Run `acing` in this process, and print the seconds of each phase as JSON."""
    seconds: Counter[str] = Counter()

    def sample_stack() -> None:
        previous_time = time.perf_counter()
        while True:
            time.sleep(SAMPLE_SECONDS)
            frames = traceback.walk_stack(sys._current_frames()[threading.main_thread().ident])
            paths = " ".join(frame.f_code.co_filename for frame, _ in frames)
            phase = next(name for name, path in PHASES.items() if path in paths)
            seconds[phase] += time.perf_counter() - previous_time
            previous_time = time.perf_counter()

    threading.Thread(target=sample_stack, daemon=True).start()
    sys.argv = ["acing", *arguments]
    runpy.run_module("acing_cli", run_name="__main__")
    print(json.dumps({name: round(seconds[name], 1) for name in PHASES}))


def run_command(*command: str) -> tuple[str, float]:
    process, seconds = measure_time(
        lambda: subprocess.run([sys.executable, *command], capture_output=True, text=True)
    )
    if process.returncode or "Warning" in process.stderr or "CUDA graphs" in process.stderr:
        print(process.stderr[-3000:])
    process.check_returncode()
    return process.stdout.splitlines()[-1], seconds


def read_instructions(run_directory: Path) -> list[str]:
    records = map(json.loads, (run_directory / "journal.jsonl").read_text().splitlines())
    return [text for r in records if r["kind"] == "decode" for text in r["instructions"]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--queries", type=int, default=165)
    parser.add_argument("--tiny", action="store_true", help="check this script on a CPU")
    parser.add_argument("--profile", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.profile:
        return profile_command(options.profile)
    import torch

    if not (options.tiny or torch.cuda.is_available()):
        return print("GPU search: not run, because there is no CUDA device")
    with tempfile.TemporaryDirectory() as temporary_directory, serve_loopback(0.2) as url:
        root = Path(temporary_directory)
        save_random_decoder(root / "decoder", options.tiny)
        settings = [
            f"decoder.model={root / 'decoder'}",
            "black_box=openai",
            "black_box.model=m",
            f"black_box.base_url={url}",
            "black_box.concurrency=128",
            f"budget.queries={options.queries}",
            "tracker=none",
            "cache_dir=null",
        ]
        for optimizer in ("acing", "dro_instructzero"):
            arguments = [*settings, f"optimizer={optimizer}", f"output_dir={root / optimizer}"]
            profile, seconds = run_command(__file__, "--profile", *arguments)
            instructions = read_instructions(root / optimizer)
            mean_length = sum(len(text.split()) for text in instructions) / len(instructions)
            print(
                f"{optimizer}: {seconds:.0f} s for {len(instructions)} draws of "
                f"{mean_length:.0f} tokens; {profile}",
                flush=True,
            )
        cell_count = 2 if options.tiny else CELL_COUNT
        sweep = ["-m", f"seed=range({cell_count})", "hydra/launcher=joblib"]
        sweep += [f"hydra.launcher.n_jobs={cell_count}", "hydra.sweeper.ask=never"]
        _, seconds = run_command("-m", "acing_cli", *sweep, *settings, f"output_dir={root}/sweep")
        [first_cell] = root.glob("sweep/*-seed0-*")
        is_equal = read_instructions(first_cell) == read_instructions(root / "acing")
        print(
            f"{cell_count} cells of acing: {seconds:.0f} s; "
            f"the first cell's draws equal those of the single run: {is_equal}"
        )
    return None


if __name__ == "__main__":
    main()
