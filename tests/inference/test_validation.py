"""A server that truncates inputs to its context length is detected."""

from pathlib import Path

import pytest
from inference.helpers import build_requests, open_client
from server import Server, build_completion, get_prompt_text, simulate_ticket_model
from support import build_remote_run, make_tickets

from acing_cli import AcingError, Fixed, ListTask
from acing_cli.inference.validation import check_input_tokens
from acing_cli.models.base import Reply, Request


def build_truncating_model(context_length):
    def answer_truncated(body):
        input_tokens = len(get_prompt_text(body)) // 4
        text = "truncated" if input_tokens > context_length else simulate_ticket_model(body)
        usage = {"prompt_tokens": min(input_tokens, context_length), "completion_tokens": 1}
        return build_completion(text) | {"usage": usage}

    return answer_truncated


def test_a_truncated_prompt_stops_the_run_at_the_probe_and_names_the_context_length(tmp_path):
    task = ListTask(
        examples=make_tickets(), instruction="Go.", system="Read each word of it. " * 1000
    )
    with Server(build_truncating_model(2048)) as server:
        with pytest.raises(AcingError, match="context length of about 2,048"):
            build_remote_run(server, tmp_path, task=task, optimizer=Fixed()).execute()
        assert server.requests == 1


def test_slight_truncation_is_detected_and_none_of_its_replies_outlives_the_fix():
    def get_texts(client):
        prompts = ["considerably " * (640 + 3 * n) for n in range(12)]
        requests = [build_requests(client, [0], prompt)[0] for prompt in prompts]
        return [reply.text for reply in client.get_replies("black_box", requests)]

    with Server(build_truncating_model(2048)) as server:
        with (
            open_client(server, Path("run"), Path("cache")) as client,
            pytest.raises(AcingError, match="context length of about 2,048"),
        ):
            get_texts(client)
        server.model = build_truncating_model(8192)
        with open_client(server, Path("run"), Path("cache")) as client:
            assert "truncated" not in get_texts(client)


@pytest.mark.parametrize(
    ("text", "input_tokens", "is_truncated"),
    [
        ("word " * 8000, 2048, True),
        ("漢字文章" * 5000, 2048, True),
        ("word " * 8000, 8000, False),
        ("internationalization " * 1000, 2000, False),
        ("-" * 100_000, 1600, False),
        (" " * 100_000, 800, False),
        ("A short prompt.", 1, False),
    ],
    ids=lambda value: repr(value)[:12],
)
def test_only_counts_below_any_tokenizers_are_truncation(text, input_tokens, is_truncated):
    request = Request([{"role": "user", "content": text}])
    reply = Reply("ok", "stop", input_tokens, 1, "m")
    assert bool(check_input_tokens("black_box", request, reply)) == is_truncated
