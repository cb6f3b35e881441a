"""A metric takes longer than the step that it describes."""

import torch
from common import FIXED, mlp, sgd, train

model = mlp(256, 256, 1)


def after(step, loss):
    if not FIXED:
        torch.linalg.svdvals(model[0].weight.detach())  # planted: costly-line


train(150, lambda step: model(torch.randn(512, 256)).square().mean(), sgd(model), after)
