"""INSTINCT's surrogate: an MLP, with a confidence bound from its parameter gradients."""

import numpy as np
import torch
from torch import Tensor

HIDDEN_SIZE = 100
LEARNING_RATE = 1e-3

type Layers = list[Tensor]
"""A value for each parameter: shapes (features + 1, hidden) and (hidden + 1, 1), biases last."""


def predict_rewards(weights: Layers, inputs: Tensor) -> tuple[Tensor, Tensor]:
    """Return f(x), (n,), and the hidden layer, (n, hidden + 1), for `inputs` (n, features + 1)."""
    hidden = _append_ones((inputs @ weights[0]).relu())
    return (hidden @ weights[1])[:, 0], hidden


def compute_gradient_factors(
    weights: Layers, inputs: Tensor
) -> tuple[Tensor, list[tuple[Tensor, Tensor]]]:
    """Return f(x) and, for each layer, its inputs u (n, in) and ∂f/∂outputs v (n, out).

    The gradient of f(xᵢ) in that layer is the outer product uᵢvᵢᵀ, which is never formed.
    """
    predictions, hidden = predict_rewards(weights, inputs)
    hidden_gradients = hidden[:, :-1].sign() * weights[1][:-1, 0]  # ReLU′(a) = sign(ReLU(a))
    output_gradients = torch.ones_like(predictions)[:, None]
    return predictions, [(inputs, hidden_gradients), (hidden, output_gradients)]


def compute_loss_gradients(weights: Layers, inputs: Tensor, rewards: Tensor) -> Layers:
    """Return the gradient of the mean squared error, without the overhead of autograd."""
    predictions, factors = compute_gradient_factors(weights, inputs)
    errors = (predictions - rewards)[:, None] * (2 / len(rewards))
    return [u.T @ (errors * v) for u, v in factors]


class NeuralUcb:
    """NeuralUCB with a diagonal precision U, over a fixed domain of points.

    `weights` and `precision` have the shapes of `Layers`. U starts at λ, the `regularisation`.
    """

    def __init__(
        self,
        features: np.ndarray,
        regularisation: float,
        unit_initialisation: bool,
        rng: np.random.Generator,
    ) -> None:
        """`features` has shape (domain size, features)."""
        self._features = torch.from_numpy(features)
        self._regularisation = regularisation
        self._initial_weights = [
            torch.from_numpy(
                rng.standard_normal(shape) / (1 if unit_initialisation else shape[0] ** 0.5)
            )
            for shape in [(features.shape[1] + 1, HIDDEN_SIZE), (HIDDEN_SIZE + 1, 1)]
        ]
        self.weights = [matrix.clone() for matrix in self._initial_weights]
        self.precision = [torch.full_like(matrix, regularisation) for matrix in self.weights]
        self._observed_indices: list[int] = []
        self._rewards: list[float] = []

    def add_observations(self, indices: list[int], rewards: np.ndarray) -> None:
        """Record the `rewards` (n,) of the domain points at `indices`."""
        self._observed_indices += indices
        self._rewards += rewards.tolist()

    def fit_network(self, step_count: int, from_scratch: bool) -> None:
        """Take full-batch Adam steps on the squared error, with weight decay λ / observations."""
        if from_scratch:
            self.weights = [matrix.clone() for matrix in self._initial_weights]
        inputs = self.get_inputs(self._observed_indices)
        rewards = torch.tensor(self._rewards, dtype=torch.float64)
        decay = self._regularisation / len(rewards)
        adam = torch.optim.Adam(self.weights, LEARNING_RATE, weight_decay=decay, fused=True)
        for _ in range(step_count):
            gradients = compute_loss_gradients(self.weights, inputs, rewards)
            for matrix, gradient in zip(self.weights, gradients, strict=True):
                matrix.grad = gradient
            adam.step()

    def select_points(self, indices: np.ndarray, count: int, exploration: float) -> np.ndarray:
        """Return the `count` of `indices` that maximise f(x) + √(λν Σⱼ gⱼ(x)² / Uⱼ).

        g is the gradient of f in the parameters, and ν is `exploration`. The selected points'
        g² are added to U.
        """
        inputs = self.get_inputs(indices.tolist())
        predictions, factors = compute_gradient_factors(self.weights, inputs)
        layers = [
            (u**2, v**2, precision)
            for (u, v), precision in zip(factors, self.precision, strict=True)
        ]
        variance = sum(((u2 @ (1 / precision)) * v2).sum(dim=1) for u2, v2, precision in layers)
        bounds = predictions + (self._regularisation * exploration * variance) ** 0.5
        selected = bounds.argsort(descending=True, stable=True)[:count]
        for u2, v2, precision in layers:
            precision.add_(u2[selected].T @ v2[selected])
        return indices[selected.numpy()]

    def get_inputs(self, indices: list[int]) -> Tensor:
        """Return features standardised over the observed points, (n, features + 1)."""
        observed = self._features[self._observed_indices].double()
        deviation = observed.std(dim=0, correction=0)
        centered = self._features[indices] - observed.mean(dim=0)
        return _append_ones(centered / deviation.where(deviation > 0, 1))


def _append_ones(rows: Tensor) -> Tensor:
    return torch.nn.functional.pad(rows, (0, 1), value=1.0)
