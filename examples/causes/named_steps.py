"""A compiled function gets a new string in each step."""

import torch
from common import FIXED, mlp, sgd, train


@torch.compile(backend="eager")  # planted: recompile-limit
def scaled(x, name):
    return x * len(name)


model = mlp(64, 64, 1)
train(400, lambda step: scaled(model(torch.randn(64, 64)), "x" * (FIXED or step % 12)).mean(), sgd(model))
