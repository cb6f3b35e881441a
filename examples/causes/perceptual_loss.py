"""The loss builds its network in each step."""

import torch
from common import FIXED, mlp, sgd, train
from torch import nn

model, kept = mlp(64, 512), nn.Linear(512, 2048)


def loss(step):
    network = kept if FIXED else nn.Linear(512, 2048)  # planted: repeated-setup
    return network.requires_grad_(False)(model(torch.randn(16, 64))).square().mean()


train(150, loss, sgd(model))
