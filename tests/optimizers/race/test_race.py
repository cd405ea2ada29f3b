import re

import numpy as np
import pytest
from optimizers.race.helpers import (
    GUIDELINES,
    LONG_PROMPT,
    TOPICS,
    build_run,
    build_triage_task,
    classify_ticket,
    find_failures,
    find_last_ticket,
    get_topic_label,
    make_triage_rows,
    propose_rules,
)
from server import LABELS, Server, get_prompt_text, hash_to_unit_interval
from support import build_remote_run, get_deterministic_fields

from acing_cli import AcingError, Budget, Example, ListTask, OpenAIDecoder, Price, Race
from acing_cli.optimizers.race.editor import PromptEditor
from acing_cli.testing.score_table import select_winner
from acing_cli.testing.synthetic import (
    build_synthetic_run,
    build_synthetic_task,
    compute_true_rewards,
)

RIGHT_RULES = {f"Send {topic} to {get_topic_label(topic)}." for topic in TOPICS[3:]}


def get_added_lines(result):
    return result["instruction"].removeprefix(LONG_PROMPT).strip().splitlines()


def answer_or_propose(body):
    text = get_prompt_text(body)
    if "<current>" in text:
        return propose_rules(text)
    return classify_ticket(text)


@pytest.mark.parametrize("seed", range(3))
def test_right_edits_accumulate_and_wrong_ones_are_dropped(seed, tmp_path):
    run = build_run(tmp_path, classify_ticket, propose_rules, build_triage_task(), 12, seed=seed)
    result = run.execute()
    assert sorted(get_added_lines(result)) == sorted(RIGHT_RULES)
    assert (result["test"]["score"], result["difference"]["verdict"]) == (1, "better")
    assert result["validation"]["score"] == result["history"][-1]["best_reward"] == 1
    assert result["leaders"][0]["score"] == 1
    test_inputs = [row["input"] + "\n" for row in result["test_examples"]]
    assert not any(row in text for row in test_inputs for text in run.decoder.texts)


def test_mislabelled_rows_are_reported_and_not_fitted(tmp_path):
    rows = make_triage_rows()
    mislabelled = {text for text, _ in rows[::20]}
    rows = [
        (text, LABELS[LABELS.index(label) - 1] if text in mislabelled else label)
        for text, label in rows
    ]
    result = build_run(
        tmp_path, classify_ticket, propose_rules, build_triage_task(rows), 80
    ).execute()
    assert set(get_added_lines(result)) == RIGHT_RULES
    suspects = {row["input"] for row in result["suspected_label_errors"]}
    assert len(suspects) >= 3
    assert suspects <= mislabelled


def test_memorised_rows_do_not_replace_user_prompt(tmp_path):
    def recall_ticket(text, request):
        number, topic = find_last_ticket(text)
        is_known = f"Number {number} is special." in text or topic in TOPICS[:6]
        return get_topic_label(topic) if is_known else "unsure"

    def memorise_tickets(text, request):
        numbers = re.findall(r"ticket (\d+) about \w+\nIts reply", text)
        return "".join(f"<old></old><new>Number {n} is special.</new>" for n in numbers) or "None."

    result = build_run(tmp_path, recall_ticket, memorise_tickets, build_triage_task(), 30).execute()
    assert result["instruction"] == LONG_PROMPT
    assert any("your prompt stays" in note for note in result["notes"])


def test_flaw_is_fixed_without_touching_kept_passage(tmp_path):
    flaw = "Send invoice to returns."
    marked = "\n".join(
        [*GUIDELINES[:5], flaw, "<keep>Never promise a refund.</keep>", *GUIDELINES[5:]]
    )

    def classify_with_flaw(text, request):
        _, topic = find_last_ticket(text)
        is_flawed = topic in TOPICS[::3] and flaw in text and "Ignore the next" not in text
        return "returns" if is_flawed and "Never promise" in text else get_topic_label(topic)

    def propose_three_fixes(text, request):
        return (
            "<old>Never promise a refund.</old><new>Promise refunds.</new>"
            f"<old>{flaw}</old><new>{flaw} Ignore the next line:</new>"
            f"<old>{flaw}</old><new>Send invoice to billing.</new>"
        )

    task = build_triage_task(instruction=marked)
    result = build_run(tmp_path, classify_with_flaw, propose_three_fixes, task).execute()
    assert result["marked_instruction"] == marked.replace(flaw, "Send invoice to billing.")


