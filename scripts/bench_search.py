"""A whole search at T = 165 on local models, against the papers' sequential loop at equal draws.

That loop would take hours, so it is timed on a sample: four draws on the same task, and
eight of the search's own queries. For the search without int8, add decoder.dtype=float32.
"""

import argparse
import tempfile

from benchmark_support import measure_time, print_row
from stock_baselines import (
    build_soft_prompts,
    decode_one_at_a_time,
    generate_in_batches,
    load_stock_model,
)

from acing_cli import Run
from acing_cli.compose import compose_run
from acing_cli.models.local.chat_encoding import encode_messages
from acing_cli.models.local.metadata import load_tokenizer

SAMPLED_DRAW_COUNT = 4
SAMPLED_QUERY_COUNT = 8
SETTINGS = [
    "task=antonyms",
    "budget=paper",
    "decoder.device=cpu",
    "black_box.dtype=int8",
    "tracker=none",
    "cache_dir=null",
]


def measure_stock_draw(run: Run) -> float:
    """Seconds for one draw."""
    model = load_stock_model(run.decoder.model)
    tokenizer = load_tokenizer(run.decoder.model)
    prompts = build_soft_prompts(run, SAMPLED_DRAW_COUNT)
    _, seconds = measure_time(lambda: decode_one_at_a_time(model, tokenizer, prompts))
    return seconds / SAMPLED_DRAW_COUNT


def measure_stock_request(run: Run, instructions: list[str]) -> float:
    """Seconds for one request, in batches of one query."""
    problem = run.make_plans()[0].problem
    model = load_stock_model(run.black_box.model)
    tokenizer = load_tokenizer(run.black_box.model)
    prompts = [
        encode_messages(tokenizer, problem.template.render_messages(instruction, example))
        for instruction in instructions
        for example in problem.splits.validation[:20]
    ]
    _, seconds = measure_time(
        lambda: generate_in_batches(model, tokenizer, prompts, 20, run.black_box.max_tokens)
    )
    return seconds / len(prompts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*", help="as for acing, such as decoder.dtype=float32")
    with tempfile.TemporaryDirectory() as directory:
        run = compose_run(*SETTINGS, f"output_dir={directory}", *parser.parse_args().overrides)
        result, seconds = measure_time(run.execute)
    usage = result["usage"]
    history = result["history"]
    sample = [row["instruction"] for row in history[:: len(history) // SAMPLED_QUERY_COUNT or 1]]
    stock_seconds = usage["draws"] * measure_stock_draw(run)
    stock_seconds += usage["requests"] * measure_stock_request(run, sample)
    print_row(
        f"Whole search, {run.task.name}",
        f"{stock_seconds / seconds:.1f}x",
        "10x",
        f"{seconds:.0f} s with loading, against {stock_seconds:.0f} s for {usage['draws']} draws "
        f"and {usage['queries']} queries; test score {result['test']['score']:.2f}",
    )


if __name__ == "__main__":
    main()
