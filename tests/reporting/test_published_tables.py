"""The shipped figures of the papers give the summaries that their own tables imply."""

import csv

import numpy as np
import pytest
from support import ROOT

from acing_cli.core.hashing import compute_digest
from acing_cli.reporting.comparison.paper_table import PublishedTable
from acing_cli.scoring import significance

TRANSCRIPTION_PATH = ROOT.parent / "shared" / "papers" / "results.csv"
TABLE_NAMES = sorted(
    path.stem for path in ROOT.glob("acing_cli/reporting/comparison/published/*.csv")
)


def read_scores(name):
    table = PublishedTable.from_name(name)
    methods = list(next(iter(table.cells.values())))
    return table.get_scores(list(table.cells), methods), methods


def compute_medians(name):
    scores, methods = read_scores(name)
    medians = np.median(significance.compute_task_means(scores), axis=0)
    return dict(zip(methods, medians, strict=True))


def count_best(name):
    scores, methods = read_scores(name)
    counts = significance.mark_best(significance.compute_task_means(scores)).sum(axis=0)
    return dict(zip(methods, counts, strict=True))


def compare_with_reference(name, method, reference):
    scores, methods = read_scores(name)
    return significance.compare_methods(scores, methods.index(reference))[methods.index(method)]


def test_medians_and_best_counts():
    medians = compute_medians("acing_table9")
    assert medians["ape"] == compute_medians("acing_table15")["ape"] == pytest.approx(0.555)
    assert read_scores("acing_table9")[0][:, 0].mean() == pytest.approx(0.489, abs=5e-4)
    assert medians["acing_paper"] - medians["ape"] == pytest.approx(0.155)
    assert medians["acing_paper"] - medians["instructzero_paper"] == pytest.approx(0.05, abs=0.005)
    assert list(count_best("acing_table9").values()) == [8, 8, 8, 7, 14]
    assert list(count_best("acing_table3").values()) == [3, 7, 8, 4, 13]
    assert count_best("acing_table12")["acing_policy_gradient"] == 15
    assert list(count_best("acing_table14").values()) == [19, 7]
    counts = count_best("acing_table15")
    assert [counts[name] for name in ("instinct_paper", "acing_split", "acing_paper")] == [
        7,
        10,
        10,
    ]


def test_paired_comparisons():
    human = compare_with_reference("acing_table19", "acing_paper", "human")
    assert human.wins_ties_losses == (7, 9, 5)
    assert human.differences.max() == pytest.approx(0.39)
    critic = compare_with_reference("acing_table12", "acing_paper", "acing_policy_gradient")
    assert critic.wins_ties_losses[:2] == (15, 6)
    for name, expected_gain in (("acing_table3", 0.03), ("acing_table9", 0.015)):
        comparison = compare_with_reference(name, "acing_paper", "instructzero_paper")
        assert np.median(comparison.differences) == pytest.approx(expected_gain)
    methods = ("ape", "instinct_paper", "evoprompt", "instructzero_paper")
    p_values = [compare_with_reference("acing_table9", m, "acing_paper").p_value for m in methods]
    assert p_values == pytest.approx([0.0114, 0.0179, 0.0163, 0.0766], abs=5e-5)
    robust = compare_with_reference("dro_table3", "dro_instructzero", "instructzero_paper")
    assert robust.wins_ties_losses == (18, 8, 6)
    assert np.median(robust.differences) == pytest.approx(0.055)
    assert read_scores("dro_table3")[0].mean(axis=(0, 2)) == pytest.approx([0.719, 0.756], abs=6e-4)


def test_shipped_figures_are_those_that_were_checked_against_the_transcription():
    cells = {name: PublishedTable.from_name(name).cells for name in TABLE_NAMES}
    assert compute_digest(cells) == "c5fb011da23dacb449e673f61aa4ae87"


@pytest.mark.skipif(not TRANSCRIPTION_PATH.exists(), reason="the papers' transcription is absent")
def test_every_transcribed_figure_is_shipped():
    for row in csv.DictReader(TRANSCRIPTION_PATH.read_text().splitlines()):
        table = PublishedTable.from_name(f"{row['paper'].split('_')[0]}_table{row['table']}")
        cells = table.cells[f"{row['task']} {row['method'].partition(':')[2]}".strip()]
        assert row["mean"] + (f" ({row['std']})" if row["std"] else "") in cells.values()
