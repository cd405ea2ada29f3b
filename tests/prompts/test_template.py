import json
import random

import pytest
from support import make_tickets
from tasks.helpers import build_file_task, find_example, load_task, write_json_lines

from acing_cli import AcingError, ListTask
from acing_cli.prompts.prompt import Demonstration, Prompt

SHOWN = [Demonstration("a {input}", "x {instruction}"), Demonstration("b", "y")]
INLINE = "Input: a {input}\nOutput: x {instruction}\n\nInput: b\nOutput: y"
ROW = "Please help with ticket 7 today"


def render_prompt(demo_layout=None, **settings):
    problem = load_task(ListTask(examples=make_tickets(30), **settings))
    prompt = problem.initial_prompt.with_demonstrations(SHOWN if demo_layout else [], demo_layout)
    messages = problem.template.render_messages(prompt, find_example(problem, ROW))
    return [(message["role"], message["content"]) for message in messages]


def test_a_prompt_is_a_value_that_survives_json():
    shown = Demonstration("a", "x", (("body", "b"), ("subject", "s")))
    prompt = Prompt.from_components({"z": "1", "a": "2"}).with_demonstrations([shown], "turns")
    restored = Prompt.from_record(json.loads(json.dumps(prompt.to_record(), sort_keys=True)))
    assert {prompt: 1}[restored] == 1
    assert prompt.with_demonstrations([]) == Prompt.from_components({"z": "1", "a": "2"})
    with pytest.raises(AcingError, match="no component 'b'"):
        prompt.with_component("b", "3")


@pytest.mark.parametrize(
    ("instruction", "expected"),
    [
        ("Route it.", f"Route it.\n\n{INLINE}\n\nInput: {ROW}\nOutput:"),
        ("", f"{INLINE}\n\nInput: {ROW}\nOutput:"),
        ("Route it.\n<t>\n{input}\n</t>", f"Route it.\n\n{INLINE}\n\n<t>\n{ROW}\n</t>"),
    ],
)
def test_inline_demonstrations_precede_the_input_and_keep_their_braces(instruction, expected):
    assert render_prompt("inline", instruction=instruction) == [("user", expected)]


def test_turns_have_the_instruction_once():
    assert render_prompt("turns", instruction="Route it.\n\nBe brief.") == [
        ("user", "Route it.\n\nBe brief.\n\nInput: a {input}\nOutput:"),
        ("assistant", "x {instruction}"),
        ("user", "Input: b\nOutput:"),
        ("assistant", "y"),
        ("user", f"Input: {ROW}\nOutput:"),
    ]
    assert render_prompt("turns", instruction="Route it.", instruction_role="system") == [
        ("system", "Route it."),
        ("user", "a {input}"),
        ("assistant", "x {instruction}"),
        ("user", "b"),
        ("assistant", "y"),
        ("user", ROW),
    ]


def test_turns_repeat_the_block_around_the_input_but_not_a_long_paragraph():
    enclosed = render_prompt("turns", instruction="Route it.\n\n<t>\n{input}\n</t>")
    assert enclosed[-1] == ("user", f"<t>\n{ROW}\n</t>")
    long_paragraph = render_prompt("turns", instruction="Hi.\n\n" + "Rule.\n" * 30 + "T: {input}")
    assert long_paragraph[-1] == ("user", f"T: {ROW}")


@pytest.mark.parametrize("demo_layout", ["inline", "turns"])
@pytest.mark.parametrize("instruction_role", ["user", "system"])
def test_only_the_end_of_a_request_depends_on_the_row(demo_layout, instruction_role):
    task = ListTask(examples=make_tickets(30), instruction="Go.", instruction_role=instruction_role)
    problem = load_task(task)
    prompt = problem.initial_prompt.with_demonstrations(SHOWN, demo_layout)
    exported = json.dumps(problem.template.render_for_export(prompt))
    prefix, _, suffix = exported.rpartition("{input}")
    assert suffix in ('"}]', '\\nOutput:"}]')
    for example in problem.splits.test:
        rendered = json.dumps(problem.template.render_messages(prompt, example))
        assert rendered == prefix + example.input + suffix


