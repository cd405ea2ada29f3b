"""Removal of the reasoning that some servers leave at the start of a reply."""

import re

# Special tokens of reasoning models. A chat template can emit the opening one itself, so the
# closing one ends the reasoning even where the reply lacks the opening one.
_MODEL_DELIMITERS = [
    ("<think>", "</think>"),  # DeepSeek, Qwen, GLM, SmolLM3
    ("[THINK]", "[/THINK]"),  # Mistral
    ("◁think▷", "◁/think▷"),  # Kimi
    ("<thinking>", "</thinking>"),
    ("<|think|>", "<|/think|>"),
    ("<mm:think>", "</mm:think>"),
    ("<|inner_prefix|>", "<|inner_suffix|>"),
    ("<seed:think>", "</seed:think>"),  # Seed-OSS
    ("<|START_THINKING|>", "<|END_THINKING|>"),  # Cohere
    ("<|begin_of_thought|>", "<|end_of_thought|>"),
    ("<|channel>thought", "<channel|>"),  # Gemma
    ("<|channel|>analysis<|message|>", "<|channel|>final<|message|>"),  # gpt-oss
]
# Delimiters that also occur in ordinary text. They count only at the start of a reply.
_TEXT_DELIMITERS = [
    *(
        (f"<{tag}>", f"</{tag}>")
        for tag in ("thought", "thoughts", "reason", "reasoning", "reflection", "scratchpad")
    ),
    ("[THINKING]", "[/THINKING]"),
    ("Here is my thought process:", "Here is my response:"),  # Granite
]
_LEADING_BLOCK = re.compile(
    r"(?:\s*(?:<\|start\|>assistant)?(?:"
    + "|".join(
        rf"{re.escape(opening)}.*?(?:{re.escape(closing)}|\Z)"
        for opening, closing in (*_MODEL_DELIMITERS, *_TEXT_DELIMITERS)
    )
    + "))++",
    re.DOTALL | re.IGNORECASE,
)
_RESPONSE_TOKEN = re.compile(
    r"\A(?:<\|(?:START_(?:RESPONSE|TEXT)|begin_of_solution|channel\|>final<\|message)\|>)"
    r"|<\|(?:END_(?:RESPONSE|TEXT)|end_of_solution|return|end|im_end|eot_id|endoftext)\|>\Z"
    r"|<end_of_turn>\Z"
)


def strip_reasoning(reply: str) -> str:
    """Return `reply` without its leading reasoning. Unfinished reasoning leaves ""."""
    if block := _LEADING_BLOCK.match(reply):
        reply = reply[block.end() :]
    else:
        for opening, closing in _MODEL_DELIMITERS:
            reasoning, separator, answer = reply.partition(closing)
            if separator and opening not in reasoning:
                reply = answer
                break
    return _RESPONSE_TOKEN.sub("", reply.strip()).strip()
