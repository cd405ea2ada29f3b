import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from optimizers.race.helpers import (
    build_run,
    build_triage_task,
    find_last_ticket,
    get_topic_label,
    make_triage_rows,
)
from server import hash_to_unit_interval

from acing_cli import Budget, Race
from acing_cli.optimizers.race.cost import split_passages
from acing_cli.prompts.prompt import Prompt

NEEDED_LINES = {  # with the topics that fail without each
    "Reply with the name of the team, and with nothing else.": (
        "invoice",
        "parcel",
        "damage",
        "size",
    ),
    "Coupons and taxes are handled by the billing team.": ("coupon", "tax"),
    "Anything about a warranty goes to the returns team.": ("warranty",),
}
FILLER = [f"Guideline {number}: stay courteous, factual and brief." for number in range(22)]


def build_prompt(seed):
    return "\n".join(np.random.default_rng(seed).permutation([*NEEDED_LINES, *FILLER]))


def build_classifier(flip_rate):
    def classify_by_lines(text, request):
        _, topic = find_last_ticket(text)
        is_lost = any(topic in topics and line not in text for line, topics in NEEDED_LINES.items())
        return (
            "unsure"
            if is_lost or hash_to_unit_interval(text) < flip_rate
            else get_topic_label(topic)
        )

    return classify_by_lines


def repeat_prompt(text, request):
    return re.search(r"<current>\n(.*)\n</current>", text, re.DOTALL)[1]


def run_cost_search(
    directory, instruction, flip_rate=0.0, decoder=repeat_prompt, seed=0, **settings
):
    task = build_triage_task(make_triage_rows(450), instruction=instruction, test_size=100)
    optimizer = Race(objective="cost", **settings)
    parts = {"optimizer": optimizer, "budget": Budget(requests=1200), "seed": seed}
    return build_run(directory, build_classifier(flip_rate), decoder, task, **parts).execute()


@pytest.mark.parametrize("flip_rate", [0, 0.04])
@pytest.mark.parametrize("seed", range(3))
def test_three_needed_lines_of_25_remain_within_1200_requests(seed, flip_rate, tmp_path):
    prompt = build_prompt(seed)
    result = run_cost_search(tmp_path, prompt, flip_rate, seed=seed)
    assert set(NEEDED_LINES) <= set(result["instruction"].splitlines())
    assert len(result["instruction"]) <= 0.3 * len(prompt)
    assert result["saving"] > 0.65
    assert result["usage"]["requests"] <= 1200


def test_kept_passage_and_placeholder_are_never_deleted(tmp_path):
    prompt = f"<keep>Never promise\na refund.</keep>\n{build_prompt(0)}\nTicket: {{input}}"
    lines = run_cost_search(tmp_path, prompt)["instruction"].splitlines()
    assert (lines[:2], lines[-1]) == (["Never promise", "a refund."], "Ticket: {input}")
    assert set(lines[2:-1]) == set(NEEDED_LINES)


def test_larger_tolerance_drops_rarely_needed_line(tmp_path):
    result = run_cost_search(tmp_path, build_prompt(0), tolerance=0.2)
    assert len(set(result["instruction"].splitlines()) & set(NEEDED_LINES)) == 2
    assert result["difference"]["mean"] > -0.3
    assert result["difference"]["tolerance"] == 0.2


def test_shorter_rewrite_wins_only_if_it_keeps_score(tmp_path):
    def shorten_prompt(text, request):
        needed = " ".join(NEEDED_LINES)
        return "<prompt>Route it.</prompt>" if "30%" in text else f"<prompt>{needed}</prompt>"

    prompt = "\n".join(f"As was agreed, and without exception: {line}" for line in NEEDED_LINES)
    assert run_cost_search(tmp_path, prompt, decoder=shorten_prompt)["instruction"] == " ".join(
        NEEDED_LINES
    )


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(["Go on. ", "e.g. this", "\n", "\n\n", "好。", " ", "A" * 170])))
def test_passages_join_to_original_text(parts):
    text = "".join(parts).strip()
    assert "".join(passage.text for passage in split_passages(Prompt.from_text(text))) == text
