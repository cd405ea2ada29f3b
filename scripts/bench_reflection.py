"""`race` beside GEPA on a simulated task with a simulated proposer.

The simulator measures search mechanics, and is no evidence about a real model. Both methods get
the same 400 rows. Every request counts: proposals and, for `race`, its probes and its final test.
Each of GEPA's cells is the best of GEPA_SETTINGS. `race` was tuned on seeds below 100.
"""

import argparse
import importlib
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from benchmark_support import print_row
from gepa_on_simulator import GEPA_SETTINGS, run_gepa_cached
from pydantic import PrivateAttr

from acing_cli import Budget, ListTask, Race, Run
from acing_cli.models.base import InProcessModel, Reply, Request

ROOT = Path(__file__).parents[1]
ROW_COUNT = 400
TEST_ROW_COUNT = 2  # the least that a run takes; the simulator gives the true score
BUDGETS = (250, 400, 1000, 2000, 4000)
RACE_BUDGETS = (250, 400, 1000, 4000)
SCORE_TARGETS = {("default", 1000): "0.91", ("noisy", 4000): "0.82"}
REQUEST_TARGETS = {"default": "250", "noisy": "400"}


class SimulatedModel(InProcessModel):
    """Answers with one of the simulator's functions, and counts the requests."""

    _function: Callable[[str], str] = PrivateAttr()
    _request_count: int = PrivateAttr(0)

    @property
    def address(self) -> str:
        return "simulator"

    def generate_replies(self, requests: Sequence[Request]) -> Iterator[tuple[int, Reply]]:
        for index, request in enumerate(requests):
            self._request_count += 1
            reply = self._function("\n".join(each["content"] for each in request.messages))
            yield index, Reply(reply, "stop", 1, 1, self.model)


def run_race(simulator: Any, base_prompt: str, budget: int) -> tuple[float, int]:
    """Return the true score of the winner of a whole run, and the requests that it sent."""
    rows = [
        (simulator.get_input(row), simulator.get_label(row))
        for row in range(ROW_COUNT + TEST_ROW_COUNT)
    ]
    black_box = SimulatedModel(model="black box")
    black_box._function = simulator.classify
    proposer = SimulatedModel(model="proposer")
    proposer._function = simulator.propose
    with tempfile.TemporaryDirectory() as output_directory:
        result = Run(
            task=ListTask(
                examples=rows[:ROW_COUNT], test_examples=rows[ROW_COUNT:], instruction=base_prompt
            ),
            black_box=black_box,
            decoder=proposer,
            optimizer=Race(),
            budget=Budget(requests=budget),
            seed=simulator.seed,
            output_dir=Path(output_directory),
            cache_dir=None,
        ).execute()
    request_count = black_box._request_count + proposer._request_count
    return simulator.compute_true_score(result["instruction"]), request_count


def format_mean(values: np.ndarray, sign: str = "") -> str:
    """Return the mean with its standard error."""
    return f"{values.mean():{sign}.3f} ±{values.std(ddof=1) / len(values) ** 0.5:.3f}"


def compare_on_preset(module: ModuleType, preset: str, seeds: range, cache: Path) -> None:
    """Print a row for each budget, and the requests that `race` needs to match GEPA's 2,000."""
    base_prompt = module.BASE_PROMPT

    def build_simulator(seed: int) -> Any:
        return module.PolicySimulator(seed, **module.PRESETS[preset])

    gepa_scores = np.array(  # (settings, seeds, budgets)
        [
            [
                run_gepa_cached(
                    cache, build_simulator(seed), base_prompt, ROW_COUNT, BUDGETS, *setting
                )
                for seed in seeds
            ]
            for setting in GEPA_SETTINGS
        ]
    )
    best_settings = gepa_scores.mean(axis=1).argmax(axis=0)
    gepa = {budget: gepa_scores[best_settings[i], :, i] for i, budget in enumerate(BUDGETS)}
    baseline = np.array([build_simulator(seed).compute_true_score(base_prompt) for seed in seeds])
    print_row(f"{preset}, baseline", format_mean(baseline), "none")
    sufficient_budgets = []
    for budget in RACE_BUDGETS:
        scores, counts = np.transpose(
            [run_race(build_simulator(seed), base_prompt, budget) for seed in seeds]
        )
        detail = (
            f"GEPA {format_mean(gepa[budget])}; paired difference "
            f"{format_mean(scores - gepa[budget], '+')}; {counts.mean():.0f} requests sent"
        )
        target = SCORE_TARGETS.get((preset, budget), "GEPA's")
        print_row(f"{preset}, {budget:,} requests", format_mean(scores), target, detail)
        if scores.mean() >= gepa[2000].mean():
            sufficient_budgets.append(f"{budget:,}")
    print_row(
        f"{preset}, to match GEPA",
        next(iter(sufficient_budgets), "not reached"),
        REQUEST_TARGETS.get(preset, "none"),
        f"GEPA with 2,000 requests: {format_mean(gepa[2000])}",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--simulator", type=Path, default=ROOT.parent / "shared" / "policy_simulator.py"
    )
    parser.add_argument("--presets", nargs="+", help="by default all of the simulator's")
    parser.add_argument("--first-seed", type=int, default=100)
    parser.add_argument("--seed-count", type=int, default=16)
    parser.add_argument("--gepa-cache", type=Path, default=ROOT / "outputs" / "gepa_cache")
    options = parser.parse_args()
    if not options.simulator.is_file():
        print_row(
            "Reflection", "not run", "GEPA's", f"--simulator {options.simulator} does not exist"
        )
        return
    sys.path.append(str(options.simulator.parent))
    module = importlib.import_module(options.simulator.stem)
    seeds = range(options.first_seed, options.first_seed + options.seed_count)
    for preset in options.presets or module.PRESETS:
        compare_on_preset(module, preset, seeds, options.gepa_cache)


if __name__ == "__main__":
    main()
