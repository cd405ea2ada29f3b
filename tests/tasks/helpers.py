"""Builders that the tests of datasets, prompts and tasks share."""

import json

from acing_cli import FileTask, Protocol
from acing_cli.datasets.download import DataSource


def load_task(task, seed=0, **options):
    return task.load(seed, Protocol(), DataSource(), **options)


def build_file_task(path, **settings):
    return FileTask(**{"path": path, "input": "text", "target": "label"} | settings)


def write_json_lines(path, rows):
    path.write_text("\n".join(map(json.dumps, rows)))
    return path


def get_all_examples(problem):
    return [*problem.splits.exemplars, *problem.splits.validation, *problem.splits.test]


def find_example(problem, text):
    return next(example for example in get_all_examples(problem) if text in example.input)
