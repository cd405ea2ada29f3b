import csv
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from tasks.helpers import find_example, get_all_examples, load_task, write_json_lines

from acing_cli import AcingError, FileTask, ListTask
from acing_cli.prompts.prompt import Demonstration

SYSTEM = {"role": "system", "content": "Route the ticket."}
TOOLS = [
    {"type": "function", "function": {"name": name, "parameters": {"type": "object"}}}
    for name in ("track", "refund")
]


def make_turns(n):
    return [
        {"role": "user", "content": f"Order {n:03} is late."},
        {"role": "assistant", "content": "Since when?"},
        {"role": "user", "content": 'Since "Monday" {input}.'},
    ]


def make_chat_row(n, system=SYSTEM):
    return {"messages": [system, *make_turns(n), {"role": "assistant", "content": f"team {n % 3}"}]}


def make_tool_row(n):
    function = {"name": "track", "arguments": json.dumps({"order": n})}
    call = {"id": "call_1", "type": "function", "function": function}
    reply = [
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "call_1", "content": "in transit"},
        {"role": "assistant", "content": "It is on its way."},
    ]
    reply = reply if n % 4 else [{"role": "assistant", "content": "You are welcome."}]
    messages = [SYSTEM, {"role": "user", "content": f"Order {n:03}?"}, *reply]
    return {"messages": messages, "tools": TOOLS, "parallel_tool_calls": False}


def render_row(problem, text="007"):
    return problem.template.render_messages(problem.initial_prompt, find_example(problem, text))


def write_csv(path, rows, serialize):
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["id", "messages"])
        writer.writerows([n, serialize(row["messages"])] for n, row in enumerate(rows))
    return path


def write_sharegpt(path, rows):
    names = {"system": "system", "user": "human", "assistant": "gpt"}
    converted = [
        {
            "conversations": [
                {"from": names[m["role"]], "value": m["content"]} for m in r["messages"]
            ]
        }
        for r in rows
    ]
    return write_json_lines(path, converted)


def write_text_parts(path, rows):
    for row in rows:
        row["messages"] = [
            m | {"content": [{"type": "text", "text": m["content"]}], "weight": 1}
            for m in row["messages"]
        ]
    return write_json_lines(path, rows)


def write_parquet(path, rows):
    pq.write_table(pa.Table.from_pylist(rows), path)
    return path


@pytest.mark.parametrize(
    ("name", "write_rows"),
    [
        ("chat.jsonl", write_json_lines),
        ("sharegpt.jsonl", write_sharegpt),
        ("parts.jsonl", write_text_parts),
        ("chat.parquet", write_parquet),
        ("json.csv", lambda path, rows: write_csv(path, rows, json.dumps)),
        ("pandas.csv", lambda path, rows: write_csv(path, rows, repr)),
    ],
)
def test_chat_format_loads_without_column_settings(name, write_rows, tmp_path):
    problem = load_task(
        FileTask(path=write_rows(tmp_path / name, list(map(make_chat_row, range(40)))))
    )
    assert problem.instruction == SYSTEM["content"]
    assert render_row(problem) == [SYSTEM, *make_turns(7)]
    assert find_example(problem, "007").targets == ("team 1",)
    assert problem.splits.labels == ("team 0", "team 1", "team 2")


def test_a_candidate_replaces_the_shared_system_message():
    problem = load_task(ListTask(examples=list(map(make_chat_row, range(40))), instruction="Mine."))
    assert render_row(problem) == [{"role": "system", "content": "Mine."}, *make_turns(7)]
    assert "replaces the system message" in problem.notes[-1]


def test_a_rows_own_system_message_follows_the_prompt_and_keeps_its_split():
    shared = [make_chat_row(n) for n in range(40)]
    other = make_chat_row(99, {"role": "system", "content": "Be curt."})
    before, after = (
        load_task(ListTask(examples=rows, instruction="Mine."))
        for rows in (shared, [*shared, other])
    )
    assert render_row(after)[0] == {"role": "system", "content": "Mine.\n\nRoute the ticket."}
    assert {e.origin for e in before.splits.test} == {
        e.origin for e in after.splits.test if "099" not in e.input
    }


@pytest.mark.parametrize("settings", [{"input": "chat"}, {"messages": "chat"}])
def test_a_column_of_messages_is_sent_as_messages(settings, tmp_path):
    rows = [{"chat": make_turns(n), "target": "late"} for n in range(40)]
    rows[0]["chat"] = "A plain question."
    task = FileTask(path=write_json_lines(tmp_path / "t.jsonl", rows), **settings)
    problem = load_task(task)
    assert render_row(problem) == make_turns(7)
    assert render_row(problem, "plain") == [{"role": "user", "content": "A plain question."}]


def test_pairs_may_hold_messages():
    problem = load_task(ListTask(examples=[(make_turns(n), "late") for n in range(40)]))
    assert render_row(problem) == make_turns(7)


def test_other_input_columns_go_into_the_system_message():
    rows = [{"plan": "pro", "chat": make_turns(n), "target": "late"} for n in range(40)]
    problem = load_task(ListTask(examples=rows, instruction="Route it."))
    system = {"role": "system", "content": "Route it.\n\nplan: pro"}
    assert render_row(problem) == [system, *make_turns(7)]


def test_a_placeholder_gets_a_transcript_and_never_json():
    rows = [{"chat": make_turns(n), "target": "late"} for n in range(40)]
    problem = load_task(ListTask(examples=rows, instruction="Rate:\n{chat}"))
    transcript = 'user: Order 007 is late.\nassistant: Since when?\nuser: Since "Monday" {input}.'
    assert render_row(problem) == [{"role": "user", "content": f"Rate:\n{transcript}"}]


