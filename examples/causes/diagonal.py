"""A whole product is computed for its diagonal."""

import torch
from common import FIXED, mlp, sgd, train

model = mlp(16, 32)


def loss(step):
    z = model(torch.randn(2048, 16))
    return (z * z).sum(1).mean() if FIXED else (z @ z.T).diag().mean()  # planted: large-temporaries


train(50, loss, sgd(model))
