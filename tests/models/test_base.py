import json

import pytest

from acing_cli import LocalBlackBox, OpenAIChat
from acing_cli.models.base import Reply, RequestError, ToolCall

FORMAT_1_RECORD = {
    "text": "billing",
    "finish": "stop",
    "input_tokens": 23,
    "output_tokens": 3,
    "model": "served-1",
    "metered": True,
}


def test_plain_reply_keeps_the_keys_of_format_1():
    assert Reply.from_record(FORMAT_1_RECORD).to_record() == FORMAT_1_RECORD


def test_every_field_survives_a_json_round_trip():
    reply = Reply(
        *("", "refused", 9, 2, "m", False),
        tool_calls=(ToolCall("refund", "{"),),
        trace=[],
        cached_tokens=4,
        cache_write_tokens=5,
        nanodollars=0,
        tier="batch",
        provider="DeepInfra",
        error="Traceback",
        reasoning_only=True,
    )
    assert Reply.from_record(json.loads(json.dumps(reply.to_record()))) == reply


def test_row_error_becomes_a_refusal_with_its_detail():
    reply = RequestError("f raised", kind="rejected", detail="Traceback").to_reply("m")
    assert (reply.finish, reply.error) == ("refused", "Traceback")


def test_token_bound_covers_tool_messages_and_definitions():
    model = OpenAIChat(hidden_tokens=0)
    call = {"id": "1", "function": {"name": "search", "arguments": "a" * 1000}}
    messages = [
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": [{"type": "text", "text": "é" * 1000}]},
    ]
    tools = [{"type": "function", "function": {"name": "search", "description": "d" * 1000}}]
    plain_request = model.build_request([{"role": "user", "content": "é" * 10}])
    assert model.get_token_bounds(plain_request) == (28, 256)
    assert model.get_token_bounds(model.build_request(messages))[0] > 3000
    assert model.get_token_bounds(model.build_request([], tools=tools))[0] > 1000


@pytest.mark.parametrize(
    ("text", "cause"), [("\n\n", "only whitespace"), ("<think>Well", "tokens on reasoning")]
)
def test_local_truncation_is_blamed_on_reasoning_only_if_the_model_reasoned(text, cause):
    model = LocalBlackBox()
    reply = Reply(text, "truncated", 5, 256, model.model)
    message = model.explain_missing_answer(model.build_request([]), reply, "black_box")
    assert cause in message
    assert "OpenAI" not in message
