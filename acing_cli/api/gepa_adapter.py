"""A GEPA adapter as the black box and the metric. Nothing here imports gepa.

An adapter has `evaluate(batch, candidate, capture_traces)`, which returns `outputs`, `scores` and
`trajectories` with one entry for each row, and `make_reflective_dataset(candidate, evaluation,
components)`. See `gepa.core.adapter.GEPAAdapter` in GEPA 0.1.4.
"""

import json
import threading
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from copy import copy
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

from pydantic import InstanceOf

from acing_cli.api.rows import Row
from acing_cli.core.errors import AcingError
from acing_cli.core.hashing import compute_digest
from acing_cli.core.identity import get_code_identity, serialize_identity
from acing_cli.models.base import Reply, Request, RequestError
from acing_cli.models.python_callable import Prediction, PythonProgram

BATCH_WINDOW_SECONDS = 0.005  # in which concurrent calls join one batch
_PER_ROW_FIELDS = ("outputs", "scores", "trajectories", "objective_scores")


@dataclass(eq=False)
class _Call:
    prompts: dict[str, str]
    row_key: str
    result: Future[Prediction] = field(default_factory=Future)


class AdapterRunner:
    """A program, `(prompts, row) -> Prediction`, that evaluates `row` with a GEPA adapter.

    Adapters need not be thread-safe, and parallelise a batch themselves. Concurrent calls with
    equal prompts are therefore merged into one `evaluate` call, and those calls never overlap.
    """

    def __init__(
        self, adapter: Any, items: Sequence[tuple[Row, Any]], score_range: tuple[float, float]
    ) -> None:
        """`items` pairs each row with the caller's original object, which the adapter receives."""
        for method in ("evaluate", "make_reflective_dataset"):
            if not callable(getattr(adapter, method, None)):
                raise AcingError(f"adapter: {type(adapter).__name__} has no method `{method}`.")
        if not score_range[0] < score_range[1]:
            raise AcingError(f"score_range={score_range} must be (lowest, highest).")
        self.adapter = adapter
        self.score_range = score_range
        self._item_by_key = {_compute_row_key(row): item for row, item in items}
        self._pending_calls: list[_Call] = []
        self._pending_lock = threading.Lock()
        self._adapter_lock = threading.Lock()
        self._isolated_keys: set[str] = set()  # rows evaluated alone until they succeed

    def __call__(self, prompts: dict[str, str], row: Row) -> Prediction:
        call = _Call(prompts, _compute_row_key(row))
        with self._pending_lock:
            self._pending_calls.append(call)
        time.sleep(BATCH_WINDOW_SECONDS)
        with self._adapter_lock:
            if not call.result.done():
                self._evaluate_batch(self._take_batch(call))
        return call.result.result()

    def _take_batch(self, first_call: _Call) -> list[_Call]:
        with self._pending_lock:
            batch = [first_call]
            if first_call.row_key not in self._isolated_keys:
                batch = [
                    call
                    for call in self._pending_calls
                    if call.prompts == first_call.prompts
                    and call.row_key not in self._isolated_keys
                ]
            self._pending_calls = [call for call in self._pending_calls if call not in batch]
        return batch

    def _evaluate_batch(self, batch: list[_Call]) -> None:
        """Resolve every call in `batch` with its prediction or an exception."""
        prompts = batch[0].prompts
        items = [self._item_by_key[call.row_key] for call in batch]
        try:
            evaluation = self.adapter.evaluate(items, dict(prompts), capture_traces=True)
            if not len(evaluation.scores) == len(evaluation.outputs) == len(items):
                raise AcingError(
                    f"adapter.evaluate returned {len(evaluation.scores)} scores and "
                    f"{len(evaluation.outputs)} outputs for {len(items)} rows."
                )
            predictions = [
                self._build_prediction(prompts, _select_row(evaluation, index))
                for index in range(len(items))
            ]
        except BaseException as error:
            if len(batch) > 1 and not isinstance(error, AcingError):
                # The client retries each call, so that the caps count the repeated work.
                self._isolated_keys.update(call.row_key for call in batch)
                error = RequestError(f"adapter.evaluate raised {error!r}", kind="transient")
            for call in batch:
                call.result.set_exception(error)
        else:
            for call, prediction in zip(batch, predictions, strict=True):
                self._isolated_keys.discard(call.row_key)
                call.result.set_result(prediction)

    def _build_prediction(self, prompts: dict[str, str], evaluation: Any) -> Prediction:
        """Return one row's output, with its score and feedback in the trace."""
        [score] = evaluation.scores
        lowest, highest = self.score_range
        if not (isinstance(score, Real | bool) and lowest <= float(score) <= highest):
            raise AcingError(
                f"adapter.evaluate returned the score {score!r}, outside "
                f"score_range={self.score_range}; set score_range=(lowest, highest)."
            )
        steps = {}
        feedback_lines = []
        for name in prompts:
            records = self._get_reflective_records(prompts, evaluation, name)
            prefix = f"{name}: " if len(prompts) > 1 else ""
            feedback_lines += [f"{prefix}{r.pop('Feedback')}" for r in records if "Feedback" in r]
            steps[name] = records
        trace = {
            "steps": steps,
            "score": (float(score) - lowest) / (highest - lowest),
            "feedback": "\n".join(feedback_lines),
        }
        [output] = evaluation.outputs
        if isinstance(output, Mapping) and len(output) == 1:
            [output] = output.values()
        return Prediction(output if output not in (None, "") else "(no output)", trace)

    def _get_reflective_records(
        self, prompts: dict[str, str], evaluation: Any, name: str
    ) -> list[dict[str, Any]]:
        """Ask for one component at a time, since GEPA's default adapter accepts no more."""
        try:
            dataset = self.adapter.make_reflective_dataset(dict(prompts), evaluation, [name])
        except Exception as error:  # adapters raise if a row has no record; its score stands
            return [{"Feedback": f"make_reflective_dataset raised {error!r}"}]
        return [dict(record) for record in dataset.get(name, ())]


