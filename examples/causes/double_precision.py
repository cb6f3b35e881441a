"""The model follows NumPy's data into float64."""

import torch
from common import FIXED, mlp, sgd, train

model = mlp(256, 512, 512, 1)
model = model if FIXED else model.double()  # planted: float64
rows = torch.randn(512, 256).to(model[0].weight.dtype)
train(60, lambda step: model(rows).square().mean(), sgd(model))
