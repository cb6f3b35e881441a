"""A large embedding gets a dense gradient."""

import torch
from common import FIXED, mlp, sgd, train
from torch import nn

table = nn.Embedding(150_000, 64, sparse=FIXED)  # planted: dense-embedding
model = nn.Sequential(table, mlp(64, 128, 1))
train(50, lambda step: model(torch.randint(150_000, (512, 4))).square().mean(), sgd(model))
