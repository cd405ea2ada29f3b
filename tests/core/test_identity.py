"""User code is identified by its source and its state, on any Python version."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from acing_cli.core.hashing import compute_digest
from acing_cli.core.identity import get_code_identity
from acing_cli.core.user_code import import_function

METRIC_SOURCE = "def score(answer, target, weight=1):\n    return weight * (answer == target)\n"


class Client:
    def __init__(self, name):
        self.name = name
        self.owner = self


def write_and_import(source, name="score"):
    Path("metric.py").write_text(source)
    return import_function(f"metric.py:{name}", "task.metric")


def run_python(program, hash_seed="0"):
    command = [sys.executable, "-B", "-c", program]
    environment = {"PYTHONHASHSEED": hash_seed, "PYTHONPATH": str(Path(__file__).parents[2])}
    return subprocess.check_output(command, env=environment, text=True)


def test_function_identity_depends_only_on_source_position_and_defaults():
    expected = compute_digest([METRIC_SOURCE, [["score", 1, 0], [1], None, []]])
    assert get_code_identity(write_and_import(METRIC_SOURCE)) == {
        "kind": "score",
        "source": expected,
    }


def test_lambdas_on_one_line_have_different_identities():
    functions = write_and_import("both = [lambda a, t: 0, lambda a, t: 1]\n", "both")
    assert get_code_identity(functions[0]) != get_code_identity(functions[1])


def test_function_loaded_before_an_edit_does_not_get_the_edited_identity():
    edited_source = METRIC_SOURCE.replace("==", "!=")
    stale_function = write_and_import(METRIC_SOURCE)
    edited_function = write_and_import(edited_source)
    assert edited_function("a", "b") == 1
    assert get_code_identity(stale_function) != get_code_identity(edited_function)


@pytest.mark.parametrize("decorator", ["functools.cache", "contextlib.contextmanager"])
def test_editing_a_decorated_function_changes_its_identity(decorator):
    header = f"import contextlib, functools\n@{decorator}\n"
    identities = [
        get_code_identity(write_and_import(header + METRIC_SOURCE + comment))
        for comment in ("", "", "# edited\n")
    ]
    assert identities[0] == identities[1] != identities[2]


@pytest.mark.parametrize(
    "make_value",
    [
        lambda n: re.compile("a" * 300 + str(n)),
        lambda n: np.arange(3000) == 1500 + n,
        lambda n: Path(str(n)),
        lambda n: [lambda: 0, lambda: 1][n],
        lambda n: {(0, n): "a key that is not a string"},
        lambda n: Client(Client(n)),
        lambda n: Client(n).__init__,
    ],
)
def test_closure_values_are_part_of_the_identity(make_value):
    def get_identity(value):
        return get_code_identity(lambda answer, target: value is None)

    assert get_identity(make_value(0)) == get_identity(make_value(0)) != get_identity(make_value(1))


def test_function_without_a_file_follows_the_globals_that_it_reads():
    def get_identity(threshold, unused):
        namespace = {"__name__": "__main__", "THRESHOLD": threshold, "UNUSED": unused}
        cell = "def passes(x): return x > THRESHOLD\ndef score(a, t): return passes(len(a))"
        exec(compile(cell, "<cell>", "exec"), namespace)
        return get_code_identity(namespace["score"])

    assert get_identity(1, "a") == get_identity(1, "b") != get_identity(2, "a")


def test_identity_is_equal_across_processes():
    program = """
import threading
from dataclasses import dataclass
from acing_cli.core.identity import get_code_identity
@dataclass
class Words:
    banned: frozenset
def build_metric(words, lock):
    return lambda reply, target: lock and float(reply not in words.banned)
for letters in ("abcdefgh", "abcdefgi"):
    print(get_code_identity(build_metric(Words(frozenset(letters)), threading.Lock())))
"""
    outputs = {run_python(program, hash_seed) for hash_seed in "12"}
    assert len(outputs) == 1
    assert len(set(outputs.pop().splitlines())) == 2


@pytest.mark.parametrize("edited_file", ["limits.py", "tools/deep.py", "unused.py"])
def test_identity_covers_imported_user_files(edited_file):
    sources = {
        "metric.py": "from limits import MAX\ndef score(answer, target):\n    import tools.near\n",
        "limits.py": "import json\nMAX = 1\n",
        "tools/near.py": "from . import deep\n",
        "tools/deep.py": "import metric\n",
        "unused.py": "",
    }
    Path("tools").mkdir()
    for name, source in sources.items():
        Path(name).write_text(source)
    before = get_code_identity(import_function("metric.py:score", "task.metric"))
    Path(edited_file).write_text(sources[edited_file] + "MAX = 22\n")
    after = get_code_identity(import_function("metric.py:score", "task.metric"))
    assert (before == after) == (edited_file == "unused.py")


def test_files_of_one_name_in_two_directories_stay_apart():
    functions = []
    for version in ("old", "new"):
        Path(version).mkdir()
        Path(version, "app_settings.py").write_text(f"VERSION = {version!r}\n")
        Path(version, "app.py").write_text(
            "from app_settings import VERSION\nrun = lambda: VERSION\n"
        )
        functions.append(import_function(f"{version}/app.py:run", "function"))
    assert [function() for function in functions] == ["old", "new"]
    assert get_code_identity(functions[0]) != get_code_identity(functions[1])
