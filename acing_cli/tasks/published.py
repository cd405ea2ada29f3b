"""The splits and templates of the papers' released code, for `protocol=published`."""

from dataclasses import replace

from acing_cli.core.hashing import derive_rng
from acing_cli.datasets.example import Example, Splits
from acing_cli.datasets.rows import MAX_LABELS, MIN_ROWS_PER_LABEL
from acing_cli.datasets.splits import Size, count_rows
from acing_cli.prompts.template import DEFAULT_TEMPLATE
from acing_cli.tasks.problem import Problem

VALIDATION_TEMPLATE = "Instruction: {instruction}\n\nInput: {input}\n Output:"
TEST_TEMPLATE = "Instruction: {instruction}\n\nInput: {input}\n\nOUTPUT:"
TEST_SIZE = 100
MAX_EXEMPLARS = 100


def count_exemplars(train: list[Example]) -> int:
    """Return the papers' number of exemplars for the training rows `train`."""
    return min(len(train) // 2, MAX_EXEMPLARS)


def split_examples(train: list[Example], test: list[Example], test_size: Size) -> Splits:
    """Split alike for every seed. Repeated inputs stay, and an exemplar shows any right answer."""
    rng = derive_rng("released split")
    shuffled = [train[i] for i in rng.permutation(len(train))]
    exemplar_count = count_exemplars(train)
    exemplars = [
        replace(example, targets=(str(rng.choice(example.targets)),))
        for example in shuffled[:exemplar_count]
    ]
    test_count = count_rows(test_size, len(test), default=TEST_SIZE)
    sampled_test = [test[i] for i in rng.permutation(len(test))[:test_count]]
    answers = tuple(sorted({example.targets[0] for example in train}))
    has_labels = len(answers) <= min(MAX_LABELS, len(train) // MIN_ROWS_PER_LABEL)
    return Splits(exemplars, shuffled[exemplar_count:], sampled_test, answers if has_labels else ())


def apply_templates(problem: Problem) -> Problem:
    """Replace the default template with the papers' two, which differ between the splits."""
    if problem.template.user != DEFAULT_TEMPLATE:
        return problem
    return replace(
        problem,
        template=replace(problem.template, user=VALIDATION_TEMPLATE),
        test_template=replace(problem.template, user=TEST_TEMPLATE),
    )
