import numpy as np
import pytest
from optimizers.race.helpers import (
    build_run,
    build_triage_task,
    classify_ticket,
    get_topic_label,
    propose_rules,
)

from acing_cli import Race
from acing_cli.optimizers.race.checks import EditChecker
from acing_cli.optimizers.race.edits import Edit
from acing_cli.optimizers.race.lineage import Lineage
from acing_cli.optimizers.selection.pool import ScoredPool

SUSPECT_RULE = "Be brief."
OTHER_RULE = "Be polite."


@pytest.mark.parametrize("is_noise", [False, True])
def test_revert_needs_failures_under_two_prompts(is_noise, tmp_path, monkeypatch):
    """With `is_noise`, only the head fails, and not another prompt that has SUSPECT_RULE."""
    accepted = []

    def classify_with_failures(text, request):
        is_wrong = SUSPECT_RULE in text and not (is_noise and OTHER_RULE in text)
        return "unsure" if is_wrong else classify_ticket(text)

    def check_revert(optimizer, env):
        pool = ScoredPool(env)
        lineage = Lineage(pool)
        (component,) = lineage.head.texts
        suspect, other = (Edit(component, (("", rule),)) for rule in (SUSPECT_RULE, OTHER_RULE))
        lineage.start_from(lineage.apply_edit(suspect, lineage.head))
        targets = [i for i in range(pool.size) if "invoice" in pool.get_example(i).input][:4]
        lineage.score_head(targets)
        revert = lineage.build_trial(suspect.invert(), targets, np.zeros(pool.size))
        revert.revert_weight = 1
        revert.reverted_prompt = lineage.head
        sibling = lineage.build_trial(other, targets[:1], np.zeros(pool.size))
        checker = EditChecker(pool, lineage.tracker, check_count=2)
        accepted.extend(checker.check_trials(lineage.head, [revert, sibling], 0, []))
        env.stop("optimizer: the revert was checked")

    monkeypatch.setattr(Race, "search", check_revert)
    build_run(tmp_path, classify_with_failures, propose_rules, build_triage_task()).execute()
    assert any(trial.is_revert for trial in accepted) != is_noise


@pytest.mark.parametrize(("batch_size", "expected_count"), [(16, 8), (32, 9), (12, 9)])
def test_checks_are_trimmed_only_for_small_overflow(
    batch_size, expected_count, tmp_path, monkeypatch
):
    """Nine checks take 18 requests, since the parent is scored on them too."""
    accepted = []

    def check_rule(optimizer, env):
        pool = ScoredPool(env, min_batch_size=batch_size)
        lineage = Lineage(pool)
        (component,) = lineage.head.texts
        edit = Edit(component, (("", f"Send tax to {get_topic_label('tax')}."),))
        relevances = lineage.tracker.input_index.compute_relevances("tax")
        targets = np.flatnonzero(relevances)[:3].tolist()
        lineage.score_head(targets)
        trial = lineage.build_trial(edit, targets, relevances)
        checker = EditChecker(pool, lineage.tracker, check_count=9)
        accepted.extend(checker.check_trials(lineage.head, [trial], 0, []))
        env.stop("optimizer: the rule was checked")

    monkeypatch.setattr(Race, "search", check_rule)
    build_run(tmp_path, classify_ticket, propose_rules, build_triage_task(), 10).execute()
    assert [len(trial.checks) for trial in accepted] == [expected_count]
