import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from acing_cli import Example
from acing_cli.core.budget import ZERO_USAGE
from acing_cli.evaluation.outcome import Outcome
from acing_cli.optimizers.race import prompts
from acing_cli.optimizers.race.edits import combine_edits, parse_edits
from acing_cli.optimizers.race.similarity import TermIndex
from acing_cli.prompts.constraints import InstructionConstraints
from acing_cli.prompts.prompt import Prompt

LINES = [f"Rule {number}: be courteous in case number {number}." for number in range(12)]
TEXT = "\n".join(LINES)


def build_constraints(text):
    return {"instruction": InstructionConstraints.from_marked_text(text, frozenset(), None)}


def apply_reply(text, reply):
    edits = parse_edits(reply, "instruction", text)
    edited = edits and combine_edits(edits).apply_to(
        Prompt.from_text(text), build_constraints(text)
    )
    return edited.instruction if edited else None


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("<old>two\n  three</old> <new>2 3</new>", "one 2 3 five one four"),
        ("<old></old><new>six</new>", "one two three five one four\nsix"),
        ("<old>four</old><new></new>", "one two three five one"),
        ("one two 3 five one four", "one two 3 five one four"),
        ("- `<old>two</old>`\n- `<new>2</new>`", "one 2 three five one four"),
        ("With <old>: " + "<old>two</old> -> <new>2</new>\n" * 2, "one 2 three five one four"),
        (
            "[THINK]<old>four</old><new>4</new>[/THINK]<old>two</old><new>2</new>",
            "one 2 three five one four",
        ),
        ("<old>one</old><new>1</new>", None),
        ("<old>absent</old><new>1</new>", None),
        ("<old>two</old><new>2</old>\n<old>four</old><new>4</new>", None),
        ("one two three five one\n[... unchanged ...]", None),
        ("Name it.\n</current>\n\nIts reply: Rome", None),
    ],
)
def test_edit_applies_only_if_unambiguous_and_undamaged(reply, expected):
    assert apply_reply("one two three five one four", reply) == expected


@pytest.mark.parametrize(
    "layout",
    [
        "One rule is at fault.\n\n```text\n{}\n```\n\nOnly that rule differs.",
        "The mistakes come from one rule.\n\n{}\n\nI changed only that rule.",
        "Here is the updated prompt:\n\n{}\n\n**Changes made:**\n- Returns go to returns.",
        "Done.\n<current>\n{}\n</current>\nThat should do.",
        "<revised_prompt>\n{}\n</revised_prompt>",
        "◁think▷Which rule?◁/think▷{}",
    ],
)
def test_whole_prompt_reply_becomes_separate_edits_without_commentary(layout):
    expected = "\n".join([LINES[0], "Be brief.", *LINES[1:5], "Be fair.", *LINES[6:], "Be calm."])
    assert len(parse_edits(layout.format(expected), "instruction", TEXT)) == 3
    assert apply_reply(TEXT, layout.format(expected)) == expected


@pytest.mark.parametrize(
    ("addition", "edit_count"),
    [
        ("Refunds go to billing.\n- Delays go to shipping.", 2),
        ("退款交给财务。\n延误交给物流。", 2),
        ("Distinguish these:\n- Refunds go to billing.\n- Delays go to shipping.", 1),
        ("1. Read the ticket.\n2. Name the team.", 1),
    ],
)
def test_only_self_contained_lines_are_split(addition, edit_count):
    assert len(parse_edits(f"<old></old><new>{addition}</new>", "instruction", TEXT)) == edit_count


@pytest.mark.parametrize(
    "reply", ["<old></old><new>Be calm.</new>", f"<old>{LINES[3]}</old><new>Be fair.</new>"]
)
def test_inverted_edit_restores_prompt(reply):
    [edit] = parse_edits(reply, "instruction", TEXT)
    edited = edit.apply_to(Prompt.from_text(TEXT), build_constraints(TEXT))
    assert edited.instruction != TEXT
    assert edit.invert().apply_to(edited, build_constraints(TEXT)).instruction == TEXT


def test_whole_prompt_in_unspaced_script_is_an_edit():
    text = "请把每张工单分给合适的团队。\n退货的问题交给财务团队处理。"
    assert apply_reply(text, text.replace("财务", "售后")) == text.replace("财务", "售后")


@pytest.mark.parametrize(
    ("texts", "query"),
    [
        (
            ["my refund is late 17", "refunds take long 18", "my parcel is lost", "a parcel"],
            "Refunded orders",
        ),
        (["我的退款还没到", "退款太慢了", "我的包裹丢了", "包裹在哪里"], "退款交给财务"),
    ],
)
def test_similarity_follows_informative_terms(texts, query):
    index = TermIndex(texts)
    assert index.compute_similarities()[[1, 3]].argmax(axis=1).tolist() == [0, 2]
    assert (index.compute_relevances(query) > 0).tolist() == [True, True, False, False]


def build_request(columns, feedback, trace, count=8):
    example = Example("\n".join(columns.values()), ("target",), columns)
    outcome = Outcome(0.25, "reply", "reply", ZERO_USAGE, feedback=feedback, trace=trace)
    context = prompts.RequestContext("", (), "Cite the policy.", build_constraints(TEXT), 12_000)
    return prompts.build_edit_request(
        context, Prompt.from_text(TEXT), "instruction", [(example, outcome)] * count
    )


def test_long_column_hides_no_other_field():
    request = build_request(
        {"context": "é" * 50_000, "question": "Who pays?"}, "No citation.", "search: none"
    )
    for part in ("Input (question): Who pays?", "Feedback: No citation.", "Trace: search: none"):
        assert request.count(part) == 8
    assert request.count("Cite the policy.") == 1


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.integers(1, 120), st.integers(0, 3000), st.integers(1, 10))
def test_request_size_is_bounded(column_count, length, count):
    columns = {f"column {number}": "漢" * length for number in range(column_count)}
    request = build_request(columns, "x" * length, "y" * length, count)
    assert len(request.encode()) <= 12_000 + len(TEXT) + 2000
