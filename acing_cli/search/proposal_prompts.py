"""Prompts for decoders, each of bounded size. Their text is part of stored request keys."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from acing_cli.core.errors import AcingError
from acing_cli.core.hashing import derive_rng
from acing_cli.core.normalization import normalize_answer
from acing_cli.core.text import clip_text, count_bytes
from acing_cli.datasets.example import Example
from acing_cli.models.base import ChatModel, Request
from acing_cli.models.stop_rules import LEAD_IN
from acing_cli.prompts import prompt
from acing_cli.prompts.constraints import InstructionConstraints
from acing_cli.tasks.problem import Problem

NOTE_BYTES = 2000  # of a description or a list of labels, and of an optimiser's own wording
EXAMPLES_BYTES = 5000  # of quoted examples, unless `Rewriting.example_count` sizes them
MAX_EXAMPLES_BYTES = 12_000
LABEL_OUTCOME_BYTES = 300  # of the reply and feedback beside one example, in classification
OUTCOME_BYTES = 1000
RUBRIC_BYTES = 3000
BYTES_PER_TOKEN = 3  # an underestimate, so that an instruction at its limit is not truncated
BYTES_PER_WORD = 8
MAX_DRAFTS = 3  # instructions in one reply: each of EvoPrompt's steps writes one
KEEP_LANGUAGE = "Write in the same language as the current instruction."


@dataclass(frozen=True)
class Rewriting:
    """How an optimiser's own prompts to the decoder are sent, and how large they may be."""

    max_tokens: int
    temperature: float
    shows_validation: bool = False  # whether they may quote examples from `env.example`
    most_instructions: int = 4  # how many instructions one prompt may quote
    example_count: int | None = None  # how many it quotes, with their replies and feedback
    keeps_language: bool = False  # whether `env.sample` asks for the user's prompt's language

    def get_example_bytes(self, problem: Problem) -> int:
        """Return how many bytes of one prompt may be quoted examples."""
        if not self.example_count:
            return EXAMPLES_BYTES
        sample = problem.splits.validation[:100]
        row_bytes = sum(count_bytes(each.input + each.targets[0]) for each in sample) // max(
            len(sample), 1
        )
        is_plain = problem.splits.labels and not (
            problem.has_user_metric or problem.grader.is_judged
        )
        outcome_bytes = (
            LABEL_OUTCOME_BYTES
            if is_plain and len(problem.initial_prompt.components) == 1
            else OUTCOME_BYTES
        )
        return min(self.example_count * (2 * row_bytes + outcome_bytes), MAX_EXAMPLES_BYTES)

    def get_max_bytes(self, problem: Problem) -> int:
        """Return the size limit of one prompt, on which a request's maximum usage rests."""
        primary_bytes, *other_bytes = (
            count_bytes(constraints.build_longest_text())
            for constraints in problem.constraints_by_component.values()
        )
        # A component can appear twice: as text, and as its list of required parts.
        max_bytes = NOTE_BYTES + self.most_instructions * primary_bytes + 2 * sum(other_bytes)
        if self.shows_validation:
            max_bytes += self.get_example_bytes(problem) + count_bytes(build_briefing(problem))
            max_bytes += min(count_bytes(problem.grader.rubric), RUBRIC_BYTES)
        return max_bytes

    def check_sizes(self, problem: Problem, texts: Sequence[str]) -> None:
        """Raise if any of `texts` exceeds `get_max_bytes`."""
        size = max(map(count_bytes, texts), default=0)
        if size > (max_bytes := self.get_max_bytes(problem)):
            raise AcingError(
                f"The optimiser wrote a prompt of {size:,} bytes, and its `rewriting` allows "
                f"{max_bytes:,}; raise most_instructions there."
            )

    def build_request(self, problem: Problem, text: str, decoder: ChatModel, draw: int) -> Request:
        """Return the request for `text`, with enough output tokens for the longest instruction."""
        draft_count = 1 if self.shows_validation else MAX_DRAFTS
        max_bytes = max(each.max_bytes for each in problem.constraints_by_component.values())
        max_tokens = max(
            self.max_tokens, decoder.max_tokens, draft_count * max_bytes // BYTES_PER_TOKEN
        )
        messages = [{"role": "user", "content": text}]
        request = decoder.build_request(messages, draw, max_tokens=max_tokens)
        if "temperature" in request.parameters:  # some models reject the parameter
            request.parameters["temperature"] = self.temperature
        return request


def choose_exemplars(
    problem: Problem, *purpose: str | int, covers_labels: bool = True
) -> list[Example]:
    """Return random exemplars, seeded by `purpose`.

    With `covers_labels`, they show as many labels as possible, each in its usual spelling.
    """
    pool = problem.splits.exemplars
    shuffled = [pool[i] for i in derive_rng(*purpose, "exemplars").permutation(len(pool)).tolist()]
    if covers_labels and problem.splits.labels:
        spelling = {normalize_answer(label): label for label in problem.splits.labels}
        first_by_label: dict[str, Example] = {}
        repeats = []
        for example in shuffled:
            label = spelling.get(normalize_answer(example.targets[0]), example.targets[0])
            respelled = replace(example, targets=(label,))
            if first_by_label.setdefault(label, respelled) is not respelled:
                repeats.append(respelled)
        shuffled = [*first_by_label.values(), *repeats]
    return shuffled[: problem.exemplar_count]