def test_a_list_of_other_objects_stays_json():
    rows = [{"input": [{"role": "admin", "content": n}], "target": "x"} for n in range(40)]
    assert load_task(ListTask(examples=rows)).splits.test[0].messages == ()


def test_a_target_may_be_an_assistant_message():
    completion = [{"role": "assistant", "content": "late"}]
    rows = [{"prompt": make_turns(n), "completion": completion} for n in range(40)]
    problem = load_task(ListTask(examples=rows, target="completion"))
    assert problem.splits.test[0].targets == ("late",)


def test_without_targets_the_recorded_answer_is_dropped():
    rows = list(map(make_chat_row, range(40)))
    problem = load_task(ListTask(examples=rows, target=None, metric="judge", rubric="Be kind."))
    assert render_row(problem) == [SYSTEM, *make_turns(7)]
    assert (problem.splits.test[0].targets, problem.splits.labels) == (("",), ())


@pytest.mark.parametrize("write_rows", [write_json_lines, write_parquet])
def test_tool_calls_are_targets_and_each_row_brings_its_tools(write_rows, tmp_path):
    path = tmp_path / ("t.jsonl" if write_rows is write_json_lines else "t.parquet")
    problem = load_task(FileTask(path=write_rows(path, list(map(make_tool_row, range(40))))))
    example = find_example(problem, "007")
    assert json.loads(example.targets[0]) == [{"name": "track", "arguments": {"order": 7}}]
    assert find_example(problem, "008").targets == ("You are welcome.",)
    assert render_row(problem) == [SYSTEM, {"role": "user", "content": "Order 007?"}]
    assert problem.get_parameters(example) == {"tools": TOOLS, "parallel_tool_calls": False}
    assert problem.splits.labels == ()


def test_a_tool_call_is_demonstrated_as_a_call():
    problem = load_task(ListTask(examples=list(map(make_tool_row, range(40)))))
    shown = Demonstration.from_example(find_example(problem, "007"))
    prompt = problem.initial_prompt.with_demonstrations([shown], "turns")
    messages = problem.template.render_messages(prompt, find_example(problem, "009"))
    assert [m["role"] for m in messages] == [
        *("system", "user", "assistant", "tool", "assistant", "user")
    ]
    [call] = messages[2]["tool_calls"]
    assert call["function"] == {"name": "track", "arguments": '{"order": 7}'}
    assert messages[3]["tool_call_id"] == call["id"]


def test_a_judge_grades_the_final_answer_after_the_tool_results():
    problem = load_task(ListTask(examples=list(map(make_tool_row, range(40))), metric="judge"))
    assert find_example(problem, "007").targets == ("It is on its way.",)
    assert [m["role"] for m in render_row(problem)] == ["system", "user", "assistant", "tool"]


@pytest.mark.parametrize(
    "definition",
    [
        TOOLS,
        {"tools": TOOLS},
        [tool["function"] for tool in TOOLS],
        [{"type": "function", **tool["function"]} for tool in TOOLS],
        [{"name": name, "input_schema": {"type": "object"}} for name in ("track", "refund")],
    ],
    ids=["chat", "wrapped", "bare", "responses", "anthropic"],
)
def test_a_tools_file_is_converted_to_the_chat_format(definition, tmp_path):
    (tmp_path / "tools.json").write_text("\ufeff" + json.dumps(definition))
    rows = [(f"Order {n}?", "track") for n in range(40)]
    problem = load_task(ListTask(examples=rows, tools_file=tmp_path / "tools.json"))
    assert problem.get_parameters(problem.splits.test[0]) == {"tools": TOOLS}


@pytest.mark.parametrize(
    ("content", "expected"),
    [("[", "is not JSON"), ("[]", "non-empty list"), ("[{}]", "tool 1 has no name")],
)
def test_an_invalid_tools_file_is_rejected(content, expected, tmp_path):
    (tmp_path / "tools.json").write_text(content)
    with pytest.raises(AcingError, match=rf"task\.tools_file.*{expected}"):
        load_task(ListTask(examples=[("a", "b")], tools_file=tmp_path / "tools.json"))


@pytest.mark.parametrize(
    ("messages", "expected"),
    [
        (make_turns(0), "does not end with an assistant's answer"),
        ([{"role": "agent", "content": "Hi"}], "message 1 needs a `role`"),
        ([{"role": "user", "content": [{"type": "image_url"}]}], "type 'image_url'"),
        ('[{"role": "user", "content": "cut', "not valid JSON"),
        ([SYSTEM], "is empty"),
    ],
)
def test_an_invalid_conversation_is_named_by_row(messages, expected, tmp_path):
    rows = [*map(make_chat_row, range(40)), {"messages": messages}]
    with pytest.raises(AcingError, match=f"row 41, column 'messages'.*{expected}"):
        load_task(FileTask(path=write_json_lines(tmp_path / "t.jsonl", rows)))


def test_a_missing_target_column_is_still_reported_for_plain_text(tmp_path):
    path = write_json_lines(tmp_path / "t.jsonl", [{"input": "a", "targets": "b"}])
    with pytest.raises(AcingError, match=r"no column 'target'\. Did you mean 'targets'"):
        load_task(FileTask(path=path))


def test_a_shift_changes_user_messages_and_the_row():
    problem = load_task(
        ListTask(examples=list(map(make_chat_row, range(40))), shifts=["uppercase"])
    )
    shifted = problem.shifted_tests["uppercase"][0]
    for messages in (shifted.messages, shifted.row["messages"][1:]):
        assert [m["content"].isupper() for m in messages[:3]] == [True, False, True]
    assert not any(e.row["messages"][1]["content"].isupper() for e in get_all_examples(problem))
