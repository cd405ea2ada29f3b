"""The requests that score one prompt on one example, and their maximum usage."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from acing_cli.core.budget import Usage
from acing_cli.core.text import clip_text
from acing_cli.datasets.example import Example
from acing_cli.models.base import ChatModel, InProcessModel, Request
from acing_cli.models.python_callable import PythonProgram
from acing_cli.prompts.prompt import Prompt
from acing_cli.tasks.problem import Problem

QUOTED_BYTES_PER_TOKEN = 8  # of a reply that goes into another request; prose takes about 4
MAX_ORIGIN_BYTES = 60
MAX_TEST_PASSES = 2  # a run tests again, with `Case.repetition` 1, if its model has changed
_EMPTY_EXAMPLE = Example("", ("",))


@dataclass(frozen=True, slots=True)
class Case:
    """One prompt on one example.

    Attributes:
        prompt: A text stands for the user's prompt with that primary component.
        is_test: Selects the test template, and permits a provider's batch API.
        repetition: Distinguishes cases that are deliberately identical.
        role: The model that answers, such as "baseline" for `baseline_model`.
    """

    prompt: Prompt | str
    example: Example
    is_test: bool = False
    repetition: int = 0
    role: str = field(default="black_box", kw_only=True)


@dataclass(frozen=True)
class ScoringRequests:
    """Builds a problem's requests for the `models` of each role. It sends nothing."""

    problem: Problem
    models: Mapping[str, ChatModel]

    def build_black_box_request(self, case: Case) -> Request:
        """Return the request that puts the example to the model or program under the prompt."""
        problem = self.problem
        template = problem.test_template if case.is_test else problem.template
        prompt = problem.to_prompt(case.prompt)
        model = self.models[case.role]
        repetition = case.repetition
        if case.is_test:
            repetition += MAX_TEST_PASSES * problem.test_repetition
        if isinstance(model, PythonProgram):
            components = template.render_components(prompt)
            request = model.build_program_request(components, case.example.get_row(), repetition)
            return replace(request, origin=_describe_origin(case.example))
        messages = template.render_messages(prompt, case.example)
        parameters = problem.get_parameters(case.example)
        request = model.build_request(messages, repetition, **parameters)
        if isinstance(model, InProcessModel):  # a small model often generates up to max_tokens
            return replace(request, stop_after_characters=problem.decisive_length)
        request = request.with_shared_prefix(template.render_for_export(prompt))
        return replace(request, origin=_describe_origin(case.example))

    def build_follow_up_request(self, case: Case, reasoning: str) -> Request:
        """Return a chain of thought's second request: the question, the reasoning and a cue."""
        request = self.build_black_box_request(case)
        *earlier_messages, last_message = request.messages
        quoted = clip_text(reasoning, self._max_quoted_bytes)
        content = f"{last_message['content']}\n\n{quoted}\n{self.problem.follow_up_cue}"
        return replace(request, messages=[*earlier_messages, last_message | {"content": content}])

    def build_judge_request(self, answer: str, example: Example) -> Request:
        """Return the request for the judge's verdict on `answer`. The task must be judged."""
        judge = self.problem.grader.judge
        assert judge, "task.metric is not judge"
        if not isinstance(self.models["black_box"], PythonProgram):  # max_tokens limits no program
            answer = clip_text(answer, self._max_quoted_bytes)
        messages = judge.build_messages(answer, example)
        request = self.models["judge"].build_request(messages)
        request = request.with_shared_prefix(judge.build_messages("", _EMPTY_EXAMPLE))
        return replace(request, origin=_describe_origin(example))

    def estimate_max_usage(self, case: Case) -> Usage:
        """Return an upper bound on the usage of all requests of `case`, at this row's own size."""
        model = self.models[case.role]
        usage = model.estimate_max_usage(self.build_black_box_request(case))
        if self.problem.follow_up_cue:
            request = self.build_follow_up_request(case, "x" * self._max_quoted_bytes)
            usage += model.estimate_max_usage(request)
        if self.problem.grader.is_judged:
            request = self.build_judge_request("x" * self._max_quoted_bytes, case.example)
            usage += self.models["judge"].estimate_max_usage(request)
        return usage

    @property
    def _max_quoted_bytes(self) -> int:
        return QUOTED_BYTES_PER_TOKEN * self.models["black_box"].max_tokens


def _describe_origin(example: Example) -> str:
    return example.origin or f"the input {clip_text(example.input, MAX_ORIGIN_BYTES)!r}"
