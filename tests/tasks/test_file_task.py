import json

import pytest
from openpyxl import Workbook
from server import Server, simulate_ticket_model
from support import build_remote_run, make_tickets, write_tickets
from tasks.helpers import build_file_task, load_task, write_json_lines

from acing_cli import AcingError, ListTask
from acing_cli.compose import compose_run
from acing_cli.search.proposal_prompts import choose_exemplars


def test_a_test_file_keeps_its_rows_out_of_the_search(tmp_path):
    train = write_tickets(tmp_path / "a.csv", 90)
    test = write_tickets(tmp_path / "b.csv", 30)
    problem = load_task(build_file_task(train, test_path=test))
    splits = problem.splits
    assert {e.input for e in splits.test} == {text for text, _ in make_tickets(30)}
    assert len(splits.exemplars) + len(splits.validation) == 60
    assert "repeat an input: 30" in problem.notes[0]


def test_conflicting_labels_are_named(tmp_path):
    path = write_tickets(tmp_path / "t.csv", 30)
    path.write_text(path.read_text() + "Please help with ticket 0 today,returns\n")
    assert "t.csv, row 2 and t.csv, row 32" in load_task(build_file_task(path)).notes[0]


def test_too_few_rows_are_rejected_or_flagged_before_spending(server, tmp_path):
    with pytest.raises(AcingError, match="Too few rows"):
        build_remote_run(server, tmp_path, task=ListTask(examples=make_tickets(5))).execute()
    with pytest.raises(AcingError, match=r"task\.test_size asks for 500"):
        build_remote_run(
            server, tmp_path, task=ListTask(examples=make_tickets(), test_size=500)
        ).execute()
    plan = build_remote_run(server, tmp_path, task=ListTask(examples=make_tickets(24))).preview()
    assert "test examples are too few" in plan
    assert server.requests == 0


def test_an_empty_cell_is_rejected_by_row_and_column_unless_skipped(tmp_path):
    path = write_tickets(tmp_path / "t.csv", 30)
    path.write_text(path.read_text() + "Not labelled yet,\n")
    with pytest.raises(AcingError, match="row 32, column 'label' is empty"):
        load_task(build_file_task(path))
    assert (
        "empty input or answer: 1"
        in load_task(build_file_task(path, skip_incomplete=True)).notes[0]
    )


def test_a_messy_file_is_the_same_run_as_the_clean_one(server, tmp_path):
    messy = tmp_path / "export.csv"
    lines = [f" {text} ;{label}" for text, label in make_tickets()]
    messy.write_text("\r\n".join(["\ufeffTickets;", ";", " TEXT ;Label", *lines, ";"]), newline="")
    clean = write_tickets(tmp_path / "clean.csv")
    previews = {
        build_remote_run(server, None, task=build_file_task(path)).preview()
        for path in (messy, clean)
    }
    assert len(previews) == 1


def test_several_inputs_and_several_accepted_answers(tmp_path):
    rows = [
        {"Subject": f"s{i}", "body": "{input}", "a": ["007", "NA"], "b": "1.10|x"}
        for i in range(12)
    ]
    path = write_json_lines(tmp_path / "t.jsonl", rows)
    columns = {"input": ["Subject", "body"], "target": ["a", "b"], "target_separator": "|"}
    plain = load_task(build_file_task(path, **columns))
    example = plain.splits.test[0]
    subject = example.columns["subject"]
    assert example.targets == ("007", "NA", "1.10", "x")
    assert plain.template.render_messages("Do.", example) == [
        {"role": "user", "content": f"Do.\n\nInput: Subject: {subject}\nbody: {{input}}\nOutput:"}
    ]
    custom = load_task(
        build_file_task(
            path,
            **columns,
            template='{instruction} {"k": 1} {Subject}/{{ body }}',
            system="Be brief.",
        )
    )
    assert custom.template.render_messages("Do {body}.", example) == [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": f'Do {{body}}. {{"k": 1}} {subject}/{{input}}'},
    ]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"template": "{instruction} {txet}"}, "Did you mean 'text'"),
        ({"template": "{instruction} {text} {label}"}, "no input column"),
        ({"template": "{instruction}"}, "never sees that input"),
        ({"template": "{text}"}, "must be in"),
        ({"instruction": "a <keep>b"}, "</keep>"),
        ({"instruction": "prompt.txt"}, "task.instruction_file"),
        ({"instruction_file": "absent.txt"}, "cannot read"),
        ({"target": "text"}, "in both"),
    ],
)
def test_invalid_settings_are_named(settings, expected, tmp_path):
    with pytest.raises(AcingError, match=expected):
        load_task(build_file_task(write_tickets(tmp_path / "t.csv"), **settings))


