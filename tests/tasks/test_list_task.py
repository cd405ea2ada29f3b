import numpy as np
import pytest
from tasks.helpers import build_file_task, find_example, load_task, write_json_lines

from acing_cli import AcingError, ListTask


def make_rows(indices):
    return [{"text": f"ticket {n:03}", "ids": [n, 1], "label": n % 3} for n in indices]


def score_with_row(answer, target, row=None):
    return float(answer == target)


def test_dicts_give_the_same_problem_as_a_file_of_them(tmp_path):
    rows = make_rows(range(60))
    in_memory = load_task(ListTask(examples=rows, input="text", target="label"))
    from_file = load_task(build_file_task(write_json_lines(tmp_path / "t.jsonl", rows)))
    assert in_memory.get_identity() == from_file.get_identity()
    for problem in (in_memory, from_file):
        assert find_example(problem, "007").get_row() == rows[7]


def test_by_default_every_other_column_is_input():
    rows = [row | {"ids": np.array(row["ids"]), "team": "a"} for row in make_rows(range(60))]
    example = find_example(load_task(ListTask(examples=rows, target="label", group="team")), "007")
    assert (example.input, example.targets) == ("text: ticket 007\nids: 7, 1", ("1",))


def test_given_test_rows_are_the_test_split():
    task = ListTask(
        examples=make_rows(range(60)), test_examples=make_rows(range(50, 70)), target="label"
    )
    splits = load_task(task).splits
    assert sorted(e.row["ids"][0] for e in splits.test) == list(range(50, 70))
    assert len(splits.exemplars) + len(splits.validation) == 50


@pytest.mark.parametrize("count", [1, 1500])
def test_an_evaluation_tests_every_row_in_order(count):
    rows = make_rows([*range(count), 0])
    task = ListTask(examples=rows, target="label", instruction="ticket 000 ids: 0, 1 is 0")
    splits = load_task(task, all_test=True).splits
    assert (splits.exemplars, splits.validation) == ([], [])
    assert [example.row for example in splits.test] == rows
    assert splits.test[0].cluster_id == splits.test[-1].cluster_id


def test_an_evaluation_follows_test_examples_and_test_size():
    rows = make_rows(range(100, 120))
    task = ListTask(examples=make_rows(range(60)), test_examples=rows, target="label", test_size=5)
    test = load_task(task, all_test=True).splits.test
    assert len(test) == 5
    assert all(example.row in rows for example in test)


def test_a_column_that_only_user_code_reads_is_part_of_the_identity():
    def get_identity(metric, note):
        rows = [row | {"note": note} for row in make_rows(range(60))]
        task = ListTask(examples=rows, input="text", target="label", metric=metric)
        return load_task(task).get_identity()

    assert get_identity(score_with_row, "a") != get_identity(score_with_row, "b")
    assert get_identity("exact", "a") == get_identity("exact", "b")


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"examples": []}, "examples is empty"),
        ({"examples": ["text"]}, "row 1: expected a dict or an"),
        ({"examples": [("a", float("nan"))]}, "row 1, column 'target' is empty"),
        ({"examples": make_rows(range(9))}, "no column 'target'"),
        ({"examples": make_rows(range(9)), "target": None}, "task.target is null"),
        ({"examples": [{"target": "a"}]}, "no input column"),
    ],
)
def test_invalid_rows_are_named(settings, expected):
    with pytest.raises(AcingError, match=expected):
        load_task(ListTask(**settings))
