"""Hydra's errors as one-line messages. They never repeat a value, which could be an API key."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from hydra.errors import HydraException, MissingConfigException
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from acing_cli.compose.overrides import is_valid_override
from acing_cli.core.errors import AcingError, suggest_name

_QUOTING_ADVICE = (
    "Keep an argument with spaces in double quotes. Text with commas needs inner quotes too, "
    "as in \"task.instruction='a, b'\"; long text is easier in a file, such as "
    "task.instruction_file."
)
_OPEN_MAPPINGS = "parameters|engine_arguments|per_optimizer|params|components|headers_env|query"


@contextmanager
def translate_hydra_errors(arguments: Sequence[str] = ()) -> Iterator[None]:
    """Raise an error of Hydra or OmegaConf as an `AcingError` that names the faulty argument."""
    try:
        yield
    except (HydraException, OmegaConfBaseException) as error:
        raise AcingError(_explain_error(error, arguments)) from None


def _explain_error(error: Exception, arguments: Sequence[str]) -> str:
    text = str(error)
    if isinstance(error, MissingConfigException) and error.options:
        group, _, option = str(error.missing_cfg_file).rpartition("/")
        return f"There is no {group} '{option}'. {suggest_name(option, error.options)}"
    if key := _find_unparsable_key(arguments):
        return f"Cannot parse the argument that sets '{key}'. {_QUOTING_ADVICE}"
    if ambiguous := re.match(r"Ambiguous value for argument '([^=]*)=", text):
        return f"{ambiguous[1]} has several values; to sweep over them, add -m. {_QUOTING_ADVICE}"
    if unknown := re.search(r"Could not override '([^']*)'", text):
        return _explain_unknown_key(unknown[1], error.__cause__)
    if existing := re.search(r"An item is already at '([^']*)'|Multiple values for (\w+)", text):
        return f"{existing[1] or existing[2]} already exists, so set it without the +."
    return re.sub(r"=\S+", "=...", text.splitlines()[0])


def _find_unparsable_key(arguments: Sequence[str]) -> str | None:
    for previous, argument in zip(["", *arguments], arguments, strict=False):
        is_flag_value = previous.startswith("-") and "=" not in argument
        if not (argument.startswith("-") or is_flag_value or is_valid_override(argument)):
            return argument.partition("=")[0][:24]
    return None


def _explain_unknown_key(key: str, cause: BaseException | None) -> str:
    if re.search(r"(api_?key|token|secret|password)$", key):
        return (
            f"Unknown key '{key}'. An API key is never a setting: put the name of its environment "
            "variable in api_key_env."
        )
    if re.search(rf"\.({_OPEN_MAPPINGS})\.", key):
        return f"To add an entry, write +{key}=VALUE."
    if isinstance(cause, OmegaConfBaseException) and isinstance(cause.parent_node, DictConfig):
        names = [str(name) for name in cause.parent_node if name not in ("hydra", "_target_")]
        return f"Unknown key '{key}'. {suggest_name(str(cause.key), names)}"
    return f"Unknown key '{key}'; --help lists the keys."
