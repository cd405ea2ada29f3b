import pytest

from acing_cli.search.proposal_parsing import parse_proposal


@pytest.mark.parametrize(
    "reply",
    [
        "Name the team.",
        '"Name the team."',
        "```text\nName the team.\n```",
        "Sure! Here is the instruction:\n\nName the team.",
        "**Instruction:** Name the team.",
        "<think>maybe <prompt>x</prompt></think>I suggest <prompt>Name the team.</prompt> Enjoy",
        "The instruction was to name the team.",
        '"Name the team."\n\nThis instruction ensures one label. Let me know if you want changes!',
        "**Revised instruction:**\nName the team.\n\n(Word count: 3)",
        "### Instruction\nName the team.",
        "Okay, here's a better instruction:\n\nName the team.",
        'Here’s a revised instruction: "Name the team."\n\nIt is shorter.',
        "Here are three options:\n1. Name the team.\n2. Route it.\n3. Say who.",
        "It erred.\n\nHere is the corrected instruction:\n\n```\nName the team.\n```\n\nGood luck.",
    ],
)
def test_proposals_are_read_leniently(reply):
    assert parse_proposal(reply) == "Name the team."


@pytest.mark.parametrize(
    "text",
    [
        "Here is a customer review. Classify its sentiment as one of:\n- positive\n- negative",
        "Reply like this:\n```json\n{}\n```\n\nThis is the only format.",
        '"Billing" is for money.\n\nName the team.',
        "You route tickets.\n\n## Instruction\nName the team.",
    ],
)
def test_an_instructions_own_lines_are_not_parsed_as_commentary(text):
    assert parse_proposal(text) == text


def test_tags_that_belong_to_a_proposal_stay_in_it():
    structured = "<role>Router</role>\n<instruction>Name the team.</instruction>"
    assert parse_proposal(structured, original="<instruction>Route.</instruction>") == structured
    assert parse_proposal("Reason in <think></think> tags.") == "Reason in <think></think> tags."
    assert parse_proposal("Hmm.</think>Name the team.") == "Name the team."
