"""The Gaussian process (GP) of InstructZero and DRO-InstructZero."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

import numpy as np
import torch
from botorch.exceptions import BotorchWarning
from botorch.models import SingleTaskGP
from botorch.optim.fit import fit_gpytorch_mll_scipy
from gpytorch.constraints import GreaterThan
from gpytorch.kernels import Kernel, MaternKernel, ScaleKernel
from gpytorch.likelihoods import GaussianLikelihood
from gpytorch.mlls import ExactMarginalLogLikelihood
from gpytorch.priors import GammaPrior
from gpytorch.utils.warnings import NumericalWarning
from torch import Tensor

JITTER = 1e-4
MAX_FIT_ITERATIONS = 60


class InstructionCoupledKernel(Kernel):
    """k(z, z′) = l(z)ᵀ L⁻¹ S L⁻¹ l(z′) (Chen et al., 2024), for observed latents z₁…zₘ.

    l is a Matérn kernel on latents, with l(z) = [l(z, zᵢ)]ᵢ and L = [l(zᵢ, zⱼ)] + 10⁻⁴I. S, of
    shape (m, m), is a Matérn kernel on the observed score vectors. On observed latents, K ≈ S.
    """

    def __init__(self, latents: Tensor, scores: Tensor) -> None:
        """`latents` has shape (m, d), and `scores` (m, examples)."""
        super().__init__()
        self.latents = latents
        self.scores = scores
        self.latent_kernel = _build_matern_kernel(latents.shape[1])
        self.score_kernel = _build_matern_kernel(scores.shape[1])

    def forward(self, x1: Tensor, x2: Tensor, diag: bool = False, **params: Any) -> Tensor:
        """Return the covariance (n₁, n₂) of `x1` (n₁, d) and `x2` (n₂, d), or its diagonal."""
        jitter = JITTER * torch.eye(len(self.latents), dtype=x1.dtype)
        cholesky = torch.linalg.cholesky(
            self.latent_kernel.forward(self.latents, self.latents) + jitter
        )
        weights_1, weights_2 = (  # l(x)ᵀ L⁻¹, (n, m)
            torch.cholesky_solve(self.latent_kernel.forward(self.latents, x), cholesky).mT
            for x in (x1, x2)
        )
        coupled = weights_1 @ self.score_kernel.forward(self.scores, self.scores)
        return (coupled * weights_2).sum(dim=-1) if diag else coupled @ weights_2.mT


class Surrogate:
    """An exact GP of standardised targets, with hyperparameters at their posterior mode."""

    def __init__(
        self,
        latents: np.ndarray,
        targets: np.ndarray,
        scores: np.ndarray,
        kernel: Literal["coupled", "matern"],
    ) -> None:
        """Fit `targets` (m,) at `latents` (m, d); `scores` (m, examples) feed the kernel."""
        self._target_mean = targets.mean()
        self._target_scale = (targets.std(ddof=1) if len(targets) > 1 else 0.0) + 1e-9
        x = torch.from_numpy(latents)
        y = torch.from_numpy((targets - self._target_mean) / self._target_scale)[:, None]
        covariance = ScaleKernel(
            InstructionCoupledKernel(x, torch.from_numpy(scores))
            if kernel == "coupled"
            else _build_matern_kernel(x.shape[1])
        )
        likelihood = GaussianLikelihood(GammaPrior(1.1, 0.05), GreaterThan(JITTER))
        with _ignore_expected_warnings():
            self._model = SingleTaskGP(
                x, y, likelihood=likelihood, covar_module=covariance, outcome_transform=None
            )
            objective = ExactMarginalLogLikelihood(likelihood, self._model)
            fit_gpytorch_mll_scipy(objective.train(), options={"maxiter": MAX_FIT_ITERATIONS})

    @torch.no_grad()
    def predict_posterior(self, latents: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and the deviation, each (n,), at `latents` (n, d), in target units."""
        with _ignore_expected_warnings():
            posterior = self._model.posterior(torch.from_numpy(latents))
            mean = posterior.mean[:, 0].numpy()
            deviation = np.sqrt(posterior.variance[:, 0].numpy())
        return self._target_mean + self._target_scale * mean, self._target_scale * deviation


def _build_matern_kernel(dimensions: int) -> MaternKernel:
    kernel = MaternKernel(nu=2.5, ard_num_dims=dimensions, lengthscale_prior=GammaPrior(3.0, 6.0))
    kernel.raw_lengthscale_constraint = GreaterThan(0.01)  # keeps the line search finite
    return kernel


@contextmanager
def _ignore_expected_warnings() -> Iterator[None]:
    """Unscaled latents, constant scores and a fit that reaches its iteration limit are normal."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", BotorchWarning)
        warnings.simplefilter("ignore", NumericalWarning)
        yield
