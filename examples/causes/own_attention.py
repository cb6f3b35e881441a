"""Attention is written by hand."""

import torch
from common import FIXED, sgd, train
from torch import nn


class Attention(nn.Linear):
    def forward(self, x):
        q = super().forward(x).view(2, -1, 4, 16).transpose(1, 2)
        if FIXED:
            return nn.functional.scaled_dot_product_attention(q, q, q)
        return (q @ q.transpose(-2, -1) / 4).softmax(-1) @ q  # planted: unfused-attention


model = Attention(64, 64)
train(40, lambda step: model(torch.randn(2, 768, 64)).mean(), sgd(model))
