"""Building a `Run` from a composed config, with errors that name the key."""

import pkgutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Literal, TypeVar

import hydra
from hydra.core.global_hydra import GlobalHydra
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException
from pydantic import TypeAdapter, ValidationError

from acing_cli.compose.hydra_errors import translate_hydra_errors
from acing_cli.core.errors import AcingError, suggest_name
from acing_cli.core.files import CONFIG_DIRECTORY
from acing_cli.runs.run import Run

Action = Literal["execute", "dry_run", "fetch"]
RunType = TypeVar("RunType", bound=Run)

_ACTION_KEYS: tuple[Action, ...] = ("dry_run", "fetch")
_parse_bool = TypeAdapter(bool).validate_python


@contextmanager
def initialize_hydra() -> Iterator[None]:
    """Make `hydra.compose` read acing's configs, also inside the user's own Hydra application."""
    outer_hydra = GlobalHydra.instance().hydra
    GlobalHydra.instance().clear()
    try:
        with hydra.initialize_config_dir(str(CONFIG_DIRECTORY), version_base="1.3"):
            yield
    finally:
        GlobalHydra.instance().hydra = outer_hydra


def add_user_code_paths(hydra_config: Any) -> None:
    """Make modules in the working directory and in `--config-dir` importable."""
    sources = hydra_config.runtime.config_sources
    # Python resolves "" at each import. It would resolve "." once, and miss a later `chdir`.
    directories = ["", *(source.path for source in sources if source.provider == "command-line")]
    sys.path += [directory for directory in directories if directory not in sys.path]


def build_run(config: DictConfig) -> tuple[Run, Action]:
    """Return the run that `config` describes, and what the command should do with it."""
    return build_run_of_type(Run, config)


def build_run_of_type(  # noqa: UP047
    run_type: type[RunType], config: DictConfig
) -> tuple[RunType, Action]:
    """Like `build_run`, for `Run` or a subclass whose fields are the top-level keys of `config`."""
    values = resolve_config(config)
    known_keys = {*run_type.model_fields, *_ACTION_KEYS} - {"sweep"}
    for key in values:
        if key not in known_keys:
            raise AcingError(f"Unknown key '{key}'. {suggest_name(key, known_keys)}")
    actions = [key for key in _ACTION_KEYS if validate_setting(_parse_bool, key, values.pop(key))]
    if "members" in values["task"]:
        values["task"] = _compose_suite_members(values["task"])
    fields = {key: build_settings(value, key) for key, value in values.items()}
    run = validate_setting(run_type.model_validate, "", fields)
    return run, actions[0] if actions else "execute"


def build_settings(node: Any, key: str) -> Any:
    """Instantiate each mapping in `node` that has a `_target_`. `key` names `node` in errors."""
    if isinstance(node, list):
        return [build_settings(item, f"{key}.{index}") for index, item in enumerate(node)]
    if not isinstance(node, dict):
        return node
    fields = {name: build_settings(value, f"{key}.{name}") for name, value in node.items()}
    if (target := fields.pop("_target_", None)) is None:
        return fields
    try:
        factory = pkgutil.resolve_name(target)
    except (ImportError, AttributeError, ValueError) as error:
        raise AcingError(f"{key}._target_: cannot import {target}: {error}.") from None
    if missing_methods := getattr(factory, "__abstractmethods__", None):
        raise AcingError(f"{key}._target_: {target} needs a method `{min(missing_methods)}`.")
    return validate_setting(lambda values: factory(**values), key, fields)


def validate_setting(validator: Callable[[Any], Any], key: str, value: Any) -> Any:
    """Return `validator(value)`, raising pydantic's error as an `AcingError` that names `key`."""
    try:
        return validator(value)
    except ValidationError as error:
        raise AcingError(_explain_validation_error(error, key)) from None


def resolve_config(config: DictConfig) -> Any:
    """Return `config` as plain containers, with its interpolations resolved."""
    try:
        return OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    except MissingMandatoryValue as error:
        raise AcingError(f"Set {error.full_key}.") from None
    except OmegaConfBaseException as error:
        raise AcingError(
            f"{error.full_key}: cannot resolve its ${{...}} interpolation. "
            "Text that contains ${ belongs in a file."
        ) from None


def _compose_suite_members(suite: dict[str, Any]) -> dict[str, Any]:
    """Replace each member's name by its config, plus the task keys that are set on the suite."""
    suite_fields = {key: suite.pop(key) for key in ("_target_", "name", "members")}
    shared_fields = {key: value for key, value in suite.items() if value not in (None, {})}

    def compose_member(member: Any) -> Any:
        if isinstance(member, str):
            with translate_hydra_errors():
                member = OmegaConf.to_container(hydra.compose("config", [f"task={member}"]).task)
        return member | shared_fields if isinstance(member, dict) else member

    if isinstance(members := suite_fields["members"], list):
        suite_fields["members"] = [compose_member(member) for member in members]
    return suite_fields


def _explain_validation_error(error: ValidationError, key: str) -> str:
    """Describe the first error without its value, which could be a misplaced API key."""
    details = error.errors()[0]
    # A location also contains the names of a union's branches, which are not keys.
    names = [
        name
        for name in map(str, details["loc"])
        if name.replace("_", "").isalnum() and name.islower() and name not in ("str", "int")
    ]
    full_key = ".".join(filter(None, [key, *names]))
    if details["type"] == "literal_error":
        choices = details["ctx"]["expected"].replace(" or ", ", ").replace("'", "").split(", ")
        return f"{full_key}: not a valid choice. {suggest_name(str(details['input']), choices)}"
    if details["type"] == "model_type":
        return f"{full_key} is a group of settings: write {full_key}.KEY=VALUE."
    message = details["msg"].removeprefix("Value error, ").replace("Input should", "should")
    prefix = f"{full_key}: " if full_key else ""
    return prefix + message + ("" if message.endswith((".", "?")) else ".")