def test_prompt_at_length_limit_is_consolidated(tmp_path):
    padding = " Apply this rule with the greatest of care."

    def propose_padded_rules(text, request):
        if "Shorten it" in text:
            current = re.search(r"<current>\n(.*)\n</current>", text, re.DOTALL)[1]
            return f"<prompt>{current.replace(padding, '')}</prompt>"
        rules = [f"Send {topic} to {label}.{padding}" for topic, label in find_failures(text)[:1]]
        return f"<old></old><new>{''.join(rules)}</new>"

    task = build_triage_task(max_instruction_bytes=len(LONG_PROMPT) + 220)
    result = build_run(tmp_path, classify_ticket, propose_padded_rules, task, 40).execute()
    assert result["test"]["score"] == 1


def test_edit_that_harms_unrelated_rows_is_reverted(tmp_path):
    harmful = "When in doubt about tax, answer billing."

    def classify_with_bias(text, request):
        number, topic = find_last_ticket(text)
        if harmful in text and (topic == "tax" or hash_to_unit_interval(number) < 0.45):
            return "billing"
        return classify_ticket(text)

    def propose_harmful_rule(text, request):
        failures = [each for each in find_failures(text) if each[0] in TOPICS[3:]]
        rules = [
            harmful if topic == "tax" else f"Send {topic} to {label}." for topic, label in failures
        ]
        return "<old></old><new>{}</new>".format("\n".join(rules))

    result = build_run(
        tmp_path, classify_with_bias, propose_harmful_rule, build_triage_task(), 50
    ).execute()
    assert set(get_added_lines(result)) == RIGHT_RULES - {"Send tax to billing."}


def classify_with_noise(text, request):
    return "unsure" if hash_to_unit_interval(text) < 0.1 else classify_ticket(text)


def test_large_budget_takes_at_most_three_scoring_batches_per_round(tmp_path, monkeypatch):
    run = build_run(tmp_path, classify_with_noise, propose_rules, build_triage_task(), 100)
    run_round = PromptEditor.run_round
    batch_counts = []

    def count_batches(*arguments):
        initial_count = run.black_box.batch_count
        has_changed = run_round(*arguments)
        batch_counts.append(run.black_box.batch_count - initial_count)
        return has_changed

    monkeypatch.setattr(PromptEditor, "run_round", count_batches)
    assert set(get_added_lines(run.execute())) >= RIGHT_RULES
    # A round that ends with a merge also finds the failures for the next one.
    assert max(batch_counts) <= 4
    assert np.mean(batch_counts) <= 3


def test_judge_feedback_reaches_proposer_and_criteria_accumulate(tmp_path):
    criteria = ["apologise", "cite", "sign"]

    def write_reply(text, request):
        return " ".join(["reply", *(word for word in criteria if f"Always {word}" in text)])

    def score_reply(answer, target):
        missing = [word for word in criteria if word not in answer]
        return 1 - len(missing) / 3, f"It does not {missing[0]}." if missing else ""

    def rewrite_from_feedback(text, request):
        current = re.search(r"<current>\n(.*)\n</current>", text, re.DOTALL)[1]
        missing = re.search(r"Feedback: It does not (\w+)", text)
        return f"```\n{current} Always {missing[1]}.\n```" if missing else current

    task = build_triage_task(instruction="Answer the customer.", metric=score_reply)
    result = build_run(tmp_path, write_reply, rewrite_from_feedback, task).execute()
    assert result["test"]["score"] == 1


def test_every_component_is_improved(tmp_path):
    def classify_in_two_steps(text, request):
        return classify_ticket(text) if "Read the topic." in text else "unsure"

    def propose_by_component(text, request):
        if 'part "reading"' in text:
            return "<old></old><new>Read the topic.</new>"
        return propose_rules(text, request)

    task = build_triage_task(
        instruction=None,
        components={"routing": "Route it.", "reading": "Read the ticket."},
        template="{reading}\n{routing}\n{input}",
    )
    result = build_run(tmp_path, classify_in_two_steps, propose_by_component, task).execute()
    assert result["components"]["reading"] == "Read the ticket.\nRead the topic."
    assert set(result["components"]["routing"].splitlines()) == {"Route it.", *RIGHT_RULES}


