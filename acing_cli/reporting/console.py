"""Terminal input and output of the commands."""

import os
import sys

from acing_cli.core.errors import AcingError, Paused
from acing_cli.core.text import escape_control_characters

EXIT_PAUSED = 75  # EX_TEMPFAIL


def print_text(text: str) -> None:
    """Print `text` to stdout. Control characters, and any that it cannot encode, are escaped."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    encoded = escape_control_characters(text).encode(encoding, errors="backslashreplace")
    try:
        print(encoded.decode(encoding), flush=True)
    except BrokenPipeError:  # the reader, such as `head`, has exited; the command still finishes
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def confirm_spending(bypass_hint: str) -> None:
    """Raise unless the user answers yes. `bypass_hint` says how to skip this question."""
    print_text("Go ahead? [y/N]")
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise AcingError(f"Nothing was sent. To start without confirmation, {bypass_hint}.")


def print_error(error: Exception) -> int:
    """Print `error` to stderr, without a traceback, and return the exit status."""
    is_paused = isinstance(error, Paused)
    message = f"{'Paused' if is_paused else 'Error'}: {error}"
    if isinstance(error, OSError):
        message += ". Once that is fixed, the same command resumes the run."
    print(escape_control_characters(message), file=sys.stderr, flush=True)
    return EXIT_PAUSED if is_paused else 1
