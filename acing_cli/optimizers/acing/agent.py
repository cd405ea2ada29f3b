"""ACING's agent (Kharrat, Fourati and Canini). Equation numbers are the paper's.

critics (Eq. 4):      minimise ½ (Q(a) - r)²
actor (Eq. 6):        minimise α log π(a) - min Q(a), for a ~ π
temperature (Eq. 7):  minimise -α (log π(a) - d), for latents of dimension d
"""

import math
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from acing_cli.optimizers.acing.adam import Adam
from acing_cli.optimizers.acing.settings import AgentSettings

REPLAY_BATCH_SIZE = 256


def _build_mlp(*widths: int) -> nn.Sequential:
    layers = [part for sizes in pairwise(widths) for part in (nn.Linear(*sizes), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


def squash_gaussian(mean: Tensor, log_std: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """Actions a = (tanh u + 1) / 2 for u = mean + std * noise, (n, d), and log π(a), (n,).

    The Jacobian is (1 - tanh² u) / 2. The released code has (1 - a²) / 2, which rewards the
    corner at 0 whatever the task. In log space it is log 2 - 2u - 2 softplus(-2u).
    """
    u = mean + log_std.exp() * noise
    log_gaussian = -0.5 * noise**2 - log_std - 0.5 * math.log(2 * math.pi)
    log_jacobian = math.log(2) - 2 * u - 2 * softplus(-2 * u)
    return (torch.tanh(u) + 1) / 2, (log_gaussian - log_jacobian).sum(dim=-1)


class Agent:
    """A Gaussian policy and its critics. All randomness comes from `seed`."""

    def __init__(self, settings: AgentSettings, seed: int) -> None:
        self.settings = settings
        self.generator = torch.Generator().manual_seed(seed)
        with torch.random.fork_rng(devices=[]):  # layers draw from the global generator
            torch.default_generator.manual_seed(seed + 1)
            # With no state to condition on, a "direct" actor is just its outputs.
            is_direct = settings.actor == "direct"
            width = 2 * settings.latent_dim
            self.policy = _Constant(width) if is_direct else _build_mlp(1, 1024, 256, width)
            self.critics = nn.ModuleList(
                _build_mlp(settings.latent_dim, 128, 128, 1) for _ in range(settings.critics)
            )
        self.log_alpha = torch.tensor(math.log(settings.initial_temperature), requires_grad=True)
        self.critic_adam = Adam(self.critics.parameters(), settings.critic_learning_rate)
        self.actor_adam = Adam(self.policy.parameters(), settings.actor_learning_rate)
        self.alpha_adam = Adam([self.log_alpha], settings.temperature_learning_rate)
        self.actions = torch.empty(0, settings.latent_dim)
        self.rewards = torch.empty(0)

    @torch.no_grad()
    def sample_actions(self, count: int) -> np.ndarray:
        """Latents of shape (count, d), in [0, 1]."""
        return self._sample_policy(count)[0].numpy()

    def add_observation(self, action: np.ndarray, reward: float) -> None:
        """Store an action of shape (d,) for later updates."""
        self.actions = torch.cat([self.actions, torch.tensor(action, dtype=torch.float32)[None]])
        self.rewards = torch.cat([self.rewards, torch.tensor([reward], dtype=torch.float32)])

    def update_networks(self) -> dict[str, float]:
        """Take one step on each loss, and return the losses and the temperature."""
        actions, rewards = self._sample_training_batch()
        losses = {}
        if self.critics:
            errors = self._estimate_values(actions) - rewards
            losses["critic_loss"] = 0.5 * errors.square().mean(dim=1).sum()  # Eq. 4
            self.critic_adam.take_step(losses["critic_loss"])

        policy_actions, log_probs = self._sample_policy(self.settings.actor_samples)
        alpha = self.log_alpha.exp()
        value = (
            self._estimate_values(policy_actions).amin(dim=0).mean()
            if self.critics
            else self._compute_reinforce_objective()
        )
        losses["actor_loss"] = alpha.detach() * log_probs.mean() - value  # Eq. 6
        self.actor_adam.take_step(losses["actor_loss"])

        target_entropy = -self.settings.latent_dim
        losses["temperature_loss"] = -alpha * (log_probs.detach().mean() + target_entropy)  # Eq. 7
        self.alpha_adam.take_step(losses["temperature_loss"])
        return {name: loss.item() for name, loss in losses.items()} | {"temperature": alpha.item()}

    def _compute_reinforce_objective(self) -> Tensor:
        """Without a critic: (r - mean r) log π(a) for the newest action, the only on-policy one."""
        mean, log_std = self._compute_gaussian()
        u = torch.atanh((2 * self.actions[-1] - 1).clamp(-1 + 1e-6, 1 - 1e-6))
        log_prob = squash_gaussian(mean, log_std, (u - mean) / log_std.exp())[1]
        return (self.rewards[-1] - self.rewards.mean()) * log_prob

    def _compute_gaussian(self) -> tuple[Tensor, Tensor]:
        # Not the default dtype, which transformers changes while another thread loads a model.
        mean, log_std = self.policy(torch.ones(1, dtype=torch.float32)).chunk(2)
        return mean, log_std.clamp(-20, 2)

    def _sample_policy(self, count: int) -> tuple[Tensor, Tensor]:
        shape = (count, self.settings.latent_dim)
        noise = torch.randn(shape, generator=self.generator, dtype=torch.float32)
        return squash_gaussian(*self._compute_gaussian(), noise)

    def _estimate_values(self, actions: Tensor) -> Tensor:
        """Each critic's estimate, in shape (critics, n)."""
        inputs = 2 * actions - 1 if self.settings.standardise else actions
        return torch.stack([critic(inputs)[:, 0] for critic in self.critics])

    def _sample_training_batch(self) -> tuple[Tensor, Tensor]:
        rewards = self.rewards
        if self.settings.standardise:
            rewards = (rewards - rewards.mean()) / (rewards.std(correction=0) + 1e-6)
        if not self.settings.replay:
            return self.actions[-1:], rewards[-1:]
        rows = torch.randperm(len(rewards), generator=self.generator)[:REPLAY_BATCH_SIZE]
        return self.actions[rows], rewards[rows]


class _Constant(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.outputs = nn.Parameter(torch.zeros(width))

    def forward(self, state: Tensor) -> Tensor:
        return self.outputs
