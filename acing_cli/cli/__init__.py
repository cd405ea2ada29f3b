"""Entry points of the commands. They import the rest of the package once Ctrl-C is handled."""

import gc
import signal
import sys
from importlib import import_module
from types import ModuleType

from acing_cli.core.errors import AcingError

EXIT_INTERRUPTED = 130  # 128 + SIGINT


def run_optimize_command() -> None:
    """Run `acing`."""
    _run_command("optimize")


def run_eval_command() -> None:
    """Run `acing-eval`."""
    _run_command("evaluate")


def run_report_command() -> None:
    """Run `acing-report`."""
    _run_command("report")


def _run_command(module_name: str) -> None:
    """Call the module's `main`, and report an interruption or a user error in one line."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        _import_command(module_name).main()
    except KeyboardInterrupt:
        print("Interrupted. Run the same command to resume.", file=sys.stderr)
        sys.exit(EXIT_INTERRUPTED)
    except (AcingError, OSError) as error:
        from acing_cli.reporting.console import print_error

        sys.exit(print_error(error))


def _import_command(module_name: str) -> ModuleType:
    """Import without garbage collection, which would repeatedly scan objects that never die."""
    gc.disable()
    try:
        return import_module(f"{__name__}.{module_name}")
    finally:
        gc.freeze()
        gc.enable()
