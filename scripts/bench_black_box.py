"""The local black box against stock batched `generate`, on the requests of six queries."""

import argparse
from math import inf

from benchmark_support import measure_time, print_row
from stock_baselines import generate_in_batches, load_stock_model

from acing_cli.compose import compose_run
from acing_cli.evaluation.requests import Case, ScoringRequests
from acing_cli.models.local.chat_encoding import encode_request
from acing_cli.models.local.metadata import load_tokenizer

STOCK_BATCH_SIZE = 60
PREFIXES = [
    "",
    "Do the following.",
    "Follow this instruction carefully, and answer briefly.",
    "Write a function that does this.",
    "Task:",
    "You are a helpful assistant.",
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*", help="as for acing, such as black_box.model=NAME")
    parser.add_argument("--queries", type=int, default=len(PREFIXES))
    options = parser.parse_args()
    run = compose_run("task=antonyms", "black_box.device=cpu", *options.overrides)
    problem = run.make_plans()[0].problem
    name = run.black_box.model
    cases = [
        Case(f"{prefix} {problem.baseline[0]}".strip(), example)
        for prefix in PREFIXES[: options.queries]
        for example in problem.splits.validation[:20]
    ]
    builder = ScoringRequests(problem, {"black_box": run.black_box})
    requests = list(map(builder.build_black_box_request, cases))

    def compute_scores(texts: list[str]) -> list[float]:
        grader = problem.grader
        return [
            grader.score_answer(grader.extract_answer(text), case.example)
            for text, case in zip(texts, cases, strict=True)
        ]

    model = load_stock_model(name)
    tokenizer = load_tokenizer(name)
    prompts = [encode_request(tokenizer, request) for request in requests]
    limits = STOCK_BATCH_SIZE, run.black_box.max_tokens
    expected, stock_seconds = measure_time(
        lambda: generate_in_batches(model, tokenizer, prompts, *limits)
    )
    for dtype in ("float32", "int8"):
        black_box = run.black_box.model_copy(update={"dtype": dtype})
        list(black_box.generate_replies(requests[:2]))
        replies, seconds = measure_time(lambda box=black_box: dict(box.generate_replies(requests)))
        actual = [replies[index].text for index in range(len(requests))]
        max_length = problem.decisive_length or inf  # a longer reply is stopped: it cannot be right
        same_text_count = sum(
            whole == text or (len(text) > max_length and whole.startswith(text))
            for whole, text in zip(expected, actual, strict=True)
        )
        score_pairs = zip(compute_scores(expected), compute_scores(actual), strict=True)
        print_row(
            f"Black box, {problem.name}, {dtype}",
            f"{stock_seconds / seconds:.1f}x",
            "1.5x",
            f"{1000 * seconds / len(cases):.0f} ms against {1000 * stock_seconds / len(cases):.0f} "
            f"ms, {name}; of {len(cases)}, the same text in {same_text_count} and score in "
            f"{sum(a == b for a, b in score_pairs)}",
        )


if __name__ == "__main__":
    main()
