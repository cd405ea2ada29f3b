"""The tables follow the papers' protocols, checked on models with known scores."""

import csv
import json
import re
from pathlib import Path

import pytest
from cli.helpers import run_in_process
from sweeps.helpers import write_scripted_configs

from acing_cli import Result

RANDOM_SEARCH = ("optimizer=random", "hydra.sweeper.table.tuned=[random]")


def run_experiment(name, *overrides, expected_status=0):
    process = run_in_process(f"experiment={name}", *overrides, *write_scripted_configs())
    assert process.returncode == expected_status, process.stderr
    return process.stdout + process.stderr


def read_sheet(experiment, name):
    with Path("outputs", "tables", experiment, f"{name}.csv").open(newline="") as file:
        return [row for row in csv.DictReader(file) if row.get("source") != "paper"]


def read_column(experiment, sheet, column):
    return [float(row[column]) for row in read_sheet(experiment, sheet)]


def read_retests():
    results = (Result.read(path) for path in Path("outputs").glob("*-retest-*"))
    return sorted(results, key=lambda result: result["settings"]["optimizer"].get("repetition", 0))


def test_dro_tables_use_exact_match_and_choose_soft_tokens_on_validation():
    run_experiment("dro_table3", "task=alpha,beta", "seed=0", *RANDOM_SEARCH)
    # With F1 the means would be 0.93 and 0.87. Chosen on the test, both would be 1.
    assert read_column("dro_table3", "report", "mean") == [0.8, 0.6]
    trials = read_sheet("dro_table3", "tuning")
    assert [row["soft_tokens"] for row in trials] == ["3", "5", "10"] * 2
    selected = [(row["task"], row["soft_tokens"]) for row in trials if row["selected"] == "True"]
    assert selected == [("alpha", "5"), ("beta", "10")]
    assert [Result.read(Path(row["folder"]))["usage"]["queries"] for row in trials] == [2] * 6
    assert read_column("dro_table3", "runs", "queries") == [6, 6]


def test_a_given_soft_token_count_is_not_tuned():
    run_experiment("dro_table3", "task=alpha", "seed=0", "+decoder.soft_tokens=3", *RANDOM_SEARCH)
    assert read_column("dro_table3", "report", "mean") == [1]
    assert read_column("dro_table3", "runs", "queries") == [2]


def test_a_tuned_cell_is_missing_if_one_of_its_searches_failed():
    overrides = ("task=alpha", "seed=0", "hydra.sweeper.table.soft_tokens=[5,4]", *RANDOM_SEARCH)
    output = run_experiment("dro_table3", *overrides, expected_status=1)  # 4 has no test score
    assert "1 of 2 cells failed" in output
    assert "Missing runs: 1 of 1" in output


def test_an_override_that_disables_the_tuning_is_refused():
    override = "+hydra.sweeper.per_optimizer.random.decoder=scripted"
    arguments = ("task=alpha", "seed=0", override, *RANDOM_SEARCH)
    assert "are the same run" in run_experiment("dro_table3", *arguments, expected_status=1)


@pytest.mark.slow
def test_dro_ablation_compares_each_divergence_at_each_temperature():
    output = run_experiment("dro_ablation", "task=alpha,beta", "seed=0", "task.shifts=[padding]")
    methods = ["instructzero_paper", "dro_instructzero", "dro_wasserstein", "dro_norm"]
    expected_scores = {"0.0": (0.8, 0.6), "0.7": (0.7, 0.5), "1.0": (0.6, 0.4)}
    rows = read_sheet("dro_ablation", "runs")
    assert {(row["section"], row["task"], row["method"]): float(row["score"]) for row in rows} == {
        (f"decoder.temperature={temperature}", task, method): score
        for temperature, scores in expected_scores.items()
        for task, score in zip(("alpha", "beta"), scores, strict=True)
        for method in methods
    }
    settings = [Result.read(Path(row["folder"]))["settings"] for row in rows[1:4]]
    assert [each["optimizer"]["ball"]["kind"] for each in settings] == ["kl", "wasserstein", "norm"]
    assert all(each["task"]["kind"] == "Suite" for each in settings)
    assert output.count("Each method minus instructzero_paper") == 3


@pytest.mark.parametrize(
    ("name", "expected_means", "retest_count"),
    [
        ("acing_table2", [0.3, 0.6], 4),
        ("acing_table19", [0.3, 0.6], 4),
        ("acing_table11", [0.4, 0.7], 6),
    ],
)
def test_acing_tables_show_the_deviation_of_three_tests(name, expected_means, retest_count):
    stronger = "hydra.sweeper.table.stronger_model=strong"
    arguments = ("task=alpha", "task.metric=exact", "seed=0", "optimizer=human,random", stronger)
    output = run_experiment(name, *arguments)
    assert read_column(name, "report", "mean") == pytest.approx(expected_means)
    assert read_column(name, "report", "std") == pytest.approx([0.2, 0.2])
    assert len(read_retests()) == retest_count
    table = output.rpartition("Ours: decoder")[2]
    assert all(f"{mean:.2f} ± 0.20" in table for mean in expected_means)
    assert re.search(rf"random +1\.00 +{expected_means[1]:.2f}", table)  # the instruction's row
    assert "0/0/1" in table  # the repetitions are one paired comparison


def test_only_the_seed_with_the_best_validation_score_is_tested_again():
    arguments = ("task=alpha", "task.metric=exact", "seed=0,1,2", "optimizer=random")
    run_experiment("acing_table9", *arguments)
    for seed, validation_score, test_score in [(0, 0.2, 1.0), (1, 0.9, 0.2), (2, 0.5, 1.0)]:
        [path] = Path("outputs").glob(f"*-seed{seed}-*/result.json")
        fields = json.loads(path.read_bytes())
        fields["validation"]["score"] = validation_score
        fields["test"]["score"] = test_score
        path.write_text(json.dumps(fields))
    assert "3 already finished" in run_experiment("acing_table2", *arguments)
    assert [result["settings"]["seed"] for result in read_retests()] == [1, 1]
    assert read_column("acing_table2", "report", "mean") == pytest.approx([(0.2 + 0.6 + 0.4) / 3])


def test_the_worst_case_counts_every_retest():
    def estimate_requests(repetition_count):
        override = f"hydra.sweeper.table.test_repetitions={repetition_count}"
        output = run_experiment("acing_table2", "task=alpha", "dry_run=true", override)
        return int(re.search(r"whole sweep, (\d+) requests", output)[1])

    # Two methods have two retests each: one query of 20, and two prompts on 10 test rows.
    assert estimate_requests(3) - estimate_requests(1) == 2 * 2 * (20 + 2 * 10)


def test_repetitions_need_the_best_seed():
    override = "hydra.sweeper.table.best_seed=false"
    assert "needs best_seed=true" in run_experiment("acing_table2", override, expected_status=1)
