"""Run one method on one task and seed, and test the prompts that it had at each checkpoint."""

import json
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from design import CHECKPOINT_SHARES, PEERS, TEMPLATE, Cell, Design
from peer_server import PeerService, run_peer
from race_runner import run_race
from request_counter import Models, RequestCounter

from acing_cli import FileTask
from acing_cli.datasets.download import DataSource
from acing_cli.optimizers.race.demonstrations import count_auto_demonstrations
from acing_cli.prompts.prompt import Demonstration, Prompt
from acing_cli.tasks.base import Protocol
from acing_cli.tasks.problem import Problem


@dataclass(frozen=True)
class Directories:
    """Where the tasks' files, the peers' environments, and the prompts and logs are."""

    data: Path
    environments: Path
    work: Path


def run_cell(
    cell: Cell, design: Design, models: Models, directories: Directories
) -> list[dict[str, Any]]:
    """Return one row for each checkpoint. The prompts quote rows, so they stay in `work`."""
    start_time = time.monotonic()
    task_directory = directories.data / cell.task
    task = FileTask(
        path=task_directory / "train.csv",
        test_path=task_directory / "test.csv",
        instruction_file=task_directory / "prompt.txt",
        input="text",
        target="label",
        template=TEMPLATE,
        test_size=design.test_size,
    )
    problem = task.load(cell.seed, Protocol(), DataSource())
    counter = RequestCounter(models, design.request_budget, cell.seed, problem.initial_prompt)
    stem = directories.work / "-".join(map(str, cell))
    if cell.method == "race":
        run_race(task, cell.seed, len(problem.splits.test), models, counter)
    elif cell.method in PEERS:
        python = directories.environments / cell.method / "bin" / "python"
        service = PeerService(problem, counter, cell.seed)
        run_peer(cell.method, python, service, stem.with_suffix(".log"))
    elif cell.method == "random_demonstrations":
        counter.record_best(add_random_demonstrations(problem, cell.seed))
    checkpoints = [round(share * design.request_budget) for share in CHECKPOINT_SHARES]
    prompts = list(map(counter.get_best, checkpoints))
    stem.with_suffix(".json").write_text(json.dumps([each.to_record() for each in prompts]))
    tests = {prompt: evaluate_prompt(problem, prompt, models) for prompt in dict.fromkeys(prompts)}
    totals = {
        "total_requests": counter.request_count,
        "total_proposals": counter.proposal_count,
        "total_input_tokens": counter.input_token_count,
        "total_seconds": round(time.monotonic() - start_time),
    }
    return [
        cell._asdict() | {"checkpoint": checkpoint} | tests[prompt] | totals
        for checkpoint, prompt in zip(checkpoints, prompts, strict=True)
    ]


def add_random_demonstrations(problem: Problem, seed: int) -> Prompt:
    """Add as many chat turns as `race` may use, balanced by label and in random order."""
    splits = problem.splits
    examples = [*splits.exemplars, *splits.validation]
    rng = np.random.default_rng(seed)
    label_counts = Counter[str]()
    ranks = {}
    for index in rng.permutation(len(examples)).tolist():
        label_counts[examples[index].targets[0]] += 1
        ranks[index] = label_counts[examples[index].targets[0]]
    count = count_auto_demonstrations(splits.exemplars, splits.labels)
    chosen = rng.permutation(sorted(ranks, key=ranks.__getitem__)[:count])
    demonstrations = [Demonstration.from_example(examples[index]) for index in chosen]
    return problem.initial_prompt.with_demonstrations(demonstrations, "turns")


def evaluate_prompt(problem: Problem, prompt: Prompt, models: Models) -> dict[str, Any]:
    """Return the prompt's accuracy and mean request length on the test rows."""
    examples = problem.splits.test
    replies = models.generate_answers(
        [problem.template.render_messages(prompt, e) for e in examples]
    )
    scores = [
        problem.grader.grade_reply(reply.text, example)[1].score
        for reply, example in zip(replies, examples, strict=True)
    ]
    return {
        "test_score": round(fmean(scores), 4),
        "request_tokens": round(fmean(reply.input_tokens for reply in replies)),
        "demonstrations": len(prompt.demonstrations),
        "keeps_instruction": int(prompt.instruction == problem.instruction),
    }
