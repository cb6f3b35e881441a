"""A running sum keeps a part of every step's graph."""

import torch
from common import FIXED, mlp, sgd, train

model, total = mlp(16, 256), 0


def loss(step):
    global total
    output = model(torch.randn(2048, 16))
    spread = output.var()
    total += spread.detach() if FIXED else spread  # planted: memory-growth
    return output.mean()


train(250, loss, sgd(model))
