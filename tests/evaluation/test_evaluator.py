import json
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pytest
from server import Server, build_completion, build_error, get_prompt_text
from support import PRICE

from acing_cli import AcingError, ListTask, OpenAIChat, Prediction, Protocol, PythonProgram
from acing_cli.core.budget import UNLIMITED, Usage
from acing_cli.datasets.download import DataSource
from acing_cli.evaluation.evaluator import Evaluator
from acing_cli.evaluation.requests import Case, ScoringRequests
from acing_cli.inference.client import ModelClient
from acing_cli.inference.session import InferenceSession
from acing_cli.prompts.prompt import Demonstration, Prompt
from acing_cli.storage.cache import Cache
from acing_cli.storage.journal import open_journal

RUBRIC = "A good reply apologises."


def load_problem(targets=("billing", "shipping"), **settings):
    rows = [(f"ticket {index}", targets[index % len(targets)]) for index in range(24)]
    task = ListTask(examples=rows, split="stratified", **settings)
    return task.load(0, Protocol(), DataSource())


def build_model(server, name="m"):
    return OpenAIChat(model=name, base_url=server.url, price=PRICE, retry_wait=0)


def build_cases(problem):
    return [Case("Route it.", example) for example in problem.splits.test]


@contextmanager
def open_evaluator(problem, caps=UNLIMITED, **models):
    with (
        open_journal(Path("run"), {}) as journal,
        InferenceSession(models, caps, 0, journal, Cache(None), lambda *status: None) as session,
    ):
        yield Evaluator(ScoringRequests(problem, models), ModelClient(session, 0))


def evaluate_one_reply(reply, problem):
    with (
        Server(lambda body: reply) as server,
        open_evaluator(problem, black_box=build_model(server)) as evaluator,
    ):
        return evaluator.evaluate_cases(build_cases(problem)[:1])[0]


def test_outcomes_of_a_classification_have_labels():
    problem = load_problem()
    outcome = evaluate_one_reply("[THINK]Login? No.[/THINK]**Shipping**", problem)
    assert outcome.expected_label == problem.splits.test[0].targets[0]
    assert outcome.predicted_label == "shipping"


def test_truncation_is_part_of_the_feedback():
    problem = load_problem(['{"team": "billing"}'], metric="json")
    outcome = evaluate_one_reply(build_completion('{"team": "bil', "length"), problem)
    assert outcome.feedback == (
        "The reply was truncated at the token limit. "
        "No answer was found in the reply; expected one JSON value."
    )


def test_tool_calls_of_a_reply_are_graded():
    target = json.dumps([{"name": "refund", "arguments": {"order": 7}}])
    function = {"name": "refund", "arguments": '{"order": 8}'}
    tool_calls = [{"id": "1", "type": "function", "function": function}]
    problem = load_problem([target], metric="tool_call", response_format={"type": "json_object"})
    reply = build_completion(None, "tool_calls", tool_calls=tool_calls)
    outcome = evaluate_one_reply(reply, problem)
    assert json.loads(outcome.reply) == [{"name": "refund", "arguments": {"order": 8}}]
    assert (outcome.score, outcome.feedback) == (0, "In refund: order is 8; expected 7.")


def test_scaled_judge_gives_a_graded_score_and_its_reason():
    problem = load_problem(metric="judge", rubric=RUBRIC, judge_scale=5)
    with (
        Server(lambda body: "We will look into it.") as server,
        Server(lambda body: '{"score": 2, "reason": "It does not apologise."}') as judge_server,
        open_evaluator(
            problem, black_box=build_model(server), judge=build_model(judge_server)
        ) as evaluator,
    ):
        outcomes = evaluator.evaluate_baseline(build_cases(problem))
    assert {(each.score, each.feedback) for each in outcomes} == {(0.25, "It does not apologise.")}
    assert all(RUBRIC in get_prompt_text(body) for body in judge_server.bodies)
    assert sum(each.judge_usage.tokens for each in outcomes) == judge_server.tokens
    assert sum(each.production_usage.tokens for each in outcomes) == server.tokens


