"""Layer normalisation is written by hand."""

import torch
from common import FIXED, sgd, train
from torch import nn


class Norm(nn.LayerNorm):
    def forward(self, x):
        if FIXED:
            return super().forward(x)
        return (x - x.mean(-1, True)) / x.var(-1, True, True).sqrt()  # planted: unfused-normalisation


model = nn.Sequential(*(layer for _ in range(4) for layer in (nn.Linear(32, 32), Norm(32))))
train(60, lambda step: model(torch.randn(4096, 32)).square().mean(), sgd(model))
