"""Write the golden fixtures. They record release 0.5.0, and are never regenerated from later code.

With a checkout of that release in RELEASE:

    PYTHONPATH=RELEASE:tests python -m golden.generate

presets.json holds the identity and directory name of each preset. runs.tar.xz holds:

    runs/SCENARIO/       journal, result, prompts and HTML report, in a directory named by the run
    caches/SCENARIO/     the shared cache after the run
    requests/SCENARIO    the request bodies that the scripted server received
    reports/             terminal text of each run, and `acing-report` on all of them
    fingerprint          see `get_numeric_fingerprint`
"""

import importlib
import io
import json
import shutil
import subprocess
import sys
import tarfile
from contextlib import chdir
from importlib.machinery import ModuleSpec
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from unittest import mock

from golden.scenarios import LOCAL_SCENARIOS, RUN_SCENARIOS, serve_scripted_model
from golden.stored import ARCHIVE_PATH, PRESETS_PATH, describe_preset, get_numeric_fingerprint

import acing_cli

CONFIG_DIRECTORY = Path(acing_cli.__file__).parent.parent / "conf"


def list_preset_overrides():
    """Each preset once, except two that need a user's files; scenarios cover those."""
    extra_overrides = {
        "judge": ["task.metric=judge", "protocol=published"],
        "profile": ["task.test_size=4", "protocol=published"],
        "decoder": ["optimizer=ape", "protocol=published"],
        **{group: ["protocol=published"] for group in ("black_box", "budget", "optimizer")},
        **{group: [] for group in ("experiment", "protocol", "task", "tracker")},
    }
    return [
        [f"{group}={path.stem}", *extra]
        for group, extra in extra_overrides.items()
        for path in sorted((CONFIG_DIRECTORY / group).glob("*.yaml"))
        if path.stem not in ("file", "retest")
    ]


def build_vllm_stand_in():
    """Keys do not depend on the engine's output, so a constant reply is enough to record them."""
    output = SimpleNamespace(text=" route it.", finish_reason="stop", token_ids=[1, 2])
    vllm = mock.MagicMock(__spec__=ModuleSpec("vllm", None))
    engine = vllm.LLM.return_value
    engine.llm_engine.model_config = SimpleNamespace(max_model_len=4096, dtype=None)
    engine.generate = lambda inputs, *_, **__: [SimpleNamespace(outputs=[output]) for _ in inputs]
    return {"vllm": vllm, "vllm.exceptions": vllm.exceptions}


def record_scenario(name, build_run, root):
    with TemporaryDirectory() as directory, chdir(directory), serve_scripted_model() as server:
        result = build_run().execute()
        if Path("cache").exists():
            shutil.copytree("cache", root / "caches" / name)
        if server.attempt_counts:
            (root / "requests" / name).write_text("\n".join(sorted(server.attempt_counts)))
        if name in RUN_SCENARIOS:
            copy = root / "runs" / name / result.folder.name
            shutil.copytree(result.folder, copy, ignore=shutil.ignore_patterns(".lock"))


def record_reports(root):
    terminal = importlib.import_module("acing_cli.reporting.terminal")
    with chdir(root):
        for directory in Path("runs").glob("*/*"):
            text = terminal.describe_result(acing_cli.Result.read(directory))
            Path("reports", f"{directory.parent.name}.txt").write_text(text)
        program = "from acing_cli.report_cli import main; main()"
        command = [sys.executable, "-c", program, "runs", "--out=reports/comparison"]
        output = subprocess.run(command, check=True, capture_output=True).stdout
    comparison = root / "reports" / "comparison"
    (comparison / "terminal.txt").write_bytes(output)
    for path in comparison.iterdir():
        if path.suffix in (".pdf", ".png", ".svg", ".html"):  # they depend on matplotlib's version
            path.unlink()


def write_archive(root):
    with tarfile.open(ARCHIVE_PATH, "w:xz") as archive:
        for path in sorted(filter(Path.is_file, root.rglob("*"))):
            member = tarfile.TarInfo(str(path.relative_to(root)))
            member.size = path.stat().st_size
            archive.addfile(member, io.BytesIO(path.read_bytes()))


def generate_fixtures():
    if not Path(acing_cli.__file__).with_name("trial.py").exists():
        sys.exit("PYTHONPATH must start with a checkout of release 0.5.0.")
    with TemporaryDirectory() as directory, chdir(directory):
        root = Path(directory, "fixtures")
        for name in ("reports", "requests"):
            (root / name).mkdir(parents=True)
        for name, build_run in RUN_SCENARIOS.items():
            record_scenario(name, build_run, root)
        for name, build_run in LOCAL_SCENARIOS.items():
            if name.startswith("vllm"):
                sys.modules.update(build_vllm_stand_in())
            record_scenario(name, build_run, root)
        (root / "fingerprint").write_text(get_numeric_fingerprint())
        record_reports(root)
        write_archive(root)
        lines = [
            f"{json.dumps(' '.join(overrides))}: {json.dumps(describe_preset(overrides))}"
            for overrides in list_preset_overrides()
        ]
    PRESETS_PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    generate_fixtures()
