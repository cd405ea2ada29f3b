import json
import random
import time

import pytest
from scoring.helpers import grade_reply, score_reply

from acing_cli.core.errors import AcingError
from acing_cli.datasets.example import Example
from acing_cli.scoring.choices import extract_choice
from acing_cli.scoring.factory import build_grader
from acing_cli.scoring.metrics import METRICS
from acing_cli.scoring.tool_calls import format_tool_calls

BILLING = '{"team": "billing"}'
LOGIN = '{"team": "login"}'
WEATHER_CALL = {"name": "get_weather", "arguments": {"city": "Oslo", "days": 2}}
TIME_CALL = {"name": "get_time", "arguments": {}}


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("**B**\n\nOption A is wrong.", "B"),
        ("B, because option A is wrong", "B"),
        ("The answer is B. Answer C is incorrect because", "B"),
        (r"Option C fails. The final answer is: $\boxed{\text{B}}$", "B"),
        ("So \\boxed{12} metres.\nAnswer: B", "B"),
        ("Answer: B\nThat is \\boxed{12} metres.", "B"),
        ("Antwort: B. Option A ist falsch.", "B"),
        ("La réponse est B. L'option A est fausse.", "B"),
        ("Respuesta: (b)\nLa opción A no sirve.", "B"),
        ("答案：B。选项A错误。", "B"),
        ("정답은 B입니다", "B"),
        ("正解はＢです", "B"),
        ('{"answer": "B", "reason": "Option A fails"}', "B"),
        ("Answer: (C) because A is wrong", "C"),
        ("Answer: B, I think", "B"),
        ("I think the answer is A because of B.", "A"),
        ("Answer: A\nWait, no. Final answer: C", "C"),
        ("A good pick is D", "D"),
        ("b) Paris", "B"),
        ("A is the correct answer.", "A"),
        ("The correct option is B) Vitamin C", "B"),
        ("B - Vitamin C", "B"),
        ("Answer: b", "B"),
        ("The answer is a tricky one: C", "C"),
        ("It is 'B'", "B"),
        ("It is B, not C.", "B"),
        ("A) is too small.\nB) is too large.\nSo C.", "C"),
        ("Option A is too small. Therefore option D.", "D"),
        ("(M)", "M"),
        ("The answer is (R).", "R"),
        ("B: No", "B"),
        ("The answer is A given the data", "A"),
        ("Answer: B or maybe C", ""),
        ("I cannot decide between A and B", ""),
        ("We can eliminate B", ""),
        ("A 5 kg mass needs vitamin C at 20°C", ""),
        ("Answer unknown", ""),
        ("The answer is not A", ""),
        ("Answer: A or B", ""),
        ("A, B", ""),
        ("It could be (A), or perhaps (B)", ""),
        ("A) Paris\nB) Rome\nC) Oslo", ""),
    ],
)
def test_choice_extraction(reply, expected):
    assert extract_choice(reply) == expected


def test_choice_accepts_every_letter_of_the_targets():
    assert score_reply("(M)", "(M)", metric="choice") == 1
    assert score_reply("It must be M here", "m", metric="choice") == 1
    assert score_reply("(N)", "(M)", metric="choice") == 0


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (f"By rule [2]:\n```json\n{BILLING}\n```", 1),
        (f"See [1] and [2, 3]: {BILLING} [4]", 1),
        (f"For {{ticket}} [sic]: {BILLING}", 1),
        (f"The format is {LOGIN}, so:\n{BILLING}", 1),
        (f"Draft: {LOGIN}\nFinal answer: {BILLING}", 1),
        (f"{BILLING}\nAgain:\n{BILLING}", 1),
        (f'{{"draft": {BILLING}, "final": ', 0),
        (f'{{"draft": {BILLING}, "final": oops}}', 0),
        (f"{{draft: {BILLING}}}", 0),
        (f"[{BILLING}, {{", 0),
        (f'```json\n{{"draft": {BILLING},\n```', 0),
        (f'Draft: {BILLING}\nFinal: {{"team": ', 0),
        (f"{BILLING} or {LOGIN}", 0),
        (f"[{BILLING}]", 0),
        (f"[..., {BILLING}]", 0),
        (f"{{first-draft: {BILLING}}}", 0),
        (f"In [0, 5) it is {BILLING}", 1),
        (f"[true, {BILLING}, ", 0),
        (f'{{ // comment\n"draft": {BILLING}, ', 0),
        (f"```json\n{BILLING}\n```\nThe old output was {LOGIN}.", 1),
    ],
)
def test_json_answer_is_a_whole_top_level_value(reply, expected):
    assert score_reply(reply, BILLING, metric="json") == expected
    assert score_reply(reply, "billing", json_field="team") == expected