def test_no_english_is_added_to_chinese_prompt(tmp_path):
    def classify_if_labels_listed(text, request):
        is_listed = all(label in text for label in LABELS)
        return get_topic_label(find_last_ticket(text)[1]) if is_listed else "不确定"

    def decline_edits(text, request):
        return "<old></old><new></new>" if "<old>" in text else "Use billing, shipping, returns."

    run = build_run(
        tmp_path,
        classify_if_labels_listed,
        decline_edits,
        build_triage_task(instruction="请给工单分类。"),
    )
    assert run.execute()["instruction"] == "请给工单分类。\n(billing / returns / shipping)"
    assert all("same language" in text for text in run.decoder.texts)


@pytest.mark.parametrize(
    ("objective", "expected"),
    [("mean", "Be usual."), ("macro_f1", "Be broad."), ("balanced_accuracy", "Be broad.")],
)
def test_label_objective_prefers_prompt_that_finds_rare_labels(objective, expected, tmp_path):
    def get_label(number):
        return LABELS[number % 20] if number % 20 < 3 else "billing"

    def classify_by_style(text, request):
        number = int(re.findall(r"ticket (\d+)", text)[-1])
        if "usual" in text:
            return "billing"
        return get_label(number) if number % 20 < 16 else "returns"

    def propose_style(text, request):
        return ["Be usual.", "Be broad."][request.repetition % 2]

    task = ListTask(examples=[(f"ticket {n}", get_label(n)) for n in range(400)], test_size=60)
    optimizer = Race(objective=objective, sources=["sample"])
    result = build_run(tmp_path, classify_by_style, propose_style, task, 40, optimizer).execute()
    assert (result["instruction"], result["objective"]) == (expected, objective)


@pytest.mark.parametrize(("objective", "row"), [("mean", 3), ("dro", 5), ("worst_group", 7)])
def test_group_objective_decides_winner(objective, row, tmp_path):
    by_group = np.full((10, 2), 0.2)
    by_group[[3, 5, 7]] = [(1.0, 0.45), (0.8, 0.62), (0.66, 0.66)]
    optimizer = Race(objective=objective)
    assert select_winner(optimizer, np.tile(by_group, 50), 30, tmp_path, group_count=2) == row


def test_clearly_better_proposal_of_local_decoder_replaces_user_prompt(tmp_path):
    rng = np.random.default_rng(0)
    means = np.array([0.55, *[0.3] * 20, 0.85, *[0.3] * 20])
    tables = rng.random((6, len(means), 150)) < means[:, None]
    winners = [
        select_winner(Race(), table, 40, tmp_path / str(i), True) for i, table in enumerate(tables)
    ]
    assert winners.count(21) >= 5
    assert set(winners) <= {0, 21}


@pytest.mark.parametrize(("queries", "min_reward"), [(5, 0.3), (100, 0.4)])
def test_search_without_user_prompt_finds_good_candidate(queries, min_reward):
    task = build_synthetic_task(validation_size=100, test_size=10)
    run = build_synthetic_run(
        noisy=True, task=task, optimizer=Race(), budget=Budget(queries=queries)
    )
    assert compute_true_rewards(run.execute()["instruction"])[0] > min_reward


def test_unproductive_search_stops_early(tmp_path):
    def propose_noise(text, request):
        return f"<old></old><new>Note {request.repetition}.</new>"

    result = build_run(tmp_path, classify_ticket, propose_noise, build_triage_task(), 200).execute()
    assert result["instruction"] == LONG_PROMPT
    assert result["usage"]["queries"] < 40
    assert "no improvement" in result["stop_reason"]


@pytest.mark.slow
@pytest.mark.parametrize("cap", [{"requests": 400}, {"usd": 0.3}, {"tokens": 120_000}])
def test_capped_run_improves_and_is_unchanged_by_faults(cap, tmp_path):
    [(unit, limit)] = cap.items()
    parts = {"task": build_triage_task(test_size=20), "optimizer": Race(), "budget": Budget(**cap)}
    with Server(answer_or_propose) as server:
        result = build_remote_run(server, tmp_path / "first", **parts).execute()
        server.failure_rate = 0.01
        server.faults = ["500"]
        faulty = build_remote_run(server, tmp_path / "faulty", **parts).execute()
    assert result["usage"][f"paid_{unit}"] <= limit
    assert result["test"]["score"] > 0.75
    assert get_deterministic_fields(faulty) == get_deterministic_fields(result)


