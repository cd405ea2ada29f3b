import random

import pytest
from scoring.helpers import grade_reply, score_reply

from acing_cli.core.normalization import normalize_answer
from acing_cli.datasets.example import Example
from acing_cli.scoring.factory import build_grader
from acing_cli.scoring.metrics import METRICS
from acing_cli.scoring.published import build_published_grader
from acing_cli.scoring.reasoning import strip_reasoning

REASONING_FORMATS = [
    "<think>{}</think>\n",
    "{}</think>",
    "[THINK]{}[/THINK]",
    "{}[/THINK]\n\n",
    "◁think▷{}◁/think▷",
    "<seed:think>{}</seed:think>",
    "<thinking>{}</thinking>",
    "<Thought>\n{}\n</Thought>\n",
    "<reasoning>{}</reasoning>",
    "<think>{}</think><think></think>",
    "<|START_THINKING|>{}<|END_THINKING|><|START_RESPONSE|>",
    "<|begin_of_thought|>{}<|end_of_thought|>\n<|begin_of_solution|>",
    "<|channel>thought\n{}<channel|>",
    "<|channel|>analysis<|message|>{}<|end|><|start|>assistant<|channel|>final<|message|>",
]
METRIC_ANSWERS = [
    *((metric, "billing") for metric in ("exact", "contains", "f1", "word_set", "set", "rougeL")),
    ("number", "12"),
    ("choice", "B"),
    ("json", '{"team": "billing"}'),
    ("json_fields", '{"team": "billing"}'),
    (lambda answer, target: answer == target, "billing"),
]


@pytest.mark.parametrize(
    ("reply", "target"),
    [
        (' **"Billing."**\nBecause it is about money', "billing"),
        ("Answer: twenty-one", "twenty one"),
        ("**Answer:** billing", "billing"),
        ("**Answer: billing**", "billing"),
        ("Answer: **billing**", "billing"),
        ("<answer>billing</answer>", "billing"),
        ("Here is the label:\n```\nbilling\n```\nIt mentions a refund.", "billing"),
        ("Label: ```text\nbilling```", "billing"),
        ("```billing```", "billing"),
        ("Straße", "STRASSE"),
        ("東京。", "東京"),
        ("「東京」", "東京"),
        ("『東京』。", "東京"),
        ("「東京。」", "東京"),
        ("《红楼梦》", "红楼梦"),
        ("« Paris » !", "Paris"),
        ("‘billing’.", "billing"),
        ("¡Hola!", "hola"),
        ("ＡＢＣ１２", "abc12"),
        ("ｶﾞｽ", "ガス"),
        ("cafe\u0301", "café"),
        ("H₂O", "H2O"),
        ("1½", "1 1/2"),
        ("_billing_", "billing"),
        ("Sure!\n```\nbilling\n```", "billing"),
        ("3.14.", "3.14"),
        ("B", "(B)"),
        ("B)", "(B)"),
        ('billing".', "billing"),
        ('"billing\nIt is about money"', "billing"),
        ("[billing]", "billing"),
        ("- billing", "billing"),
        ("In progress", "in_progress"),
        ("(0,5]", "(0, 5]"),
        ("])", "] )"),
        ("`COUNT(*)`;", "count(*)"),
        ("one\ntwo", "one\ntwo"),
        ("### Billing", "billing"),
        ("Answer：billing", "billing"),
        (r"$\boxed{\text{billing}}$", "billing"),
        ("<answer>billing</answer>\nIt is about money.", "billing"),
        ("billing<|im_end|>", "billing"),
        ("\u200eİstanbul", "istanbul"),
        ("1990–1995", "1990-1995"),
        ("(Terms and conditions)", "terms and conditions"),
        ("Run:\n```\nls\n```", "Run:\n```\nls\n```"),
    ],
)
def test_exact_accepts_ordinary_forms(reply, target):
    assert score_reply(reply, target) == 1


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("(0, 5]", "[0, 5)"),
        ("(0, 5)", "[0, 5]"),
        ("(a)", "[a]"),
        ("] ) }", ") ] }"),
        ("] ] >", "] >"),
        ("(5)", "5"),
        ("(1,)", "(1)"),
        ("[[1], 2]", "[1, [2]]"),
        ("[1, 2; 3, 4]", "[1, 2, 3, 4]"),
        ("(a + b) * c", "a + b * c"),
        ("a * b * c", "a b c"),
        ("f()", "f"),
        ("10²", "102"),
        ("10₂", "102"),
        ("x²", "x2"),
        ("1½", "11/2"),
        ("5!", "5"),
        ("n!", "n"),
        ("!done", "done"),
        ("COUNT()", "COUNT(*)"),
        ("*args", "args"),
        ("**kwargs", "*kwargs"),
        ("__init__", "init"),
        ("cd ..", "cd"),
        ("../a", "./a"),
        ("f'(x)", "f(x)"),
        ("5'", '5"'),
        ("x - y", "x y"),
        ("x-y", "x_y"),
        ("3.99", "3.14"),
        ("-3.14", "3.14"),
        (".5", "5"),
        ("7", "007"),
        ("C", "C++"),
        ("A-", "A+"),
        ("?", "!"),
        ("大阪", "東京"),
        ("not (a and b)", "(not a) and b"),
        ("x = '5'", "x = 5"),
        ("0.333…", "0.333"),
        ("कल", "काल"),
    ],
)
def test_exact_distinguishes_different_answers(first, second):
    assert (score_reply(first, second), score_reply(second, first)) == (0, 0)
    assert (score_reply(first, first), score_reply(second, second)) == (1, 1)