@pytest.mark.parametrize(
    ("reply", "target", "expected"),
    [
        ('{"b": 1.0, "a": [true]}', '{"a": [true], "b": 1}', 1),
        ("The list is [2]", "[2]", 1),
        ("5", "5.0", 1),
        ('{"a": 1}', '{"a": true}', 0),
        ('{"a": 1}', '{"a": "1"}', 0),
        ("[1, 2]", "[2, 1]", 0),
        (f"[{10**30}]", f"[{10**30 + 1}]", 0),
    ],
)
def test_json_values(reply, target, expected):
    assert score_reply(reply, target, metric="json") == expected


def test_json_field_paths():
    assert score_reply('{"r": [{"price": 1.10}]}', "1.10", json_field="r.0.price") == 1
    assert score_reply('{"other": "a"}', "a", json_field="team") == 0
    assert score_reply('{"tags": []}', "[]", json_field="tags", metric="set") == 1
    assert score_reply('{"tags": ["a"]}', "[]", json_field="tags", metric="set") == 0


def test_json_fields_gives_credit_and_feedback_by_field():
    target = '{"name": "Ada", "address": {"city": "Oslo", "zip": 150}, "tags": ["a"]}'
    reply = '{"name": "Ada", "address": {"city": "Rome"}, "tags": ["a"], "age": 3}'
    grade = grade_reply(reply, target, metric="json_fields")
    assert grade.score == pytest.approx(2 / 5)
    assert grade.feedback == (
        'address.city is "Rome"; expected "Oslo". address.zip is missing; expected 150. '
        "age is unexpected."
    )
    assert score_reply("{}", "{}", metric="json_fields") == 1
    assert score_reply("[1]", target, metric="json_fields") == 0


@pytest.mark.parametrize(
    ("calls", "feedback"),
    [
        ([("get_weather", '{"days": 2.0, "city": "Oslo"}')], ""),
        (
            [("get_weather", '{"city": "Rome", "days": 2}')],
            'In get_weather: city is "Rome"; expected "Oslo".',
        ),
        ([("get_weather", "")], "In get_weather: city is missing"),
        ([("get_weather", '{"city": ')], "The arguments of get_weather are not valid JSON."),
        ([("get_time", "{}")], "Expected a call to get_weather. The call to get_time is unexp"),
        ([("get_weather", '{"days": 2, "city": "Oslo"}')] * 2, "The call to get_weather is unexp"),
    ],
)
def test_tool_calls_are_graded_on_name_and_arguments(calls, feedback):
    grade = grade_reply(format_tool_calls(calls), json.dumps([WEATHER_CALL]), metric="tool_call")
    assert grade.score == (not feedback)
    assert grade.feedback.startswith(feedback)


