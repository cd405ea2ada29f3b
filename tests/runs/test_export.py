"""The exported prompt is the one that the test supports."""

import json
import stat
from pathlib import Path

import pytest
from runs.helpers import (
    USER_INSTRUCTION,
    Nominate,
    build_task,
    execute_with_winner,
    get_ticket_label,
)
from support import build_remote_run

from acing_cli import AcingError, Budget, Fixed, OpenAIChat, Price
from acing_cli.prompts.prompt import Demonstration
from acing_cli.runs.model_roles import build_baseline_model


def get_exported_texts(result):
    exported = json.loads((result.folder / "best_prompt.json").read_text())
    assert exported["request"] == result["request"]
    return {
        (result.folder / "best_prompt.txt").read_text().strip(),
        result["request"]["messages"][0]["content"].partition("\n\nInput")[0],
        *exported["components"].values(),
        *result.best_prompts.values(),
    }


@pytest.mark.parametrize(
    ("user_skill", "winner_skill", "verdict", "recommended"),
    [
        (90, 18, "worse", "baseline"),
        (100, 100, "no detectable gain", "baseline"),
        (90, 100, "no detectable gain", "winner"),
        (18, 90, "better", "winner"),
    ],
)
def test_winner_is_exported_only_if_its_test_difference_is_positive(
    user_skill, winner_skill, verdict, recommended, server, tmp_path
):
    texts = {"baseline": f"Mine, skill {user_skill}.", "winner": f"New, skill {winner_skill}."}
    task = build_task(instruction=texts["baseline"], test_size=20)
    result = execute_with_winner(server, tmp_path, texts["winner"], task)
    assert (result.verdict, result["recommended"]) == (verdict, recommended)
    assert result["instruction"] == texts["winner"]
    assert get_exported_texts(result) == {texts[recommended]}


def test_next_prompt_holds_the_users_prompt_after_a_worse_winner(server, tmp_path):
    marked = "Use skill 90. <keep>Be polite.</keep>"
    task = build_task(instruction=marked)
    execute_with_winner(server, tmp_path, "Use skill 10. Be polite.", task)
    assert (tmp_path / "next_prompt.txt").read_text() == f"{marked}\n"


def test_demonstration_turns_are_exported_as_a_request(server, tmp_path):
    class NominateTurns(Nominate):
        def search(self, env):
            prompt = env.initial_prompt.with_instruction(self.instruction)
            shown = map(Demonstration.from_example, env.exemplars(2))
            prompt = prompt.with_demonstrations(shown, "turns")
            env.evaluate_prompts([(prompt, 0)])
            env.nominate(prompt)

    optimizer = NominateTurns(instruction="Use skill 100.")
    result = build_remote_run(server, tmp_path, optimizer=optimizer).execute()
    assert result["export_file"] == "best_prompt.json"
    messages = json.loads((tmp_path / "best_prompt.json").read_text())["request"]["messages"]
    assert [m["role"] for m in messages] == ["user", "assistant"] * 2 + ["user"]
    assert "{input}" in messages[-1]["content"]
    assert any(body["messages"][:-1] == messages[:-1] for body in server.bodies)


def test_outputs_and_cache_are_private(server):
    build_remote_run(server, None, cache_dir=Path("cache")).execute()
    paths = [path for root in ("outputs", "cache") for path in (Path(root), *Path(root).rglob("*"))]
    assert len(paths) > 100
    assert [path for path in paths if stat.S_IMODE(path.stat().st_mode) & 0o077] == []


@pytest.mark.parametrize(
    ("is_small_model_right", "verdict", "exported_model"),
    [(True, "not worse", "m"), (False, "worse", "large")],
)
def test_baseline_model_tests_a_move_to_a_cheaper_model(
    is_small_model_right, verdict, exported_model, server, tmp_path
):
    def answer_by_model(body):
        is_right = is_small_model_right or body["model"] == "large"
        return get_ticket_label(body["messages"][-1]["content"]) if is_right else "no idea"

    server.model = answer_by_model
    result = build_remote_run(
        server,
        tmp_path,
        task=build_task(
            [(f"ticket {n} ", get_ticket_label(f"ticket {n}")) for n in range(300)], test_size=200
        ),
        optimizer=Fixed(),
        baseline_model={"model": "large", "price": {"input": 8, "output": 32}},
        budget=Budget(usd=10),
    ).execute()
    assert (result.verdict, result["request"]["model"]) == (verdict, exported_model)
    assert result["saving"] == pytest.approx(0.75, abs=0.02)
    assert (result["baseline"]["model"], result["baseline"]["score"]) == ("large", 1)
    assert result["instruction"] == USER_INSTRUCTION
    assert result["models"]["baseline"]["price"]["input"] == 8
    assert sum(body["model"] == "large" for body in server.bodies) == 200


def test_baseline_model_does_not_inherit_the_black_boxs_price(server, tmp_path):
    black_box = OpenAIChat(model="m", base_url=server.url, price=Price(input=1, output=1))
    assert black_box.known_price
    model = build_baseline_model(black_box, "large")
    assert (model.model, model.address, model.known_price) == ("large", server.url, None)
    run = build_remote_run(server, tmp_path, baseline_model="large", budget=Budget(usd=1))
    with pytest.raises(AcingError, match=r"needs a price for large.*baseline_model="):
        run.make_plans()


def test_macro_f1_decides_the_verdict_and_the_export(server, tmp_path):
    class NominateByMacroF1(Nominate):
        @property
        def aggregate(self):
            return "macro_f1"

    def answer_by_prompt(body):
        """The winner finds the rare label, and in exchange mislabels 15% of the common one."""
        text = body["messages"][-1]["content"]
        number = int(text.rpartition("ticket ")[2].split()[0])
        is_rare = number % 10 == 0 or number % 7 == 0
        return "rare" if "rare cases" in text and is_rare else "common"

    server.model = answer_by_prompt
    task = build_task([(f"ticket {n}", "common" if n % 10 else "rare") for n in range(300)])
    optimizer = NominateByMacroF1(instruction="Find the rare cases.")
    result = build_remote_run(server, tmp_path, task=task, optimizer=optimizer).execute()
    assert result["test"]["score"] < result["baseline"]["score"]
    gain = result["test"]["macro_f1"] - result["baseline"]["macro_f1"]
    assert result["difference"]["mean"] == pytest.approx(gain) and gain > 0.1
    assert (result["objective"], result.recommended) == ("macro_f1", "winner")
