"""Whole runs of `acing` on conversations, tools and components, against a loopback server."""

import json
import re
from pathlib import Path

import pytest
from cli.helpers import PRICES, run_in_process
from server import LABELS, Server, build_completion
from support import make_tickets, read_results
from tasks.helpers import write_json_lines

BETTER_PROMPT = "Choose carefully."
TOOLS = [{"name": label, "parameters": {"type": "object"}} for label in LABELS]


def simulate_model(body):
    """Propose one better prompt, and answer correctly only under it."""
    if body["model"] == "proposer":
        return BETTER_PROMPT
    number = int(re.search(r"ticket (\d+)", json.dumps(body["messages"]))[1])
    label = LABELS[number % 3 if BETTER_PROMPT in body["messages"][0]["content"] else 0]
    if "tools" not in body:
        return label
    call = {"id": "1", "type": "function", "function": {"name": label, "arguments": "{}"}}
    return build_completion(None, "tool_calls", tool_calls=[call])


@pytest.fixture
def server():
    with Server(simulate_model) as server:
        yield server


def run_search(server, *overrides):
    """Return the result, and the bodies that the black box received."""
    completed = run_in_process(
        *("task=file", "task.path=rows.jsonl", "decoder=openai", "black_box=openai", *PRICES),
        *(f"{role}.base_url={server.url}" for role in ("decoder", "black_box")),
        *("decoder.model=proposer", "black_box.model=m", "optimizer=ape", "tracker=none"),
        *("budget.queries=2", "budget.usd=1", "cache_dir=null", *overrides),
    )
    assert completed.returncode == 0, completed.stderr
    [result] = read_results("outputs")
    assert (result["test"]["score"], result["difference"]["verdict"]) == (1, "better")
    return result, [body for body in server.bodies if body["model"] == "m"]


def make_conversation(text, reply):
    turns = [("system", "Route it."), ("user", "Hi"), ("assistant", "Hello"), ("user", text)]
    return [*({"role": role, "content": content} for role, content in turns), reply]


def test_a_chat_file_has_its_system_message_improved(server):
    rows = [
        {"messages": make_conversation(text, {"role": "assistant", "content": label})}
        for text, label in make_tickets(60)
    ]
    write_json_lines(Path("rows.jsonl"), rows)
    result, bodies = run_search(server)
    assert (result["baseline"]["instruction"], result["instruction"]) == (
        "Route it.",
        BETTER_PROMPT,
    )
    assert {body["messages"][0]["content"] for body in bodies} == {"Route it.", BETTER_PROMPT}
    conversations = [row["messages"][1:-1] for row in rows]
    assert all(body["messages"][1:] in conversations for body in bodies)


def test_a_chat_file_with_tool_calls_is_graded_on_the_calls(server):
    def make_call(name):
        return {"role": "assistant", "function_call": {"name": name, "arguments": "{}"}}

    rows = [
        {"messages": make_conversation(text, make_call(label)), "functions": TOOLS}
        for text, label in make_tickets(60)
    ]
    write_json_lines(Path("rows.jsonl"), rows)
    result, bodies = run_search(server)
    assert result["request"]["tools"] == bodies[0]["tools"]
    assert (
        "- shipping()"
        in next(b for b in server.bodies if b not in bodies)["messages"][0]["content"]
    )
    assert all([tool["function"] for tool in body["tools"]] == TOOLS for body in bodies)


def test_a_text_optimizer_improves_only_the_named_component(server):
    write_json_lines(Path("rows.jsonl"), [{"input": t, "target": a} for t, a in make_tickets(60)])
    Path("role.txt").write_text("You route tickets.")
    Path("rules.txt").write_text("Guess.")
    Path("tools.json").write_text(json.dumps(TOOLS))
    components = ["+task.components.role=role.txt", "+task.components.rules=rules.txt"]
    result, bodies = run_search(
        server, *components, "task.component=rules", "task.tools_file=tools.json"
    )
    assert result["components"] == {"role": "You route tickets.", "rules": BETTER_PROMPT}
    assert all(
        body["messages"][0]["content"].startswith("You route tickets.\n\n") for body in bodies
    )
