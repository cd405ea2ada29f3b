import json
import re
import runpy
import sys
from pathlib import Path

import pytest
from cli.helpers import run_in_process
from server import LABELS, build_error
from support import ROOT, write_tickets

from acing_cli.cli import run_eval_command
from acing_cli.prompts.prompt import Demonstration, Prompt

ROW_COUNT = 50


def answer_ticket(body):
    """Answer the tickets below the prompt's limit correctly. The model `small` gets 10 fewer."""
    text = "\n".join(message["content"] for message in body["messages"])
    limit = int(re.search(r"limit (\d+)", text)[1]) - 10 * (body["model"] == "small")
    number = int(re.findall(r"ticket (\d+)", text)[-1])
    return LABELS[(number + (number >= limit)) % 3]


@pytest.fixture
def evaluate(server, tmp_path):
    """Return a function that runs the command. The file N.txt is a prompt with the limit N."""
    server.model = answer_ticket
    write_tickets(tmp_path / "t.csv", ROW_COUNT)
    for limit in (20, 38, 39, 40, 50):
        (tmp_path / f"{limit}.txt").write_text(f"Route it, with limit {limit}.")
    arguments = ["task=file", "task.path=t.csv", "task.input=text", "task.target=label"]
    arguments += ["black_box=openai", "black_box.model=m", "black_box.retry_wait=0"]
    arguments += [f"black_box.base_url={server.url}", "output_dir=out"]
    return lambda *overrides: run_in_process(*arguments, *overrides, command=run_eval_command)


def build_body(text):
    return {"model": "m", "messages": [{"content": text}]}


def read_fields():
    return json.loads(Path("out/eval.json").read_bytes())


@pytest.mark.parametrize(
    ("overrides", "expected_status", "expected_verdict", "expected_title"),
    [
        (["candidate=50.txt"], 0, "better", "Passed: the candidate is better"),
        (["candidate=20.txt"], 3, "worse", "Regression: the candidate is detectably worse"),
        (["candidate=20.txt", "max_regression=0.9"], 3, "worse", "detectably worse"),
        (["candidate=38.txt"], 0, "no detectable gain", "Passed"),
        (["candidate=38.txt", "max_regression=0.02"], 3, "no detectable gain", "lower by 0.040"),
        (["candidate=39.txt", "max_regression=0.02"], 0, "no detectable gain", "Passed"),
        (["candidate=40.txt", "max_regression=0"], 0, "no detectable gain", "Passed"),
    ],
)
def test_the_exit_status_follows_the_verdict_and_the_limit(
    overrides, expected_status, expected_verdict, expected_title, evaluate
):
    process = evaluate("baseline=40.txt", *overrides)
    assert process.returncode == expected_status, process.stderr
    assert expected_title in process.stdout
    assert read_fields()["difference"]["verdict"] == expected_verdict
    assert read_fields()["is_regression"] == (expected_status == 3)


def test_the_outputs_list_every_row_and_those_that_broke(evaluate, server):
    evaluate("baseline=40.txt", "candidate=38.txt", "optimizer=race", "decoder=openai")
    fields = read_fields()
    assert len(fields["rows"]) == ROW_COUNT
    assert [fields[side]["test"]["score"] for side in ("baseline", "candidate")] == [0.8, 0.76]
    assert (fields["difference"]["fixed"], fields["difference"]["broke"]) == (0, 2)
    assert fields["usage"]["requests"] == 2 * ROW_COUNT
    assert fields["usage"]["paid_requests"] == server.requests
    assert sorted(re.findall(r"ticket (\d+)", Path("out/summary.md").read_text())) == ["38", "39"]
    assert sorted(path.name for path in Path("out").iterdir()) == ["eval.json", "summary.md"]


def test_a_candidate_alone_is_only_scored(evaluate, server):
    process = evaluate("candidate=20.txt")
    assert (process.returncode, server.requests) == (0, ROW_COUNT)
    assert "The candidate scores 0.40" in process.stdout
    fields = read_fields()
    assert fields["baseline"] is fields["difference"] is None
    assert "baseline_score" not in fields["rows"][0]


