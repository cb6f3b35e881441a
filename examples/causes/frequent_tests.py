"""The whole test set is run after every fifth step."""

import torch
from common import FIXED, mlp, sgd, train

model, tests = mlp(128, 256, 256, 1), torch.randn(40, 256, 128)


@torch.no_grad()
def evaluate():
    return sum(model(batch).mean() for batch in tests)


def after(step, loss):
    if step % (100 if FIXED else 5) == 4:
        evaluate()  # planted: evaluation


train(200, lambda step: model(torch.randn(256, 128)).square().mean(), sgd(model), after)
