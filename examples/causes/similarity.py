"""Pairwise products are written as a broadcast and a sum."""

import torch
from common import FIXED, mlp, sgd, train

model = mlp(32, 128)


def loss(step):
    z = model(torch.randn(192, 32))
    scores = z @ z.T if FIXED else (z[:, None] * z[None]).sum(-1)  # planted: broadcast-product
    return scores.logsumexp(1).mean()


train(50, loss, sgd(model))
