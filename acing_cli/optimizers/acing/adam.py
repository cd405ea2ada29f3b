"""torch's fused Adam without `torch.optim.Optimizer`, which takes a second to import dynamo."""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.optim.adam import adam


class Adam:
    """The same steps as `torch.optim.Adam(parameters, learning_rate, fused=True)`."""

    def __init__(self, parameters: Iterable[Tensor], learning_rate: float) -> None:
        self._parameters = list(parameters)
        self._learning_rate = learning_rate
        self._first_moments = list(map(torch.zeros_like, self._parameters))
        self._second_moments = list(map(torch.zeros_like, self._parameters))
        self._step_counts = [each.new_zeros(()) for each in self._parameters]

    def take_step(self, loss: Tensor) -> None:
        """Update the parameters along the gradient of `loss`."""
        gradients = [each.contiguous() for each in torch.autograd.grad(loss, self._parameters)]
        with torch.no_grad():
            adam(
                self._parameters,
                gradients,
                self._first_moments,
                self._second_moments,
                [],
                self._step_counts,
                fused=True,
                amsgrad=False,
                beta1=0.9,
                beta2=0.999,
                lr=self._learning_rate,
                weight_decay=0,
                eps=1e-8,
                maximize=False,
            )
