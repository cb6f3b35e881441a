"""Attention gets three dimensions, and falls back to the math path."""

import torch
from common import FIXED, sgd, train
from torch import nn


class Attention(nn.Linear):
    def forward(self, x):
        q = super().forward(x)
        q = q.unsqueeze(1) if FIXED else q
        return nn.functional.scaled_dot_product_attention(q, q, q, is_causal=True)  # planted: math-attention


model = Attention(16, 16)
train(40, lambda step: model(torch.randn(4, 1024, 16)).mean(), sgd(model))
