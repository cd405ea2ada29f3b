"""Running a function as a Hydra application, with acing's help text and error messages."""

import argparse
import os
import sys
from collections.abc import Callable, Collection
from textwrap import fill

import hydra
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf

from acing_cli.compose.builder import add_user_code_paths, initialize_hydra
from acing_cli.compose.hydra_errors import translate_hydra_errors
from acing_cli.compose.overrides import quote_override
from acing_cli.core.errors import AcingError
from acing_cli.core.files import CONFIG_DIRECTORY
from acing_cli.reporting.console import print_error, print_text

HELP_WIDTH = 100


def run_hydra_app(
    task_function: Callable[[DictConfig], None], config_name: str, hidden_keys: Collection[str] = ()
) -> None:
    """Compose `config_name` with the overrides in `sys.argv`, and call `task_function` with it.

    `--help` omits the groups and top-level keys in `hidden_keys`.
    """
    if sys.argv[1:] in (["--help"], ["-h"]):
        print_text(_format_help(config_name, hidden_keys))
        return

    def run_task(config: DictConfig) -> None:
        add_user_code_paths(HydraConfig.get())
        try:
            task_function(config)
        except (AcingError, OSError) as error:
            sys.exit(print_error(error))  # on an exception, Hydra would print the command line

    sys.argv[1:] = map(quote_override, sys.argv[1:])
    os.environ["HYDRA_FULL_ERROR"] = "1"  # makes Hydra raise its errors instead of printing them
    if sys.version_info[:2] == (3, 14):  # this version's argparse rejects Hydra's lazy help string
        setattr(argparse.ArgumentParser, "_check_help", lambda self, action: None)  # noqa: B010
    with translate_hydra_errors(sys.argv[1:]):
        hydra.main(str(CONFIG_DIRECTORY), config_name, version_base="1.3")(run_task)()


def _format_help(config_name: str, hidden_keys: Collection[str]) -> str:
    """Hydra's own help reads the primary config about 100 times, which doubles its duration."""
    with initialize_hydra():
        config = hydra.compose(config_name, return_hydra_config=True)
    group_lines = []
    for directory in sorted(CONFIG_DIRECTORY.iterdir()):
        options = sorted(path.stem for path in directory.glob("*.yaml"))
        if options and directory.name not in hidden_keys:
            line = f"{directory.name}: {', '.join(options)}"
            group_lines.append(fill(line, HELP_WIDTH, subsequent_indent="  "))
    keys = [str(key) for key in config if key not in ("hydra", *hidden_keys)]
    sections = [
        config.hydra.help.header.strip(),
        "== Groups (group=option) ==",
        "\n".join(group_lines),
        "== Keys (key=value) ==",
        OmegaConf.to_yaml(OmegaConf.masked_copy(config, keys)),
    ]
    return "\n\n".join(sections)
