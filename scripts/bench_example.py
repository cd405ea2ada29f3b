"""What `make run` gains over several seeds."""

import argparse
import tempfile

from benchmark_support import print_row

from acing_cli.compose import compose_run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(10))
    for seed in parser.parse_args().seeds:
        with tempfile.TemporaryDirectory() as directory:
            run = compose_run(f"seed={seed}", "tracker=none", f"output_dir='{directory}'")
            result = run.execute()
        baseline, score = result["baseline"]["score"], result["test"]["score"]
        detail = f"{baseline:.2f} to {score:.2f}; {result.verdict}"
        print_row(f"The example, seed {seed}", f"{score - baseline:+.2f}", "a gain", detail)


if __name__ == "__main__":
    main()