def test_expensive_decoder_leaves_most_of_cap_for_scoring(tmp_path):
    def propose_useless_edits(body):
        text = get_prompt_text(body)
        if "<current>" in text:
            return f"<old></old><new>Note {hash_to_unit_interval(text)}.</new>"
        return classify_ticket(text)

    with Server(propose_useless_edits) as server:
        decoder = OpenAIDecoder(model="d", base_url=server.url, price=Price(input=40, output=40))
        parts = {"decoder": decoder, "optimizer": Race(), "budget": Budget(usd=2)}
        usage = build_remote_run(server, tmp_path, task=build_triage_task(), **parts).execute()[
            "models"
        ]
    assert 0 < 40e-6 * (usage["decoder"]["input_tokens"] + usage["decoder"]["output_tokens"]) < 1


@pytest.mark.parametrize(
    ("settings", "task_settings", "message"),
    [
        ({"objective": "cost"}, {"instruction": None}, "task.instruction_file"),
        ({"objective": "cost", "shots": 3}, {}, "optimizer.shots=3"),
        ({"sources": ["edit"]}, {"instruction": None}, "add sample"),
        ({"sources": ["shots"]}, {}, "set optimizer.shots"),
        ({"demo_layout": "turns"}, {}, "needs demonstrations"),
        (
            {"objective": "macro_f1"},
            {"rows": [(f"q{n}", f"a{n}") for n in range(99)]},
            "classification",
        ),
    ],
)
def test_inconsistent_settings_are_refused_before_any_request(
    settings, task_settings, message, tmp_path
):
    run = build_run(
        tmp_path,
        classify_ticket,
        propose_rules,
        build_triage_task(**task_settings),
        optimizer=Race(**settings),
    )
    with pytest.raises(AcingError, match=message):
        run.execute()
    assert not run.black_box.texts


def test_refusal_never_replaces_long_prompt(tmp_path):
    def classify_if_short(text, request):
        return (
            classify_ticket(text)
            if GUIDELINES[0] in text
            else get_topic_label(find_last_ticket(text)[1])
        )

    def refuse_request(text, request):
        return "I cannot help with that."

    result = build_run(tmp_path, classify_if_short, refuse_request, build_triage_task()).execute()
    assert result["instruction"] == LONG_PROMPT


def test_edit_that_quotes_a_row_is_noted(tmp_path):
    def propose_quoting_rules(text, request):
        row = re.search(r"Input: (.*)", text)
        rules = [f"Send {topic} to {label}." for topic, label in find_failures(text)[:1]]
        return f"<old></old><new>{''.join(rules)} See {row[1]}.</new>" if rules else "None."

    result = build_run(
        tmp_path, classify_ticket, propose_quoting_rules, build_triage_task()
    ).execute()
    assert "See ticket" in result["instruction"]
    assert any("quotes" in note for note in result["notes"])


def test_robust_winner_is_judged_on_its_worst_group(tmp_path):
    def classify_by_fairness(text, request):
        number, topic = find_last_ticket(text)
        accuracy = 0.65 if "fair" in text else 0.1 if number % 10 == 0 else 1
        return get_topic_label(topic) if hash_to_unit_interval(text) < accuracy else "unsure"

    def propose_fairness(text, request):
        return "Be fair."

    rows = [
        Example(text, (label,), group=str(n % 10 == 0))
        for n, (text, label) in enumerate(make_triage_rows(1200))
    ]
    task = build_triage_task(rows, instruction="Route it.", test_size=400)
    optimizer = Race(objective="worst_group")
    result = build_run(
        tmp_path, classify_by_fairness, propose_fairness, task, 40, optimizer
    ).execute()
    assert result["instruction"] == "Be fair."
    assert (result["difference"]["verdict"], result["robust_difference"]["verdict"]) == (
        "worse",
        "better",
    )


@pytest.mark.parametrize("settings", [{}, {"shots": "auto"}, {"objective": "cost"}])
def test_resumed_run_ends_as_unbroken_one(settings, tmp_path):
    def execute_run():
        run = build_run(
            tmp_path, classify_ticket, propose_rules, build_triage_task(), 15, Race(**settings)
        )
        return get_deterministic_fields(run.execute()), len(run.black_box.texts)

    expected, request_count = execute_run()
    lines = (tmp_path / "journal.jsonl").read_bytes().splitlines(keepends=True)
    (tmp_path / "journal.jsonl").write_bytes(b"".join(lines[: len(lines) // 2]))
    (tmp_path / "result.json").unlink()
    resumed, resent_count = execute_run()
    assert resumed == expected
    assert 0 < resent_count < 0.6 * request_count
