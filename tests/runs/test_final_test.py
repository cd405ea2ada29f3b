"""Both sides of a verdict come from the same model."""

import random

from runs.helpers import execute_with_winner, get_ticket_label


def test_result_states_the_disagreement_between_repeats(server, tmp_path):
    steady = execute_with_winner(server, tmp_path / "steady", "Use skill 90.")
    assert steady["repeatability"] == {"compared": 12, "differing": 0, "model_changed": False}
    rng = random.Random(0)
    server.model = lambda body: f"billing\nreference {rng.random()}"
    noisy = execute_with_winner(server, tmp_path / "noisy", "Use skill 90.")["repeatability"]
    assert noisy["differing"] == noisy["compared"] >= 12


def test_model_replaced_during_the_search_gives_no_false_gain(server, tmp_path):
    def answer_after_upgrade(body):
        is_upgraded = server.requests > 40  # the baseline's test is over
        return get_ticket_label(body["messages"][-1]["content"]) if is_upgraded else "no idea"

    server.model = answer_after_upgrade
    result = execute_with_winner(server, tmp_path, "An equal prompt.")
    assert result["repeatability"]["model_changed"]
    assert (result["test"]["score"], result["baseline"]["score"]) == (1, 1)
    assert (result["test"]["size"], result.verdict) == (40, "no detectable gain")
