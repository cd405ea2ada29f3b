"""`optimize`: one call from rows and prompts in memory to a tested result."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, overload

from acing_cli.api.gepa_adapter import AdapterProgram, AdapterRunner, read_adapter_score
from acing_cli.api.models import ModelSpec, build_model
from acing_cli.api.rows import Row, convert_to_row, list_items
from acing_cli.compose.builder import validate_setting
from acing_cli.core.budget import Budget
from acing_cli.core.errors import AcingError, suggest_name
from acing_cli.models.base import Model
from acing_cli.models.python_callable import PythonProgram
from acing_cli.optimizers.base import Optimizer
from acing_cli.optimizers.race.optimizer import Race
from acing_cli.reporting.console import print_text
from acing_cli.reporting.run_page import render_html_fragment
from acing_cli.runs.run import Run
from acing_cli.storage.result import Result
from acing_cli.tasks.list_task import ListTask

TARGET_COLUMNS = ("target", "answer", "label", "output", "expected")  # in order of precedence
ADAPTER_BATCH_SIZE = 32

_RUN_SETTINGS = Run.model_fields.keys() - {"task", "decoder", "black_box", "sweep"}
_TASK_SETTINGS = ListTask.model_fields.keys() - {"examples", "test_examples", "components"}


class OptimizeResult(Result):
    """A `Result` that a notebook displays as its report."""

    def _repr_html_(self) -> str:
        return render_html_fragment(self)


@overload
def optimize(*, dry_run: Literal[True], **arguments: Any) -> str: ...
@overload
def optimize(**arguments: Any) -> OptimizeResult: ...
def optimize(  # type: ignore[misc]
    *,
    train: Iterable[Any],
    test: Iterable[Any] | None = None,
    prompts: str | Mapping[str, str] | None = None,
    program: Callable[..., Any] | PythonProgram | None = None,
    model: ModelSpec | None = None,
    adapter: Any = None,
    metric: str | Callable[..., Any] | None = None,
    proposer: ModelSpec | None = None,
    judge: ModelSpec | None = None,
    budget: Budget | None = None,
    optimizer: Optimizer | None = None,
    concurrency: int | None = None,
    score_range: tuple[float, float] | None = None,
    show: Callable[[str], None] | None = print_text,
    dry_run: bool = False,
    **settings: Any,
) -> OptimizeResult | str:
    """Search for better prompts within `budget`, and test the winner against `prompts`.

    Give exactly one of `program`, `model` and `adapter`. Repeating a call resumes it, or returns
    its stored result. Errors that the caller can correct are `AcingError`.

    Args:
        train: Rows as dicts, `(input, target)` pairs or a pandas DataFrame.
        test: Rows for the final test. By default, about a third of `train` is held out.
        prompts: The current prompt, or several by name.
        program: `program(prompts, row) -> str | Prediction`, sync or async.
        model: A model's name, a callable from messages to text, or a `ChatModel`.
        adapter: A GEPA adapter, which also scores its outputs.
        metric: A built-in metric's name (default `exact`), or `metric(answer, target, row, trace)
            -> score | (score, feedback)`, where `row` and `trace` are optional.
        proposer: The model that writes candidates: a name, a callable from text to text, or a
            decoder. By default, `model`.
        judge: The model for `metric="judge"`. By default, `model`.
        budget: The caps. By default, 16 queries of 20 rows each.
        optimizer: The search method. By default, `Race()`.
        concurrency: The maximum number of simultaneous calls; for an adapter, its batch size.
        score_range: The lowest and highest score of an adapter. By default, (0, 1).
        show: Receives the plan. None also hides the progress bar.
        dry_run: Return the plan as text, and send nothing.
        **settings: Any setting of `ListTask` (`input`, `target`, `template`, ...) or of `Run`
            (`seed`, `output_dir`, `cache_dir`, `continue_from`, ...).
    """
    for name in settings.keys() - _RUN_SETTINGS - _TASK_SETTINGS:
        parameters = inspect.signature(optimize).parameters.keys() - {"settings"}
        suggestion = suggest_name(name, {*parameters, *_RUN_SETTINGS, *_TASK_SETTINGS})
        raise AcingError(f"optimize has no parameter '{name}'. {suggestion}")
    if sum(source is not None for source in (program, model, adapter)) != 1:
        raise AcingError("Pass exactly one of program=, model= and adapter=.")
    if model is None and not prompts:
        raise AcingError("A program or adapter needs prompts={name: text, ...}.")
    if adapter is None and score_range:
        raise AcingError("score_range applies only to adapter=; a metric returns 0 to 1.")
    if adapter is not None and metric:
        raise AcingError("An adapter computes its own scores, so omit metric=.")
    if not isinstance(budget, Budget | None):
        raise AcingError(f"budget must be a Budget, such as Budget(usd=5), not {budget!r:.40}.")

    train_items = _convert_items(train, "train")
    test_items = [] if test is None else _convert_items(test, "test")
    rows = [row for row, _ in train_items]
    task_fields = {
        "examples": rows,
        "test_examples": [row for row, _ in test_items] or None,
        **_build_prompt_fields(prompts),
    }
    rate_settings = {} if concurrency is None else {"concurrency": concurrency}
    black_box: Model
    if adapter is not None:
        runner = AdapterRunner(adapter, train_items + test_items, score_range or (0, 1))
        fields = {"function": runner, "concurrency": ADAPTER_BATCH_SIZE} | rate_settings
        black_box = validate_setting(AdapterProgram.model_validate, "adapter", fields)
        task_fields |= {"metric": read_adapter_score, "target": None, "extract": "whole"}
    else:
        black_box = _build_black_box(program, model, rate_settings)
        task_fields |= {"metric": metric} if metric else {}
        task_fields |= _infer_target_column(rows, metric, is_program=program is not None)
    task_fields |= {name: settings[name] for name in settings.keys() & _TASK_SETTINGS}

    optimizer = optimizer or Race()
    run_fields = {
        "task": validate_setting(ListTask.model_validate, "", task_fields),
        "black_box": black_box,
        "judge": judge and build_model(judge, "judge"),
        "optimizer": optimizer,
        "budget": budget or Budget(),
        **{name: settings[name] for name in settings.keys() & _RUN_SETTINGS},
    }
    if proposer is not None or isinstance(model, str):
        run_fields["decoder"] = build_model(proposer or str(model), "decoder")
    elif getattr(optimizer, "draws", None) != "nothing":
        raise AcingError(
            "Pass proposer=, the model that writes candidates: a name, or a callable from text to "
            "text."
        )
    run = validate_setting(Run.model_validate, "", run_fields)
    if dry_run:
        return run.preview()
    result = run.execute(show=show)
    return OptimizeResult(result.folder, result.fields)


def _convert_items(rows: Iterable[Any], parameter: str) -> list[tuple[Row, Any]]:
    """Return each item as a row, paired with the item itself."""
    items = list_items(rows, parameter)
    return [(convert_to_row(item, f"{parameter}[{i}]"), item) for i, item in enumerate(items)]


def _build_prompt_fields(prompts: Any) -> dict[str, Any]:
    if prompts is None or isinstance(prompts, str):
        return {"instruction": prompts}
    if not (isinstance(prompts, Mapping) and all(isinstance(t, str) for t in prompts.values())):
        raise AcingError("prompts must be a string, or a dict from each name to its text.")
    return {"components": dict(prompts)}


def _build_black_box(program: Any, model: ModelSpec | None, settings: dict[str, Any]) -> Model:
    if isinstance(given := program or model, Model):
        if settings:
            raise AcingError(f"Set concurrency on the {type(given).__name__} that you pass.")
        return given
    if model is not None:
        return build_model(model, "black_box", **settings)
    return validate_setting(
        PythonProgram.model_validate, "program", {"function": program} | settings
    )


def _infer_target_column(rows: Sequence[Row], metric: Any, is_program: bool) -> dict[str, Any]:
    """Return the `target` setting, or nothing so that the task reports the missing column.

    Without a target every column is input. That is safe only for a program, which selects its own
    input, or for plain texts; otherwise a model could be shown the answer.
    """
    for column in TARGET_COLUMNS:
        if column in rows[0]:
            return {"target": column}
    reads_row = callable(metric) and len(inspect.signature(metric).parameters) > 2
    needs_no_target = (is_program and reads_row) or list(rows[0]) == ["input"]
    return {"target": None} if needs_no_target else {}
