"""Access to the fixtures, and comparison with them."""

import hashlib
import json
import platform
import re
import tarfile
from fnmatch import fnmatchcase
from importlib.metadata import version
from math import isclose
from pathlib import Path

from golden.scenarios import get_label, write_benchmark_files

from acing_cli.compose import compose_run

PRESETS_PATH = Path(__file__).with_name("presets.json")
ARCHIVE_PATH = Path(__file__).with_name("runs.tar.xz")


def extract_fixtures(output_directory):
    with tarfile.open(ARCHIVE_PATH) as archive:
        archive.extractall(output_directory, filter="data")


def read_journal(run_directory):
    lines = (run_directory / "journal.jsonl").read_text().splitlines()
    return [json.loads(line) for line in lines]


def list_cache_files(cache_directory):
    return sorted(str(path.relative_to(cache_directory)) for path in cache_directory.glob("v1/*/*"))


def describe_preset(overrides):
    """Return the identity of a composed run and, unless it needs a download, its directory name.

    Overrides that select no task get a small benchmark task, whose files are written here.
    """
    files = write_benchmark_files("routing", get_label)
    has_local_data = not overrides[0].startswith(("task=", "experiment="))
    if has_local_data:
        task = [f"task.{key}='{value}'" for key, value in files.items()]
        overrides = ["task=antonyms", *task, "data_source=data", *overrides]
    run = compose_run(*overrides)
    get_identity = getattr(run, "identity", None) or run.get_identity  # renamed after 0.5.0
    description = {"identity": json.loads(json.dumps(get_identity()))}
    if has_local_data or overrides[0] == "task=example":
        description["directory"] = re.findall(r"outputs/(\S+)", run.preview())[-1]
    return description


def get_numeric_fingerprint():
    """Hash whatever decides the last bits of floating-point results on this machine."""
    import torch

    cpu_information = Path("/proc/cpuinfo")
    cpu_lines = cpu_information.read_text().splitlines() if cpu_information.exists() else []
    parts = [
        platform.machine(),
        sorted({line for line in cpu_lines if line.startswith(("model name", "flags"))}),
        [version(package) for package in ("numpy", "scipy", "torch")],
        torch.get_num_threads(),
    ]
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]


def find_differences(stored, current, allow_new_keys=False, path=""):
    """Return {dotted path: (stored value, current value)} for two JSON values."""
    if isinstance(stored, list) and isinstance(current, list) and len(stored) == len(current):
        stored = dict(enumerate(stored))
        current = dict(enumerate(current))
    if isinstance(stored, dict) and isinstance(current, dict):
        differences = {}
        for key in stored if allow_new_keys else stored | current:
            differences |= find_differences(
                stored.get(key, "<absent>"),
                current.get(key, "<absent>"),
                allow_new_keys,
                f"{path}.{key}".lstrip("."),
            )
        return differences
    if isinstance(stored, float) and isinstance(current, float):
        is_equal = isclose(stored, current, rel_tol=1e-9, abs_tol=1e-9)  # money is in nanodollars
    else:
        is_equal = type(stored) is type(current) and stored == current
    return {} if is_equal else {path: (stored, current)}


def drop_intended(differences, case, intended):
    """Remove the differences that a (case pattern, path pattern) key of `intended` matches."""
    patterns = [path for case_pattern, path in intended if fnmatchcase(case, case_pattern)]
    return {
        path: values
        for path, values in differences.items()
        if not any(fnmatchcase(path, pattern) for pattern in patterns)
    }
