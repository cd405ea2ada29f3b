"""The `acing-report` command."""

import argparse
from pathlib import Path
from typing import Any

import hydra
from omegaconf import OmegaConf

from acing_cli.compose.builder import build_settings, initialize_hydra
from acing_cli.core.errors import AcingError
from acing_cli.core.files import CONFIG_DIRECTORY
from acing_cli.reporting.comparison.naming import MethodNames
from acing_cli.reporting.comparison.report import build_comparison_report
from acing_cli.reporting.console import print_text
from acing_cli.reporting.renderers import render_terminal, save_document


def main() -> None:
    """Run the command that `sys.argv` describes."""
    parser = argparse.ArgumentParser(
        prog="acing-report",
        description="Compare runs, in the terminal and as HTML, Markdown, CSV and LaTeX.",
    )
    parser.add_argument(
        "directories", nargs="*", type=Path, default=[Path("outputs")], metavar="DIRECTORY"
    )
    parser.add_argument("--reference", metavar="METHOD", help="default: random, or else the first")
    parser.add_argument("--out", type=Path, metavar="DIRECTORY", help="default: DIRECTORY/report")
    options = parser.parse_args()
    output_directory = options.out or options.directories[0] / "report"
    if (output_directory / "result.json").exists():
        raise AcingError(
            f"--out: {output_directory} is a run's directory, whose report.html would be "
            "overwritten. Name another directory."
        )
    method_names = MethodNames(_load_preset_identities())
    document = build_comparison_report(options.directories, method_names, options.reference)
    print_text(render_terminal(document))
    save_document(document, output_directory)
    print_text(f"\nSaved in {output_directory}; open report.html")


def _load_preset_identities() -> dict[str, dict[str, Any]]:
    """Return each optimiser preset's identity, unless it sets another group or has a `???` key."""
    with initialize_hydra():
        configs = {
            path.stem: hydra.compose(f"optimizer/{path.stem}")
            for path in CONFIG_DIRECTORY.glob("optimizer/*.yaml")
        }
    return {
        name: build_settings(OmegaConf.to_container(config.optimizer), "optimizer").get_identity()
        for name, config in sorted(configs.items())
        if list(config) == ["optimizer"] and not OmegaConf.missing_keys(config)
    }
