"""What release 0.5.0 stored is still found, resumed, reused and reported."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from golden import intended
from golden.scenarios import (
    FLOAT_DEPENDENT_OPTIMIZERS,
    LOCAL_SCENARIOS,
    REMOTE_SCENARIOS,
    RUN_SCENARIOS,
    serve_scripted_model,
)
from golden.stored import (
    PRESETS_PATH,
    describe_preset,
    drop_intended,
    extract_fixtures,
    find_differences,
    get_numeric_fingerprint,
    list_cache_files,
    read_journal,
)

from acing_cli import AcingError, Result

PRESETS = json.loads(PRESETS_PATH.read_text())
# These depend on the machine, on the cache, or on which attempts failed.
VOLATILE_FIELDS = [
    ("*", "versions.*"),
    ("*", "usage.seconds"),
    ("*", "settings.*"),  # compared as the identity
    ("*", "usage.paid_*"),
    ("remote_*", "usage.failed_*"),
    ("remote_*", "usage.unconfirmed_*"),
    ("remote_*", "notes*"),
]


@pytest.fixture(scope="module")
def fixtures(tmp_path_factory):
    directory = tmp_path_factory.mktemp("golden")
    extract_fixtures(directory)
    return directory


@pytest.fixture
def scripted_server():
    with serve_scripted_model() as server:
        yield server


def get_stored_directory(fixtures, scenario):
    [directory] = (fixtures / "runs" / scenario).iterdir()
    return directory


def is_float_dependent(scenario):
    return scenario.split("-")[0] in FLOAT_DEPENDENT_OPTIMIZERS


EXECUTED_SCENARIOS = [
    pytest.param(name, marks=[pytest.mark.slow] if is_float_dependent(name) else [])
    for name in RUN_SCENARIOS
]


def find_identity_changes(case, stored_identity, current_identity):
    """Return the changes of identity, and assert that each is intended."""
    changes = find_differences(stored_identity, current_identity)
    assert drop_intended(changes, case, intended.IDENTITY_CHANGES | intended.BEHAVIOR_CHANGES) == {}
    return changes


def is_behavior_changed(scenario, stored_directory, result):
    identities = [read_journal(path)[0]["identity"] for path in (stored_directory, result.folder)]
    changes = find_identity_changes(scenario, *identities)
    assert (result.folder.name == stored_directory.name) == (not changes)
    return drop_intended(changes, scenario, intended.BEHAVIOR_CHANGES) != changes


def assert_same_result(scenario, stored_directory, result):
    stored_paths = sorted(stored_directory.rglob("result.json"))
    assert stored_paths
    for path in stored_paths:
        current_path = result.folder / path.relative_to(stored_directory)
        fields = [json.loads(each.read_bytes()) for each in (path, current_path)]
        differences = find_differences(*fields, allow_new_keys=True)
        ignored = [*VOLATILE_FIELDS, *intended.RESULT_CHANGES]
        assert drop_intended(differences, scenario, ignored) == {}


def get_reply_keys(run_directory):
    return {record["key"] for record in read_journal(run_directory) if record["kind"] == "reply"}


@pytest.mark.slow
@pytest.mark.parametrize("overrides", PRESETS)
def test_preset_has_its_identity_and_directory_name(overrides):
    stored = PRESETS[overrides]
    current = describe_preset(overrides.split())
    if overrides.startswith("optimizer=acing_"):  # the paper's presets ignore the new defaults
        revision = {"revision": 1} if overrides.startswith("optimizer=acing_split") else {}
        assert current["identity"]["optimizer"] == stored["identity"]["optimizer"] | revision
    if not find_identity_changes(overrides, stored["identity"], current["identity"]):
        assert current == stored
    elif "directory" in stored:
        assert current["directory"] != stored["directory"]


@pytest.mark.parametrize("scenario", EXECUTED_SCENARIOS)
def test_fresh_run_sends_the_same_keys(scenario, fixtures, scripted_server):
    stored_directory = get_stored_directory(fixtures, scenario)
    result = RUN_SCENARIOS[scenario]().execute()
    if is_behavior_changed(scenario, stored_directory, result):
        return
    fingerprint = (fixtures / "fingerprint").read_text()
    if is_float_dependent(scenario) and fingerprint != get_numeric_fingerprint():
        pytest.skip("the latents are only reproducible with the same processor and libraries")
    assert get_reply_keys(result.folder) == get_reply_keys(stored_directory)
    assert_same_result(scenario, stored_directory, result)


@pytest.mark.parametrize("scenario", EXECUTED_SCENARIOS)
def test_truncated_journal_resumes_to_the_same_result(scenario, fixtures, scripted_server):
    stored_directory = get_stored_directory(fixtures, scenario)
    lines = (stored_directory / "journal.jsonl").read_bytes().splitlines(keepends=True)
    kept_count = len(lines) // 2
    if is_float_dependent(scenario):  # replay returns the recorded latents on any processor
        kinds = [record["kind"] for record in read_journal(stored_directory)]
        kept_count = len(kinds) - kinds[::-1].index("decode")
    journal = b"".join(lines[:kept_count]) + lines[kept_count][:20]
    journal_path = Path("resumed", "journal.jsonl")
    journal_path.parent.mkdir()
    journal_path.write_bytes(journal)
    run = RUN_SCENARIOS[scenario]()
    resumed_run = run.model_copy(update={"output_dir": journal_path.parent})
    try:
        result = resumed_run.execute()
    except AcingError as error:
        assert journal_path.read_bytes() == journal
        fresh_result = run.execute()
        assert fresh_result.folder.name != stored_directory.name, error
        if is_behavior_changed(scenario, stored_directory, fresh_result):
            return
        # Only the identity changed, so the other records must replay under the new one.
        with (fresh_result.folder / "journal.jsonl").open("rb") as fresh_journal:
            lines[0] = fresh_journal.readline()
        journal_path.write_bytes(lines[0] + journal.partition(b"\n")[2])
        shutil.rmtree("cache", ignore_errors=True)
        result = resumed_run.execute()
    assert journal_path.read_bytes().startswith(b"".join(lines[:kept_count]))
    assert_same_result(scenario, stored_directory, result)


@pytest.mark.parametrize("scenario", REMOTE_SCENARIOS)
def test_cached_remote_replies_are_reused(scenario, fixtures, scripted_server):
    shutil.copytree(fixtures / "caches" / scenario, "cache")
    stored_directory = get_stored_directory(fixtures, scenario)
    result = REMOTE_SCENARIOS[scenario]().execute()
    cached_bodies = set((fixtures / "requests" / scenario).read_text().splitlines())
    # Only the checks that the remote model is unchanged may repeat a cached request.
    check_count = sum(record["kind"] == "check" for record in read_journal(result.folder))
    assert len(cached_bodies & set(scripted_server.attempt_counts)) <= check_count
    assert check_count < len(cached_bodies)
    # At least the baseline's requests on the test rows are the same, whatever else was revised.
    shared_keys = get_reply_keys(result.folder) & get_reply_keys(stored_directory)
    assert len(shared_keys) >= result["test"]["size"]
    if not is_behavior_changed(scenario, stored_directory, result):
        assert set(scripted_server.attempt_counts) <= cached_bodies
        assert_same_result(scenario, stored_directory, result)


@pytest.mark.slow
@pytest.mark.parametrize("scenario", LOCAL_SCENARIOS)
def test_cached_local_outputs_are_reused(scenario, fixtures, scripted_server, monkeypatch):
    """A changed key would add a cache file, or call the empty stand-in for vLLM."""
    Path("vllm.py").touch()
    monkeypatch.syspath_prepend(Path.cwd())
    shutil.copytree(fixtures / "caches" / scenario, "cache")
    LOCAL_SCENARIOS[scenario]().execute()
    assert list_cache_files(Path("cache")) == list_cache_files(fixtures / "caches" / scenario)


@pytest.mark.parametrize("scenario", RUN_SCENARIOS)
def test_stored_result_opens_whole(scenario, fixtures):
    for path in get_stored_directory(fixtures, scenario).rglob("result.json"):
        stored = json.loads(path.read_bytes())
        assert find_differences(stored, Result.read(path.parent).fields, allow_new_keys=True) == {}


def assert_same_report(name, stored_text, current_text):
    if name not in intended.REWORDED_REPORTS:
        assert current_text == stored_text
        return
    figures = [set(re.findall(r"\b\d\.\d\d+\b", text)) for text in (stored_text, current_text)]
    assert figures[0] - figures[1] == set()


@pytest.mark.parametrize("scenario", RUN_SCENARIOS)
def test_stored_run_has_its_reports(scenario, fixtures):
    from acing_cli.reporting.run_page import add_missing_pages
    from acing_cli.reporting.terminal import describe_result

    stored_directory = get_stored_directory(fixtures, scenario)
    directory = stored_directory.relative_to(fixtures)
    shutil.copytree(stored_directory, directory, ignore=shutil.ignore_patterns("report.html"))
    result = Result.read(directory)
    stored_text = (fixtures / "reports" / f"{scenario}.txt").read_text()
    assert_same_report("run terminal", stored_text, describe_result(result))
    add_missing_pages(result)
    pages = [(path / "report.html").read_text() for path in (stored_directory, directory)]
    assert_same_report("run page", *pages)


@pytest.mark.slow
def test_stored_runs_have_their_comparison_report(fixtures):
    shutil.copytree(fixtures / "runs", "runs")
    command = [Path(sys.executable).with_name("acing-report"), "runs", "--out=reports/comparison"]
    output = subprocess.run(command, check=True, capture_output=True, timeout=300).stdout
    Path("reports/comparison/terminal.txt").write_bytes(output)
    for path in sorted((fixtures / "reports" / "comparison").iterdir()):
        current_text = Path("reports/comparison", path.name).read_text()
        assert_same_report(path.name, path.read_text(), current_text)
