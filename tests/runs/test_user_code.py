"""User-defined optimisers, including common mistakes."""

import importlib
import random
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support import run_acing_report

from acing_cli import AcingError, Budget, Optimizer, Rewriting
from acing_cli.compose import compose_run
from acing_cli.compose.builder import build_settings
from acing_cli.testing.contract import check_optimizer
from acing_cli.testing.synthetic import build_synthetic_run

INSTRUCTION = "pay 400000ppm"
OPTIMIZER_SOURCE = """
from acing_cli import Optimizer

class CoinToss(Optimizer):
    count: int = 1

    def search(self, env):
        env.score(env.sample(self.count))
"""


def build_optimizer(search_steps, kind="text"):
    class Scripted(Optimizer):
        draws = kind

        @property
        def rewriting(self):
            return Rewriting(10, 0)

        def search(self, env):
            search_steps(env)

    return Scripted()


def run_steps(search_steps, **overrides):
    return build_synthetic_run(
        noisy=True, optimizer=build_optimizer(search_steps), **overrides
    ).execute()


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda env: env.score(INSTRUCTION), "list of texts"),
        (lambda env: env.rewrite("Improve it."), "list of texts"),
        (lambda env: env.rewrite(["word " * 1000]), "5,000 bytes.*most_instructions"),
        (lambda env: env.score_examples([(INSTRUCTION, -1)]), "index -1"),
        (
            lambda env: env.score_examples([(INSTRUCTION, env.pool_size)]),
            r"index (\d+) .*pool_size=\1",
        ),
        (lambda env: env.nominate(INSTRUCTION), "never scored"),
    ],
)
def test_misused_environment_method_raises(mistake, message):
    with pytest.raises(AcingError, match=message):
        run_steps(mistake)


def test_invalid_class_or_override_raises():
    with pytest.raises(AcingError, match="Did you mean 'text'"):
        build_synthetic_run(optimizer=build_optimizer(id, "Text")).make_plans()
    with pytest.raises(AcingError, match="needs a method `search`"):
        build_settings({"_target_": "acing_cli.Optimizer"}, "optimizer")
    with pytest.raises(AcingError, match=r"Unknown key 'optimizer\.foo'"):
        compose_run("optimizer.foo=1")


def test_all_methods_normalise_instructions_alike():
    def search_steps(env):
        env.score([f"{INSTRUCTION}\n", "pay 900000ppm"])
        assert env.group_means([f"{INSTRUCTION}\n"]).any() and not env.is_new(f"{INSTRUCTION}\n")
        env.log(f"{INSTRUCTION}\n", loss=np.float32(0.5))
        env.log(INSTRUCTION, loss=9, entropy=2)
        env.nominate(f"{INSTRUCTION}\n")

    result = run_steps(search_steps)
    assert result["instruction"] == INSTRUCTION
    assert result["history"][0]["metrics"] == {"loss": 0.5, "entropy": 2}


def test_candidate_scored_on_one_example_does_not_win():
    def search_steps(env):
        env.score_examples([(INSTRUCTION, index) for index in range(60)])
        assert max(env.score_examples([(f"pay 200000ppm, {n}", 0) for n in range(30)])) == 1

    assert run_steps(search_steps)["instruction"] == INSTRUCTION


def test_a_query_does_not_pay_again_for_examples_that_were_scored_singly():
    def search_steps(env):
        singly = env.score_examples([(INSTRUCTION, index) for index in range(30)])
        assert env.score([INSTRUCTION])[0].tolist() == singly[:20]
        env.rescore([INSTRUCTION])

    result = run_steps(search_steps)
    assert result["validation"]["size"] == 40
    assert result["usage"]["requests"] == 40 + 2 * result["test"]["size"]


def test_an_optimiser_that_swallows_errors_still_ends():
    def search_steps(env):
        for _ in range(50):
            try:
                env.score(env.sample(1))
            except Exception:
                continue
        raise AssertionError("the end of the budget was swallowed")

    assert run_steps(search_steps, budget=Budget(queries=2))["usage"]["queries"] == 2


def test_the_contract_catches_random_prompts_and_a_false_declaration(tmp_path):
    with pytest.raises(AssertionError, match="prompts that are not deterministic"):
        check_optimizer(
            build_optimizer(lambda env: env.rewrite([str(random.random())])), tmp_path / "a"
        )
    with pytest.raises(AcingError, match="soft prompts"):
        check_optimizer(build_optimizer(lambda env: env.decode(np.zeros((1, 10)))), tmp_path / "b")


@pytest.fixture
def user_module(tmp_path, monkeypatch):
    (tmp_path / "coin_toss.py").write_text(OPTIMIZER_SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    return importlib.reload(importlib.import_module("coin_toss"))


def test_identity_follows_the_loaded_code(user_module, tmp_path):
    (tmp_path / "coin_toss.py").write_text(OPTIMIZER_SOURCE.replace("self.count", "2 * self.count"))
    loaded = user_module.CoinToss().get_identity()
    assert loaded != importlib.reload(user_module).CoinToss().get_identity()


@pytest.mark.slow
def test_report_labels_user_optimizers_by_differing_fields(user_module):
    for count in (1, 2):
        build_synthetic_run(optimizer=user_module.CoinToss(count=count)).execute()
    report = run_acing_report("outputs", "--reference", "coin_toss (count=2)")
    assert re.search(r"coin_toss \(count=1\) +coin_toss \(count=2\)", report.stdout)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
@pytest.mark.parametrize(("directory", "path"), [(".", "outputs/report/"), ("outputs/report", "")])
def test_the_latex_compiles_from_any_directory(directory, path):
    build_synthetic_run(
        budget=Budget(queries=2), optimizer=build_optimizer(lambda e: e.score([INSTRUCTION]))
    ).execute()
    run_acing_report("outputs")
    Path(directory, "paper.tex").write_text(
        r"\documentclass{article}\usepackage{adjustbox,booktabs}"
        rf"\begin{{document}}\input{{{path}report.tex}}\end{{document}}"
    )
    process = subprocess.run(
        ["pdflatex", "-halt-on-error", "paper"], cwd=directory, capture_output=True
    )
    assert process.returncode == 0
    assert b".pdf>" in process.stdout.replace(b"\n", b"")
