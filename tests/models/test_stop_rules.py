import pytest

from acing_cli.models.stop_rules import FirstSentence, ReleasedEnding


@pytest.mark.parametrize(
    ("continuation", "instruction"),
    [
        (" find the opposite. Then", "Find the opposite."),
        (" round 3.14 to 3. Then", "Round 3.14 to 3."),
        (" name a pet, e.g. a cat. Then", "Name a pet, e.g. a cat."),
        (" add '?' or '.' to it. Then", "Add '?' or '.' to it."),
        (" find words that start with 'a'. Then", "Find words that start with 'a'."),
        (" pick A or B. Then", "Pick A or B."),
        (' "Reverse the word." Then', "Reverse the word."),
        (":\n\n1. Read the word\n2. Then", "Read the word"),
        (" ...\nThen", ""),
    ],
)
def test_an_instruction_is_the_first_sentence_however_the_text_arrives(continuation, instruction):
    stop_rule = FirstSentence()
    prefixes = (continuation[:end] for end in range(len(continuation) + 1))
    assert (
        stop_rule.extract_instruction(next(filter(stop_rule.is_reached, prefixes))) == instruction
    )
    assert stop_rule.extract_instruction(continuation) == instruction


def test_the_released_ending_keeps_the_lead_in_and_cuts_at_any_stop():
    assert (
        ReleasedEnding().extract_instruction(" round 3.14 up") == "The instruction was to round 3"
    )
