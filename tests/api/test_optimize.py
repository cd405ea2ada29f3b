import asyncio
import inspect
import io
import re
from contextlib import redirect_stdout
from functools import partial

import pandas as pd
import pytest
from api.helpers import WORDS, propose_from_feedback
from support import ROOT, make_tickets

from acing_cli import AcingError, Ape, Budget, Fixed, OpenAIChat, Prediction, Result, optimize
from acing_cli.api.models import build_model

ROWS = [{"word": word, "answer": word.upper(), "length": len(word)} for word in WORDS]
PROMPTS = {"read": "Read the word.", "write": "Write it."}
SETTINGS = {"budget": Budget(queries=6), "show": None}


def run_program(prompts, row):
    is_upper = "capitals" in prompts["write"]
    return Prediction(row["word"].upper() if is_upper else row["word"], trace={"step": "<b>"})


def score_case(answer, target, row):
    assert row["length"] == len(target)
    return (1.0, "") if answer == target else (0.0, "The letters are lower case.")


def propose(request):
    return propose_from_feedback(request, {"are lower case": "Use capitals."})


optimize_program = partial(
    optimize, program=run_program, prompts=PROMPTS, train=ROWS, metric=score_case, proposer=propose
)


def test_a_program_is_improved_from_its_metrics_feedback(capsys):
    result = optimize_program(**SETTINGS)
    assert (result.verdict, result["baseline"]["score"], result["test"]["score"]) == (
        "better",
        0,
        1,
    )
    assert list(result.best_prompts) == ["read", "write"]
    assert "Use capitals." in result.best_prompts["write"]
    assert result.best_prompts == Result.read(result.folder).best_prompts
    assert capsys.readouterr() == ("", "")

    assert re.fullmatch(r".{,30}better.{,160}", repr(result))
    assert "Use capitals." in result._repr_html_()
    assert '"<b>"' not in result._repr_html_()
    frame = pd.DataFrame(result.get_records("test_examples"))
    assert set(frame["baseline_feedback"]) == {"The letters are lower case."}


def test_a_dollar_cap_holds_for_a_program_and_a_proposer_that_state_their_cost():
    def run_priced_program(prompts, row):
        return Prediction(run_program(prompts, row).output, usage={"usd": 0.005})

    result = optimize_program(
        program=run_priced_program,
        proposer=lambda request: Prediction(propose(request), usage={"usd": 0.005}),
        budget=Budget(usd=2),
        show=None,
    )
    assert result.verdict == "better"
    assert result["usage"]["paid_usd"] == pytest.approx(0.005 * result["usage"]["paid_requests"])
    assert result["usage"]["paid_usd"] <= 2


def test_a_redefined_notebook_function_starts_a_new_run_and_the_plan_is_printed():
    namespace = {"__name__": "__main__"}
    results = []
    for expression in ("row['word']", "row['word'].upper()"):
        exec(f"def answer(prompts, row):\n    return {expression}", namespace)
        with redirect_stdout(io.StringIO()) as output:  # like a notebook's, it has no `reconfigure`
            results.append(optimize_program(program=namespace["answer"], optimizer=Fixed()))
        assert "Starting in" in output.getvalue()
    assert [result["test"]["score"] for result in results] == [0, 1]


def test_a_callable_judge_scores_texts_without_targets():
    result = optimize(
        model=lambda messages: "Hello!",
        prompts="Greet the user.",
        train=WORDS,
        metric="judge",
        rubric="It greets.",
        judge=lambda messages: "Friendly.\nVerdict: yes",
        optimizer=Fixed(),
        show=None,
    )
    assert result["test"]["score"] == 1
    assert "Friendly." in result["test_examples"][0]["feedback"]


def test_a_dataframe_is_the_same_run_as_its_dicts():
    dry_run = partial(optimize_program, dry_run=True, **SETTINGS)
    assert dry_run(train=pd.DataFrame(ROWS)) == dry_run(train=iter(ROWS))
    assert "A run would go in" in dry_run()


