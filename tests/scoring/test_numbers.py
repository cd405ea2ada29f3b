import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from scoring.helpers import score_reply

from acing_cli.core.errors import AcingError
from acing_cli.datasets.example import Example
from acing_cli.scoring.factory import build_grader
from acing_cli.scoring.number_parsing import evaluate_expression


@pytest.mark.parametrize(
    ("reply", "value", "fragments"),
    [
        ("2^10", "1024", ["2", "10"]),
        ("2**10", "1024", ["2", "10"]),
        ("It is $2^{10}$.", "1024", ["2", "10"]),
        ("10²", "100", ["10", "102"]),
        ("1 1/2", "1.5", ["0.5", "1", "2"]),
        ("1½ cups", "1.5", ["1", "0.5"]),
        ("2 and a half", "2.5", ["2"]),
        (r"-2\frac{1}{4}", "-2.25", ["0.25", "-0.5"]),
        ("1.5 million", "1500000", ["1.5"]),
        ("$3.2bn", "3,200,000,000", ["3.2"]),
        ("about $5m", "5000000", ["5"]),
        ("12k users", "12000", ["12"]),
        ("1 million 200 thousand", "1200000", ["200", "200000"]),
        ("2,5 Millionen", "2500000", ["5", "2.5"]),
        ("一共3万5千元", "35000", ["3", "5"]),
        ("5千克", "5", ["5000"]),
        ("Das sind 2,5 Liter.", "2.5", ["5", "2", "25"]),
        ("1.234,5 €", "1234.5", ["5", "1.234"]),
        ("1.200.000", "1200000", ["1.2", "0"]),
        ("0,125", "0.125", ["125"]),
        ("1 200", "1200", ["200"]),
        ("1\u202f200", "1200", ["200"]),
        ("In 2019 100 people came", "100", ["2019100"]),
        ("1'200", "1200", ["200"]),
        ("₹1,00,000", "100000", ["0"]),
        ("温度是-5度", "-5", ["5"]),
        ("温度是－５度", "-5", ["5"]),
        ("负5", "-5", ["5"]),
        ("It is negative 5", "-5", ["5"]),
        ("It is -$5", "-5", ["5"]),
        ("It is –5", "-5", ["5"]),
        (r"-\$5", "-5", ["5"]),
        ("- 5", "5", ["-5"]),
        ("3 × 10^4", "30000", ["3", "10", "4"]),
        ("3.0 x 10⁻² m", "0.03", ["3", "10"]),
        ("1.5e3", "1500", ["3"]),
        ("(3 + 4) * 2", "14", ["2"]),
        ("√16", "4", ["16"]),
        (r"\boxed{2\sqrt{9}}", "6", ["2", "9"]),
        (r"\boxed{\frac{\sqrt{2}}{2}}", r"\frac{1}{\sqrt{2}}", ["2", "1"]),
        ("2π", r"2\pi", ["2"]),
        (r"\boxed{\tfrac{1}{2}}", "0.5", ["1", "2"]),
        (r"\dfrac12", "1/2", ["12"]),
        (r"\frac{-3}{4}", "-0.75", ["0.75"]),
        ("The probability is 1/5", "0.2", ["1", "5"]),
        ("The success rate is 3/10", "0.3", ["3"]),
        ("It is -3/4", "-0.75", ["4"]),
        ("10/5", "2", ["5"]),
        ("Rating: 2/5", "2", ["5"]),
        ("I rate it **6**/7", "6", ["7"]),
        ("4.5/5", "4.5", ["5"]),
        ("**1** out of 5", "1", ["5"]),
        ("about .5", "0.50", ["5"]),
        ("50%", "0.5", ["5000"]),
        (r"\boxed{50\%}", "50", ["5"]),
        ("0.5", "50%", ["5%"]),
        ("3 boxes of 400 make $1,200.00.", "1200", ["400"]),
        ("100/4 = 25", "25", ["4"]),
        ("It rose from 5 to 12.", "12", ["5"]),
        ("The total is 36 apples (9 per box).", "36", ["9"]),
        (r"So $\boxed{1{,}200}$ in 3 days", "1200", ["3"]),
        (r"\boxed{70,\!000}", "70000", ["0"]),
        (r"\boxed{x = 4}", "4", []),
        (r"72 \text{ cm}^2", "72", ["2", "5184"]),
        ("72 m²", "72", ["2"]),
        ("5 m/s", "5", []),
        ("It needs 4 units of B12", "4", ["12", "2"]),
        ("The answer is 5!", "5", ["120"]),
        ("It is *5*", "5", []),
        ("**Answer: 36**\nCheck: 36 / 4 = 9", "36", ["9"]),
        ("The answer is 36, because 36 / 4 = 9.", "36", ["9"]),
        ("Answer: After 3 days he has 36 apples.\nCheck: 36 / 4 = 9", "36", ["3", "9"]),
        ("So he has 36.\nCheck: 36 / 4 = 9", "36", ["9"]),
        ("Answer: 3 + 4 = 7, then 7 * 2 = 14", "14", ["7", "3"]),
        ("Answer: 12\nWait, I misread. Final answer: 15\n(2 steps)", "15", ["12", "2"]),
        ("Antwort: 36\nProbe: 36 / 4 = 9", "36", ["9"]),
        ("答案是36。验证：36/4=9", "36", ["9"]),
        ("4 * 9 = 36\n#### 36\nThat took 2 steps.", "36", ["2"]),
        ("Total: 36\n(36 / 4 = 9)", "36", ["9"]),
        ("Forty-two.", "42", ["2"]),
        (r"\boxed{36\text{ cm}^2}", "36", ["2"]),
        (r"\boxed{36^\circ}", "36", []),
        ("36\n\nExplanation: 4 rows of 9", "36", ["9"]),
        ("12\n\nWait, it is 15.", "15", ["12"]),
        ("There are **36** apples in 4 boxes.", "36", ["4"]),
        ("He has **3** boxes of 12, for a total of 36.", "36", ["3"]),
        ("It is 36, not 35.", "36", ["35"]),
        ("It is 36 [1].", "36", ["1"]),
        ("R$36", "36", []),
        ("10 divided by 2", "5", ["2"]),
        ("10 minus 3", "7", ["3", "-3"]),
        ("2 to the power of 10", "1024", ["2", "10"]),
        ("the square root of 9", "3", ["9"]),
        ("12345678901234567890123456789012", "12345678901234567890123456789012", ["1.2e31"]),
    ],
)
def test_number_is_read_whole(reply, value, fragments):
    assert score_reply(reply, value, metric="number") == 1
    assert [score_reply(reply, each, metric="number") for each in fragments] == [0] * len(fragments)


