"""The requests that `race` sends to the decoder."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from acing_cli.core.text import clip_text, count_bytes
from acing_cli.datasets.example import Example
from acing_cli.evaluation.outcome import Outcome
from acing_cli.prompts.constraints import InstructionConstraints
from acing_cli.prompts.prompt import Prompt
from acing_cli.search.environment import Environment
from acing_cli.search.proposal_prompts import (
    BYTES_PER_WORD,
    KEEP_LANGUAGE,
    NOTE_BYTES,
    RUBRIC_BYTES,
    describe_required_parts,
    describe_task,
)

HEADING_LABEL_BYTES = 40
MAX_LISTED_BYTES = 500

# Solved cases show a small model what kind of sentence is expected. None is a benchmark task.
SOLVED_CASES = {
    "Name the capital of the country.": "Peru => Lima\nKenya => Nairobi\nNorway => Oslo",
    "Is this message spam or not spam?": (
        "WIN A FREE PHONE, click now => spam\nLunch at one tomorrow? => not spam"
    ),
    "Which colour does the sentence mention?": (
        "The red van stopped at the gate. => red\nShe wore a long green coat. => green"
    ),
    "Write the past tense of the verb.": "swim => swam\nbring => brought\ngo => went",
}

ScoredRow = tuple[Example, Outcome]


@dataclass(frozen=True)
class RequestContext:
    """What every reflection request says about the task."""

    description: str
    labels: Sequence[str]
    rubric: str
    constraints: Mapping[str, InstructionConstraints]
    example_bytes: int  # of all the examples in one request

    @classmethod
    def from_environment(cls, env: Environment) -> Self:
        """Return the context of the task that `env` searches."""
        labels = () if env.spec.requires_reasoning else env.labels
        return cls(
            env.description,
            labels,
            env.spec.rubric,
            env.spec.constraints_by_component,
            env.spec.example_bytes,
        )


def build_edit_request(
    context: RequestContext,
    prompt: Prompt,
    component: str,
    failures: Sequence[ScoredRow],
    contrasts: Sequence[ScoredRow] = (),
) -> str:
    """Return the request for small, independent edits of `component` that fix `failures`."""
    free_bytes = context.constraints[component].max_bytes - count_bytes(prompt.texts[component])
    return _join_paragraphs(
        *_describe_evidence(context, prompt, component, failures, contrasts),
        "Find the cause of each kind of failure, and fix it with a small change to the "
        "instruction. State general rules that also hold for new inputs, in the words that such "
        "inputs use; do not copy the examples. Correct a wrong passage instead of contradicting "
        "it. Skip an example whose right answer looks mistaken. Each change is tested alone, so "
        f"it must not depend on another. Add at most {max(free_bytes // BYTES_PER_WORD, 0)} "
        f"words in all. {KEEP_LANGUAGE}",
        "Give each change as\n<old>a passage, copied exactly</old>\n<new>what replaces it</new>\n"
        "To add a rule at the end, leave <old></old> empty.",
    )


def build_revision_request(
    context: RequestContext, prompt: Prompt, failures: Sequence[ScoredRow]
) -> str:
    """Return the request for a new primary instruction that fixes `failures`."""
    component = prompt.components[0][0]
    return _join_paragraphs(
        *_describe_evidence(context, prompt, component, failures, ()),
        "Write a better instruction, which leads to the right answers for these and for new "
        f"inputs. Do not copy the examples. Use at most "
        f"{context.constraints[component].max_bytes // BYTES_PER_WORD} words. {KEEP_LANGUAGE} "
        "Reply with the new instruction alone.",
    )


def build_rephrasing_request(instruction: str, briefing: str) -> str:
    """Return the request for a paraphrase of a short instruction."""
    return _join_paragraphs(
        _quote_instruction(instruction),
        briefing,
        f"Say the same in other words, as one short and direct command. {KEEP_LANGUAGE} "
        "Reply with the new instruction alone.",
    )


def build_shortening_request(text: str, constraints: InstructionConstraints, share: float) -> str:
    """Return the request for a version of `text` with about `share` of its length."""
    return _join_paragraphs(
        _quote_instruction(text),
        describe_required_parts(constraints),
        f"Shorten it to about {share:.0%} of its length. Merge rules that overlap, and delete "
        "repetition and filler. Keep every distinction that changes an answer, and the format of "
        f"the answer. {KEEP_LANGUAGE} Reply with the whole new instruction between <prompt> and "
        "</prompt>.",
    )


def build_analogy_text(exemplars: Sequence[Example], description: str) -> str:
    """Return a text that a local decoder continues with the instruction for `exemplars`."""
    pairs = [
        f"{_flatten_text(example.input, 400)} => {_flatten_text(example.targets[0], 200)}"
        for example in exemplars[:8]
    ]
    return _join_paragraphs(
        "Each list of examples was made by following one short instruction.",
        *(f"{rows}\nInstruction: {instruction}" for instruction, rows in SOLVED_CASES.items()),
        "\n".join(filter(None, [_flatten_text(description, NOTE_BYTES), *pairs, "Instruction:"])),
    )


def build_paraphrase_list(instructions: Sequence[str]) -> str:
    """Return a list, with the first instruction last, that a local decoder continues."""
    items = "".join(f"- {_flatten_text(text, MAX_LISTED_BYTES)}\n" for text in instructions[::-1])
    return f"Ways to give the same instruction, each in different words:\n{items}-"


def _describe_evidence(
    context: RequestContext,
    prompt: Prompt,
    component: str,
    failures: Sequence[ScoredRow],
    contrasts: Sequence[ScoredRow],
) -> list[str]:
    paragraphs = [_quote_instruction(prompt.texts[component])]
    if len(prompt.components) > 1:
        paragraphs.append(
            f'It is the part "{component}" of a system. Change only what this part can fix. '
            "The other parts are:"
        )
        paragraphs += [
            f'<part name="{name}">\n{text}\n</part>'
            for name, text in prompt.components
            if name != component
        ]
    paragraphs += describe_task(context.description, context.labels)
    if context.rubric:
        paragraphs.append(f"A judge grades replies by: {clip_text(context.rubric, RUBRIC_BYTES)}")
    row_bytes = context.example_bytes // max(len(failures) + len(contrasts), 1)
    rows_by_confusion: dict[str, list[str]] = {}
    for example, outcome in failures:
        heading = "It got these wrong:"
        if outcome.expected_label is not None and outcome.predicted_label is not None:
            labels = (
                clip_text(label, HEADING_LABEL_BYTES)
                for label in (outcome.predicted_label, outcome.expected_label)
            )
            heading = 'It answered "{}" where "{}" is right:'.format(*labels)
        rows_by_confusion.setdefault(heading, []).append(_format_row(example, outcome, row_bytes))
    for heading, rows in rows_by_confusion.items():
        paragraphs += [heading, *rows]
    if contrasts:
        paragraphs.append("It got these similar ones right, and must continue to:")
        paragraphs += [_format_row(example, None, row_bytes) for example, _ in contrasts]
    return [*paragraphs, describe_required_parts(context.constraints[component])]


def _format_row(example: Example, outcome: Outcome | None, max_bytes: int) -> str:
    """Return one line for each field. Fields share `max_bytes`, so a long one hides no other."""
    fields = list(example.columns.items()) if len(example.columns) > 1 else []
    fields = [(f"Input ({name})", text) for name, text in fields] or [("Input", example.input)]
    if outcome:
        remark = "" if outcome.answer or outcome.error else "\n(No answer could be read from it.)"
        fields += [
            ("Trace", outcome.trace),
            ("Its reply", (outcome.reply.strip() + remark).strip()),
            ("Right answer", example.targets[0]),
            ("Score", f"{outcome.score:.2f} of 1" if outcome.score else ""),
            ("Feedback", outcome.feedback or outcome.error),
        ]
    else:
        fields.append(("Answer", example.targets[0]))
    fields = [(name, text) for name, text in fields if text]
    remaining_bytes = max_bytes - sum(count_bytes(name) + 3 for name, _ in fields) - 2
    lines = [""] * len(fields)
    by_size = sorted(range(len(fields)), key=lambda index: count_bytes(fields[index][1]))
    for rank, index in enumerate(by_size):
        name, text = fields[index]
        text = _clip_middle(text, max(remaining_bytes // (len(fields) - rank), 16))
        remaining_bytes -= count_bytes(text)
        lines[index] = f"{name}: {text}"
    return clip_text("\n".join(lines), max_bytes - 2)


def _clip_middle(text: str, max_bytes: int) -> str:
    """Keep the end too: it holds a conversation's last turn, or the answer after reasoning."""
    if count_bytes(text) <= max_bytes:
        return text
    tail = text.encode()[-(max_bytes // 2) :].decode(errors="ignore")
    return clip_text(text, max_bytes - max_bytes // 2) + tail


def _quote_instruction(text: str) -> str:
    return f"A language model was given this instruction:\n<current>\n{text}\n</current>"


def _flatten_text(text: str, max_bytes: int) -> str:
    return clip_text(" ".join(text.split()), max_bytes)


def _join_paragraphs(*paragraphs: str) -> str:
    return "\n\n".join(filter(None, paragraphs))
