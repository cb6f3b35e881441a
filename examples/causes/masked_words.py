"""Logits are computed for the positions that have no label."""

import torch
from common import FIXED, sgd, train
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.head = nn.Embedding(4000, 64), nn.Linear(64, 4000)

    def forward(self, ids, labels):
        hidden, labels = self.words(ids).flatten(0, 1), labels.flatten()
        hidden, labels = (hidden[labels >= 0], labels[labels >= 0]) if FIXED else (hidden, labels)
        return nn.functional.cross_entropy(self.head(hidden), labels)  # planted: ignored-positions


def loss(step):
    ids = torch.randint(4000, (16, 64))
    return model(ids, labels=ids.masked_fill(torch.rand(16, 64) > 0.15, -100))


model = Model()
train(40, loss, sgd(model))
