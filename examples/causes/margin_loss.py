"""The loss is computed sample by sample."""

import torch
from common import FIXED, mlp, sgd, train

model = mlp(32, 64, 8)


def loss(step):
    rows, total = model(torch.randn(96, 32)), 0
    if FIXED:
        return (1 - rows[:, 0] + rows[:, 1:].amax(1)).relu().mean()
    for row in rows.unbind():
        total = total + (1 - row[0] + row[1:].max()).relu()  # planted: small-operators
    return total / len(rows)


train(100, loss, sgd(model))
