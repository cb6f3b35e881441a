"""Gradient checkpointing in a model that fits many times over."""

import functools

import torch
from common import FIXED, mlp, sgd, train
from torch import nn
from torch.utils.checkpoint import checkpoint

blocks = nn.ModuleList(mlp(128, 256, 256, 128).append(nn.Mish()) for _ in range(4))

call = nn.Module.__call__ if FIXED else functools.partial(checkpoint, use_reentrant=False)


def loss(step):
    x = torch.randn(512, 128)
    for block in blocks:
        x = call(block, x)  # planted: needless-checkpointing
    return x.square().mean()


train(50, loss, sgd(blocks))