def test_judge_that_ignores_the_scale_stops_at_the_probe():
    problem = load_problem(metric="judge", judge_scale=5)
    with Server(lambda body: "yes") as server:
        model = build_model(server)
        with (
            open_evaluator(problem, black_box=model, judge=model) as evaluator,
            pytest.raises(AcingError, match="asked for a score from 1 to 5"),
        ):
            evaluator.probe_models(build_cases(problem)[0])
    assert server.requests == 2


def test_program_gets_the_prompt_and_the_row_and_its_trace_reaches_the_metric():
    def run_program(prompts, row):
        if row["input"] == failing_input:
            raise KeyError("no documents")
        return Prediction(prompts["instruction"], trace={"query": row["input"]})

    def score_query(answer, target, row, trace):
        return trace["query"] == row["input"], f"answered {answer}"

    problem = load_problem(metric=score_query)
    cases = build_cases(problem)
    failing_input = cases[-1].example.input
    program = PythonProgram(function=run_program, retry_wait=0)
    with open_evaluator(problem, black_box=program) as evaluator:
        *outcomes, failure = evaluator.evaluate_cases(cases)
    assert {(each.score, each.feedback) for each in outcomes} == {(1, "answered Route it.")}
    assert json.loads(outcomes[0].trace) == {"query": cases[0].example.input}
    assert (failure.score, failure.feedback) == (0, "The request failed: KeyError: 'no documents'")
    assert "run_program" in failure.error


def test_judge_sees_all_of_a_programs_long_output(server):
    models = {
        "black_box": PythonProgram(function=lambda prompts, row: ""),
        "judge": build_model(server),
    }
    problem = load_problem(metric="judge")
    answer = "word " * 5000
    request = ScoringRequests(problem, models).build_judge_request(answer, problem.splits.test[0])
    assert answer in request.messages[0]["content"]


def test_cases_of_several_roles_keep_their_order():
    problem = load_problem()
    roles = ["black_box", "baseline"] * 4
    cases = [replace(c, role=role) for c, role in zip(build_cases(problem), roles, strict=True)]
    with Server(lambda body: body["model"]) as server:
        models = {role: build_model(server, role) for role in roles}
        with open_evaluator(problem, **models) as evaluator:
            assert [outcome.reply for outcome in evaluator.evaluate_cases(cases)] == roles


def test_request_marks_the_prefix_that_rows_share(server):
    problem = load_problem()
    demonstration = Demonstration.from_example(problem.splits.exemplars[0])
    prompt = Prompt.from_text("Route it.").with_demonstrations([demonstration], "turns")
    requests = ScoringRequests(problem, {"black_box": build_model(server)})
    example = problem.splits.test[0]
    request = requests.build_black_box_request(Case(prompt, example))
    assert [message["role"] for message in request.messages] == ["user", "assistant", "user"]
    text = "".join(message["content"] for message in request.messages)
    assert text[request.prefix_length :] == f"Input: {example.input}\nOutput:"


def test_each_row_is_reserved_at_its_own_size():
    problem = load_problem()
    cases = build_cases(problem)
    cases[5] = replace(cases[5], example=replace(cases[5].example, input="x" * 200_000))
    with (
        Server(lambda body: "billing") as server,
        open_evaluator(
            problem, Usage.from_caps(None, None, 0.01), black_box=build_model(server)
        ) as evaluator,
    ):
        outcomes, reason = evaluator.evaluate_within_caps(cases)
    assert (len(outcomes), server.requests) == (5, 5)
    assert "budget.usd" in str(reason)


def test_failed_attempts_shorten_the_evaluation_within_the_cap():
    problem = load_problem()

    def fail_first_attempts(body):
        return "billing" if server.bodies.count(body) > 1 else build_error(502)

    with (
        Server(fail_first_attempts) as server,
        open_evaluator(
            problem, Usage.from_caps(12, None, None), black_box=build_model(server)
        ) as evaluator,
    ):
        outcomes, reason = evaluator.evaluate_within_caps(build_cases(problem))
    assert 0 < len(outcomes) < len(problem.splits.test)
    assert server.requests <= 12
    assert "budget.requests" in str(reason)
