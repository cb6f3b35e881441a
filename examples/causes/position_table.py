"""A table of positions is computed in each step."""

import functools

import torch
from common import FIXED, mlp, sgd, train


def table(length, width):
    angles = torch.arange(length)[:, None] * torch.logspace(0, -4, width)
    return angles.sin().erf().tanh()  # planted: repeated-constant


positions, model = functools.cache(table) if FIXED else table, mlp(512, 32, 1)
train(150, lambda step: model(torch.randn(64, 512) + positions(2048, 512)[:64]).square().mean(), sgd(model))
