"""Render a prompt and an example as chat messages.

Text that does not depend on the example comes first, so that servers can cache the prefix.
"""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from acing_cli.core.errors import AcingError, suggest_name
from acing_cli.datasets.example import Example, Message
from acing_cli.prompts.constraints import find_kept_passages
from acing_cli.prompts.insertion import find_insertion_offset, insert_lines
from acing_cli.prompts.placeholders import fill_placeholders, find_placeholder_names
from acing_cli.prompts.prompt import (
    DEFAULT_COMPONENT,
    Demonstration,
    Prompt,
    format_demonstrations,
)

DEFAULT_TEMPLATE = "{instruction}\n\nInput: {input}\nOutput:"
MAX_REPEATED_CHARACTERS = 80  # before the input in its paragraph, in every demonstration turn


@dataclass(frozen=True)
class PromptTemplate:
    """The user and system messages, with placeholders for the prompt and the example."""

    user: str
    system: str | None = None
    filled_in_instruction: frozenset[str] = frozenset()  # input placeholders in the components
    joined_components: tuple[str, ...] = ()  # fill {instruction}; the others fill {NAME}
    kept_passages: tuple[str, ...] = ()  # of the primary component
    is_conversation: bool = False  # an example's messages replace the user message
    has_tool_calls: bool = False  # a demonstration's reply may be tool calls as JSON

    def render_messages(self, prompt: Prompt | str, example: Example) -> list[Message]:
        """Return the messages that put `example` to the black box under `prompt`."""
        conversation = example.messages if self.is_conversation else ()
        return self._render_all(prompt, _get_values(example.input, example.columns), conversation)

    def render_for_export(self, prompt: Prompt | str) -> list[Message]:
        """Return the messages to put into production, with the input's placeholders left in."""
        return self._render_all(prompt, {}, ())

    def render_components(self, prompt: Prompt | str) -> dict[str, str]:
        """Return each component's text, with the demonstrations inside the primary one."""
        prompt = _to_prompt(prompt)
        return self._fill_components(
            prompt.with_demonstrations(prompt.demonstrations, "inline"), {}
        )

    def render_text(self, prompt: Prompt | str) -> str:
        """Return the primary component's text with its inline demonstrations."""
        return next(iter(self._fill_components(_to_prompt(prompt), {}).values()))

    def _render_all(
        self, prompt: Prompt | str, values: Mapping[str, str], conversation: Sequence[Message]
    ) -> list[Message]:
        prompt = _to_prompt(prompt)
        system, user = self._fill_templates(prompt, values)
        turns = list(conversation) or _build_messages("user", user)
        if turns and turns[0]["role"] == "system":  # many chat templates allow only one
            system = f"{system}\n\n{turns.pop(0)['content']}".strip()
        if prompt.demo_layout == "turns":
            turns = self._add_demonstration_turns(prompt, turns)
        return [*_build_messages("system", system), *turns]

    def _add_demonstration_turns(self, prompt: Prompt, turns: list[Message]) -> list[Message]:
        """Put the demonstrations first. Only the first user message has the instruction."""
        messages: list[Message] = []
        for index, shown in enumerate(prompt.demonstrations):
            values = _get_values(shown.input, dict(shown.columns))
            messages += _build_messages("user", self._fill_templates(prompt, values)[1])
            messages += self._render_reply(shown, index)
        prefix = self._get_user_prefix(prompt)
        first, *later = [*messages, *turns]
        return [
            first,
            *(
                message | {"content": message["content"].removeprefix(prefix)}
                if message["role"] == "user"
                else message
                for message in later
            ),
        ]

    def _get_user_prefix(self, prompt: Prompt) -> str:
        """Return the user message up to the paragraph, or else the line, of its first input."""
        names = find_placeholder_names(self.user) | self.filled_in_instruction
        head = self._fill_templates(prompt, dict.fromkeys(names, "\0"))[1].partition("\0")[0]
        is_short_paragraph = len(head.rpartition("\n\n")[2]) <= MAX_REPEATED_CHARACTERS
        separator = "\n\n" if is_short_paragraph and "\n\n" in head else "\n"
        return "".join(head.rpartition(separator)[:2])

    def _render_reply(self, shown: Demonstration, index: int) -> list[Message]:
        """Tool calls must be shown as calls, or the model learns to write JSON text instead."""
        if not (self.has_tool_calls and (functions := _parse_tool_calls(shown.reply))):
            return [{"role": "assistant", "content": shown.reply}]
        calls = [
            # Mistral's chat templates require identifiers of nine letters and digits.
            {"id": f"demo{index:03}{number:02}", "type": "function", "function": function}
            for number, function in enumerate(functions)
        ]
        return [
            {"role": "assistant", "content": None, "tool_calls": calls},
            *({"role": "tool", "tool_call_id": call["id"], "content": "OK"} for call in calls),
            {"role": "assistant", "content": "Done."},
        ]

    def _fill_templates(self, prompt: Prompt, values: Mapping[str, str]) -> tuple[str, str]:
        """Return the system and user texts."""
        texts = self._fill_components(prompt, values)
        joined_names = self.joined_components if len(texts) > 1 else tuple(texts)
        instruction = "\n\n".join(filter(None, (texts[name] for name in joined_names)))
        placed = {
            n.casefold(): text for n, text in texts.items() if n not in self.joined_components
        }
        all_values = {**values, **placed, "instruction": instruction}
        system = fill_placeholders(self.system or "", all_values)
        return system.strip(), fill_placeholders(self.user, all_values).strip()

    def _fill_components(self, prompt: Prompt, values: Mapping[str, str]) -> dict[str, str]:
        inputs = {name: values[name] for name in self.filled_in_instruction if name in values}
        texts = {name: fill_placeholders(text, inputs) for name, text in prompt.components}
        if prompt.demonstrations and prompt.demo_layout == "inline":
            name, text = prompt.components[0]
            offset = find_insertion_offset(text, self.filled_in_instruction, self.kept_passages)
            # Filled before the insertion, so that braces in a demonstration stay as they are.
            filled_offset = len(fill_placeholders(text[:offset], inputs))
            shown = format_demonstrations(prompt.demonstrations)
            texts[name] = insert_lines(texts[name], filled_offset, shown, "\n\n")
        return texts


