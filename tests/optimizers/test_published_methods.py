"""The papers' optimisers learn, and their closed forms agree with their definitions."""

import json
import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from server import Server, simulate_ticket_model
from support import build_remote_run, read_journal

from acing_cli import (
    ApeUcb,
    Budget,
    DroInstructzero,
    Evoprompt,
    Fixed,
    Protocol,
    RandomSearch,
    Retest,
)
from acing_cli.compose import compose_run
from acing_cli.optimizers.bayesian.acquisition import POPULATION_SIZE, maximize_acquisition
from acing_cli.optimizers.bayesian.surrogate import InstructionCoupledKernel
from acing_cli.optimizers.instinct.neural_ucb import (
    NeuralUcb,
    compute_loss_gradients,
    predict_rewards,
)
from acing_cli.prompts.prompt import Prompt
from acing_cli.search.candidate import Candidate
from acing_cli.testing.synthetic import build_synthetic_run, compute_true_rewards

PUBLISHED = Protocol(name="published")


def compute_late_reward(optimizer, seed):
    run = build_synthetic_run(seed=seed, optimizer=optimizer, budget=Budget(queries=70))
    history = run.execute()["history"]
    first_rewards = {row["instruction"]: row["reward"] for row in reversed(history)}
    return np.mean(list(first_rewards.values())[:20])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["instructzero", "dro_instructzero", "instinct"])
def test_latent_method_beats_random_search_over_seeds(name):
    optimizer = compose_run(f"optimizer={name}").optimizer
    gains = [
        compute_late_reward(optimizer, seed) - compute_late_reward(RandomSearch(), seed)
        for seed in range(200, 204)
    ]
    assert min(gains) > 0
    assert np.mean(gains) > 0.1


@pytest.mark.slow
def test_budget_split_rescores_five_leaders_three_times_and_selects_among_them():
    optimizer = compose_run("optimizer=acing_split").optimizer
    parts = {"optimizer": optimizer, "budget": Budget(queries=165), "protocol": PUBLISHED}
    result = build_synthetic_run(noisy=True, **parts).execute()
    explored_rows = result["history"][:150]
    rescored_rows = result["history"][150:]
    rewards = {row["instruction"]: row["reward"] for row in explored_rows}
    leaders = [row["instruction"] for row in rescored_rows[:5]]
    assert len(rewards) == 150
    assert [rewards[text] for text in leaders] == sorted(rewards.values(), reverse=True)[:5]
    assert [row["instruction"] for row in rescored_rows] == leaders * 3
    assert result["instruction"] in leaders
    # A row's reward is the mean of all its queries so far.
    final_rewards = {row["instruction"]: row["reward"] for row in rescored_rows[-5:]}
    repeated_means = {text: (4 * final_rewards[text] - rewards[text]) / 3 for text in leaders}
    assert repeated_means[result["instruction"]] == pytest.approx(max(repeated_means.values()))
    assert result["validation"] == {"score": final_rewards[result["instruction"]], "size": 80}


def test_reranking_ignores_the_score_that_selected_a_finalist():
    def build_candidate(text, scores):
        outcomes = {index: [SimpleNamespace(score=score)] for index, score in enumerate(scores)}
        queries = [[score] for score in scores]
        return Candidate(Prompt.from_components({"instruction": text}), text, (), outcomes, queries)

    candidates = [
        build_candidate("best of all four queries", [1.0, 0.6, 0.6, 0.6]),
        build_candidate("best of the three repetitions", [0.7, 0.8, 0.7, 0.5]),
        build_candidate("not a finalist", [0.69]),
    ]
    assert compose_run("optimizer=acing_split").optimizer.choose(candidates) is candidates[1]


def test_ape_ucb_allocates_more_examples_to_better_instructions():
    parts = {"optimizer": ApeUcb(pool_size=12), "budget": Budget(queries=20)}
    result = build_synthetic_run(noisy=True, **parts).execute()
    assert (result["usage"]["queries"], result["usage"]["draws"]) == (20, 12)
    assert result["validation"]["size"] > 400 / 12
    assert compute_true_rewards(result["instruction"])[0] > 0.3


@pytest.mark.parametrize("variant", ["ga", "de"])
def test_evoprompt_improves_on_its_best_parents(variant, tmp_path):
    def simulate_operator(body):
        text = body["messages"][0]["content"]
        if "<prompt>" not in text:
            return simulate_ticket_model(body).replace("with skill ", "with skill 0 of ")
        skill = max(map(int, re.findall(r"skill (\d+)", text))) + 15
        return f"1. Steps.\n2. <prompt>Use skill {skill} on {server.requests}.</prompt>"

    parts = {"optimizer": Evoprompt(variant=variant, batch_size=4), "budget": Budget(queries=40)}
    with Server(simulate_operator) as server:
        result = build_remote_run(server, tmp_path, **parts).execute()
    assert result["test"]["score"] >= 0.85
    assert {body["temperature"] for body in server.bodies if "<prompt>" in str(body)} == {0.5}