def test_a_long_system_prompt_keeps_its_marked_passages_and_placeholders(tmp_path):
    prompt = (
        "Route {company}'s mail, with skill 20.\n<keep>Never promise ${refunds}.\nEver.</keep>\n"
    )
    (tmp_path / "prompt.txt").write_text("\ufeff" + prompt, newline="\r\n")
    response_format = {"type": "json_object"}

    def reply_in_json(body):
        text = simulate_ticket_model(body)
        return text if "skill" in text else json.dumps({"team": text})

    task = ListTask(
        examples=make_tickets(),
        instruction_file=tmp_path / "prompt.txt",
        instruction_role="system",
        response_format=response_format,
        json_field="team",
    )
    with Server(reply_in_json) as server:
        result = build_remote_run(server, tmp_path / "run", task=task).execute()
    scored = [body for body in server.bodies if len(body["messages"]) == 2]
    assert len({body["messages"][0]["content"] for body in scored}) >= 5
    for body in scored:
        system = body["messages"][0]["content"]
        assert "Never promise ${refunds}.\nEver." in system
        assert "{company}" in system
        assert "keep>" not in system
        assert body["response_format"] == response_format
    exported = json.dumps(result["request"]).replace("{input}", result["test_examples"][0]["input"])
    assert json.loads(exported) in scored
    assert set(result["test"]["recall"]) == {"billing", "shipping", "returns"}


def test_a_prompt_that_holds_the_input_gets_it_once(tmp_path):
    problem = load_task(
        build_file_task(write_tickets(tmp_path / "t.csv"), instruction="Route it.\nTicket: {text}")
    )
    example = problem.splits.test[0]
    constraints = problem.constraints
    [message] = problem.template.render_messages(constraints.apply("Pick a team."), example)
    assert message["content"] == f"Pick a team.\n\nTicket: {example.input}"
    assert constraints.apply("{text} and {text}") == ""


def test_the_users_prompt_competes_and_wins_ties(server, tmp_path):
    server.model = lambda body: simulate_ticket_model(body).replace("with skill ", "with skill 10")
    task = ListTask(examples=make_tickets(), instruction="Mine, with skill 100.")
    result = build_remote_run(server, tmp_path, task=task).execute()
    assert [row["reward"] for row in result["history"]] == pytest.approx([1] * 6, abs=0.01)
    assert result["instruction"] == "Mine, with skill 100."
    assert result["difference"]["verdict"] == "no detectable gain"


@pytest.mark.parametrize("target", [[54, 55], ["54", "x"], [], [True, None], [{"a": 1}]])
def test_under_the_json_metric_a_list_is_one_answer(target, tmp_path):
    rows = [{"text": f"row {n}", "label": target} for n in range(12)]
    problem = load_task(
        build_file_task(write_json_lines(tmp_path / "t.jsonl", rows), metric="json")
    )
    assert problem.grader.score_answer(json.dumps(target), problem.splits.test[0]) == 1


def test_a_column_called_input_hides_no_other(tmp_path):
    rows = [{"instruction": f"do {i}", "input": "this", "label": f"x{i}"} for i in range(12)]
    path = write_json_lines(tmp_path / "t.jsonl", rows)
    problem = load_task(build_file_task(path, input=["instruction", "input"]))
    [message] = problem.template.render_messages("Go.", problem.splits.test[0])
    assert "instruction: do" in message["content"]
    assert "input: this" in message["content"]
    with pytest.raises(AcingError, match="never sees"):
        load_task(
            build_file_task(
                path,
                input=["label", "input"],
                target="instruction",
                template="{instruction} {input}",
            )
        )


