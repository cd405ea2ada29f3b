"""Grading of one reply under a task's settings."""

from acing_cli.datasets.example import Example
from acing_cli.scoring.factory import build_grader


def grade_reply(reply, *targets, metric="exact", **settings):
    example = Example("question", targets)
    return build_grader(metric, [example], **settings).grade_reply(reply, example)[1]


def score_reply(reply, *targets, **settings):
    return grade_reply(reply, *targets, **settings).score
