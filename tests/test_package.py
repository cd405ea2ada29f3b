"""The package as users get it: built, installed outside the checkout, and set up by make."""

import os
import re
import subprocess
import sys
import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from support import (
    ROOT,
    SMALL_BLACK_BOX,
    SMALL_DECODER,
    build_remote_arguments,
    install_package,
    read_results,
    run_acing,
    write_tickets,
)

RECORD_NETWORK_ACCESS = """
import socket, sys

def block_network(event, arguments):
    is_remote = event == "socket.connect" and arguments[0].family != socket.AF_UNIX
    if is_remote or event == "socket.getaddrinfo":
        print("Network access:", arguments, file=sys.stderr)
        raise OSError("The network is unreachable")

sys.addaudithook(block_network)
"""


def get_output(*command, **options):
    process = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    assert process.returncode == 0, process.stderr
    return process.stdout


def run_make(*arguments):
    environment = {name: value for name, value in os.environ.items() if name != "MAKEFLAGS"}
    command = ["make", "--no-print-directory", "-C", ROOT, *arguments]
    return subprocess.run(command, capture_output=True, text=True, env=environment)


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_and_sweeps_with_each_launcher(source, server, tmp_path):
    if source == "git" and not (ROOT / ".git").exists():
        pytest.skip("not a git checkout")
    site = tmp_path / "site"
    environment = install_package(site, f"git+{ROOT.as_uri()}" if source == "git" else None)
    program = "from acing_cli.core.files import CONFIG_DIRECTORY; print(CONFIG_DIRECTORY)"
    config_directory = get_output(sys.executable, "-c", program, env=environment)
    assert config_directory.strip() == str(site / "acing_cli" / "conf")
    assert (site / "hydra_plugins" / "acing_sweeper").is_dir()

    acing = site / "bin" / "acing"
    assert "100 test examples" in get_output(acing, "dry_run=true", env=environment)
    arguments = [*build_remote_arguments(server, write_tickets(tmp_path / "t.csv"))]
    arguments.append("budget.queries=2")
    assert "Verdict" in get_output(acing, *arguments, env=environment)
    for seed, launcher in enumerate(["basic", "joblib", "submitit_local"], 1):
        sweep = ["-m", f"seed={seed},{seed + 10}", f"hydra/launcher={launcher}"]
        get_output(acing, *sweep, *arguments, env=environment)
    results = read_results("outputs")
    assert sorted(result["settings"]["seed"] for result in results) == [0, 1, 2, 3, 11, 12, 13]
    assert all((result.folder / "report.html").is_file() for result in results)
    evaluation = [site / "bin" / "acing-eval", *arguments, "task.instruction=Use skill 100."]
    assert "scores 1.00" in get_output(*evaluation, env=environment)
    assert "Saved in" in get_output(site / "bin" / "acing-report", env=environment)


@pytest.mark.slow
def test_after_a_fetch_the_default_run_needs_no_network_and_prints_no_warning(tmp_path):
    arguments = [f"decoder.model={SMALL_DECODER}", f"black_box.model={SMALL_BLACK_BOX}"]
    arguments += ["budget.queries=2", "budget.draws=12", "task.test_size=10"]
    assert run_acing(*arguments, "fetch=true").returncode == 0
    (tmp_path / "sitecustomize.py").write_text(RECORD_NETWORK_ACCESS)
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")]),
        "PYTHONPYCACHEPREFIX": str(tmp_path / "bytecode"),  # a SyntaxWarning needs compilation
    }
    process = run_acing(*arguments, env=environment)
    assert process.returncode == 0, process.stderr
    assert not re.search("Network access|warning|deprecat", process.stderr, re.IGNORECASE)
    assert read_results("outputs")[0]["test"]["size"] == 10


def test_make_stops_with_one_line_on_an_older_python(tmp_path):
    (tmp_path / "python").write_text(
        '#!/bin/sh\nif [ "$1" = --version ]; then echo Python 3.11.7; else echo False; fi\n'
    )
    (tmp_path / "python").chmod(0o755)
    process = run_make("run", f"PYTHON={tmp_path}/python", f"VENV={tmp_path}/venv")
    assert (process.returncode, process.stdout) == (2, "")
    [line] = process.stderr.splitlines()
    assert re.search(r"needs Python 3\.14 or later.*Python 3\.11\.7", line)


@pytest.mark.parametrize(
    ("target", "expected_groups"),
    [("run", []), ("test", ["test"]), ("study", [])],
)
def test_make_installs_only_what_its_target_needs(target, expected_groups, tmp_path):
    process = run_make("--dry-run", target, f"PYTHON={sys.executable}", f"VENV={tmp_path}/venv")
    assert "--editable .\n" in process.stdout
    assert re.findall(r"--group (\w+)", process.stdout) == expected_groups


def test_the_constraints_pin_every_requirement_within_its_bounds():
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    pins = dict(line.split("==") for line in lines if not line.startswith("#"))
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    groups = [project["dependency-groups"][name] for name in ("test", "lint")]
    for group in [project["project"]["dependencies"], *groups]:
        for requirement in map(Requirement, group):
            assert pins[canonicalize_name(requirement.name)] in requirement.specifier