def build_template(
    components: Mapping[str, str],
    template: str | None,
    system: str | None,
    is_system_instruction: bool,
    columns: Collection[str],
    *,
    primary_component: str = DEFAULT_COMPONENT,
    conversation_column: str | None = None,
    has_tool_calls: bool = False,
) -> PromptTemplate:
    """Place the components and the input, and reject a template that would lose either.

    A component without a placeholder of its own becomes part of `{instruction}`. A conversation
    is sent as messages, unless a placeholder asks for its transcript.
    """
    # {input} is all the input columns together, unless one of several is itself called so.
    whole_input = "inputs" if "input" in columns and len(columns) > 1 else "input"
    input_names = {whole_input, *columns} - {"instruction"}
    in_components = find_placeholder_names("\n".join(components.values())) & input_names
    in_system = find_placeholder_names(system or "")
    in_given_templates = in_system | find_placeholder_names(template or "")
    placed = {name.casefold() for name in components} & (in_given_templates - {"instruction"})
    if ambiguous := sorted(placed & input_names):
        raise AcingError(
            f"{{{ambiguous[0]}}} names both a component and an input column; rename the component."
        )
    joined = tuple(name for name in components if name.casefold() not in placed)
    is_conversation = (
        conversation_column is not None
        and template is None
        and not {whole_input, conversation_column} & (in_system | in_components)
    )
    if joined and (is_system_instruction or is_conversation) and "instruction" not in in_system:
        system = f"{system or ''}\n\n{{instruction}}"
    if is_conversation:
        unused = [n for n in columns if n not in {conversation_column, *in_system, *in_components}]
        system = "\n\n".join([system or "", *(f"{name}: {{{name}}}" for name in unused)])
        template = f"{{{conversation_column}}}"
    in_system = find_placeholder_names(system or "")
    if template is None:
        has_input = whole_input in in_components or bool(columns and in_components >= set(columns))
        if "instruction" in in_system or not joined:
            template = f"{{{whole_input}}}"
        elif has_input:
            template = "{instruction}"
        else:
            template = DEFAULT_TEMPLATE.replace("{input}", f"{{{whole_input}}}")
    in_template = find_placeholder_names(template)
    known_names = {"instruction", *input_names, *map(str.casefold, components)}
    for name in sorted(in_template - known_names):
        if name.isidentifier():
            hint = suggest_name(name, known_names)
            raise AcingError(f"task.template has {{{name}}}, which is no input column. {hint}")
    if joined and ("instruction" in in_template) == ("instruction" in in_system):
        raise AcingError("{instruction} must be in one of task.template and task.system, not both.")
    shown_names = in_template | in_system | in_components
    missing_names = sorted((set(columns) or {whole_input}) - shown_names)
    if whole_input not in shown_names and missing_names:
        raise AcingError(
            f"task.template needs {{{missing_names[0]}}}, or the model never sees that input."
        )
    return PromptTemplate(
        user=template,
        system=system,
        filled_in_instruction=frozenset(in_components),
        joined_components=joined,
        kept_passages=find_kept_passages(components[primary_component]),
        is_conversation=is_conversation,
        has_tool_calls=has_tool_calls,
    )


def _to_prompt(prompt: Prompt | str) -> Prompt:
    return Prompt.from_text(prompt) if isinstance(prompt, str) else prompt


def _get_values(whole_input: str, columns: Mapping[str, str]) -> dict[str, str]:
    return {"input": whole_input, "inputs": whole_input, **columns}


def _build_messages(role: str, content: str) -> list[Message]:
    return [{"role": role, "content": content}] if content else []


def _parse_tool_calls(reply: str) -> list[dict[str, str]]:
    """Return the calls in `reply` as OpenAI's `function` objects; none if it is other text."""
    try:
        parsed = json.loads(reply)
        functions = [
            c.get("function", c) for c in (parsed if isinstance(parsed, list) else [parsed])
        ]
        return [
            {
                "name": function["name"],
                "arguments": _format_arguments(function.get("arguments", {})),
            }
            for function in functions
        ]
    except (ValueError, AttributeError, KeyError, TypeError):
        return []


def _format_arguments(arguments: object) -> str:
    return arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