class AdapterProgram(PythonProgram):
    """An `AdapterRunner` as the black box, identified by its adapter's source and state."""

    function: InstanceOf[AdapterRunner]

    def get_function_identity(self) -> Any:
        """Return the adapter's identity, with the score range that scales its scores."""
        score_range = [float(bound) for bound in self.function.score_range]
        adapter = self.function.adapter
        parts = compute_digest(serialize_identity(_expand_gepa_objects(vars(adapter))))
        return get_code_identity(adapter) | {"parts": parts, "score_range": score_range}

    def send_request(self, request: Request, role: str) -> Reply:
        """Call the runner, and keep the kind of a `RequestError` that it raises."""
        try:
            return super().send_request(request, role)
        except RequestError as error:
            if isinstance(error.__cause__, RequestError):
                raise error.__cause__ from None
            raise


def read_adapter_score(answer: str, target: str, trace: Any) -> tuple[float, str]:
    """The metric of an `AdapterProgram`: the score and feedback that the adapter gave."""
    return (trace["score"], trace["feedback"]) if trace else (0.0, "")


def _expand_gepa_objects(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Replace GEPA's helper objects by their public attributes, which can hold the user's model.

    A code identity covers only the scalar attributes of a library's object.
    """
    return {
        name: _expand_gepa_objects(getattr(value, "__dict__", {}))
        if type(value).__module__.startswith("gepa.")
        else value
        for name, value in attributes.items()
        if not name.startswith("_")
    }


def _compute_row_key(row: Row) -> str:
    return json.dumps(row, sort_keys=True)


def _select_row(evaluation: Any, index: int) -> Any:
    """Return a copy of the adapter's `EvaluationBatch` that holds only row `index`."""
    selected = copy(evaluation)
    for name in _PER_ROW_FIELDS:
        if (values := getattr(evaluation, name, None)) is not None:
            setattr(selected, name, values[index : index + 1])
    return selected
