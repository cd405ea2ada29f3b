"""Optimise both prompts of the pipeline. The questions are model-written, from templates."""

import csv
from pathlib import Path

from pipeline import MODEL, run_pipeline, score_answer

from acing_cli import Budget, optimize

DIRECTORY = Path(__file__).parent

with (DIRECTORY / "questions.csv").open(encoding="utf-8") as file:
    rows = list(csv.DictReader(file))

result = optimize(
    program=run_pipeline,
    prompts={name: (DIRECTORY / f"{name}.txt").read_text() for name in ("rewrite", "answer")},
    train=rows,
    input="question",
    target="answer",
    metric=score_answer,
    proposer=MODEL,
    budget=Budget(requests=400),
)
print(result)
for name, text in result.best_prompts.items():
    print(f"\n{name}:\n{text}")
