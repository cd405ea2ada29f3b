import pytest
from support import make_tickets
from tasks.helpers import load_task

from acing_cli import ListTask
from acing_cli.datasets.example import Example, Splits
from acing_cli.prompts.shown_examples import exclude_shown_examples


@pytest.mark.parametrize(
    "text", ["Please help with ticket {} today, if you can", "no. {}", "请帮我处理第{}号工单。谢谢"]
)
def test_rows_that_the_prompt_answers_are_never_scored(text):
    rows = [(text.format(n), f"label {n % 3}") for n in range(120)]
    plain = load_task(ListTask(examples=rows)).splits
    pasted = [plain.test[0], plain.validation[0]]
    prompt = "".join(f"Input: {row.input}\nOutput: {row.targets[0]}\n" for row in pasted)
    problem = load_task(ListTask(examples=rows, instruction=prompt))
    assert problem.splits.test == plain.test[1:]
    assert len(problem.splits.validation) == len(plain.validation) - 1
    assert "your prompt shows them: 2" in problem.notes[0]
    assert problem.is_confidential(prompt)


def test_a_short_input_that_a_prompt_merely_uses_is_still_scored():
    rows = [(word, word[::-1]) for word in ["write", "the", "word", "in", "capitals", "now"]]
    assert load_task(ListTask(examples=rows, instruction="Write the word in capitals.")).notes == []


@pytest.mark.parametrize(
    ("given", "shown", "is_unscored"),
    [
        ("log line " * 200, "Input: " + ("log line " * 200)[:997] + "...\nOutput: billing", True),
        ("card broken", 'Input: card broken\nOutput: {"team":"billing"}', True),
        ("card broken", "Input: card broken\nOutput: rebillings", False),
        ("a customer cannot pay with the card", "Say a customer cannot pay with the cards.", False),
    ],
    ids=["clipped", "json", "another answer", "another input"],
)
def test_a_row_counts_as_shown_in_the_forms_that_prompts_give_it(given, shown, is_unscored):
    rows = [Example(given, ("billing",)), *(Example(f"n{n}", ("tech",)) for n in range(30))]
    splits, _ = exclude_shown_examples(shown, Splits([], rows[15:], rows[:15]))
    assert (rows[0] not in splits.test) == is_unscored


def test_near_duplicates_of_a_shown_row_are_not_scored_either():
    rows = [(f"{prefix}{text}", label) for text, label in make_tickets() for prefix in ("", "Hi, ")]
    shown = load_task(ListTask(examples=rows)).splits.test[0]
    problem = load_task(ListTask(examples=rows, instruction=f"{shown.input} -> {shown.targets[0]}"))
    assert shown.cluster_id not in {example.cluster_id for example in problem.splits.test}
