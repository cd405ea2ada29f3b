"""The models that a run sends requests to, by role."""

from collections.abc import Mapping
from typing import Any, get_args

from pydantic import ValidationError

from acing_cli.core.budget import Budget
from acing_cli.core.errors import AcingError, suggest_name
from acing_cli.models.base import ChatModel
from acing_cli.models.python_callable import PythonCallable, PythonProgram
from acing_cli.models.soft_decoder import SoftDecoder
from acing_cli.optimizers.base import Draws, Optimizer

ModelsByRole = Mapping[str, ChatModel]
"""The roles are black_box and, where a run has them, baseline, decoder and judge."""


def get_baseline_role(models: ModelsByRole) -> str:
    """Return the role of the model that answers the baseline prompt."""
    return "baseline" if "baseline" in models else "black_box"


def build_baseline_model(
    black_box: ChatModel, baseline_model: str | Mapping[str, Any] | ChatModel
) -> ChatModel:
    """Return a copy of `black_box` with another model name, or with the given settings.

    The black box's price belongs to its own model, so another model does not inherit it.
    """
    if isinstance(baseline_model, ChatModel):
        return baseline_model
    overrides = {"model": baseline_model} if isinstance(baseline_model, str) else baseline_model
    if isinstance(black_box, PythonCallable) and "function" not in overrides:
        raise AcingError(
            "baseline_model cannot change the model that a Python function calls; name the "
            "production function with 'baseline_model={function: \"FILE.py:NAME\"}'."
        )
    settings = {name: getattr(black_box, name) for name in type(black_box).model_fields}
    if overrides.get("model", black_box.model) != black_box.model:
        settings.pop("price", None)
    try:
        return type(black_box)(**{**settings, **overrides})
    except ValidationError as error:
        first_error = error.errors()[0]
        key = ".".join(map(str, ["baseline_model", *first_error["loc"]]))
        raise AcingError(f"{key}: {first_error['msg'].removeprefix('Value error, ')}") from None


def select_decoder_model(
    decoder: SoftDecoder | ChatModel, optimizer: Optimizer
) -> ChatModel | None:
    """Return the model that receives the optimiser's draws as requests, if there is one.

    Raises:
        AcingError: `decoder` cannot provide what `optimizer` draws.
    """
    if optimizer.draws not in get_args(Draws):
        suggestion = suggest_name(optimizer.draws, get_args(Draws))
        raise AcingError(f"optimizer: `draws` is not valid. {suggestion}")
    if optimizer.draws == "nothing":
        return None
    if isinstance(decoder, ChatModel):
        if optimizer.draws == "soft prompts":
            raise AcingError(
                "This optimiser needs soft prompts, which a decoder behind a chat API, such as "
                "decoder=openai, cannot take. Use optimizer=race (or optimizer=ape, evoprompt or "
                "dro_text), or decoder=local."
            )
        return decoder
    if optimizer.needs_hidden_states and not decoder.gives_hidden_states:
        raise AcingError(
            "This optimiser needs hidden states, which vLLM does not give. Use decoder=local."
        )
    return decoder.completions


def check_models(models: ModelsByRole, budget: Budget) -> None:
    """Raise if a model cannot take its role, or if `budget.usd` cannot be enforced for it."""
    for role, model in models.items():
        if isinstance(model, PythonProgram):
            model.check_ready(role)
        if budget.usd and not model.can_cap_money:
            remedy = f"{role}.price.input and {role}.price.output"
            if role == "baseline":
                remedy = "'baseline_model={model: NAME, price: {input: X, output: Y}}'"
            raise AcingError(
                f"budget.usd needs a price for {model.model} at {model.address}: set {remedy}, "
                "in dollars per million tokens."
            )
