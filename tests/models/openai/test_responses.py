"""How each response that providers send becomes a reply or a classified error."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from server import Server, build_completion, build_error

from acing_cli import AcingError, OpenAIChat, Price
from acing_cli.core.budget import UNLIMITED, Usage
from acing_cli.models.base import Reply, RequestError, ToolCall

MESSAGES = [{"role": "user", "content": "Route ticket 1"}]
SECRET = "sk-test-3f9a1c77d2e04b68"
GEMINI_RATE_LIMIT = {
    "code": 429,
    "message": "You exceeded your current quota",
    "status": "RESOURCE_EXHAUSTED",
    "details": [
        {"@type": "type.googleapis.com/google.rpc.QuotaFailure"},
        {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "7.5s"},
    ],
}


@pytest.fixture(scope="module")
def shared_server():
    with Server() as running:
        yield running


@pytest.fixture(scope="module")
def send_request(shared_server):
    """Return a function that makes one attempt against a scripted response."""
    model = OpenAIChat(model="m", base_url=shared_server.url)

    def send_with_response(response):
        response = (200, response, {}) if isinstance(response, dict) else response
        shared_server.model = lambda body: response
        try:
            return model.send_request(model.build_request(MESSAGES), "black_box")
        except RequestError as error:
            return error

    return send_with_response


def build_choice(**fields):
    return {"choices": [fields]}


@pytest.mark.parametrize(
    ("response", "kind", "expected_text"),
    [
        (build_error(429, "Slow down"), "throttled", "Slow down"),
        (build_error(529, "Overloaded"), "throttled", "HTTP 529"),
        (build_error(500), "transient", "HTTP 500"),
        (build_error(200, "upstream", code=502), "transient", "HTTP 502"),
        ((200, "<html>Wait</html>", {}), "transient", "not a chat completion"),
        (build_completion("bill", "error"), "transient", "not a chat completion"),
        (build_error(400, code="cyber_policy"), "filtered", "filtered"),
        (build_error(200, code="content_filter"), "filtered", "filtered"),
        (build_error(403, "flagged", code=403, metadata={"reasons": ["x"]}), "filtered", "flagged"),
        (build_error(400, "Blocked", code="data_inspection_failed"), "rejected", "Blocked"),
        (build_error(400, "ContentPolicyViolationError", code="400"), "rejected", "Policy"),
        (build_error(400, "Blocked: 'the temperature is high'"), "rejected", "Blocked"),
        (build_error(403, "Guardrail"), "rejected", "black_box.api_key_env"),
        (build_error(400, "max_tokens or model output limit was reached"), "rejected", "raise"),
        (build_error(400, "maximum context length is 8192"), "rejected", "longer context"),
        (build_error(429, "Request too large for m on tokens per min"), "rejected", "too large"),
        (build_error(401), "fatal", "requires a key"),
        ((400, [{"error": {"message": "Please pass a valid API key"}}], {}), "fatal", "a key"),
        (build_error(402, "Insufficient credits"), "fatal", "no quota"),
        (build_error(400, "Your credit balance is too low"), "fatal", "no quota"),
        (build_error(429, type="insufficient_quota"), "fatal", "no quota"),
        (build_error(404), "fatal", "black_box.model"),
        (build_error(400, "Unsupported value: 'temperature'"), "fatal", "temperature=null"),
    ],
)
def test_error_response_is_classified(response, kind, expected_text, send_request):
    error = send_request(response)
    assert error.kind == kind
    assert expected_text in str(error)


@pytest.mark.parametrize(
    ("response", "delay"),
    [
        (build_error(402, "In-flight budget", headers={"Retry-After": "2"}), 2),
        ((429, [{"error": GEMINI_RATE_LIMIT}], {}), 7.5),
        ((429, {"error": GEMINI_RATE_LIMIT}, {}), 7.5),
        (build_error(429, headers={"retry-after-ms": "400"}), 0.4),
        (build_error(429, headers={"Retry-After": "soon"}), None),
    ],
)
def test_requested_retry_delay_is_parsed(response, delay, send_request):
    error = send_request(response)
    assert (error.kind, error.retry_after) == ("throttled", delay)


def test_filtered_completion_without_a_message_is_a_refusal(send_request):
    reply = send_request(build_choice(finish_reason="content_filter: PROHIBITED_CONTENT"))
    assert reply.finish == "refused"
    assert "PROHIBITED_CONTENT" in reply.error


@pytest.mark.parametrize(
    ("response", "is_suspect"),
    [
        (build_completion(""), True),
        (build_completion(" \n"), True),
        (build_completion("billing"), False),
        (build_completion(None, refusal="No."), False),
        (build_choice(finish_reason="length"), False),
    ],
)
def test_only_an_unexplained_empty_reply_is_suspect(response, is_suspect, send_request):
    assert send_request(response).is_suspect == is_suspect


@pytest.mark.parametrize("field", ["reasoning_content", "reasoning"])
def test_answer_in_the_reasoning_field_is_explained(field, send_request):
    model = OpenAIChat(model="m")
    request = model.build_request(MESSAGES)
    without_answer = send_request(build_completion(None, **{field: "billing"}))
    with_answer = send_request(build_completion("billing", **{field: "Hmm"}))
    assert "reasoning parser" in model.explain_missing_answer(request, without_answer, "black_box")
    assert model.explain_missing_answer(request, with_answer, "black_box") is None


@pytest.mark.parametrize(
    "message",
    [
        {"tool_calls": [{"function": {"name": "refund", "arguments": '{"id": 7}'}}]},
        {"tool_calls": [{"function": {"name": "refund", "arguments": {"id": 7}}}]},
        {"function_call": {"name": "refund", "arguments": '{"id": 7}'}},
    ],
)
def test_tool_call_is_an_answer(message, send_request):
    reply = send_request(build_completion(None, "tool_calls", **message))
    assert reply.tool_calls == (ToolCall("refund", '{"id": 7}'),)
    assert reply.finish == "stop"
    assert not reply.is_empty


def test_cost_is_trusted_only_from_a_router(send_request):
    usage = {"prompt_tokens": 9, "completion_tokens": 1, "cost": 0.002}
    completion = build_completion("billing") | {"usage": usage}
    own_key_usage = usage | {"is_byok": True, "cost_details": {"upstream_inference_cost": 0.04}}
    routed = completion | {"provider": "DeepInfra"}
    assert send_request(completion).nanodollars is None
    assert send_request(routed).nanodollars == 2_000_000
    assert send_request(routed | {"usage": own_key_usage}).nanodollars == 42_000_000


JSON_KEYS = st.sampled_from(
    "choices message content finish_reason tool_calls function name usage prompt_tokens "  # noqa: SIM905
    "completion_tokens prompt_tokens_details cached_tokens error code details provider".split()
)
JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-5, 600) | st.sampled_from(["", "stop", "429", "x"]),
    lambda values: st.lists(values, max_size=2) | st.dictionaries(JSON_KEYS, values, max_size=3),
    max_leaves=8,
)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    status=st.sampled_from([200, 400, 403, 429]),
    fields=st.dictionaries(JSON_KEYS, JSON_VALUES, max_size=3),
    level=st.sampled_from(["body", "choice", "message"]),
)
def test_malformed_response_gives_a_storable_reply_or_a_request_error(
    status, fields, level, send_request
):
    body = build_completion("billing")
    [choice] = body["choices"]
    {"body": body, "choice": choice, "message": choice["message"]}[level].update(fields)
    result = send_request((status, body, {}))
    if not isinstance(result, RequestError):
        assert Reply.from_record(json.loads(json.dumps(result.to_record()))) == result
        assert isinstance(result.text, str)
        assert 0 <= result.cached_tokens <= result.input_tokens


def test_headers_and_query_reach_the_server_and_secrets_are_redacted(monkeypatch):
    monkeypatch.setenv("GATEWAY_TOKEN", f"Token {SECRET}")
    monkeypatch.setenv("TEAM", "billing")
    with Server(lambda body: f"billing {SECRET}") as server:
        model = OpenAIChat(
            base_url=server.url,
            headers_env={"X-Gateway": "GATEWAY_TOKEN", "X-Team": "TEAM"},
            query={"api-version": "2024-10-21"},
        )
        reply = model.send_request(model.build_request(MESSAGES), "black_box")
    [headers] = server.headers
    assert (headers["X-Gateway"], headers["Authorization"]) == (f"Token {SECRET}", None)
    assert reply.text == "billing [key]"
    assert model.address == f"{server.url}?api-version=2024-10-21"
    assert SECRET not in str(model.get_identity())


@pytest.mark.parametrize(("value", "cause"), [("", "is not set"), ("a\r\nX-Admin: 1", "printable")])
def test_unusable_header_variable_is_refused_before_sending(value, cause, monkeypatch):
    monkeypatch.setenv("TENANT", value)
    model = OpenAIChat(base_url="http://127.0.0.1:8000/v1", headers_env={"x-tenant": "TENANT"})
    with pytest.raises(AcingError, match=f"judge: .*TENANT .*{cause}"):
        model.check_ready("judge")


@pytest.mark.parametrize(
    ("reply_fields", "remedy"),
    [
        ({"output_tokens": 900}, "black_box.length_parameter"),
        ({"input_tokens": 5000}, "black_box.hidden_tokens=5064"),
        ({"nanodollars": 10**8}, "black_box.price.input"),
    ],
)
def test_reply_above_its_reservation_names_the_setting(reply_fields, remedy):
    model = OpenAIChat(model="m", price=Price(input=1, output=1))
    request = model.build_request(MESSAGES)
    fields = {"text": "a", "finish": "stop", "input_tokens": 9, "output_tokens": 1, "model": "m"}
    reply = Reply(**fields | reply_fields)
    caps = UNLIMITED.minimum(Usage.from_caps(None, None, 1))
    assert remedy in model.explain_overrun(request, reply, caps, "black_box")
    assert model.explain_overrun(request, reply, UNLIMITED, "black_box") is None
    assert model.explain_overrun(request, Reply(**fields), caps, "black_box") is None