def test_two_files_of_one_name_each_keep_their_hash(tmp_path):
    (tmp_path / "test").mkdir()
    train = write_tickets(tmp_path / "t.csv")
    test = write_tickets(tmp_path / "test" / "t.csv", 30)
    assert len(set(load_task(build_file_task(train, test_path=test)).files.values())) == 2


def test_a_rubric_that_nothing_would_read_is_rejected():
    with pytest.raises(AcingError, match=r"only task\.metric=judge"):
        load_task(ListTask(examples=make_tickets(), rubric="Be strict."))


def test_a_prompt_file_replaces_the_examples_own_prompt(tmp_path):
    (tmp_path / "p.txt").write_text("Where to?")
    assert load_task(compose_run("task.instruction_file=p.txt").task).instruction == "Where to?"


def test_a_dry_run_cannot_be_composed_into_a_run_that_spends():
    with pytest.raises(AcingError, match="preview"):
        compose_run("dry_run=true")


def test_exemplars_cover_the_labels_in_their_commonest_spelling():
    rows = [
        (text, label.upper() if n % 4 == 0 else label)
        for n, (text, label) in enumerate(make_tickets())
    ]
    problem = load_task(ListTask(examples=rows, exemplars=3))
    for draw in range(20):
        shown = sorted(example.targets[0] for example in choose_exemplars(problem, draw))
        assert shown == list(problem.splits.labels) == ["billing", "returns", "shipping"]


def test_tags_are_no_classes_and_an_empty_list_is_an_answer(tmp_path):
    tags = [["bug"], ["bug", "account"], ["account", "bug"], []]
    rows = [{"text": f"ticket {n}", "label": tags[n % 4]} for n in range(120)]
    problem = load_task(build_file_task(write_json_lines(tmp_path / "t.jsonl", rows), metric="set"))
    assert problem.splits.labels == ()
    assert problem.description == "The answer lists all that apply of: account, bug, none."
    untagged = next(row for row in problem.splits.test if int(row.input.split()[1]) % 4 == 3)
    scores = [problem.grader.score_answer(reply, untagged) for reply in ("[]", "None.", "bug", "")]
    assert scores == [1, 1, 0, 0]


SCHEMA = {"type": "object", "properties": {"team": {"type": "string"}}, "required": ["team"]}
RESPONSE_FORMAT = {"type": "json_schema", "json_schema": {"name": "response", "schema": SCHEMA}}


@pytest.mark.parametrize(
    "content",
    [SCHEMA, RESPONSE_FORMAT, {"schema": SCHEMA}, {"type": "json_schema", "schema": SCHEMA}],
    ids=["bare", "chat", "inner", "responses"],
)
def test_a_bare_json_schema_becomes_a_response_format(content, tmp_path):
    path = tmp_path / "schema.json"
    path.write_text(json.dumps(content))
    problem = load_task(ListTask(examples=make_tickets(), response_format=path, json_field="team"))
    assert problem.parameters == {"response_format": RESPONSE_FORMAT}


def test_a_rubric_file_is_identified_by_its_text_and_needs_no_target_column(tmp_path):
    path = write_json_lines(tmp_path / "t.jsonl", [{"text": text} for text, _ in make_tickets()])

    def build_task(name, rubric):
        (tmp_path / name).write_text(rubric)
        return build_file_task(path, target=None, metric="judge", rubric_file=tmp_path / name)

    task = build_task("a.txt", "Be kind.\n")
    problem = load_task(task)
    assert (problem.grader.rubric, problem.has_targets) == ("Be kind.", False)
    assert task.get_identity() == build_task("b.txt", "Be kind.").get_identity()
    assert task.get_identity() != build_task("c.txt", "Be brief.").get_identity()


def test_the_plan_counts_hidden_rows(server, tmp_path):
    workbook = Workbook()
    for row in [("text", "label"), *make_tickets()]:
        workbook.active.append(row)
    workbook.active.row_dimensions[5].hidden = True
    workbook.save(tmp_path / "t.xlsx")
    preview = build_remote_run(server, None, task=build_file_task(tmp_path / "t.xlsx")).preview()
    assert "rows of t.xlsx, which are included: 1." in preview
