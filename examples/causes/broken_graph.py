"""A value is read in each layer of a compiled model."""

import torch
from common import FIXED, sgd, train
from torch import nn


class Layer(nn.Linear):
    def forward(self, x):
        x = super().forward(x).tanh()
        return x if FIXED or x.isfinite().all() else x.nan_to_num()  # planted: graph-breaks


model = nn.Sequential(*(Layer(16, 16) for _ in range(12)))
compiled, rows = torch.compile(model, backend="aot_eager"), torch.randn(8, 16)
compiled(rows).sum().backward()
train(300, lambda step: compiled(rows).sum(), sgd(model))
