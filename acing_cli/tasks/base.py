"""The settings that all tasks share, and how they become a `Problem`."""

import re
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, JsonValue, PositiveInt, field_validator

from acing_cli.core.errors import AcingError, suggest_name
from acing_cli.core.hashing import compute_digest
from acing_cli.core.settings import Settings, UserPath
from acing_cli.datasets.download import DataSource
from acing_cli.datasets.example import Example, Splits
from acing_cli.datasets.groups import LENGTH_BANDS, build_grouping, cover_groups_in_first_query
from acing_cli.datasets.membership import Membership, apply_membership
from acing_cli.datasets.shifts import SurfaceShift, change_surface, hold_out_group
from acing_cli.datasets.splits import Size, SplitMethod, SplitOptions
from acing_cli.datasets.tools import describe_tools, get_tool_names
from acing_cli.prompts.constraints import InstructionConstraints
from acing_cli.prompts.prompt import DEFAULT_COMPONENT
from acing_cli.prompts.shown_examples import exclude_shown_examples
from acing_cli.prompts.template import build_template
from acing_cli.scoring.factory import build_grader, get_metric_revision, validate_metric
from acing_cli.tasks import setting_files, targets
from acing_cli.tasks.problem import Problem


class Protocol(Settings):
    """The rules by which instructions are decoded, validated and tested.

    `published` is the papers' released code, faults included; see docs/departures.md.
    """

    name: Literal["sound", "published"] = "sound"
    version: Literal[1] = 1

    @property
    def is_published(self) -> bool:
        """Whether the papers' behaviour applies."""
        return self.name == "published"


@dataclass(frozen=True)
class Data:
    """What a task has read: its splits, and what the rows say about the task."""

    splits: Splits
    files: dict[str, str] = field(default_factory=dict)  # name -> SHA-256
    notes: list[str] = field(default_factory=list)
    has_targets: bool = True
    has_tool_calls: bool = False  # some target is an assistant's tool call
    conversation_column: str | None = None  # a key of `Example.columns`
    system_message: str = ""  # removed from the conversations, all of which started with it


