"""Short rows are padded to the model's limit."""

import torch
from common import FIXED, mlp, sgd, train
from torch import nn

model = nn.Sequential(nn.Embedding(500, 96), mlp(96, 256, 96, 1))


def loss(step):
    ids = torch.zeros(16, 24 if FIXED else 192, dtype=torch.long)  # planted: padding
    ids[:, :24] = torch.randint(1, 500, (16, 24))
    return model(ids)[:, 0].square().mean()


train(80, loss, sgd(model))