def test_exact_compares_all_lines_of_a_target():
    assert score_reply("one\nthree", "one\ntwo") == 0


def test_normalizer_keeps_different_rows_apart():
    assert normalize_answer("Complete: ( [ ]") != normalize_answer("Complete: [ ( )")


@pytest.mark.parametrize(("metric", "answer"), METRIC_ANSWERS)
def test_every_metric_ignores_reasoning(metric, answer):
    for reasoning_format in REASONING_FORMATS:
        reasoning = reasoning_format.format('Login? Answer: 7, A or {"team": "login"}? No.')
        assert score_reply(reasoning + answer, answer, metric=metric) == 1, reasoning_format


@pytest.mark.parametrize(("metric", "answer"), METRIC_ANSWERS)
@pytest.mark.parametrize("fence", ["```\n{}\n```", "```text\r\n{}\r\n```", "~~~\n{}\n~~~"])
def test_every_metric_reads_a_fenced_answer_before_prose(metric, answer, fence):
    reply = fence.format(answer) + "\nThis follows from rule 4 in appendix C."
    assert score_reply(reply, answer, metric=metric) == 1


@pytest.mark.parametrize("opening", ["<think>", "[THINK]", "<|channel|>analysis<|message|>"])
def test_unfinished_reasoning_is_no_answer(opening):
    assert grade_reply(f"{opening}billing", "billing").feedback == "The reply is empty."


def test_reasoning_tags_inside_an_answer_stay():
    assert strip_reasoning("Use <think> and </think> tags.") == "Use <think> and </think> tags."
    assert score_reply("<reason>late</reason> b", "late", answer_pattern="<reason>(.*?)<") == 1
    target = "<thinking>a</thinking> b"
    assert score_reply(target, target) == 1
    assert score_reply("<thinking>c</thinking> b", target) == 0


@pytest.mark.parametrize(
    ("reply", "target", "expected"),
    [
        ("It is a big, fat cat.", "cat", 1),
        ("a category", "cat", 0),
        ("about 3.14, -3, 3/4 or .3", "3", 0),
        ("It is written in C++.", "C", 0),
        ("It is written in C++.", "C++", 1),
        ("答えは東京です", "東京", 1),
        ("在2020年", "2020", 1),
        ("It is in_progress.", "In progress", 1),
        ("This is not spam", "spam", 0),
        ("This isn’t really **spam**.", "spam", 0),
        ("I don't think that this message is spam.", "spam", 0),
        ("It is neither phishing nor spam", "spam", 0),
        ("A non-spam message", "spam", 0),
        ("No spam here", "spam", 0),
        ("Spam? No.", "spam", 0),
        ("Spam is not the right label", "spam", 0),
        ("Das ist kein Spam.", "spam", 0),
        ("Ce n'est pas du spam", "spam", 0),
        ("No es spam", "spam", 0),
        ("这不是垃圾邮件", "垃圾邮件", 0),
        ("スパムではありません", "スパム", 0),
        ("It is anything but spam", "spam", 0),
        ("This is not, in my view, spam", "spam", 0),
        ("It does not name a sender which makes it spam", "spam", 1),
        ("It is spam, given this header:\n```\nX-Score: 9\n```", "spam", 1),
        ("No, spam.", "spam", 1),
        ("No doubt it is spam", "spam", 1),
        ("It is not ham but spam", "spam", 1),
        ("It is not only spam, it is fraud", "spam", 1),
        ("This is not spam", "not spam", 1),
        ('{"spam": false}', "spam", 0),
        ("I doubt this is spam", "spam", 0),
        ("There is no indication that this is spam", "spam", 0),
        ("It is not phishing, malware, or spam.", "spam", 0),
        ("Spam can be ruled out", "spam", 0),
        ("An anti-spam notice", "spam", 0),
        ("这不是一封垃圾邮件", "垃圾邮件", 0),
        ("This is nothing but _spam_", "spam", 1),
        ("3 million, or 3½", "3", 0),
        ("1 300", "300", 0),
        ("In 2019 300 people came", "300", 1),
        ("~~ham~~ spam", "spam", 1),
        ("~~spam~~ ham", "spam", 0),
    ],
)
def test_contains(reply, target, expected):
    assert score_reply(reply, target, metric="contains") == expected


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("It is not_spam.", "not_spam"),
        ("It is not spam.", "not_spam"),
        ("It is spam.", "spam"),
        ("spam or not_spam", "spam"),
        ("Not phishing; it is spam.", "spam"),
    ],
)
def test_contains_counts_only_the_first_affirmed_label(reply, expected):
    labels = ["spam", "not_spam", "phishing"]
    examples = [Example("", (label,)) for label in labels]
    grader = build_grader("contains", examples, labels)
    for example in examples:
        score = grader.score_answer(reply, example)
        assert score == (example.targets[0] == expected)
        assert grader.get_labels(reply, example, score) == (example.targets[0], expected)


