import csv
import subprocess
import sys
from pathlib import Path

import pytest
from cli.helpers import run_in_process
from server import Server, hash_to_unit_interval
from support import ROOT, SHARED_DATA, needs_benchmark_files, read_results

pytestmark = needs_benchmark_files
TARGETS = [
    *(f"acing-table{number}" for number in [*range(1, 6), *range(9, 22)]),
    *("acing-figure3", "acing-figure4", "dro-table1", "dro-table2", "dro-table3", "dro-figure1"),
    "dro-ablation",
]


@pytest.fixture(scope="module")
def tiny_arguments(tmp_path_factory):
    """Arguments for two tasks and three queries. All the targets share one directory of runs."""
    directory = tmp_path_factory.mktemp("tiny")
    (directory / "decoder").mkdir()
    (directory / "decoder" / "synthetic.yaml").write_text(
        "_target_: sweeps.helpers.TemperatureDecoder\nmodel: bump\ntemperature: 0\n"
    )
    with Server(
        model=lambda body: "the cat" if hash_to_unit_interval(body) < 0.5 else "first"
    ) as server:
        yield [
            *("decoder=synthetic", "decoder.model=bump", "black_box=openai", "tracker=none"),
            "black_box.model=gpt-6-luna",
            *(f"black_box.base_url={server.url}", "budget.queries=3", "task.test_size=6"),
            *("hydra.sweeper.table.most_tasks=2", f"data_source={SHARED_DATA}"),
            "hydra.sweeper.per_optimizer.acing_wizardlm.decoder.model=ridge",
            *(
                f"output_dir={directory}/runs",
                f"hydra.sweep.dir={directory}/logs",
                f"--config-dir={directory}",
            ),
        ]


def get_make_arguments(target, *variables):
    """Return the arguments that make would pass to acing."""
    make = ["make", "--dry-run", "--no-print-directory", "--old-file=install", "-C", ROOT]
    make.append(f"PYTHON={sys.executable}")
    process = subprocess.run(
        [*make, target, *variables], capture_output=True, text=True, check=True
    )
    return process.stdout.replace("\\\n", "").split()[1:]


def read_saved_table(output):
    directory = Path(output.rpartition("Saved in ")[2].strip())
    return directory, list(csv.DictReader((directory / "report.csv").read_text().splitlines()))


@pytest.mark.slow
@pytest.mark.parametrize("target", TARGETS)
def test_every_target_completes(target, tiny_arguments):
    process = run_in_process(*get_make_arguments(target, "PROFILE=small", "YES=1"), *tiny_arguments)
    assert process.returncode == 0, process.stderr
    output = process.stdout
    directory, rows = read_saved_table(output)
    measured_rows = [row for row in rows if row["source"] == "ours"]
    assert measured_rows
    assert all(row["mean"] and row["missing"] == "0" for row in measured_rows)
    stronger = target in ("acing-table1", "acing-table10", "acing-table11")
    assert f"black box {'gpt-6.2-sol' if stronger else 'gpt-6-luna'}, protocol published" in output
    assert all((directory / f"report.{kind}").exists() for kind in ("html", "md", "tex"))
    assert bool(list(directory.glob("*.pdf"))) == ("figure" in target)


@pytest.mark.slow
def test_tables_share_runs_and_keep_the_papers_figures_apart(tiny_arguments):
    run_in_process("experiment=acing_table9", "profile=small", *tiny_arguments, stdin="y")
    output = run_in_process("experiment=acing_table3", "profile=small", *tiny_arguments).stdout
    assert "10 cells: 10 already finished" in output
    rows = [
        row
        for row in read_saved_table(output)[1]
        if (row["task"], row["method"]) == ("larger_animal", "ape")
    ]
    assert [(row["source"], row["mean"]) for row in rows] == [("ours", "0.0"), ("paper", "0.72")]


@pytest.mark.slow
def test_a_failed_cell_shows_as_missing(tiny_arguments):
    invalid_override = "+hydra.sweeper.per_optimizer.acing_one_critic.optimizer.critics=9"
    process = run_in_process(
        "experiment=acing_table13", "profile=small", invalid_override, *tiny_arguments, stdin="y"
    )
    assert process.returncode == 1
    output = process.stdout
    assert "Missing runs: 2 of 4" in output
    assert [row["missing"] for row in read_saved_table(output)[1][:2]] == ["0", "1"]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["experiment=acing_table17", "task.exemplars=3"], "are the same run"),
        (["experiment=acing_table3", "black_box.model=unpriced"], "Nothing was sent"),
        (["experiment=acing_table3", "black_box.max_tokens=5,6"], "give other keys one value"),
    ],
)
def test_a_table_that_would_mislead_or_spend_unasked_is_refused(
    arguments, expected, tiny_arguments
):
    assert expected in run_in_process("profile=small", *arguments, *tiny_arguments).stderr


def test_a_stronger_model_is_never_costed_at_the_weaker_ones_price(tiny_arguments):
    price = [f"black_box.price.{side}=1" for side in ("input", "output")]
    stronger = ["experiment=acing_table1", "hydra.sweeper.table.stronger_model=big", "dry_run=true"]
    assert (
        "cost unknown"
        in run_in_process("profile=small", *stronger, *price, *tiny_arguments).stdout.partition(
            "Worst case"
        )[2]
    )


def test_the_default_profile_is_the_papers_and_asks_before_spending(tmp_path):
    arguments = [*get_make_arguments("acing-table1"), f"data_source={SHARED_DATA}"]
    config = run_in_process(*arguments, "--cfg", "job").stdout
    assert all(expected in config for expected in ("vicuna-13b", "queries: 165", "name: published"))
    process = run_in_process(*arguments, stdin="n\n")
    assert "6 cells: 6 to run" in process.stdout
    assert process.stdout.index("$") < process.stdout.index("Go ahead?")
    assert "Nothing was sent" in process.stderr
    assert not read_results(tmp_path)
    assert not list(tmp_path.rglob("journal.jsonl"))
