"""Whether int8 lowers the decoder's quality: the same latents in both dtypes, scored alike."""

import argparse

import numpy as np
from benchmark_support import print_row
from scipy import stats
from stock_baselines import build_soft_prompts

from acing_cli import Run
from acing_cli.compose import compose_run
from acing_cli.evaluation.requests import Case, ScoringRequests
from acing_cli.models.stop_rules import FirstSentence

EXAMPLE_COUNT = 30


def decode_instructions(run: Run, dtype: str, draw_count: int) -> list[str]:
    stop_rule = FirstSentence()
    decoder = run.decoder.model_copy(update={"dtype": dtype})
    texts = decoder.decode(build_soft_prompts(run, draw_count), range(draw_count), stop_rule)
    return list(map(stop_rule.extract_instruction, texts))


def compute_mean_scores(run: Run, instructions: list[str]) -> dict[str, float]:
    problem = run.make_plans()[0].problem
    means = dict.fromkeys(instructions, 0.0)
    cases = [Case(text, row) for text in means for row in problem.splits.validation[:EXAMPLE_COUNT]]
    builder = ScoringRequests(problem, {"black_box": run.black_box})
    requests = list(map(builder.build_black_box_request, cases))
    for index, reply in run.black_box.generate_replies(requests):
        answer = problem.grader.extract_answer(reply.text)
        score = problem.grader.score_answer(answer, cases[index].example)
        means[cases[index].prompt] += score / EXAMPLE_COUNT
    return means


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=["antonyms"])
    parser.add_argument("--draws", type=int, default=40)
    options = parser.parse_args()
    for task in options.tasks:
        run = compose_run(f"task={task}", "decoder.device=cpu", "black_box.dtype=int8", "seed=1")
        quantized = decode_instructions(run, "int8", options.draws)
        exact = decode_instructions(run, "float32", options.draws)
        means = compute_mean_scores(run, quantized + exact)
        scores = np.array([[means[text] for text in texts] for texts in (quantized, exact)])
        low, high = stats.ttest_rel(*scores).confidence_interval()
        print_row(
            f"int8 draws, {task}",
            f"{(scores[0] - scores[1]).mean():+.3f}",
            "no loss",
            f"in mean score ({low:+.3f} to {high:+.3f}); best {scores[0].max():.2f} against "
            f"{scores[1].max():.2f}; distinct {len(set(quantized))} against {len(set(exact))}; "
            f"the same instruction in {sum(map(str.__eq__, quantized, exact))} of {options.draws}",
        )


if __name__ == "__main__":
    main()
