"""A causal black box on a 24-shot prompt, through the command, against batched `generate`.

The command's time includes its imports and loading. The baseline's does not, and is scaled up from
one batch, whose replies are compared.
"""

import argparse
import csv
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from benchmark_support import measure_time, print_row
from stock_baselines import generate_in_batches, load_stock_model

from acing_cli.compose import compose_run
from acing_cli.models.local.chat_encoding import encode_messages
from acing_cli.models.local.metadata import load_tokenizer

DEMONSTRATION_COUNT = 24
MAX_TOKENS = 8


def write_prompt(task_directory: Path, path: Path) -> None:
    """The task's prompt, followed by its first training rows."""
    with (task_directory / "train.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))[:DEMONSTRATION_COUNT]
    demonstrations = [f"Input: {row['text']}\nOutput: {row['label']}" for row in rows]
    instruction = (task_directory / "prompt.txt").read_text().strip()
    path.write_text("\n\n".join([instruction, *demonstrations]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "task_directory",
        nargs="?",
        type=Path,
        help="with prompt.txt, and train.csv and test.csv with the columns text and label",
    )
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--baseline-rows", type=int, default=20)
    options = parser.parse_args()
    if not options.task_directory:
        return print("Few-shot black box: not run, because no task directory was given")
    with tempfile.TemporaryDirectory() as directory:
        write_prompt(options.task_directory, Path(directory, "prompt.txt"))
        settings = [
            "task=file",
            f"task.path={options.task_directory / 'train.csv'}",
            f"task.test_path={options.task_directory / 'test.csv'}",
            "task.input=text",
            "task.target=label",
            f"task.instruction_file={directory}/prompt.txt",
            "optimizer=fixed",
            f"black_box.model={options.model}",
            "black_box.device=cpu",
            f"black_box.max_tokens={MAX_TOKENS}",
            "tracker=none",
            "cache_dir=null",
            f"output_dir={directory}/run",
        ]
        command = [sys.executable, "-m", "acing_cli", *settings]
        _, seconds = measure_time(lambda: subprocess.run(command, capture_output=True, check=True))
        result = json.loads(Path(directory, "run", "result.json").read_text())
        problem = compose_run(*settings).make_plans()[0].problem

    tokenizer = load_tokenizer(options.model)
    prompts = [
        encode_messages(tokenizer, problem.template.render_messages(problem.instruction, example))
        for example in problem.splits.test[: options.baseline_rows]
    ]
    model = load_stock_model(options.model, torch.float32)
    expected, stock_seconds = measure_time(
        lambda: generate_in_batches(model, tokenizer, prompts, len(prompts), MAX_TOKENS)
    )
    actual = [row["reply"] for row in result["test_examples"]]
    request_count = result["usage"]["requests"]
    milliseconds = 1000 * seconds / request_count
    stock_milliseconds = 1000 * stock_seconds / len(prompts)
    return print_row(
        "Few-shot black box, float32",
        f"{stock_milliseconds / milliseconds:.1f}x",
        "20x",
        f"{milliseconds:.0f} ms against {stock_milliseconds:.0f} ms a request, {request_count} "
        f"requests of about {len(prompts[0])} tokens; the same reply in "
        f"{sum(map(str.__eq__, expected, actual))} of {len(expected)}",
    )


if __name__ == "__main__":
    main()