def test_given_test_rows_are_the_test_and_never_reach_the_proposer():
    requests = []

    def record_request(request):
        requests.append(request)
        return propose(request)

    test_rows = [{"word": f"zq{w[::-1]}", "answer": "X", "length": 1} for w in WORDS[:12]]
    result = optimize_program(test=test_rows, proposer=record_request, input="word", **SETTINGS)
    tested_inputs = {row["input"] for row in result["test_examples"]}
    assert tested_inputs == {row["word"] for row in test_rows}
    assert requests
    assert "zq" not in "".join(requests)
    assert result.best_prompts == PROMPTS  # the winner gained nothing on these rows


def test_an_async_program_runs_inside_a_notebooks_event_loop():
    async def run_async_program(prompts, row):
        return run_program(prompts, row)

    async def run_cell():
        return optimize_program(program=run_async_program, **SETTINGS)

    assert asyncio.run(run_cell()).verdict == "better"


def test_pairs_are_optimized_on_a_named_model_which_is_also_the_proposer(
    server, monkeypatch, capsys
):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    result = optimize(
        model="team/model-1",
        prompts="Route it, with skill 0.",
        train=make_tickets(),
        optimizer=Ape(),
        budget=Budget(queries=4),
    )
    assert {body["model"] for body in server.bodies} == {"team/model-1"}
    assert result.best_prompts == {"instruction": result["instruction"]}
    assert result["test"]["score"] > result["baseline"]["score"] == 0
    assert server.url in capsys.readouterr().out


def test_a_callable_model_gets_messages_without_the_target():
    def answer_messages(messages):
        [message] = messages
        assert "answer" not in message["content"]
        return re.search(r"word: (\w+)", message["content"])[1]

    result = optimize(model=answer_messages, prompts="Copy.", train=ROWS, optimizer=Fixed(), seed=3)
    assert (result["test"]["score"], result["settings"]["seed"]) == (1, 3)


@pytest.mark.parametrize(
    ("name", "expected_class", "expected_model", "expected_address"),
    [
        ("gpt-6-luna", "OpenAIDecoder", "gpt-6-luna", "api.openai.com"),
        ("openai/gpt-6-luna", "OpenAIDecoder", "gpt-6-luna", "api.openai.com"),
        ("openrouter/a/b:free", "OpenAIDecoder", "a/b:free", "openrouter.ai"),
        ("local/a/b", "LocalDecoder", "a/b", ""),
    ],
)
def test_a_model_name_selects_its_preset(name, expected_class, expected_model, expected_address):
    model = build_model(name, "decoder")
    assert (type(model).__name__, model.model) == (expected_class, expected_model)
    assert expected_address in getattr(model, "base_url", "")


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"trian": ROWS}, "no parameter 'trian'. Did you mean 'train'?"),
        ({"model": "m"}, "exactly one of"),
        ({"program": None}, "exactly one of"),
        ({"prompts": None}, "needs prompts="),
        ({"prompts": ["a"]}, "prompts must be a string, or a dict"),
        ({"proposer": None}, "Pass proposer="),
        ({"proposer": 3}, "proposer must be a model name"),
        ({"program": len}, "(prompts, row)"),
        ({"metric": "exakt"}, "Did you mean 'exact'?"),
        ({"target": "anser"}, "Did you mean 'answer'?"),
        ({"seed": -1}, "seed: should be greater than or equal to 0"),
        ({"budget": 5}, "budget must be a Budget"),
        ({"score_range": (1, 5)}, "only to adapter="),
        ({"program": None, "model": OpenAIChat(), "concurrency": 2}, "on the OpenAIChat"),
        ({"budget": Budget(usd=5), "proposer": "gpt-6-luna"}, "OPENAI_API_KEY"),
        ({"train": [{"word": w, "gold": w} for w in WORDS], "metric": "exact"}, "'target'"),
    ],
)
def test_invalid_arguments_are_refused_with_their_cause(arguments, expected):
    with pytest.raises(AcingError, match=re.escape(expected)):
        optimize_program(**SETTINGS | arguments)


def test_every_parameter_is_documented():
    page = (ROOT / "docs" / "api.md").read_text()
    names = inspect.signature(optimize).parameters.keys() - {"settings"}
    assert [name for name in names if f"`{name}`" not in page] == []