@pytest.mark.parametrize("key", ["baseline", "candidate", "task.instruction_file"])
def test_one_prompt_is_compared_across_two_models(key, evaluate):
    assert evaluate(f"{key}=40.txt", "baseline_model=m", "black_box.model=small").returncode == 3
    sides = [read_fields()[name] for name in ("baseline", "candidate")]
    assert [(side["model"], side["test"]["score"]) for side in sides] == [
        ("m", 0.8),
        ("small", 0.6),
    ]


def test_the_objective_selects_the_compared_statistic(evaluate):
    evaluate("baseline=40.txt", "candidate=20.txt", "objective=macro_f1")
    fields = read_fields()
    baseline, candidate = (fields[side]["test"]["macro_f1"] for side in ("baseline", "candidate"))
    assert fields["difference"]["metric"] == "macro_f1"
    assert fields["difference"]["mean"] == pytest.approx(candidate - baseline)


def test_a_repeated_evaluation_uses_the_cache_until_the_model_changes(evaluate, server):
    evaluate("baseline=40.txt", "candidate=50.txt")
    evaluate("baseline=40.txt", "candidate=50.txt")
    assert read_fields()["usage"]["paid_requests"] < ROW_COUNT / 2
    server.model = lambda body: "no idea"
    evaluate("baseline=40.txt", "candidate=50.txt")
    assert [read_fields()[side]["test"]["score"] for side in ("baseline", "candidate")] == [0, 0]


def test_a_model_that_changes_between_the_sides_gives_no_false_regression(evaluate, server):
    server.model = lambda body: answer_ticket(body) if server.requests <= ROW_COUNT else "no idea"
    assert evaluate("baseline=39.txt", "candidate=40.txt").returncode == 0
    assert "The model changed" in " ".join(read_fields()["notes"])


def test_a_failed_evaluation_leaves_no_old_verdict_and_resumes_without_paying_twice(
    evaluate, server
):
    arguments = ["baseline=40.txt", "candidate=50.txt", "cache_dir=null"]
    evaluate(*arguments)
    unbroken_count = server.requests
    unbroken_rows = read_fields()["rows"]
    server.model = lambda body: build_error(401) if "limit 50" in str(body) else answer_ticket(body)
    assert evaluate(*arguments).returncode == 1
    assert not list(Path("out").glob("*.json")) + list(Path("out").glob("*.md"))
    server.model = answer_ticket
    server.bodies.clear()
    assert evaluate(*arguments).returncode == 0
    assert read_fields()["rows"] == unbroken_rows
    assert server.requests < unbroken_count


def test_a_cap_that_is_reached_gives_no_verdict_until_it_is_raised(evaluate, server):
    arguments = ["baseline=40.txt", "candidate=20.txt", "cache_dir=null", "black_box.max_tokens=8"]
    process = evaluate(*arguments, "budget.tokens=2000")
    assert process.returncode == 1
    assert "higher budget.tokens" in process.stderr
    assert 0 < server.tokens <= 2000
    server.bodies.clear()
    assert evaluate(*arguments, "budget.tokens=20000").returncode == 3
    assert server.requests < 2 * ROW_COUNT


def test_an_exported_prompt_keeps_its_turns_and_its_rows_are_not_scored(evaluate, server):
    shown = Demonstration("Please help with ticket 45 today", LABELS[0])
    prompt = Prompt.from_text("Route it, with limit 50.").with_demonstrations([shown], "turns")
    Path("run").mkdir()
    Path("run/best_prompt.json").write_text(json.dumps({"prompt": prompt.to_record()}))
    assert "a prompt shows them: 1" in evaluate("candidate=run").stdout
    assert len(read_fields()["rows"]) == ROW_COUNT - 1
    assert [m["role"] for m in server.bodies[0]["messages"]] == ["user", "assistant", "user"]


def test_each_side_has_the_template_that_its_placeholders_imply(evaluate, server):
    Path("inline.txt").write_text("With limit 40, route <{text}> now.")
    evaluate("baseline=40.txt", "candidate=inline.txt")
    contents = {body["messages"][0]["content"] for body in server.bodies}
    assert "With limit 40, route <Please help with ticket 7 today> now." in contents
    assert "Route it, with limit 40.\n\nInput: Please help with ticket 7 today\nOutput:" in contents


