"""One matrix is repeated over the batch."""

import torch
from common import FIXED, sgd, train
from torch import nn


class Projection(nn.Linear):
    def forward(self, x):
        if FIXED:
            return x @ self.weight
        return torch.bmm(x, self.weight.repeat(len(x), 1, 1))  # planted: broadcast-product


model = Projection(256, 256)
train(50, lambda step: model(torch.randn(64, 4, 256)).square().mean(), sgd(model))
