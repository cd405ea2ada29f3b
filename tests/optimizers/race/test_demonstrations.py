import re

import numpy as np
import pytest
from optimizers.race.helpers import (
    LONG_PROMPT,
    build_run,
    build_triage_task,
    classify_ticket,
    find_last_ticket,
    get_topic_label,
)
from server import LABELS, hash_to_unit_interval

from acing_cli import Race
from acing_cli.optimizers.race.prototypes import PrototypeChooser


def decline_edits(text, request):
    return "<old></old><new></new>"


def copy_from_turns(text, request):
    """Answer a topic correctly if an earlier chat turn shows it."""
    _, topic = find_last_ticket(text)
    is_shown = any(f"about {topic}" in message["content"] for message in request.messages[:-1])
    return get_topic_label(topic) if is_shown else classify_ticket(text)


def test_auto_finds_layout_and_covers_failures(tmp_path):
    run = build_run(
        tmp_path, copy_from_turns, decline_edits, build_triage_task(), 50, Race(shots="auto")
    )
    result = run.execute()
    assert result["test"]["score"] == 1
    assert (result["prompt"]["demo_layout"], result["export_file"]) == ("turns", "best_prompt.json")
    assert len(result["prompt"]["demonstrations"]) < 20
    assert result["usage"]["tokens"] <= run.make_plans()[0].max_usage.tokens


def test_numeric_shots_stay_inline_and_cover_labels(tmp_path):
    def classify_if_all_labels_shown(text, request):
        has_all = set(re.findall(r"Output: (\w+)", text)) == set(LABELS)
        return get_topic_label(find_last_ticket(text)[1]) if has_all else "unsure"

    run = build_run(
        tmp_path,
        classify_if_all_labels_shown,
        decline_edits,
        build_triage_task(),
        20,
        Race(shots=3),
    )
    result = run.execute()
    assert (result["test"]["score"], result["export_file"]) == (1, "best_prompt.txt")
    assert (tmp_path / "best_prompt.txt").read_text().count("Input:") == 3


def test_useless_demonstrations_are_not_added(tmp_path):
    run = build_run(
        tmp_path, classify_ticket, decline_edits, build_triage_task(), 20, Race(shots="auto")
    )
    assert run.execute()["prompt"]["demonstrations"] == []


@pytest.mark.parametrize("layout", ["inline", "turns"])
def test_correct_reasoning_becomes_demonstration(layout, tmp_path):
    reasoning = "First I find the topic, and then I recall which of the three teams deals with it."

    def reason_by_imitation(text, request):
        _, topic = find_last_ticket(text)
        answer = get_topic_label(topic) if reasoning in text else classify_ticket(text)
        return f"{reasoning}\n{answer}"

    task = build_triage_task(extract="last_line")
    optimizer = Race(shots="auto", demo_layout=layout)
    result = build_run(tmp_path, reason_by_imitation, decline_edits, task, 25, optimizer).execute()
    assert (result["test"]["score"], result["components"]["instruction"]) == (1, LONG_PROMPT)
    assert result["prompt"]["demo_layout"] == layout
    assert all(reasoning in shown["reply"] for shown in result["prompt"]["demonstrations"])


def test_prototypes_stand_for_the_most_rows_without_repeating_each_other():
    inputs = ["odd one", "refund please", "refund now", "broken lid", "track parcel"]
    inputs += ["refund it"] * 4 + ["broken cup"] * 2 + ["track it"]
    label_ids = np.array([0, 0, 0, 0, 1] + [0] * 6 + [1])
    chooser = PrototypeChooser(inputs, label_ids, exemplar_count=5)
    assert chooser.choose_exemplars(np.array([2, 1]), np.ones(5, dtype=bool)) == [1, 4, 3]
    assert chooser.choose_exemplars(np.array([1]), np.arange(5) == 0) == [0]


def test_a_label_that_is_predicted_too_often_gets_fewer_demonstrations(tmp_path):
    def favor_first_label(text, request):
        """Predict the first label more often the larger its share of the demonstrations is."""
        shown = [each["content"] for each in request.messages if each["role"] == "assistant"]
        number, topic = find_last_ticket(text)
        is_biased = not shown or hash_to_unit_interval(number) < 2 * shown.count(LABELS[0]) / len(
            shown
        )
        return LABELS[0] if is_biased else get_topic_label(topic)

    optimizer = Race(shots=24, demo_layout="turns", sources=["shots"])
    run = build_run(tmp_path, favor_first_label, decline_edits, build_triage_task(), 20, optimizer)
    replies = [shown["reply"] for shown in run.execute()["prompt"]["demonstrations"]]
    assert replies.count(LABELS[0]) <= len(replies) / 12
