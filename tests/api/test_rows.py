import io
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

from acing_cli import AcingError
from acing_cli.api.rows import convert_to_row, list_items


@dataclass
class DataclassRow:
    question: str
    answer: int


class TupleRow(NamedTuple):
    question: str
    answer: int


class PlainRow:
    def __init__(self):
        self.question = "q"
        self.answer = np.int64(1)


@pytest.mark.parametrize(
    "item", [{"question": "q", "answer": 1}, DataclassRow("q", 1), TupleRow("q", 1), PlainRow()]
)
def test_objects_with_fields_become_dicts(item):
    assert convert_to_row(item, "train[0]") == {"question": "q", "answer": 1}


def test_pairs_and_texts_get_the_default_column_names():
    assert convert_to_row(("2 + 2", 4), "train[0]") == {"input": "2 + 2", "target": 4}
    assert convert_to_row("2 + 2", "train[0]") == {"input": "2 + 2"}


def test_a_dataframe_keeps_integers_gaps_dates_and_arrays():
    frame = pd.read_csv(io.StringIO("text,count,day\na,1,2026-01-02\nb,,\n"), parse_dates=["day"])
    frame["tags"] = [np.array([1, 2]), [date(2026, 1, 3)]]
    frame.index = [7, 3]
    rows = [convert_to_row(item, "train") for item in list_items(frame, "train")]
    assert rows == [
        {"text": "a", "count": 1, "day": "2026-01-02T00:00:00", "tags": [1, 2]},
        {"text": "b", "count": None, "day": None, "tags": ["2026-01-03"]},
    ]
    assert type(rows[0]["count"]) is int


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ("tickets.csv", "pandas.read_csv"),
        (Path("tickets.csv"), "pandas.read_csv"),
        ({"input": ["a"], "target": ["b"]}, "not a dict"),
        (iter([]), "train has no rows"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "two columns named 'a'"),
        ([("a", "b", "c")], r"train\[0\] must be a dict of columns or an \(input, target\) pair"),
        ([{"input": object()}], r"train\[0\] cannot be converted to JSON.*type object"),
    ],
)
def test_invalid_rows_are_refused_with_their_cause(rows, expected):
    with pytest.raises(AcingError, match=expected):
        convert_to_row(list_items(rows, "train")[0], "train[0]")