def test_a_program_is_evaluated_on_directories_of_components(evaluate, monkeypatch):
    monkeypatch.delitem(sys.modules, "router", raising=False)
    Path("router.py").write_text(
        "def route(prompts, row):\n"
        "    return row['label'] if prompts['first'] == prompts['second'] else 'no idea'\n"
    )
    for directory, second in (("old", "same"), ("new", "other")):
        Path(directory).mkdir()
        Path(directory, "first.txt").write_text("same")
        Path(directory, "second.md").write_text(second)
    arguments = ["task=file", "task.path=t.csv", "task.input=text", "task.target=label"]
    arguments += ["black_box=python", "black_box.function=router.py:route", "output_dir=out"]
    process = run_in_process(*arguments, "baseline=old", "candidate=new", command=run_eval_command)
    assert process.returncode == 3, process.stderr
    assert read_fields()["difference"]["broke"] == ROW_COUNT


def test_the_batch_tier_serves_both_sides_and_the_cost_is_the_servers_bill(evaluate):
    billing_server = runpy.run_path(ROOT / "scripts" / "billing_server.py")["BillingServer"]
    with billing_server("openai", lambda t: answer_ticket(build_body(t))) as server:
        settings = {"base_url": server.url, "provider": "openai", "model": "gpt-6-luna"}
        overrides = [f"black_box.{key}={value}" for key, value in settings.items()]
        process = evaluate(
            "baseline=40.txt", "candidate=20.txt", "black_box.tier=batch", *overrides
        )
    assert process.returncode == 3, process.stderr
    assert len(server.batches) == 2
    assert read_fields()["usage"]["paid_usd"] == pytest.approx(float(server.usd))


def test_a_judge_scores_rows_without_targets_and_its_reason_is_listed(evaluate, server):
    def answer_or_judge(body):
        if body["model"] != "judge":
            return "polite" if "limit 40" in str(body) else "curt"
        return "Too blunt.\nVerdict: no" if "curt" in str(body) else "Kind.\nVerdict: yes"

    server.model = answer_or_judge
    overrides = ["task.target=null", "task.metric=judge", "task.rubric=Is it kind?"]
    overrides += ["judge=openai", "judge.model=judge", f"judge.base_url={server.url}"]
    process = evaluate("baseline=40.txt", "candidate=20.txt", "task.test_size=10", *overrides)
    assert process.returncode == 3, process.stderr
    assert Path("out/summary.md").read_text().count("Too blunt") == 10


def test_replies_stay_text_in_the_markdown_and_the_terminal(evaluate, server):
    server.model = lambda body: "<img src=x> | [a](b)\n# c \x1b[2J"
    assert "\x1b" not in evaluate("candidate=40.txt").stdout
    assert not re.search(r"(?<!\\)(<img|\[a\]\()|\n# c|\x1b", Path("out/summary.md").read_text())


def test_a_dry_run_shows_both_prompts_and_writes_nothing(evaluate, server):
    output = evaluate("baseline=40.txt", "candidate=50.txt", "dry_run=true").stdout
    assert re.search(r"Baseline.*limit 40.*Candidate.*limit 50.*100 requests", output, re.DOTALL)
    assert not server.requests
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ([], "Set candidate"),
        (["baseline=40.txt"], "Set candidate"),
        (["candidate=absent.txt"], "candidate: "),
        (["candidate=40.txt", "baseline=empty.txt"], "baseline: empty.txt is empty"),
        (["candidate=other.json"], "not a best_prompt.json"),
        (["candidate=40.txt", "max_regression=0.02"], "max_regression needs a baseline"),
        (["candidate=40.txt", "baseline=20.txt", "max_regression=2"], "should be less than 1"),
        (["candidate=40.txt", "baseline=20.txt", "budget.requests=100"], "Raise it to 112"),
        (["candidate=40.txt", "task.shifts=all"], "task.shifts applies only to a search"),
        (["-m", "candidate=40.txt,20.txt"], "remove -m"),
        (["candidat=40.txt"], "Did you mean 'candidate'?"),
    ],
)
def test_invalid_settings_are_refused_before_anything_is_sent(
    overrides, expected, evaluate, server
):
    Path("empty.txt").touch()
    Path("other.json").write_text("[]")
    process = evaluate(*overrides)
    assert (process.returncode, server.requests) == (1, 0)
    assert expected in process.stderr


def test_the_help_lists_its_own_keys_and_not_those_of_a_search():
    output = run_in_process("--help", command=run_eval_command).stdout
    assert "max_regression: null" in output
    assert "optimizer" not in output
