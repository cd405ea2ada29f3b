"""A user's Python function as the metric."""

import inspect
from collections.abc import Callable, Mapping
from copy import deepcopy
from typing import Any

from acing_cli.core.errors import AcingError
from acing_cli.datasets.example import Example
from acing_cli.scoring.metrics import Grade


class UserMetric:
    """Calls `function(answer, target)`, with `row` and `trace` if it declares them.

    The function returns a score from 0 to 1, a pair (score, feedback), or a mapping or object with
    `score` and `feedback`. A required third parameter receives the row, whatever its name.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        try:
            parameters = list(inspect.signature(function).parameters.values())[2:]
        except (TypeError, ValueError):  # some compiled functions have no signature
            parameters = []
        names = [parameter.name for parameter in parameters]
        self.takes_trace = "trace" in names
        self._row_parameter = "row" if "row" in names else None
        for parameter in parameters[:1]:
            is_required = parameter.default is parameter.empty
            is_named = parameter.kind is parameter.POSITIONAL_OR_KEYWORD
            if is_required and is_named and parameter.name != "trace":
                self._row_parameter = self._row_parameter or parameter.name

    def grade_answer(self, answer: str, target: str, example: Example, trace: Any) -> Grade:
        """Return the function's grade. An empty `target`, as in a task without any, becomes None.

        Raises:
            AcingError: The function raised, or did not return a score from 0 to 1.
        """
        # Copies, so that a function which edits its arguments cannot change later requests.
        arguments = {"trace": deepcopy(trace)} if self.takes_trace else {}
        if self._row_parameter:
            arguments[self._row_parameter] = deepcopy(example.get_row())
        location = f" for {example.origin}" if example.origin else ""
        try:
            result = self._function(answer, target or None, **arguments)
        except Exception as error:
            raise AcingError(
                f"task.metric failed on the answer {answer[:80]!r}{location}: {error!r}."
            ) from error
        try:
            score, feedback = _unpack_result(result)
        except (TypeError, ValueError, KeyError):
            raise AcingError(
                f"task.metric returned {repr(result)[:80]}{location}; it must return a score or a "
                "pair (score, feedback)."
            ) from None
        if not 0 <= score <= 1:
            raise AcingError(
                f"task.metric returned {score}{location}, but scores must lie between 0 and 1."
            )
        return Grade(score, "" if feedback is None else str(feedback))


def _unpack_result(result: Any) -> tuple[float, Any]:
    if isinstance(result, tuple | list):
        score, feedback = result
        return float(score), feedback
    if isinstance(result, Mapping):
        return float(result["score"]), result.get("feedback")
    return float(getattr(result, "score", result)), getattr(result, "feedback", None)
