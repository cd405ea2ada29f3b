"""Exceptions. The commands print an `AcingError` as one message, without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class AcingError(Exception):
    """An error that the user can correct. The message names the cause."""


class Paused(AcingError):
    """The run stopped for a transient reason, and can be resumed from its journal."""


class MissingFilesError(AcingError):
    """Data or model files are not on this machine and cannot be downloaded."""


class Exhausted(BaseException):
    """The search has ended normally. The message is the run's `stop_reason`.

    It is not an `Exception`, so that an optimiser's `except Exception` cannot loop on it.
    """


def suggest_name(name: str, valid_names: Iterable[str]) -> str:
    """Return a sentence that offers the closest valid name, or all of them if none is close."""
    names = sorted(valid_names)
    if matches := get_close_matches(name, names, n=1, cutoff=0.5):
        return f"Did you mean '{matches[0]}'?"
    return f"Choose from: {', '.join(names)}."