def test_retest_sends_the_winners_demonstrations_as_turns(server):
    search = build_remote_run(server, "search", optimizer=Fixed()).execute()
    demonstration = {"input": "About ticket 900", "reply": "billing", "columns": {}}
    prompt = search["prompt"] | {"demonstrations": [demonstration], "demo_layout": "turns"}
    (search.folder / "result.json").write_text(json.dumps(search.fields | {"prompt": prompt}))
    retest = build_remote_run(server, "retest", optimizer=Retest(run=search.folder)).execute()
    assert retest["prompt"] == prompt
    turn = {"role": "assistant", "content": "billing"}
    assert any(turn in body["messages"] for body in server.bodies)


def test_each_repetition_of_a_retest_sends_the_test_again_despite_the_cache(server):
    search = build_remote_run(server, "search", optimizer=Fixed(), cache_dir="cache").execute()

    def count_cache_entries(repetition):
        optimizer = Retest(run=search.folder, repetition=repetition)
        name = f"retest-{repetition}"
        build_remote_run(server, name, optimizer=optimizer, cache_dir="cache").execute()
        return len(list(Path("cache").glob("v1/*/*")))

    counts = list(map(count_cache_entries, [None, 1, 2]))
    assert np.diff(counts).tolist() == [search["test"]["size"]] * 2


def test_cma_es_batch_is_the_best_of_each_search_or_the_best_overall():
    def compute_value(latents):
        return -np.linalg.norm(latents - 0.3, axis=1)

    evaluated = []

    def record_value(latents):
        evaluated.append(latents)
        return compute_value(latents)

    starts = np.random.default_rng(0).random((5, 10))
    top = maximize_acquisition(
        record_value, starts, -1, np.random.default_rng(0), pools_searches=True
    )
    values = compute_value(np.concatenate(evaluated))
    assert compute_value(top).tolist() == sorted(values, reverse=True)[:5]
    separate = maximize_acquisition(compute_value, starts, -1, np.random.default_rng(0))
    best_of_each = values.reshape(-1, 5, POPULATION_SIZE).max(axis=(0, 2))
    assert compute_value(separate) == pytest.approx(best_of_each)


@pytest.mark.parametrize(("protocol", "lower_bound"), [("published", -1), ("sound", 0)])
def test_dro_initial_design_fills_the_protocols_box(protocol, lower_bound, tmp_path):
    parts = {"optimizer": DroInstructzero(), "protocol": Protocol(name=protocol)}
    build_synthetic_run(budget=Budget(queries=80, draws=20), output_dir=tmp_path, **parts).execute()
    design = next(r["latents"] for r in read_journal(tmp_path) if r["kind"] == "decode")
    assert lower_bound <= np.min(design) < lower_bound + 0.1
    assert 0.9 < np.max(design) <= 1


def test_coupled_kernel_equals_score_similarity_on_observed_latents():
    generator = torch.Generator().manual_seed(0)
    latents, scores = torch.rand(2, 12, 10, dtype=torch.float64, generator=generator)
    kernel = InstructionCoupledKernel(latents, scores).double()
    similarity = kernel.score_kernel.forward(scores, scores)
    assert torch.allclose(kernel.forward(latents, latents), similarity, atol=1e-2)
    assert torch.allclose(kernel.forward(latents, latents, diag=True), similarity.diag(), atol=1e-2)
    assert kernel.forward(latents + 5, latents + 5, diag=True).max() < 1e-6


@pytest.fixture
def bandit():
    rng = np.random.default_rng(0)
    bandit = NeuralUcb(rng.normal(size=(20, 6)), 0.1, unit_initialisation=True, rng=rng)
    bandit.add_observations(list(range(8)), rng.random(8))
    return bandit


def test_neural_ucb_bound_agrees_with_autograd(bandit):
    weights = [matrix.clone().requires_grad_() for matrix in bandit.weights]
    bounds = []
    squared_gradients = []
    for index in range(20):
        prediction = predict_rewards(weights, bandit.get_inputs([index]))[0][0]
        squares = [gradient**2 for gradient in torch.autograd.grad(prediction, weights)]
        squared_gradients.append(squares)
        bounds.append(prediction.item() + (0.1 * 50 * sum(s.sum() / 0.1 for s in squares)) ** 0.5)
    [selected] = bandit.select_points(np.arange(20), 1, exploration=50)
    assert selected == np.argmax(bounds)
    for precision, squares in zip(bandit.precision, squared_gradients[selected], strict=True):
        assert torch.allclose(precision, 0.1 + squares)


def test_neural_ucb_loss_gradients_agree_with_autograd(bandit):
    inputs = bandit.get_inputs(list(range(8)))
    rewards = torch.linspace(0, 1, 8, dtype=torch.float64)
    weights = [matrix.clone().requires_grad_() for matrix in bandit.weights]
    loss = (predict_rewards(weights, inputs)[0] - rewards).square().mean()
    expected = torch.autograd.grad(loss, weights)
    assert all(
        map(torch.allclose, compute_loss_gradients(bandit.weights, inputs, rewards), expected)
    )