def test_components_fill_their_placeholders_or_else_the_instruction():
    components = {"role": "You route.", "rules": "Be brief.", "Format": "One word."}
    assert render_prompt(components=components, component="rules") == [
        ("user", f"You route.\n\nBe brief.\n\nOne word.\n\nInput: {ROW}\nOutput:")
    ]
    placed = {"system": "{role}", "template": "{instruction}\n{input}\n{format}"}
    assert render_prompt(components=components, **placed) == [
        ("system", "You route."),
        ("user", f"Be brief.\n{ROW}\nOne word."),
    ]
    assert render_prompt(components={"role": "You route."}, system="{role}") == [
        ("system", "You route."),
        ("user", ROW),
    ]


def test_text_replaces_the_named_component_and_a_program_gets_all():
    components = {"rewrite": "Rewrite {input}.", "answer": "<keep>Cite.</keep> Answer."}
    problem = load_task(
        ListTask(examples=make_tickets(30), components=components, component="answer")
    )
    prompt = problem.apply_constraints(problem.to_prompt("Reply.")).with_demonstrations(
        SHOWN, "turns"
    )
    assert problem.template.render_components(prompt) == {
        "answer": f"Cite.\n\nReply.\n\n{INLINE}",
        "rewrite": "Rewrite {input}.",
    }
    assert problem.apply_constraints(prompt.with_component("rewrite", "x" * 700)) is None
    assert problem.with_default_growth(900).apply_constraints(
        prompt.with_component("rewrite", "x" * 700)
    )


def test_component_files_are_identified_by_their_text(tmp_path):
    path = write_json_lines(
        tmp_path / "t.jsonl", [{"text": t, "label": a} for t, a in make_tickets()]
    )

    def get_identity(name, text):
        (tmp_path / name).write_text(text)
        task = build_file_task(path, instruction="Go.", components={"rules": str(tmp_path / name)})
        return task.get_identity(), load_task(task).get_identity()

    assert get_identity("a.txt", "One.") == get_identity("b.txt", "One.\r\n")
    assert get_identity("a.txt", "One.") != get_identity("a.txt", "Two.")


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"components": {"a": "1"}, "component": "b"}, r"task\.component is 'b'"),
        ({"components": {"instruction": "1"}, "instruction": "2"}, "not both"),
        ({"components": {"input": "1"}, "template": "{input}"}, "both a component and an input"),
        ({"components": {"a": "1", "b": "2"}, "template": "{a} {input}"}, "must be in one of"),
        ({"components": {"a": "<keep>1"}}, r"task\.components\.a: each <keep>"),
    ],
)
def test_invalid_components_are_rejected(settings, expected):
    with pytest.raises(AcingError, match=expected):
        render_prompt(**settings)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(
    "settings", [{}, {"instruction_role": "system"}, {"template": "{instruction}{a}{b}"}]
)
def test_the_longest_prompt_bounds_every_candidate(settings, seed):
    def count_request_bytes(prompt):
        messages = problem.template.render_messages(prompt, problem.splits.test[0])
        return sum(len(message["content"].encode()) + 8 for message in messages)

    rng = random.Random(seed)
    rows = [{"a": f"{n}é" * rng.randint(1, 9), "b": "b", "target": "t"} for n in range(12)]
    problem = load_task(ListTask(examples=rows, **settings), seed)
    examples = [*problem.splits.exemplars, *problem.splits.validation]
    shown = [Demonstration.from_example(example, "r" * 50) for example in examples]
    limit = count_request_bytes(problem.build_longest_prompt(len(shown), reply_bytes=50))
    for demo_layout in ("inline", "turns"):
        candidate = problem.to_prompt("x" * 600).with_demonstrations(shown, demo_layout)
        assert count_request_bytes(candidate) <= limit