class Task(Settings):
    """The base of all tasks; docs/your-data.md describes the fields. Subclasses define `read`."""

    # The content of these is part of the problem's identity; where it was stored is not.
    identity_excluded_fields = frozenset(
        {
            *("instruction", "template", "system", "response_format", "components", "component"),
            *("instruction_file", "template_file", "system_file", "tools_file", "rubric_file"),
            "split",
        }
    )

    name: str
    instruction: str | None = None
    instruction_file: UserPath | None = None
    instruction_role: Literal["user", "system"] = "user"
    components: dict[str, str | UserPath] | None = None
    component: str | None = None
    max_instruction_bytes: PositiveInt | None = None
    description: str | None = None
    template: str | None = None
    template_file: UserPath | None = None
    system: str | None = None
    system_file: UserPath | None = None
    response_format: dict[str, JsonValue] | UserPath | None = None
    tools_file: UserPath | None = None
    metric: str | Callable[..., Any] = "exact"
    extract: Literal["auto", "whole", "first_line", "last_line"] = "auto"
    answer_pattern: str | None = None
    json_field: str | None = None
    rubric: str | None = None
    rubric_file: UserPath | None = None
    judge_scale: Annotated[int, Field(ge=2, le=100)] | None = None
    exemplars: PositiveInt = 5
    split: SplitMethod | None = None
    test_size: Size = None
    validation_size: Size = None
    exemplar_size: Size = None
    shifts: list[SurfaceShift] | Literal["all"] | None = None
    hold_out: str | None = None

    @field_validator("name")
    @classmethod
    def _check_name(cls, name: str) -> str:
        if not re.fullmatch(r"\w[\w-]{0,63}", name):
            raise ValueError("names a directory, so use up to 64 letters, digits, _ and -")
        return name

    @field_validator("components")
    @classmethod
    def _check_component_names(cls, components: dict[str, Any] | None) -> dict[str, Any] | None:
        names = [name.strip().casefold() for name in components or ()]
        if not all(names) or len(set(names)) < len(names):
            raise ValueError("each name must be non-empty, and differ from the others beyond case")
        return components or None

    @field_validator("test_size", "validation_size", "exemplar_size", mode="wrap")
    @classmethod
    def _check_size(cls, size: Any, validate: Callable[[Any], Size]) -> Size:
        try:
            return validate(size)
        except ValueError:
            raise ValueError(
                "should be a number of rows, such as 100, or a fraction above 0 and up to 1.0"
            ) from None

    @field_validator("metric")
    @classmethod
    def _resolve_metric(cls, metric: Any) -> Any:
        return validate_metric(metric)

    @field_validator("answer_pattern")
    @classmethod
    def _check_pattern(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except re.error as error:
            raise ValueError(f"not a regular expression: {error}") from None
        return pattern

    def get_identity(self) -> dict[str, Any]:
        """Add the metric's revision and the content of `rubric_file` to the settings."""
        optional = {
            "metric_revision": get_metric_revision(self.metric),
            "rubric_digest": self.rubric_file and compute_digest(self._read_text("rubric")),
        }
        return super().get_identity() | {key: value for key, value in optional.items() if value}

    @property
    def default_template(self) -> str | None:
        """The user message if `template` is not set; None lets `build_template` choose."""
        return None

    def get_surface_shifts(self) -> list[SurfaceShift]:
        """Return the shifts to test. "all" is those on which no task's answers should depend."""
        return ["padding", "quotes"] if self.shifts == "all" else self.shifts or []

    def get_split_options(self, seed: int) -> SplitOptions:
        """Return the settings that `split_rows` needs."""
        sizes = (self.test_size, self.validation_size, self.exemplar_size)
        return SplitOptions(seed, *sizes, method=self.split or "by_row")

    @abstractmethod
    def read(self, seed: int, protocol: Protocol, source: DataSource) -> Data:
        """Read and split the examples."""

    def read_test_rows(self, seed: int, protocol: Protocol, source: DataSource) -> Data:
        """Read the examples for an evaluation without a search; by default the test split."""
        data = self.read(seed, protocol, source)
        return replace(data, splits=replace(data.splits, exemplars=[], validation=[]))

    def load(
        self,
        seed: int,
        protocol: Protocol,
        source: DataSource,
        *,
        all_test: bool = False,
        membership: Membership | None = None,
    ) -> Problem:
        """Read and check the settings and the examples. Nothing is sent to a model.

        Args:
            seed: Decides the splits.
            protocol: Whether to follow the papers' released code.
            source: Where a benchmark task finds its files.
            all_test: Make every row a test row, for an evaluation without a search.
            membership: The splits of an earlier run, in which its rows stay.
        """
        if all_test and self.hold_out is not None:
            raise AcingError("task.hold_out hides a group from a search; an evaluation has none.")
        components = self._read_components()
        user_template = self._read_text("template") or self.default_template
        system = self._read_text("system")
        rubric = self._read_text("rubric")
        response_format = setting_files.read_response_format(self.response_format)
        tools = setting_files.read_tools(self.tools_file)
        data = (self.read_test_rows if all_test else self.read)(seed, protocol, source)
        notes = list(data.notes)
        components = _adopt_system_message(components, data.system_message, notes)
        primary_name = self._get_primary_component(components, notes)
        metric = self._select_metric(data, has_tools=bool(tools))

        splits = apply_membership(data.splits, membership) if membership else data.splits
        splits = targets.unwrap_json_targets(splits, self.json_field)
        if not (protocol.is_published or all_test):
            prompt_text = " ".join([*components.values(), system or "", user_template or ""])
            splits, shown_notes = exclude_shown_examples(prompt_text, splits)
            notes += shown_notes
        splits, label_description = targets.drop_pseudo_labels(splits, metric)
        examples = [*splits.validation, *splits.test]
        all_tools = tools or [tool for e in examples for tool in e.parameters.get("tools", ())]
        grader = build_grader(
            metric,
            examples,
            splits.labels,
            extract=self.extract,
            answer_pattern=self.answer_pattern,
            json_field=self.json_field,
            response_format=response_format,
            rubric=rubric,
            judge_scale=self.judge_scale,
            tool_names=set(get_tool_names(all_tools)),
        )

        get_group = build_grouping(splits, prefers_length=self.hold_out in LENGTH_BANDS)
        shifted_tests: dict[str, list[Example]] = {}
        if self.hold_out is not None:
            splits, shifted_tests["held_out"] = hold_out_group(splits, get_group, self.hold_out)
        if not protocol.is_published:
            splits = cover_groups_in_first_query(splits, get_group)
        for shift in self.get_surface_shifts():
            shifted_tests[shift] = change_surface(splits.test, shift)

        is_system_instruction = self.instruction_role == "system"
        template = build_template(
            components,
            user_template,
            system,
            is_system_instruction,
            examples[0].columns,
            primary_component=primary_name,
            conversation_column=data.conversation_column,
            has_tool_calls=metric == "tool_call",
        )
        has_default_user_message = user_template is None and not template.is_conversation
        if is_system_instruction and has_default_user_message and template.filled_in_instruction:
            notes.append(
                "Your system prompt holds input, which the user message repeats. "
                "Set task.template to the user message that production sends."
            )
        constraints_by_component = {
            name: InstructionConstraints.from_marked_text(
                components[name],
                template.filled_in_instruction,
                self.max_instruction_bytes,
                key="task.instruction" if name == DEFAULT_COMPONENT else f"task.components.{name}",
            )
            for name in dict.fromkeys([primary_name, *components])
        }
        settings = {"response_format": response_format, "tools": tools}
        parameters = _get_shared_parameters(examples) | {k: v for k, v in settings.items() if v}
        descriptions = [self.description, label_description, describe_tools(all_tools)]
        return Problem(
            name=self.name,
            splits=splits,
            template=template,
            test_template=template,
            grader=grader,
            constraints_by_component=constraints_by_component,
            get_group=get_group,
            shifted_tests=shifted_tests,
            description="\n".join(filter(None, descriptions)),
            has_targets=data.has_targets,
            parameters=parameters,
            exemplar_count=self.exemplars,
            has_user_metric=callable(metric),
            files=data.files,
            notes=notes,
        )

    def _read_text(self, name: str) -> str | None:
        text = getattr(self, name)
        path = getattr(self, f"{name}_file")
        is_replaced_default = path and text == type(self).model_fields[name].default
        return setting_files.read_text_setting(
            f"task.{name}", None if is_replaced_default else text, path
        )

    def _read_component(self, name: str, value: str | Path) -> str:
        """Return a component's text. In a config, a string names a file."""
        return setting_files.read_nonempty_text(Path(value).expanduser(), f"task.components.{name}")

    def _read_components(self) -> dict[str, str]:
        """Return the marked texts by name. `instruction` is one of them, if it is set or alone."""
        instruction = self._read_text("instruction") or ""
        texts = {n: self._read_component(n, value) for n, value in (self.components or {}).items()}
        if instruction and DEFAULT_COMPONENT in texts:
            raise AcingError("Set task.instruction or task.components.instruction, not both.")
        return {DEFAULT_COMPONENT: instruction} | texts if instruction or not texts else texts

    def _get_primary_component(self, components: dict[str, str], notes: list[str]) -> str:
        name = self.component or next(iter(components))
        if name not in components:
            hint = suggest_name(name, components)
            raise AcingError(f"task.component is '{name}', which is no component. {hint}")
        if len(components) > 1 and not self.component:
            notes.append(
                f"Demonstrations and optimisers that edit one text use the component '{name}'; "
                "task.component names another."
            )
        return name

    def _select_metric(self, data: Data, has_tools: bool) -> str | Callable[..., Any]:
        """Return `metric`, or `tool_call` in place of the default for a task with tools."""
        has_extractor = self.extract != "auto" or self.json_field or self.answer_pattern
        is_default = self.metric == "exact" and not has_extractor
        return "tool_call" if is_default and (has_tools or data.has_tool_calls) else self.metric


def _get_shared_parameters(examples: list[Example]) -> dict[str, Any]:
    """Return the rows' request parameters if all have the same, so that they are exported."""
    first = examples[0].parameters
    return first if all(example.parameters == first for example in examples) else {}


def _adopt_system_message(
    components: dict[str, str], system_message: str, notes: list[str]
) -> dict[str, str]:
    """Make the conversations' shared system message the prompt, unless the user gave one."""
    if not system_message:
        return components
    if any(components.values()):
        notes.append("Your prompt replaces the system message that all the conversations share.")
        return components
    notes.append("The system message that all the conversations share is the prompt to improve.")
    return dict.fromkeys(components, "") | {next(iter(components)): system_message}


class Suite(Settings):
    """Several tasks in one run, each with its own queries and subdirectory."""

    name: str = "suite"
    members: list[Task] = Field(min_length=2)

    @field_validator("members")
    @classmethod
    def _check_names(cls, members: list[Task]) -> list[Task]:
        if len({member.name.casefold() for member in members}) < len(members):
            raise ValueError("each needs a name of its own")
        return members
