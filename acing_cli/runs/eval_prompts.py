"""Loading one side of an evaluation from a text file, a directory or an exported prompt."""

import json
from collections.abc import Callable
from pathlib import Path

from acing_cli.core.errors import AcingError
from acing_cli.core.files import read_text
from acing_cli.prompts.prompt import DEFAULT_COMPONENT, Prompt
from acing_cli.tasks.base import Task
from acing_cli.tasks.problem import Problem

EXPORTED_PROMPT_NAMES = ("best_prompt.json", "best_prompt.txt")
COMPONENT_SUFFIXES = (".txt", ".md")


def load_prompt(
    path: Path | None, key: str, task: Task, load_task: Callable[[Task], Problem]
) -> tuple[Problem, Prompt]:
    """Return the prompt at `path`, and `task` loaded with it.

    Each prompt needs its own `Problem`, because its placeholders determine the template.

    Args:
        path: A text file, which replaces the task's primary component; a directory of
            `COMPONENT.txt` files; a `best_prompt.json`; a run's directory; or None for the
            task's own prompt.
        key: The setting that `path` came from, for errors.
    """
    if path and path.is_dir():
        exported_paths = (path / name for name in EXPORTED_PROMPT_NAMES)
        path = next(filter(Path.is_file, exported_paths), path)
    if path and path.suffix.lower() == ".json":
        return _load_exported_prompt(path, key, task, load_task)
    if path:
        task = _replace_components(task, _find_component_files(path, key, task))
    problem = load_task(task)
    return problem, problem.baseline_prompt


def _find_component_files(path: Path, key: str, task: Task) -> dict[str, Path]:
    if path.is_dir():
        paths = (p for p in sorted(path.iterdir()) if p.suffix.lower() in COMPONENT_SUFFIXES)
        files = {file.stem: file for file in paths if not file.name.startswith(".")}
        if not files:
            raise AcingError(f"{key}: {path} has no best_prompt.json and no COMPONENT.txt file.")
    else:
        has_instruction = task.instruction or task.instruction_file
        names = [DEFAULT_COMPONENT] if has_instruction or not task.components else task.components
        files = {task.component or next(iter(names)): path}
    for file in files.values():
        if not read_text(file, key):
            raise AcingError(f"{key}: {file} is empty.")
    return files


def _replace_components(task: Task, files: dict[str, Path]) -> Task:
    components = {**(task.components or {}), **files}
    if DEFAULT_COMPONENT in files.keys() - (task.components or {}).keys():
        file = components.pop(DEFAULT_COMPONENT)
        task = task.model_copy(update={"instruction": None, "instruction_file": file})
    return task.model_copy(update={"components": components or None})


def _load_exported_prompt(
    path: Path, key: str, task: Task, load_task: Callable[[Task], Problem]
) -> tuple[Problem, Prompt]:
    try:
        prompt = Prompt.from_record(json.loads(read_text(path, key))["prompt"])
    except (ValueError, KeyError, TypeError):
        raise AcingError(
            f"{key}: {path} is not a best_prompt.json that acing wrote. Put a prompt's text in a "
            ".txt or .md file."
        ) from None
    instruction = prompt.texts.get(DEFAULT_COMPONENT)
    if instruction and DEFAULT_COMPONENT not in (task.components or {}):
        task = task.model_copy(update={"instruction": instruction, "instruction_file": None})
    problem = load_task(task)
    if prompt.texts.keys() != problem.initial_prompt.texts.keys():
        raise AcingError(
            f"{key}: {path} has the components {list(prompt.texts)}, but the task has "
            f"{list(problem.initial_prompt.texts)}. Set +task.components.NAME=FILE as in its run."
        )
    return problem, prompt
