"""Removing merged edits: reverting harmful ones, pruning useless ones, consolidating the rest."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from acing_cli.core.errors import Exhausted
from acing_cli.core.text import count_bytes
from acing_cli.optimizers.race import prompts
from acing_cli.optimizers.race.checks import Trial
from acing_cli.optimizers.race.edits import parse_whole_text
from acing_cli.optimizers.race.failures import MIN_AFFINITY, FailureTracker
from acing_cli.optimizers.race.lineage import Lineage
from acing_cli.optimizers.selection.pool import count_prompt_bytes
from acing_cli.prompts.prompt import Prompt
from acing_cli.search.environment import Environment

MIN_BLAME = 1.5
BLAME_GROWTH = 1.5  # before a revert is tried again
REGRESSION_BLAME = 0.1  # besides the edit's affinity to the example
NAMED_ANSWER_BLAME = 0.5
MAX_REVERT_TARGETS = 8
MIN_REPAIR_ATTEMPTS = 10
EVIDENCE_COUNT = 4  # examples on which a merged edit is checked again
REQUESTS_PER_EVIDENCE = 2.5  # the revert, the head, and at times the pruned prompt
CONSOLIDATION_SHARES = (0.7, 0.7)  # of the length; one request for each
CONSOLIDATION_RANDOM_COUNT = 8
MAX_SHORTENING_LOSS = 0.1


def build_reverts(lineage: Lineage, has_stalled: bool) -> list[Trial]:
    """Return trials that revert the edits after which examples began to fail.

    Once the search has stalled, failures that never passed can be blamed on an edit too.
    """
    pool = lineage.pool
    tracker = lineage.tracker
    suspects = []
    for merged, version in lineage.merged.items():
        blames = _compute_blames(tracker, merged, version, has_stalled)
        if blames.sum() < max(MIN_BLAME, BLAME_GROWTH * merged.tested_blame):
            continue
        blamed = np.flatnonzero(blames >= blames.max() / 2)
        # A further edit that repairs them is better than a revert, so it gets its chance first.
        if tracker.show_counts[blamed].sum() >= MIN_REPAIR_ATTEMPTS:
            merged.tested_blame = blames.sum()
            indices = pool.env.rng.permutation(blamed)[:MAX_REVERT_TARGETS].tolist()
            suspects.append((merged, indices, len(blamed) / len(indices)))

    trials = []
    for merged, indices, weight in suspects:
        trial = lineage.build_trial(merged.edit.invert(), indices, merged.affinities)
        if trial and len(indices) > 1:
            trial.is_rewrite = False
            trial.reverted_prompt = merged.prompt
            trial.checks = _choose_evidence(tracker, merged)
            # Each target stands for `weight` examples, and each check for some similar ones.
            similar_count = (((merged.affinities + merged.relevances) / 2) ** 2).sum()
            trial.revert_weight = weight / max(similar_count / EVIDENCE_COUNT, 1)
            trials.append(trial)
    return trials


def prune_edits(lineage: Lineage, reserve: int) -> None:
    """Revert the merged edits that gain nothing on the examples that they are about."""
    pool = lineage.pool
    head = lineage.head
    reverts = [
        (trial, prompt, _choose_evidence(lineage.tracker, trial))
        for trial in sorted(lineage.merged, key=lambda each: each.gain)
        if (prompt := lineage.apply_edit(trial.edit.invert(), head))
        and count_prompt_bytes(prompt) < count_prompt_bytes(head)
    ]
    costs = np.cumsum([REQUESTS_PER_EVIDENCE * len(indices) for *_, indices in reverts])
    reverts = reverts[: (costs <= pool.env.examples_left - reserve).sum()]
    pool.score_pairs(
        (each, i) for _, prompt, indices in reverts for each in (prompt, head) for i in indices
    )
    lineage.tracker.record_outcomes(head)
    pruned = head
    removed = []
    evidence: set[int] = set()
    for trial, prompt, indices in reverts:
        gains = (pool.get_scores(prompt) - pool.get_scores(head))[indices]
        # Each loss needs two gains. Of two edits that make each other redundant, one stays.
        if gains.sum() + gains.clip(max=0).sum() >= 0 and evidence.isdisjoint(indices):
            pruned = lineage.apply_edit(trial.edit.invert(), pruned) or pruned
            removed.append(trial)
            evidence.update(indices)
    if removed and _advance_unless_worse(lineage, pruned, sorted(evidence)):
        for trial in removed:
            del lineage.merged[trial]


def consolidate_head(lineage: Lineage, reserve: int) -> None:
    """Ask for a shorter text of the fullest component; keep it if the merged fixes survive."""
    env = lineage.pool.env
    head = lineage.head
    constraints = env.spec.constraints_by_component
    texts = head.texts
    component = min(texts, key=lambda name: constraints[name].max_bytes - count_bytes(texts[name]))
    evidence = sorted({trial.fixed[0] for trial in lineage.merged})
    evidence += lineage.tracker.choose_random_examples(CONSOLIDATION_RANDOM_COUNT, evidence)
    if env.examples_left - reserve < 2 * len(evidence):
        return
    if shorter := request_shorter_prompts(env, head, component, CONSOLIDATION_SHARES):
        _advance_unless_worse(lineage, shorter[0], evidence)


def request_shorter_prompts(
    env: Environment, prompt: Prompt, component: str, shares: Sequence[float]
) -> list[Prompt]:
    """Ask for `component` at each share of its length; return the usable ones, shortest first."""
    text = prompt.texts[component]
    constraints = env.spec.constraints_by_component[component]
    requests = [prompts.build_shortening_request(text, constraints, share) for share in shares]

    def parse_reply(index: int, reply: str) -> list[Prompt]:
        new_text = parse_whole_text(reply, text)
        admitted = env.apply_constraints(prompt.with_component(component, new_text))
        is_usable = admitted and count_prompt_bytes(admitted) < count_prompt_bytes(prompt)
        return [admitted] if admitted and is_usable else []

    replies: list[Sequence[Prompt]] = []
    with suppress(Exhausted):
        replies = env.request_proposals(requests, parse_reply)
    return sorted(dict.fromkeys(each[0] for each in replies if each), key=count_prompt_bytes)


def _compute_blames(
    tracker: FailureTracker, merged: Trial, version: int, has_stalled: bool
) -> np.ndarray:
    """Return how strongly each example's failure points to the edit that `version` added."""
    is_regression = tracker.is_regression & (tracker.pass_versions < version)
    is_recent = tracker.is_failure & (tracker.observed_versions >= version)
    blames = (merged.affinities + REGRESSION_BLAME) * is_regression
    changed_text = merged.edit.changed_text.casefold()
    for index in np.flatnonzero(is_regression | (is_recent & has_stalled)).tolist():
        # A rule that applies too widely causes the answer that it names.
        answer = tracker.outcomes[index].answer.casefold()
        if answer and answer in changed_text:
            blames[index] += NAMED_ANSWER_BLAME
    return blames


def _choose_evidence(tracker: FailureTracker, trial: Trial) -> list[int]:
    """Return examples that `trial` fixed, and the most similar others."""
    priorities = (trial.affinities + trial.relevances) / 2 * ~tracker.is_holdout
    priorities[trial.fixed[: EVIDENCE_COUNT // 2]] = np.inf
    ranked = np.argsort(-priorities, kind="stable")[:EVIDENCE_COUNT]
    return ranked[priorities[ranked] >= MIN_AFFINITY].tolist()


def _advance_unless_worse(lineage: Lineage, prompt: Prompt, indices: list[int]) -> bool:
    pool = lineage.pool
    pool.score_pairs((each, index) for index in indices for each in (lineage.head, prompt))
    gains = (pool.get_scores(prompt) - pool.get_scores(lineage.head))[indices]
    if not gains.mean() >= -MAX_SHORTENING_LOSS:  # NaN if the budget ended
        return False
    lineage.advance_head(prompt, np.zeros(pool.size))
    lineage.tracker.record_outcomes(prompt)
    return True