@pytest.mark.parametrize(
    ("reply", "target", "expected"),
    [
        ([TIME_CALL, WEATHER_CALL], [WEATHER_CALL, TIME_CALL], 1),
        ([TIME_CALL], [WEATHER_CALL, TIME_CALL], 0),
        ([TIME_CALL], [{"type": "function", "function": TIME_CALL | {"arguments": "{}"}}], 1),
        (f"<tool_call>\n{json.dumps(WEATHER_CALL)}\n</tool_call>", WEATHER_CALL, 1),
        ([WEATHER_CALL], "get_weather", 1),
        ([TIME_CALL], "get_weather", 0),
        ("get_weather", "get_weather", 0),
        ("It is sunny.", [WEATHER_CALL], 0),
        ("Hi there!", "Hello", 1),
        ([TIME_CALL], "Hello", 0),
        ('<tool_call>{"name": ', "Hello", 0),
        ("", "Hello", 0),
        (f"{json.dumps(TIME_CALL)}\n{json.dumps(WEATHER_CALL)}", [WEATHER_CALL, TIME_CALL], 1),
        (f"{json.dumps(TIME_CALL)}\n{json.dumps(WEATHER_CALL)}", "Hello", 0),
        (f"```json\n{json.dumps(TIME_CALL)}\n```\n{json.dumps(WEATHER_CALL)}", TIME_CALL, 0),
        (json.dumps(WEATHER_CALL)[:-1], "Hello", 0),
        ([TIME_CALL, {"other": 1}], TIME_CALL, 0),
        (TIME_CALL | {"arguments": 0}, TIME_CALL, 0),
        ([TIME_CALL], {"function_call": TIME_CALL}, 1),
        ("Hello", {"tool": "get_time", "arguments": {}}, 0),
        ('[TOOL_CALLS]get_weather[ARGS]{"city": "Oslo", "days": 2}', WEATHER_CALL, 1),
        ("<function=get_time>{}</function>", TIME_CALL, 1),
    ],
)
def test_tool_call_formats(reply, target, expected):
    texts = [value if isinstance(value, str) else json.dumps(value) for value in (reply, target)]
    tool_names = ["get_weather", "get_time"]
    assert score_reply(*texts, metric="tool_call", tool_names=tool_names) == expected


def test_target_in_function_syntax_is_refused():
    with pytest.raises(AcingError, match="JSON arguments"):
        score_reply("Hello", "refund(order=7)", metric="tool_call")


def test_list_items_with_commas_stay_whole():
    reply = '{"names": ["Smith, John", "Doe, Jane"]}'
    target = '["Smith, Jane", "Doe, John"]'
    assert score_reply(reply, target, json_field="names", metric="set") == 0


@pytest.mark.parametrize("name", ["exact", "number", "choice", "json_fields", "tool_call", "set"])
def test_grading_time_is_not_quadratic(name):
    target = {"number": "1", "choice": "A"}.get(name, '{"name": "a"}')
    start = time.process_time()
    for reply in ("```\n" * 20_000, "[" * 50_000, "9" * 50_000, r"\boxed{9^9^9}"):
        assert score_reply(reply, target, metric=name) == 0
    assert time.process_time() - start < 5


def test_labels_of_tool_calls_are_the_tool_names():
    example = Example("", (json.dumps([WEATHER_CALL]),))
    grader = build_grader("tool_call", [example])
    assert grader.get_labels(json.dumps([TIME_CALL]), example, 0) == ("get_weather", "get_time")
    assert grader.get_labels("Hello", example, 0) == ("get_weather", "(no call)")


@pytest.mark.parametrize("name", ["number", "choice", "json", "json_fields", "tool_call", "set"])
def test_malformed_replies_score_within_bounds(name):
    rng = random.Random(name)
    target = {"number": "1", "choice": "A"}.get(name, '{"name": "a"}')
    pieces = [*'{}[]()",:.-/^\n 019Aae½²%', '"name"', "\\frac", "\\boxed{", "Answer:", "```", "万"]
    for _ in range(500):
        reply = "".join(rng.choices(pieces, k=rng.randint(1, 12)))
        assert 0 <= METRICS[name].compare(METRICS[name].extract(reply), target) <= 1
