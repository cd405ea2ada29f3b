"""The commands of examples/README.md and of the guide, from an installed wheel, on loopback."""

import csv
import json
import os
import re
import shutil
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest
from api.helpers import propose_from_feedback
from cli.helpers import wait_until
from server import build_completion
from support import ROOT, get_deterministic_fields, install_package, read_results

pytestmark = pytest.mark.slow

QUERY_RULE = "Use the catalogue's terms."
ANSWER_RULE = "Reply with the value alone."
REFUND_RULE = "Refund delivered orders."


@pytest.fixture(scope="module")
def installed_paths(tmp_path_factory):
    environment = install_package(tmp_path_factory.mktemp("site"))
    return {name: environment[name] for name in ("PATH", "PYTHONPATH")}


@pytest.fixture
def start_script(installed_paths, server, monkeypatch):
    """Return a function that starts shell commands in a directory, against `server`."""
    for name, value in (installed_paths | {"OPENAI_BASE_URL": server.url}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("SERVER", server.url)
    monkeypatch.setenv("OPENAI_API_KEY", "none")

    def start_script(script, directory):
        options = {"cwd": directory, "stdout": subprocess.PIPE, "text": True, "process_group": 0}
        return subprocess.Popen(["bash", "-ec", script], **options)

    return start_script


def get_output(process, expected_status=0):
    output = process.communicate(timeout=300)[0]
    assert process.returncode == expected_status
    return output


def read_code_blocks(page, heading="#", language="sh"):
    section = (ROOT / page).read_text().partition(heading)[2]
    return re.findall(rf"```{language}\n(.*?)```", section, re.DOTALL)


def copy_example(name, destination):
    return Path(shutil.copytree(ROOT / "examples" / name, destination))


def build_retrieval_model():
    """Return a model that needs one rule in each prompt, and a proposer that learns them."""
    lines = (ROOT / "examples/retrieval/questions.csv").read_text().splitlines()
    passages = {row["question"]: row["passage"] for row in csv.DictReader(lines)}

    def answer_request(body):
        if len(body["messages"]) == 1:
            request = body["messages"][0]["content"]
            rules = {'part "rewrite".*did not retrieve': QUERY_RULE}
            rules |= {'part "answer".*only the value': ANSWER_RULE}
            return propose_from_feedback(request, rules)
        system, text = (message["content"] for message in body["messages"])
        if text in passages:
            return passages[text] if QUERY_RULE in system or len(text) % 2 else text
        value = text.splitlines()[0].partition(": ")[2]
        return value if ANSWER_RULE in system else f"It is {value}"

    return answer_request


@pytest.mark.parametrize("block_index", [0, 1], ids=["script", "command"])
def test_both_prompts_of_the_retrieval_pipeline_improve(block_index, start_script, server):
    server.model = build_retrieval_model()
    script = read_code_blocks("examples/README.md", "## retrieval")[block_index]
    assert "better" in get_output(start_script(script, copy_example("retrieval", "copy")))
    [result] = read_results("copy")
    assert QUERY_RULE in result.best_prompts["rewrite"]
    assert ANSWER_RULE in result.best_prompts["answer"]
    assert result["baseline"]["score"] < 0.5 < result["test"]["score"] == 1
    assert result["usage"]["paid_requests"] <= 400
    assert result["usage"]["paid_tokens"] == server.tokens


def build_router_model():
    """Return a model that cancels instead of refunding unless told, and its proposer."""
    lines = (ROOT / "examples/router/messages.jsonl").read_text().splitlines()
    calls = {row["message"]: row["call"] for row in map(json.loads, lines)}

    def answer_request(body):
        if "tools" not in body:
            request = body["messages"][-1]["content"]
            return propose_from_feedback(request, {"Feedback: .*request_refund": REFUND_RULE})
        call = calls[body["messages"][-1]["content"]]
        name = call["name"]
        if name == "request_refund" and REFUND_RULE not in body["messages"][0]["content"]:
            name = "cancel_order"
        function = {"name": name, "arguments": json.dumps(call["arguments"])}
        tool_calls = [{"id": "call_1", "type": "function", "function": function}]
        return build_completion(None, "tool_calls", tool_calls=tool_calls)

    return answer_request


def test_the_router_learns_the_missing_rule(start_script, server):
    server.model = build_router_model()
    [script] = read_code_blocks("examples/README.md", "## router")
    get_output(start_script(script, copy_example("router", "copy")))
    [result] = read_results("copy")
    assert REFUND_RULE in result["request"]["messages"][0]["content"]
    assert len(result["request"]["tools"]) == 5
    assert result["baseline"]["score"] < result["test"]["score"] == 1


@pytest.mark.parametrize(
    ("name", "build_model"), [("retrieval", build_retrieval_model), ("router", build_router_model)]
)
def test_an_example_that_is_killed_and_resumed_ends_as_an_unbroken_run(
    name, build_model, start_script, server, monkeypatch, tmp_path
):
    answer_request = server.model = build_model()
    script = read_code_blocks("examples/README.md", f"## {name}")[0]
    get_output(start_script(script, copy_example(name, "unbroken")))
    unbroken_count = server.requests

    def kill_halfway(body):
        if server.requests >= unbroken_count // 2:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        return answer_request(body)

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "empty_cache"))
    server.bodies.clear()
    server.model = kill_halfway
    process = start_script(script, copy_example(name, "killed"))
    get_output(process, -signal.SIGKILL)
    wait_until(lambda: not server.in_flight)
    assert not read_results("killed")

    server.bodies.clear()
    server.model = answer_request
    assert "Resuming" in get_output(start_script(script, "killed"))
    [unbroken], [resumed] = read_results("unbroken"), read_results("killed")
    assert resumed.best_prompts == unbroken.best_prompts
    assert get_deterministic_fields(resumed) == get_deterministic_fields(unbroken)
    assert server.requests < 0.8 * unbroken_count


