from copy import deepcopy

import torch

from acing_cli.optimizers.acing.adam import Adam


def test_steps_equal_those_of_the_stock_optimizer():
    torch.manual_seed(0)
    actual = torch.nn.Sequential(torch.nn.Linear(3, 5), torch.nn.ReLU(), torch.nn.Linear(5, 2))
    expected = deepcopy(actual)
    adam = Adam(actual.parameters(), 0.01)
    stock_adam = torch.optim.Adam(expected.parameters(), 0.01, fused=True)
    for inputs in torch.randn(10, 4, 3):
        adam.take_step(actual(inputs).square().sum())
        stock_adam.zero_grad()
        expected(inputs).square().sum().backward()
        stock_adam.step()
    assert all(map(torch.equal, actual.parameters(), expected.parameters()))
