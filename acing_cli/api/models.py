"""Building a model from a name or a callable."""

from collections.abc import Callable
from typing import Any, Literal

import hydra

from acing_cli.compose.builder import (
    build_settings,
    initialize_hydra,
    resolve_config,
    validate_setting,
)
from acing_cli.compose.hydra_errors import translate_hydra_errors
from acing_cli.compose.overrides import format_value
from acing_cli.core.errors import AcingError
from acing_cli.core.files import CONFIG_DIRECTORY
from acing_cli.models.base import Model
from acing_cli.models.python_callable import PythonChat

ModelSpec = str | Callable[..., Any] | Model
Role = Literal["black_box", "decoder", "judge"]

_PARAMETER_BY_ROLE = {"black_box": "model", "decoder": "proposer", "judge": "judge"}


def build_model(spec: ModelSpec, role: Role, **settings: Any) -> Model:
    """Return the model that `spec` describes, with `settings` unless it is already a `Model`.

    A name is `PRESET/MODEL`, where `PRESET` is an option of the config group `role`, or else a
    model of the `openai` preset. A callable gets a proposer's prompt as text, and any other
    role's as a list of messages, as in GEPA.
    """
    parameter = _PARAMETER_BY_ROLE[role]
    if isinstance(spec, Model):
        return spec
    if callable(spec):
        argument = "text" if role == "decoder" else "messages"
        return validate_setting(
            PythonChat.model_validate,
            parameter,
            {"function": spec, "argument": argument} | settings,
        )
    if not (isinstance(spec, str) and spec):
        raise AcingError(
            f"{parameter} must be a model name, a callable or a model such as OpenAIChat(...), "
            f"not {spec!r:.60}."
        )
    preset, _, name = spec.partition("/")
    if not (name and (CONFIG_DIRECTORY / role / f"{preset}.yaml").is_file()):
        preset = "openai"
        name = spec
    with initialize_hydra(), translate_hydra_errors():
        config = hydra.compose("config", [f"{role}={preset}", f"{role}.model={format_value(name)}"])
        return build_settings(resolve_config(config[role]) | settings, parameter)
