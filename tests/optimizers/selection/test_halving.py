import numpy as np
import pytest

from acing_cli import AcingError
from acing_cli.optimizers.selection.objective import NO_LABEL, PoolObjective
from acing_cli.testing.replay import select_prompt


def replay_table(scores, budget, seed=0):
    """Return the selected row, and the cells that were read."""
    cells = []

    def get_outcome(prompt_index, example_index):
        cells.append((prompt_index, example_index))
        return scores[prompt_index, example_index]

    return select_prompt(get_outcome, *scores.shape, budget, seed), cells


def draw_table(rng, prompt_count=32, example_count=150):
    """Return outcomes and abilities. Most examples are very easy or very hard."""
    abilities = rng.normal(0, 0.5, prompt_count)
    easiness = rng.choice([-6, 0, 6], example_count, p=[0.15, 0.25, 0.6])
    chances = 1 / (1 + np.exp(-abilities[:, None] - easiness))
    return (rng.random(chances.shape) < chances).astype(float), abilities


@pytest.mark.parametrize("shape", [(1, 1), (2, 3), (40, 7), (5, 200)])
@pytest.mark.parametrize("budget", [0, 1, 17, 300])
def test_budget_is_kept_and_no_cell_is_read_twice(shape, budget):
    scores = np.random.default_rng(budget).integers(2, size=shape)
    winner, cells = replay_table(scores, budget)
    assert len(set(cells)) == len(cells) <= budget
    assert 0 <= winner < shape[0]
    assert replay_table(scores, budget) == (winner, cells)


def test_large_budget_selects_best_row():
    scores, _ = draw_table(np.random.default_rng(0), 6, 40)
    assert scores[replay_table(scores, 1000)[0]].sum() == scores.sum(axis=1).max()


def test_it_beats_uniform_allocation_of_twice_the_budget():
    rng = np.random.default_rng(0)
    gains = []
    for seed in range(60):
        scores, abilities = draw_table(rng)
        uniform_winner = scores[:, : 800 // 32].sum(axis=1).argmax()
        gains.append(abilities[replay_table(scores, 400, seed)[0]] - abilities[uniform_winner])
    assert np.mean(gains) > 0.1


def test_requests_go_to_examples_where_prompts_disagree():
    scores, _ = draw_table(np.random.default_rng(1))
    is_contested = scores.std(axis=0) > 0.3
    columns = [column for _, column in replay_table(scores, 600)[1]]
    assert is_contested[columns].mean() > 1.5 * is_contested.mean()


def test_small_graded_difference_is_found():
    rng = np.random.default_rng(0)
    scores = rng.uniform(0.5, 0.9, 100) + rng.normal(0, 0.02, (40, 100))
    scores[23] += 0.04
    assert [replay_table(scores, 400, seed)[0] for seed in range(5)] == [23] * 5


def test_empty_table_is_refused():
    with pytest.raises(AcingError, match="prompt_count=0"):
        select_prompt(lambda *cell: 0, 0, 5, 10, 0)


def test_label_objectives_match_their_definitions():
    labels = np.array([0, 0, 0, 0, 1, 1])
    outcomes = (
        np.arange(6),
        np.array([[1, 1, 0, 0, 1, 0]]),
        np.array([[NO_LABEL, NO_LABEL, 1, NO_LABEL, NO_LABEL, 0]]),
    )
    assert PoolObjective(labels).compute_values(*outcomes) == pytest.approx([0.5])
    macro_f1 = PoolObjective(labels, is_macro_f1=True).compute_values(*outcomes)
    assert macro_f1 == pytest.approx([(4 / 7 + 2 / 4) / 2])


def test_paired_statistic_is_mcnemars():
    scores = np.array([[1, 1, 1, 1, 1, 0, 1, 0], [0, 0, 0, 0, 0, 1, 1, 0]])
    arguments = (np.arange(8), scores, np.full((2, 8), NO_LABEL))
    assert PoolObjective.for_mean(8).compute_paired_z(*arguments) == pytest.approx(4 / 6**0.5)
    two_strata = PoolObjective(np.arange(8) % 2).compute_paired_z(*arguments)
    assert two_strata == pytest.approx(4 / 6**0.5, rel=0.1)