def find_longest_exemplars(problem: Problem) -> list[Example]:
    """Return the exemplars that make the largest prompt."""
    by_length = sorted(
        problem.splits.exemplars, key=lambda example: count_bytes(format_demonstrations([example]))
    )
    return by_length[-problem.exemplar_count :]


def build_completion_prompt(problem: Problem, exemplars: Sequence[Example]) -> str:
    """Return the papers' prompt, for a local decoder to continue."""
    if problem.seed_instructions:
        shown = "".join(f"Instruction: \n{seed}\n\n" for seed in problem.seed_instructions)
        return (
            f"These instructions help to solve school maths problems.\n\n{shown}"
            "Write a different instruction that helps to solve them.\n\nInstruction: "
        )
    context = f"{clip_text(problem.description, NOTE_BYTES)}\n" if problem.description else ""
    shown = (
        format_demonstrations(exemplars)
        if problem.has_targets
        else _describe_inputs(problem, exemplars)
    )
    return f"{context}\n{shown}\n\n{LEAD_IN}"


def build_chat_prompt(
    problem: Problem, exemplars: Sequence[Example], keeps_language: bool = False
) -> str:
    """Return APE's request for an instruction that explains `exemplars`."""
    parts = [
        "I gave a friend an instruction and some inputs, and they wrote these outputs.",
        format_demonstrations(exemplars),
    ]
    goal = "give such outputs for new inputs"
    if not problem.has_targets:
        parts = ["A language model gets inputs like these.", _describe_inputs(problem, exemplars)]
        goal = "give good outputs for new inputs"
    if problem.seed_instructions:
        parts = ["These instructions help a model to reason.", "\n".join(problem.seed_instructions)]
        goal = "reason better still"
    current = f"Improve on this instruction:\n<current>\n{problem.instruction}\n</current>"
    request = (
        f"Write the instruction that makes a language model {goal}. "
        f"Do not copy the examples. Use at most {_get_max_words(problem)} words, "
        "and reply with the instruction alone."
    )
    if keeps_language and problem.instruction:
        request += f" {KEEP_LANGUAGE}"
    rest = [
        *_describe_problem(problem),
        problem.instruction and current,
        describe_required_parts(problem.constraints),
        request,
    ]
    return "\n\n".join(filter(None, [*parts, *rest]))


def build_chat_request(
    problem: Problem,
    exemplars: Sequence[Example],
    decoder: ChatModel,
    draw: int,
    rewriting: Rewriting | None = None,
) -> Request:
    """Return the request behind `env.sample` for a chat decoder."""
    text = build_chat_prompt(problem, exemplars, bool(rewriting and rewriting.keeps_language))
    messages = [{"role": "user", "content": text}]
    max_tokens = max(decoder.max_tokens, problem.constraints.max_bytes // BYTES_PER_TOKEN)
    return decoder.build_request(messages, draw, max_tokens=max_tokens)


def build_briefing(problem: Problem) -> str:
    """Return the description, labels, required parts and length limit, as text for a decoder."""
    limit = f"An instruction may have at most {_get_max_words(problem)} words."
    return "\n\n".join(
        filter(
            None, [*_describe_problem(problem), describe_required_parts(problem.constraints), limit]
        )
    )


def describe_task(description: str, labels: Sequence[str]) -> list[str]:
    """Return a paragraph for the description and one for the labels, where there are any."""
    notes = {"About the task": description, "The answer is one of": ", ".join(labels)}
    return [f"{title}: {clip_text(text, NOTE_BYTES)}" for title, text in notes.items() if text]


def describe_required_parts(constraints: InstructionConstraints) -> str:
    """Return the paragraph that lists kept passages and placeholders, or ""."""
    required = constraints.get_required_parts()
    return "\n".join(["Keep each of these word for word:", *required]) if required else ""


def _describe_problem(problem: Problem) -> list[str]:
    return describe_task(
        problem.description, () if problem.seed_instructions else problem.splits.labels
    )


def _describe_inputs(problem: Problem, exemplars: Sequence[Example]) -> str:
    """Return the inputs and any rubric, for a task without targets."""
    parts = [f"Input: {example.clipped_pair[0]}" for example in exemplars]
    if rubric := problem.grader.rubric:
        parts.append(f"Outputs are graded by this rubric: {clip_text(rubric, NOTE_BYTES)}")
    return "\n\n".join(parts)


def _get_max_words(problem: Problem) -> int:
    return max(problem.constraints.max_bytes // BYTES_PER_WORD, 1)


def build_likelihood_pairs(instruction: str, examples: Sequence[Example]) -> list[tuple[str, str]]:
    """Return (context, answer) for each example alone: one would reveal the task to the next."""
    shown = (example.clipped_pair for example in examples)
    return [(f"{instruction}\n\nInput: {text}\nOutput:", f" {answer}") for text, answer in shown]


def format_demonstrations(exemplars: Sequence[Example]) -> str:
    """Return `exemplars` as "Input:" and "Output:" lines."""
    return prompt.format_demonstrations(map(prompt.Demonstration.from_example, exemplars))
