"""EvoPrompt's operators as prompts. The steps are the paper's; the wording is acing's.

The text is part of stored request keys, so a change to it needs a new `Evoprompt.revision`.
"""

_OUTPUT_FORMAT = "Give the final prompt between <prompt> and </prompt>."


def build_paraphrase_prompt(prompt: str) -> str:
    """Return the prompt that asks for a paraphrase."""
    return f"Reword this prompt without changing its meaning. {_OUTPUT_FORMAT}\n\nPrompt: {prompt}"


def build_genetic_prompt(first: str, second: str) -> str:
    """Return the prompt for a crossover of two parents, followed by a mutation."""
    return f"""Make a new prompt in two steps, as in the example.
1. Cross over: combine parts of the two prompts.
2. Mutate: change some of the result's words. {_OUTPUT_FORMAT}

Example:
Prompt 1: Rewrite the text in simpler words.
Prompt 2: Shorten this passage so that a child can follow it.
1. Cross over: Rewrite this passage in simpler words so that a child can follow it.
2. <prompt>Retell this passage in plain words that a young reader will understand.</prompt>

Now yours:
Prompt 1: {first}
Prompt 2: {second}"""


def build_differential_prompt(first: str, second: str, best: str, member: str) -> str:
    """Return the prompt that adds the mutated difference to `best`, and crosses in `member`."""
    return f"""Make a new prompt in four steps, as in the example.
1. List where Prompt 1 and Prompt 2 differ.
2. Mutate those parts.
3. Merge the mutated parts into the best prompt.
4. Cross the result with the basic prompt. {_OUTPUT_FORMAT}

Example:
Prompt 1: Rewrite the text in simpler words.
Prompt 2: Rewrite the text for a child.
Best prompt: Shorten this passage and keep its meaning.
Basic prompt: Make the sentence easier to read.
1. "in simpler words" and "for a child"
2. "in plain language" and "for a young reader"
3. Shorten this passage in plain language for a young reader, and keep its meaning.
4. <prompt>Make this passage easier for a young reader, in plain language.</prompt>

Now yours:
Prompt 1: {first}
Prompt 2: {second}
Best prompt: {best}
Basic prompt: {member}"""
