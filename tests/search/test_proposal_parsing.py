import pytest

from acing_cli.search.proposal_parsing import parse_proposal

INSTRUCTION = "Name the team that handles the ticket."


@pytest.mark.parametrize(
    "layout",
    [
        "[THINK]Is it short enough?[/THINK]{}",
        "<|channel|>analysis<|message|>Hmm.<|channel|>final<|message|>{}",
        "```\n{}\n```\nIt names the task in one sentence.",
        "The examples are all about routing.\n\n```text\n{}\n```\n\nGood luck!",
        "Voici une version plus claire :\n```markdown\n{}\n```",
    ],
)
def test_reasoning_and_prose_beside_fence_are_dropped(layout):
    assert parse_proposal(layout.format(INSTRUCTION)) == INSTRUCTION


@pytest.mark.parametrize(
    "proposal",
    [
        'Name the team, as in:\n```json\n{"team": "the name of it"}\n```',
        "Reply in this format:\n```\nTEAM\n```",
    ],
)
def test_sample_of_output_format_is_kept(proposal):
    assert parse_proposal(proposal) == proposal


def test_fenced_block_of_user_prompt_is_kept():
    block = "```\nteam name, then the reason\n```"
    assert parse_proposal(f"Reply as:\n{block}", f"Use:\n{block}") == f"Reply as:\n{block}"
