"""Running a command in the test's own process, which saves a second of imports."""

import io
import os
import subprocess
import sys
import time
from contextlib import redirect_stderr, redirect_stdout
from unittest import mock

from acing_cli.cli import run_optimize_command

PRICES = [
    f"{role}.price.{side}=1" for role in ("decoder", "black_box") for side in ("input", "output")
]


def run_in_process(*arguments, stdin="", command=run_optimize_command):
    """Return the `CompletedProcess` that a subprocess would give."""
    stdout, stderr = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    status = 0
    with (
        mock.patch.multiple(
            sys, argv=["acing", *arguments], stdin=io.StringIO(stdin), path=list(sys.path)
        ),
        mock.patch.dict(os.environ),
        mock.patch("signal.signal"),
        mock.patch("gc.freeze"),
        redirect_stdout(stdout),
        redirect_stderr(stderr),
    ):
        try:
            command()
        except SystemExit as exit_request:
            status = exit_request.code
    output, errors = (stream.buffer.getvalue().decode() for stream in (stdout, stderr))
    return subprocess.CompletedProcess(arguments, status, output, errors)


def wait_until(condition, timeout_seconds=120):
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)