def answer_ticket(body):
    """Answer every ticket with one team, if the prompt names it."""
    prompt = "".join(message["content"] for message in body["messages"][:-1])
    return "Billing" if "Billing" in prompt else "No idea"


def test_the_guide_runs_from_the_preview_to_the_production_call(start_script, server):
    server.model = answer_ticket
    arguments, preview, search, _ = read_code_blocks("docs/guide.md")
    [production_call] = read_code_blocks("docs/guide.md", language="python")
    directory = copy_example("tickets", "copy")
    (directory / "ship.py").write_text(production_call)
    # The preview prices OpenAI's model, and sends nothing.
    script = f"{arguments}(unset OPENAI_BASE_URL; {preview})\n{search}python ship.py"
    output = get_output(start_script(script, directory))
    assert "$2.00" in output
    assert output.endswith("\nBilling\n")
    assert server.bodies[-1]["messages"][-1]["content"] == "The search page will not load"


def test_the_guides_ci_recipe_fails_a_regression_and_passes_an_equal_prompt(
    start_script, server, monkeypatch, tmp_path
):
    server.model = answer_ticket
    [recipe] = read_code_blocks("docs/guide.md", "## 6.")
    directory = copy_example("tickets", "copy")
    (directory / "prompt.txt").write_text("Name the team, such as Billing.")
    commit_baseline = """
        git init -q && git add prompt.txt
        git -c user.name=test -c user.email=test@example.invalid commit -qm Baseline
        git update-ref refs/remotes/origin/main HEAD
    """
    get_output(start_script(commit_baseline, directory))
    for prompt, expected_status, expected_title in (
        ("Name the team.", 3, "# Regression"),
        ("Choose a team, such as Billing.", 0, "# Passed"),
    ):
        summary_path = tmp_path / f"summary{expected_status}.md"
        monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(summary_path))
        (directory / "prompt.txt").write_text(prompt)
        get_output(start_script(recipe, directory), expected_status)
        assert summary_path.read_text().startswith(expected_title)