@pytest.mark.parametrize(
    "reply",
    [
        *("10-3", "3 to 10", "Answer: 3 or 10", "10:30", "2024-10-03", "3/10/2024", "1.3.10"),
        *("3, 10", "Answer: 3, 10", "1,3,10", "10!", "3x + 10", "10 + 3i", "n/10", "log(10)"),
        *("more than 10", "It is not 10", r"\pm 3", r"\boxed{3, 10}", r"3 then \boxed{10"),
        *("10/0", "9^{9^{9^{10}}}", "1e999999999", r"\binom{10}{3}", "no one knows", "10 +"),
        *(r"0.\overline{3}", "The answer is 3 hours 10 minutes", "10 squared", "3 tenths"),
        *("3 Billionen", "三分之1"),
        *("between 3 and 10", "half of 10", "10 mod 3", "It isn't 10", "10 is wrong", "10‰", "10₂"),
        *("The point is (3, 10).", "[1,0]", "3 days 10 hours", "3小时10分钟", "3 and a quarter"),
        *(r"\boxed{3a}", r"\boxed{3-a}", r"\boxed{3\sin x}", r"\boxed{|3|}", r"\boxed{(3,\infty)}"),
    ],
)
def test_reply_without_a_single_value_matches_none_of_its_parts(reply):
    for target in ("0", "1", "3", "7", "10", "30", "2024"):
        assert score_reply(reply, target, metric="number") == 0, target


def test_target_may_be_a_worked_solution():
    target = "She has 3 * 4 = <<3*4=12>>12 eggs in 2 boxes.\n#### 12"
    assert [score_reply(reply, target, metric="number") for reply in ("12", "2")] == [1, 0]
    assert score_reply("0.5", r"Halve 1 to get $\boxed{\frac{1}{2}}$.", metric="number") == 1


@pytest.mark.parametrize("target", ["3,5", "3 or 4", "many", "3 cats and 4 dogs"])
def test_target_without_one_value_is_refused(target):
    with pytest.raises(AcingError, match="one number"):
        score_reply("3", target, metric="number")


def test_targets_on_a_rating_scale_make_a_fraction_a_rating():
    examples = [Example("", (str(rating),)) for rating in range(1, 6)]
    assert build_grader("number", examples).grade_reply("4/5", examples[3])[1].score == 1
    assert score_reply("4/5", "4", metric="number") == 0


def test_formatted_numbers_equal_only_their_value():
    rng = random.Random(0)
    for _ in range(200):
        value = rng.choice([-1, 1]) * rng.randrange(1, 10 ** rng.randint(1, 9)) / 100
        english = f"{value:,.2f}"
        german = english.translate(str.maketrans(",.", ".,"))
        text = rng.choice([english, german, german.replace(".", " "), f"{value:.9e}"])
        reply = rng.choice(["{}", "It is **{}**.", "答案是{}元", "Answer: {}\nSee step 2."])
        assert score_reply(reply.format(text), f"{value:.2f}", metric="number") == 1, text
        assert score_reply(reply.format(text), f"{-value:.2f}", metric="number") == 0, text


def test_expressions_are_evaluated_on_threads():
    with ThreadPoolExecutor(8) as pool:
        values = list(pool.map(evaluate_expression, [f"3^{power}+1" for power in range(40)]))
    assert values == [3**power + 1 for power in range(40)]
