import numpy as np
import pytest
import torch
from support import get_deterministic_fields, read_journal

from acing_cli import Acing, Budget, RandomSearch
from acing_cli.compose import compose_run
from acing_cli.optimizers.acing.agent import Agent, squash_gaussian
from acing_cli.testing.synthetic import SyntheticDecoder, build_synthetic_run, compute_true_rewards

events = []


class RecordingDecoder(SyntheticDecoder):
    def decode(self, prompts, seeds, stop_rule):
        events.append(("decode", prompts.layout, prompts.latents.tolist(), list(seeds)))
        return super().decode(prompts, seeds, stop_rule)

    def prefetch(self, prompts, seeds, stop_rule):
        events.append(("prefetch", prompts.layout, prompts.latents.tolist(), list(seeds)))


@pytest.fixture(autouse=True)
def clear_events():
    events.clear()


def get_events(kind):
    return [event[1:] for event in events if event[0] == kind]


def test_the_log_probability_is_that_of_the_squashed_gaussian():
    generator = torch.Generator().manual_seed(0)
    mean, log_std, noise = torch.randn(3, 50, 4, dtype=torch.float64, generator=generator)
    actions, log_probabilities = squash_gaussian(mean, log_std / 3, noise)
    distributions = torch.distributions
    transforms = [distributions.TanhTransform(), distributions.AffineTransform(0.5, 0.5)]
    gaussian = distributions.Normal(mean, (log_std / 3).exp())
    policy = distributions.TransformedDistribution(gaussian, transforms)
    assert torch.allclose(log_probabilities, policy.log_prob(actions).sum(dim=1), atol=1e-5)


def test_the_policy_gradient_follows_the_reward_without_a_critic():
    agent = Agent(Acing(critics=0, initial_temperature=0.001), seed=0)
    for _ in range(150):
        [action] = agent.sample_actions(1)
        agent.add_observation(action, action[0] - action[1])
        agent.update_networks()
    first, second = agent.sample_actions(200).mean(axis=0)[:2]
    assert first > 0.7 > 0.3 > second


@pytest.mark.slow
def test_acing_learns_where_random_search_does_not():
    def compute_mean_reward(optimizer):
        runs = [
            build_synthetic_run(seed=seed, optimizer=optimizer, budget=Budget(queries=165))
            for seed in range(200, 204)
        ]
        return np.mean([compute_true_rewards(run.execute()["instruction"])[0] for run in runs])

    assert compute_mean_reward(Acing()) > compute_mean_reward(RandomSearch()) + 0.05


def test_the_papers_preset_updates_once_after_each_query(monkeypatch):
    monkeypatch.setattr(Agent, "update_networks", lambda self: events.append(("update",)) or {})
    optimizer = compose_run("optimizer=acing_paper").optimizer
    run = build_synthetic_run(
        optimizer=optimizer, decoder=RecordingDecoder(), budget=Budget(draws=3, queries=12)
    )
    run.execute()
    assert [event[0] for event in events] == ["decode", "update"] * 3


def test_every_prefetched_batch_is_the_one_that_is_then_decoded():
    budget = Budget(queries=100, draws=40)  # the limit on draws cuts the fourth batch short
    build_synthetic_run(decoder=RecordingDecoder(), budget=budget).execute()
    assert len(get_events("decode")) == 4
    assert get_events("prefetch") == get_events("decode")[1:]


def test_replay_decodes_nothing_and_ignores_drifting_latents(tmp_path, monkeypatch):
    run = build_synthetic_run(
        output_dir=tmp_path, budget=Budget(queries=40), decoder=RecordingDecoder()
    )
    expected = run.execute()
    journal = read_journal(tmp_path)
    (tmp_path / "result.json").unlink()
    events.clear()
    monkeypatch.setattr(Agent, "sample_actions", lambda self, count: np.zeros((count, 10)))
    actual = run.execute()
    assert actual["instruction"] == expected["instruction"]
    assert get_deterministic_fields(actual)["usage"] == get_deterministic_fields(expected)["usage"]
    assert read_journal(tmp_path) == journal
    assert not events
