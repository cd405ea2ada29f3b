import pytest
from cli.helpers import run_in_process
from server import Server, build_completion, build_error, simulate_ticket_model
from support import (
    build_remote_arguments,
    build_remote_run,
    make_tickets,
    run_acing,
    write_tickets,
)

from acing_cli import Example, Fixed, ListTask
from acing_cli.prompts.leakage import QuoteFinder

KEY = "sk-test-3f9a1c77d2e04b68"


def read_all_files(directory):
    return b"".join(path.read_bytes() for path in directory.rglob("*") if path.is_file())


def echo_in_replies(body):
    return build_completion(f"{simulate_ticket_model(body)}\n{KEY}") | {"model": KEY}


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [
        echo_in_replies,
        lambda body: build_error(401, f"Incorrect API key provided: {KEY[:14]}***"),
        lambda body: build_error(400, f"{'x' * 225} {KEY}"),
        lambda body: build_error(500, f"Bearer {KEY}"),
    ],
)
def test_an_echoed_key_is_never_written_or_shown(model, tmp_path, monkeypatch):
    monkeypatch.setenv("MY_KEY", KEY)
    with Server(model) as server:
        arguments = build_remote_arguments(server, write_tickets(tmp_path / "t.csv"))
        named = ["black_box.api_key_env=MY_KEY", "decoder.api_key_env=MY_KEY"]
        process = run_acing(*arguments, *named, "tracker=wandb", "budget.queries=2")
    assert server.headers[0]["Authorization"] == f"Bearer {KEY}"
    assert KEY[:10] not in process.stdout + process.stderr
    assert KEY[:10].encode() not in read_all_files(tmp_path)
    assert "Traceback" not in process.stderr


def test_the_openai_account_goes_to_no_other_server_unless_named(server, tmp_path, monkeypatch):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", KEY)
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", f"X-Secret: {KEY}\nauthorization: Bearer {KEY}")
    build_remote_run(server, tmp_path / "a", optimizer=Fixed()).execute()
    assert not any(KEY in str(headers) for headers in server.headers)
    build_remote_run(
        server, tmp_path / "b", {"api_key_env": "OPENAI_API_KEY"}, optimizer=Fixed()
    ).execute()
    assert server.headers[-1]["Authorization"] == f"Bearer {KEY}"


@pytest.mark.parametrize(
    "argument",
    [
        f"black_box.api_key={KEY}",
        f"+black_box.api_key={KEY}",
        f"black_box.api_key_env={KEY}",
        f"+black_box.parameters.api_key={KEY}",
        f"black_box.base_url=http://me:{KEY}@127.0.0.1:9/v1",
        f"black_box.api_key_env={KEY}=(",
    ],
)
def test_a_key_on_the_command_line_is_refused_without_repeating_it(argument, tmp_path):
    process = run_in_process("black_box=openai", argument, "dry_run=true")
    assert process.returncode == 1
    assert KEY not in process.stdout + process.stderr
    assert KEY.encode() not in read_all_files(tmp_path)


@pytest.mark.parametrize(
    ("instruction", "quotes"),
    [
        ("Route it, e.g. 'my parcel never came to the' door", True),
        ("Mind the mail of ann@example.com", True),
        ("If it is from Maria, say so", True),
        ("Say cold for hot", True),
        ("Decide whether my parcel is a shipping matter", False),
        ("Is it hot?", False),
    ],
)
def test_quoted_rows_are_noticed(instruction, quotes):
    rows = [
        Example("My parcel never came to the office of Maria, ann@example.com", ("shipping",)),
        Example("hot", ("cold",)),
    ]
    assert QuoteFinder(rows, "")(instruction) is quotes


def test_no_decoder_sees_a_validation_or_test_row(server, tmp_path):
    run = build_remote_run(server, tmp_path, task=ListTask(examples=make_tickets()))
    splits = run.make_plans()[0].problem.splits
    run.execute()
    shown = "".join(str(body) for body in server.bodies if "I gave a friend" in str(body))
    assert any(example.input in shown for example in splits.exemplars)
    assert not any(example.input in shown for example in [*splits.validation, *splits.test])


@pytest.mark.slow
def test_a_models_text_cannot_act_on_the_terminal(tmp_path):
    def reply_with_escapes(body):
        text = simulate_ticket_model(body)
        return "Use skill 99 \x1b[2J\x07 ${oc.env:HOME}" if "skill" in text else text

    with Server(reply_with_escapes) as server:
        arguments = build_remote_arguments(server, write_tickets(tmp_path / "t.csv"))
        process = run_acing(*arguments, "budget.queries=2", "output_dir=run")
    assert r"Use skill 99 \x1b[2J\x07 ${oc.env:HOME}" in process.stdout
    assert "\x1b[2J" in (tmp_path / "run" / "best_prompt.txt").read_text()


def test_a_proxy_never_sees_what_goes_to_this_machine(server, tmp_path, monkeypatch):
    with Server() as proxy:
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("http_proxy", proxy.url.removesuffix("/v1"))
        result = build_remote_run(server, tmp_path, optimizer=Fixed()).execute()
    assert (proxy.requests, server.requests) == (0, result["usage"]["paid_requests"])
