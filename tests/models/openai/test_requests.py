"""What is sent to each provider. No test here opens a connection."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from acing_cli import AcingError, OpenAIChat, Price
from acing_cli.compose import compose_run
from acing_cli.models.messages import get_content_text

LOOPBACK_URL = "http://127.0.0.1:8000/v1"
LONG_INSTRUCTION = "Route each ticket by these rules.\n" * 150


def render_messages(row, instruction=LONG_INSTRUCTION):
    return [{"role": "user", "content": f"{instruction}\nInput: {row}\nOutput:"}]


def build_row_request(model, row="ticket 1", instruction=LONG_INSTRUCTION):
    request = model.build_request(render_messages(row, instruction))
    return request.with_shared_prefix(render_messages("{input}", instruction))


@pytest.mark.parametrize("host", ["api.openai.com", "eu.api.openai.com", "API.OPENAI.COM"])
def test_every_openai_host_gets_the_key_and_no_logging(host):
    model = OpenAIChat(base_url=f"https://{host}/v1")
    body = model.build_http_body(model.build_request([]))
    assert model.key_variable == "OPENAI_API_KEY"
    assert (body["store"], body["service_tier"]) == (False, "default")
    assert "max_completion_tokens" in body


@pytest.mark.parametrize(
    "settings",
    [
        {"base_url": "https://api.openai.com.example/v1"},
        {"base_url": "https://notapi.openai.com/v1"},
        {"base_url": "http://api.openai.com/v1"},
        {"base_url": LOOPBACK_URL, "provider": "openai"},
        {"provider": "anthropic"},
    ],
)
def test_openai_key_is_not_selected_for_another_host(settings):
    assert OpenAIChat(**settings).key_variable is None


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("gpt-4.1-mini", {"temperature": 0, "max_tokens": 256}),
        ("gpt-5.4-mini", {"temperature": 0, "max_tokens": 256}),
        ("gpt-oss-20b", {"temperature": 0, "max_tokens": 256}),
        ("claude-haiku-4-5", {"temperature": 0, "max_tokens": 256}),
        ("claude-sonnet-4-20250514", {"temperature": 0, "max_tokens": 256}),
        ("openai/gpt-5.5", {"temperature": 0, "max_tokens": 256}),
        *(
            (name, {"temperature": 0, "max_tokens": 256, "reasoning_effort": "none"})
            for name in ("gpt-5.5", "gpt-5.6-sol", "gpt-6-luna", "gpt-6.1-terra")
        ),
        *(
            (name, {"max_tokens": 2048, "reasoning_effort": "low"})
            for name in ("gpt-6.2-sol", "gpt-6.3-astra", "gpt-5-mini", "o4-mini")
        ),
        ("claude-haiku-5-5", {"max_tokens": 2048}),
    ],
)
def test_default_parameters_suit_the_model(name, expected):
    assert OpenAIChat(model=name).build_request([]).parameters == expected


def test_explicit_reasoning_settings_are_kept():
    with_effort = OpenAIChat(parameters={"reasoning_effort": "high"}, max_tokens=900)
    assert with_effort.build_request([]).parameters == {
        "max_tokens": 900,
        "reasoning_effort": "high",
    }
    assert OpenAIChat(temperature=None).build_request([]).parameters == {"max_tokens": 256}


def test_breakpoint_follows_the_instruction_and_is_not_exported():
    model = OpenAIChat()
    request = build_row_request(model)
    body = model.build_http_body(request)
    assert body["prompt_cache_options"] == {"mode": "explicit"}
    assert body["messages"][0]["content"] == [
        {
            "type": "text",
            "text": f"{LONG_INSTRUCTION}\n",
            "prompt_cache_breakpoint": {"mode": "explicit"},
        },
        {"type": "text", "text": "Input: ticket 1\nOutput:"},
    ]
    assert model.build_body(request)["messages"] == render_messages("ticket 1")


def test_rows_of_one_prompt_share_a_prefix_key():
    model = OpenAIChat()
    keys = {model.get_prefix_key(build_row_request(model, row)) for row in ("a", '{"id": 1}', "{i")}
    edited = build_row_request(model, instruction=f"{LONG_INSTRUCTION}Be brief.")
    assert len(keys) == 1
    assert keys.isdisjoint({None, model.get_prefix_key(edited)})


def test_short_prompt_disables_the_implicit_cache_write():
    model = OpenAIChat()
    request = build_row_request(model, "long row " * 900, instruction="Route it.")
    body = model.build_http_body(request)
    assert body["prompt_cache_options"] == {"mode": "explicit"}
    assert body["messages"] == request.messages
    assert model.get_prefix_key(request) is None


@pytest.mark.parametrize(
    ("settings", "marker"),
    [
        ({"model": "gpt-5.4-mini"}, None),
        ({"base_url": LOOPBACK_URL}, None),
        ({"provider": "anthropic", "model": "claude-haiku-5-5"}, None),
        ({"provider": "openrouter", "model": "anthropic/claude-haiku-5.5"}, "cache_control"),
        ({"provider": "openrouter", "model": "openai/gpt-6-luna"}, "prompt_cache_breakpoint"),
        (
            {"base_url": LOOPBACK_URL, "price": Price(input=1, output=5, cache_write=1.25)},
            "prompt_cache_breakpoint",
        ),
    ],
)
def test_breakpoints_go_only_to_servers_that_need_them(settings, marker):
    model = OpenAIChat(**settings)
    body = model.build_http_body(build_row_request(model))
    content = body["messages"][0]["content"]
    assert isinstance(content, str) if marker is None else marker in content[0]
    assert ("prompt_cache_options" in body) == (marker == "prompt_cache_breakpoint")


TEXTS = st.lists(st.sampled_from(["rule\n", "é" * 1600, " ", "{", "\n"]), max_size=5).map("".join)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(shared_texts=st.lists(TEXTS, min_size=1, max_size=3), row=TEXTS)
def test_breakpoint_never_changes_the_text(shared_texts, row):
    def render_with(text):
        texts = [*shared_texts[:-1], shared_texts[-1] + text]
        return [{"role": "user", "content": content} for content in texts]

    model = OpenAIChat(price=Price(input=1, output=1))
    request = model.build_request(render_with(row)).with_shared_prefix(render_with("<input>"))
    sent = model.build_http_body(request)["messages"]
    assert request.prefix_length <= len("".join(shared_texts))
    assert [get_content_text(message["content"]) for message in sent] == [
        message["content"] for message in render_with(row)
    ]


def test_pinned_provider_is_merged_with_the_users_preferences():
    preferences = {"quantizations": ["fp8"], "only": ["a", "b"]}
    model = OpenAIChat(provider="openrouter", parameters={"provider": preferences})
    body = model.build_http_body(replace(model.build_request([]), provider="B"))
    assert body["provider"] == {"quantizations": ["fp8"], "only": ["B"], "allow_fallbacks": False}


def test_flex_changes_neither_the_request_nor_its_source():
    standard = OpenAIChat()
    flex = OpenAIChat(tier="flex")
    assert (flex.address, flex.build_request([])) == (standard.address, standard.build_request([]))
    assert flex.build_http_body(flex.build_request([]))["service_tier"] == "flex"


@pytest.mark.parametrize("endpoint", ["https://r.openai.azure.com", "https://r.openai.azure.com/"])
def test_azure_preset_completes_the_endpoint(endpoint, monkeypatch):
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", endpoint)
    model = compose_run("decoder=azure", "decoder.api_key_env=MY_KEY").decoder
    assert model.base_url == "https://r.openai.azure.com/openai/v1"
    assert model.headers_env == {"api-key": "MY_KEY"}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("black_box=azure", "AZURE_OPENAI_ENDPOINT"),
        ("black_box=anthropic black_box.tier=batch", "tier=batch is not available"),
        ("black_box=openai +black_box.query.api_key=x", "looks like a credential"),
        ("black_box=openai +black_box.headers_env.x-key=sk-secret", "environment variable"),
        ("black_box=openai black_box.price.cached_input=1", "both the input and the output"),
        ("black_box=openai black_box.tier=flex +black_box.parameters.service_tier=fast", "set one"),
    ],
)
def test_invalid_setting_is_refused(overrides, message, monkeypatch):
    monkeypatch.delenv("AZURE_OPENAI_ENDPOINT", raising=False)
    with pytest.raises(AcingError, match=message) as raised:
        compose_run(*overrides.split())
    assert "sk-secret" not in str(raised.value)
