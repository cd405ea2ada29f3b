"""`race` with `shots=auto` on a real local model and a public classification task."""

import argparse
import tempfile
from pathlib import Path

from benchmark_support import print_row

from acing_cli.compose import compose_run

DEFAULT_DIRECTORY = Path(__file__).parents[2] / "shared" / "classification" / "trec"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--directory",
        type=Path,
        default=DEFAULT_DIRECTORY,
        help="holds train.csv and test.csv, with columns text and label, and prompt.txt",
    )
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--seeds", type=int, nargs="+", default=[100])
    parser.add_argument("overrides", nargs="*", help="further overrides of the run")
    options = parser.parse_args()
    directory = options.directory
    name = f"Demonstrations, {directory.name}"
    if not directory.is_dir():
        print_row(name, "not run", "0.60", f"--directory {directory} does not exist")
        return
    for seed in options.seeds:
        with tempfile.TemporaryDirectory() as output_directory:
            run = compose_run(
                *("task=file", "task.input=text", "task.target=label"),
                f"task.path='{directory / 'train.csv'}'",
                f"task.test_path='{directory / 'test.csv'}'",
                f"task.instruction_file='{directory / 'prompt.txt'}'",
                *("optimizer=race", "optimizer.shots=auto", "budget.queries=50", "tracker=none"),
                f"black_box.model={options.model}",
                f"seed={seed}",
                f"output_dir='{output_directory}'",
                *options.overrides,
            )
            result = run.execute()
        low, high = result["test"]["ci95"]
        detail = (
            f"95% interval {low:.2f} to {high:.2f} on {result['test']['size']} rows; baseline "
            f"{result['baseline']['score']:.2f}; {len(result['prompt']['demonstrations'])} "
            f"demonstrations, {result['prompt']['demo_layout']}; seed {seed}; "
            f"{result['usage']['queries']} queries in {result['usage']['seconds']:.0f} s"
        )
        print_row(name, f"{result['test']['score']:.2f}", "0.60", detail)


if __name__ == "__main__":
    main()