@pytest.mark.parametrize(
    ("metric", "reply", "target", "expected"),
    [
        ("f1", "the cat sat down", "the cat ran", 4 / 7),
        ("f1", "(0, 5]", "[0, 5)", 0),
        ("word_set", "whale, panda and hippo", "hippo, panda, whale", 1),
        ("set", "- New York\n- Boston", "boston; new york", 1),
        ("set", '["a b", "c"]', "c, a b", 1),
        ("set", "['a', 'b']", "b and a", 1),
        ("set", "[]", "none", 1),
        ("set", "red bike, blue car", "red car, blue bike", 0),
        ("set", "(1, 2), (3, 4)", "(1, 4), (3, 2)", 0),
        ("set", "(3, 4), (1, 2)", "(1, 2), (3, 4)", 1),
        ("set", "1,200; 3,400", "1,400; 3,200", 0),
        ("set", '["Smith, John", "Doe, Jane"]', '["Smith, Jane", "Doe, John"]', 0),
        ("set", "1,5; 2,6", "1,6; 2,5", 0),
        ("set", '["Trinidad", "Tobago"]', '["Trinidad and Tobago"]', 0),
        ("set", "Peru, Trinidad and Tobago", '["Trinidad and Tobago", "Peru"]', 1),
        ("set", "The animals are:\n- cat\n- dog", "dog, cat", 1),
        ("set", "**cat AND dog**.", "dog, cat", 1),
        ("rouge1", "the cats sat", "the cat ran far", 4 / 7),
        ("rouge2", "the cats sat", "the cat ran far", 0.4),
        ("rougeL", "b a c", "a b c", 2 / 3),
        ("rougeL", "Привет мир", "привет, мир!", 1),
    ],
)
def test_overlap_metrics(metric, reply, target, expected):
    assert score_reply(reply, target, metric=metric) == pytest.approx(expected)


def test_set_feedback_names_the_items():
    feedback = grade_reply("bug, ui", "bug, docs", metric="set").feedback
    assert feedback == "'docs' is missing. 'ui' is unexpected."


@pytest.mark.parametrize("name", ["exact", "contains", "f1", "word_set", "set", "rouge1", "rougeL"])
def test_any_text_scores_within_bounds_and_fully_against_itself(name):
    rng = random.Random(name)
    compare = METRICS[name].compare
    for _ in range(200):
        first, second = ("x" + "".join(rng.choices("ab é東-3., \"'()", k=12)) for _ in range(2))
        assert compare(first, first) == 1, first
        assert 0 <= compare(first, second) <= 1


def test_normalizer_handles_a_long_run_of_punctuation():
    assert normalize_answer("a" + "!" * 200_000 + "b.") == "a" + "!" * 200_000 + "b"


@pytest.mark.parametrize(
    ("metric", "reply", "target", "expected"),
    [
        ("exact", "3.99", "3.14", 1),
        ("exact", "(0, 5]", "[0, 5)", 1),
        ("exact", "Answer: billing", "billing", 0),
        ("contains", "This is not spam", "spam", 1),
        ("f1", "the cat. sat", "the cat ran", 0.8),
        ("word_set", "b and a", "a, b", 1),
    ],
)
def test_published_protocol_keeps_the_papers_grading(metric, reply, target, expected):
    example = Example("", (target,))
    grader = build_published_grader(build_grader(metric, [example]), metric)
    assert grader.grade_reply(reply, example)[1].score == expected
