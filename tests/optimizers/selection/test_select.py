import numpy as np
import pytest

from acing_cli import AcingError, Ape, Protocol
from acing_cli.optimizers.selection.optimizer import Select
from acing_cli.testing.score_table import build_table_run, select_winner


class PlainApe(Ape):
    uses_final_selection = False


def write_candidates(directory, texts):
    directory.mkdir()
    for index, text in enumerate(texts):
        (directory / f"prompt{index}.txt").write_text(text)
    return directory


@pytest.fixture
def optimizer(tmp_path):
    return Select(
        candidates=write_candidates(tmp_path / "prompts", [f"Row {i}" for i in range(12)])
    )


def draw_table(seed, means):
    return np.random.default_rng(seed).random((len(means), 150)) < np.array(means)[:, None]


def test_best_file_wins_and_is_named(optimizer, tmp_path):
    scores = draw_table(0, [0.5] * 7 + [0.9] + [0.5] * 4)
    result = build_table_run(optimizer, scores, 20, tmp_path / "run", True).execute()
    assert result["instruction"] == "Row 7"
    assert "The selected prompt is prompt7.txt." in result["notes"]
    assert (result["usage"]["queries"], result["usage"]["draws"]) == (20, 0)


def test_user_prompt_stays_against_worse_rivals(optimizer, tmp_path):
    tables = [draw_table(seed, [0.7] + [0.6] * 11) for seed in range(20)]
    winners = [
        select_winner(optimizer, table, 15, tmp_path / str(i), True)
        for i, table in enumerate(tables)
    ]
    assert winners.count(0) >= 18


@pytest.mark.parametrize(("wins", "losses", "expected_row"), [(7, 2, 1), (42, 28, 0), (46, 24, 1)])
def test_replacement_needs_larger_z_when_prompts_disagree_more(
    wins, losses, expected_row, tmp_path
):
    """The first two cases both have z = 1.67; the third has z = 2.63."""
    scores = np.ones((2, 150))
    scores[0, :wins] = 0
    scores[1, wins : wins + losses] = 0
    optimizer = Select(candidates=write_candidates(tmp_path / "prompts", ["Row 1"]))
    assert select_winner(optimizer, scores, 15, tmp_path / "run", True) == expected_row


def test_reported_score_is_not_biased_by_choice_of_examples(optimizer, tmp_path):
    scores = draw_table(0, [0.3] * 11 + [0.6])
    scores[:, 40:] = True
    result = build_table_run(optimizer, scores, 25, tmp_path / "run").execute()
    assert result["validation"]["score"] == pytest.approx(scores[11].mean(), abs=0.05)


def test_identity_follows_content_and_not_location(tmp_path):
    first, moved, edited = (
        Select(candidates=write_candidates(tmp_path / name, texts)).get_identity()
        for name, texts in [("a", ["Row 1"]), ("b", ["\ufeffRow 1\r\n"]), ("c", ["Row 2"])]
    )
    assert first == moved != edited


@pytest.mark.parametrize(
    ("texts", "message"),
    [(None, "not a directory"), ([], "no .txt"), (["Row 1", " "], "prompt1.txt is empty")],
)
def test_unusable_directory_is_refused(texts, message, tmp_path):
    if texts is not None:
        write_candidates(tmp_path / "prompts", texts)
    with pytest.raises(AcingError, match=message):
        select_winner(
            Select(candidates=tmp_path / "prompts"), np.ones((2, 30)), 5, tmp_path / "run"
        )


@pytest.mark.parametrize("optimizer_class", [PlainApe, Ape])
def test_final_selection_looks_beyond_first_query(optimizer_class, tmp_path):
    scores = draw_table(0, [0.5] * 9 + [0.85] + [0.5] * 30)
    scores[3, :20] = True
    result = build_table_run(optimizer_class(), scores, 24, tmp_path).execute()
    expected = "Row 9" if optimizer_class.uses_final_selection else "Row 3"
    assert (result["instruction"], result["usage"]["queries"]) == (expected, 24)
    assert result["stop_reason"] == "budget.queries: all 24 queries were used"


def test_published_protocol_has_no_final_selection(tmp_path):
    parts = {"protocol": Protocol(name="published")}
    result = build_table_run(Ape(), draw_table(0, [0.5] * 40), 24, tmp_path, **parts).execute()
    assert len({row["instruction"] for row in result["history"]}) == 24
